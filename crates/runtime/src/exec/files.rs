//! A whole program's descriptors. It names them by its own numbers, never by the host's.

use super::grants::Grants;
use super::{Host, module_name};
use crate::broker::Argument::{self, Bytes, Fixed, Value};
use crate::broker::{DENIED, Request, Source};
use crate::sys::{self, Errno};
use crate::window::translation::Translation;
use std::cell::{Cell, OnceCell};
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

const BAD_DESCRIPTOR: Errno = Errno(libc::EBADF);
const STAT: u64 = size_of::<libc::stat>() as u64;

struct Open {
    file: File,
    translation: OnceCell<(&'static str, Translation)>,
    attached: Cell<bool>,
}

impl From<File> for Open {
    fn from(file: File) -> Self {
        Self { file, translation: OnceCell::new(), attached: Cell::new(false) }
    }
}

pub struct Files {
    open: Vec<Option<Open>>,
    grants: Grants,
    host: Host,
}

impl Files {
    pub fn new(grants: Grants, host: Host) -> Self {
        // SAFETY: the borrow lasts only for a `dup`, which fails if the stream is closed.
        let stream = |number| unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned().ok();
        Self {
            open: (0..3)
                .map(|number| stream(number).map(|stream| File::from(stream).into()))
                .collect(),
            grants,
            host,
        }
    }

    /// `None` if the request is not about files or the process's identity.
    pub fn serve(&mut self, request: &Request) -> Option<sys::Result> {
        let [a, b, c, d, ..] = request.arguments;
        let on_file = |shape: &[Argument]| self.forward(request, shape);
        Some(match request.number {
            libc::SYS_openat => self
                .path(request, a, b)
                .and_then(|path| self.grants.open(&path, c as i32, d as u32))
                .map(|file| self.add(file)),
            libc::SYS_close => self
                .open
                .get_mut(a as u32 as usize)
                .and_then(Option::take)
                .map(|_| 0)
                .ok_or(BAD_DESCRIPTOR),
            libc::SYS_read | libc::SYS_write | libc::SYS_getdents64 => on_file(&[Bytes(c), Value]),
            libc::SYS_pread64 | libc::SYS_pwrite64 => on_file(&[Bytes(c), Value, Value]),
            libc::SYS_writev => self.write_vector(request),
            libc::SYS_lseek | libc::SYS_fadvise64 | libc::SYS_fsync | libc::SYS_ftruncate => {
                on_file(&[Value; 3])
            }
            libc::SYS_fcntl
                if [libc::F_GETFD, libc::F_SETFD, libc::F_GETFL].contains(&(b as i32)) =>
            {
                on_file(&[Value; 2])
            }
            libc::SYS_ioctl if b as u32 == libc::TCGETS as u32 => on_file(&[Value, Bytes(36)]),
            libc::SYS_ioctl => Err(Errno(libc::ENOTTY)),
            libc::SYS_fstat => on_file(&[Bytes(STAT)]),
            libc::SYS_newfstatat => self.status(request),
            libc::SYS_access => self
                .path(request, libc::AT_FDCWD as u64, a)
                .and_then(|path| self.grants.pin(&path, true, b as i32 & libc::W_OK != 0))
                .map(|_| 0),
            libc::SYS_readlink | libc::SYS_readlinkat => Err(Errno(libc::EINVAL)),
            libc::SYS_mmap if !request.mapping().is_anonymous() => self.map(request),
            libc::SYS_getcwd => request.forward(&[Bytes(b), Value]),
            libc::SYS_uname => request.forward(&[Bytes(size_of::<libc::utsname>() as u64)]),
            libc::SYS_getuid | libc::SYS_geteuid | libc::SYS_getgid | libc::SYS_getegid => {
                request.forward(&[])
            }
            _ => return None,
        })
    }

    fn get(&self, number: u64) -> sys::Result<&Open> {
        self.open.get(number as u32 as usize).and_then(Option::as_ref).ok_or(BAD_DESCRIPTOR)
    }

    fn add(&mut self, file: File) -> u64 {
        let number = self.open.iter().position(Option::is_none).unwrap_or(self.open.len());
        self.open.resize_with(self.open.len().max(number + 1), || None);
        self.open[number] = Some(file.into());
        number as u64
    }

    fn forward(&self, request: &Request, rest: &[Argument]) -> sys::Result {
        let descriptor = Fixed(self.get(request.arguments[0])?.file.as_raw_fd() as u64);
        request.forward(&[&[descriptor], rest].concat())
    }

    fn path(&self, request: &Request, directory: u64, at: u64) -> sys::Result<PathBuf> {
        let mut room = [0; libc::PATH_MAX as usize];
        let path = OsStr::from_bytes(request.sandbox.window.read_string(at, &mut room)?);
        if directory as i32 == libc::AT_FDCWD {
            return Ok(path.into());
        }
        Ok(PathBuf::from(format!("/proc/self/fd/{}", self.get(directory)?.file.as_raw_fd()))
            .join(path))
    }

    fn status(&self, request: &Request) -> sys::Result {
        let [directory, path, at, flags, ..] = request.arguments;
        let at = request.sandbox.window.locate(at, STAT)?;
        // SAFETY: the buffer is inside the window.
        let status =
            |file: &File| unsafe { sys::call(libc::SYS_fstat, &[file.as_raw_fd() as u64, at]) };
        if request.sandbox.window.read::<u8>(path)? == 0 {
            return status(&self.get(directory)?.file);
        }
        let follow = flags as i32 & libc::AT_SYMLINK_NOFOLLOW == 0;
        status(&self.grants.pin(&self.path(request, directory, path)?, follow, false)?)
    }

    fn write_vector(&self, request: &Request) -> sys::Result {
        let [number, vector, count, ..] = request.arguments;
        let window = &request.sandbox.window;
        let part = |index: u64| {
            let [at, len]: [u64; 2] = window.read(vector.wrapping_add(16 * index))?;
            Ok([window.locate(at, len)?, len])
        };
        let parts =
            (0..count.min(libc::UIO_MAXIOV as u64)).map(part).collect::<sys::Result<Vec<_>>>()?;
        let descriptor = self.get(number)?.file.as_raw_fd() as u64;
        // SAFETY: the vector is our own copy, and each part of it is inside the window.
        unsafe {
            sys::call(libc::SYS_writev, &[descriptor, parts.as_ptr() as u64, parts.len() as u64])
        }
    }

    fn map(&self, request: &Request) -> sys::Result {
        let wanted = request.mapping();
        let open = self.get(wanted.descriptor as u64)?;
        if wanted.flags & libc::MAP_SHARED != 0 && wanted.protection & libc::PROT_WRITE != 0 {
            return Err(Errno(libc::ENODEV));
        }
        if wanted.is_library() && open.translation.get().is_none() {
            let link = PathBuf::from(format!("/proc/self/fd/{}", open.file.as_raw_fd()));
            let path = link.read_link()?;
            let translation =
                self.host.translation(&path, &std::fs::read(link)?).map_err(|_| DENIED)?;
            open.translation.get_or_init(|| (module_name(&path), translation));
        }
        let code =
            open.translation.get().map(|(name, translation)| (*name, translation, &open.attached));
        request.map(Some(Source { descriptor: open.file.as_raw_fd(), code }))
    }
}
