//! The files that a whole program may reach.

use super::Program;
use crate::broker::DENIED;
use crate::error::Error;
use crate::sys::{self, Errno};
use std::fs::{File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Paths with no links in them.
pub struct Grants {
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
}

fn by_descriptor(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

impl Grants {
    pub fn new(program: &Program) -> Result<Self, Error> {
        let resolve =
            |path: &PathBuf| path.canonicalize().map_err(|cause| Error::file(path, cause));
        let read = program.read.iter().chain(&program.libraries).chain([&program.path]);
        let mut read: Vec<_> = read.map(resolve).collect::<Result<_, _>>()?;
        read.push("/etc/ld.so.cache".into());
        Ok(Self { read, write: program.write.iter().map(resolve).collect::<Result<_, _>>()? })
    }

    /// Finds what `path` leads to and holds on to it, so that the thing checked is the thing used.
    pub fn pin(&self, path: &Path, follow: bool, write: bool) -> sys::Result<File> {
        let flags = libc::O_PATH | if follow { 0 } else { libc::O_NOFOLLOW };
        let pinned = OpenOptions::new().read(true).custom_flags(flags).open(path)?;
        let real = by_descriptor(&pinned).read_link()?;
        let granted = self
            .write
            .iter()
            .chain(if write { &[][..] } else { &self.read })
            .any(|grant| real.starts_with(grant));
        // SAFETY: all zeros is a `statfs`, and the kernel fills it.
        let is_proc = unsafe {
            let mut system: libc::statfs = std::mem::zeroed();
            libc::fstatfs(pinned.as_raw_fd(), &mut system) != 0
                || system.f_type == libc::PROC_SUPER_MAGIC
        };
        if granted && !is_proc { Ok(pinned) } else { Err(DENIED) }
    }

    pub fn open(&self, path: &Path, flags: i32, mode: u32) -> sys::Result<File> {
        let access = flags & libc::O_ACCMODE;
        let writes = access != libc::O_RDONLY || flags & (libc::O_TRUNC | libc::O_CREAT) != 0;
        let mut options = OpenOptions::new();
        options.read(access != libc::O_WRONLY).write(access != libc::O_RDONLY).mode(mode & 0o777);
        match self.pin(path, flags & libc::O_NOFOLLOW == 0, writes) {
            Ok(pinned) => {
                Ok(options.custom_flags(flags & !libc::O_NOFOLLOW).open(by_descriptor(&pinned))?)
            }
            Err(Errno(libc::ENOENT)) if flags & libc::O_CREAT != 0 => {
                let (directory, name) = path.parent().zip(path.file_name()).ok_or(DENIED)?;
                let directory = self.pin(&Path::new(".").join(directory), true, true)?;
                Ok(options
                    .custom_flags(flags | libc::O_NOFOLLOW)
                    .open(by_descriptor(&directory).join(name))?)
            }
            Err(errno) => Err(errno),
        }
    }
}
