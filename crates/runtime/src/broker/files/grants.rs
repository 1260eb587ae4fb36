//! The paths that a window may reach.
//!
//! A grant is a real path: absolute, with no link and no `..`. A request is first turned into such
//! a path, then judged by its spelling, and then opened by a call that follows no link. So a race
//! or a mistake in the first step can make a request fail, but cannot lead outside the grants.

use super::guard::{self, Guard};
use super::resolve::{self, Lookup};
use super::{Open, host};
use crate::broker::{Refusal, Served, fail};

use crate::sys::Errno;
use rustc_hash::{FxHashMap, FxHashSet};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Programs search these for optional files, and some give up at `EACCES`. Which software is
/// installed is no secret, so here a missing file is reported as missing.
const INSTALLED: [&str; 2] = ["/usr", "/etc"];

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// See that it is there, and its status.
    Look,
    Read,
    /// Change its content.
    Write,
    /// Also create, remove and rename it, and change its mode, owner and times.
    Change,
}

#[derive(Default)]
pub struct Grants {
    trees: FxHashMap<PathBuf, Access>,
    /// Shared libraries may be read from these directories, and if true from those below them.
    libraries: FxHashMap<PathBuf, bool>,
    /// The directories and links on the way to a grant, which `realpath` looks at.
    ways: FxHashSet<PathBuf>,
    guard: Guard,
    /// What `/proc/self/exe` stands for.
    pub program: Option<PathBuf>,
}

impl Grants {
    /// Grants a file, or a directory with all that is below it. It need not exist.
    pub fn allow(&mut self, path: &Path, access: Access) -> PathBuf {
        let real = self.reveal(path);
        self.guard.allow_if_device(&real, access);
        let granted = self.trees.entry(real.clone()).or_insert(access);
        *granted = access.max(*granted);
        real
    }

    pub fn allow_libraries(&mut self, directory: &Path, and_below: bool) {
        let real = self.reveal(directory);
        *self.libraries.entry(real).or_default() |= and_below;
    }

    /// Whatever is granted, and under any name, this file can be reached no further than `most`.
    pub fn protect(&mut self, path: &Path, most: Access) -> io::Result<()> {
        self.guard.protect(path, most)
    }

    /// Lets the window look at `path` and at all that leads to it. Returns its real path.
    pub fn reveal(&mut self, path: &Path) -> PathBuf {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        self.ways.insert("/".into());
        let real = resolve::walk(&path, true, |step| {
            self.ways.insert(step.to_owned());
            false
        });
        real.map_or(path, |lookup| lookup.path)
    }

    /// Whether a path stands for one of the process's descriptors, as `/dev/stdin` does.
    pub fn descriptor_named(path: &Path) -> Option<u32> {
        let lookup = resolve::walk(&std::path::absolute(path).ok()?, true, |_| false).ok()?;
        resolve::descriptor(&lookup.path)
    }

    pub(super) fn resolve(&self, path: &Path, follow: bool) -> Served<Lookup> {
        let lookup = match resolve::direct(path, follow) {
            Some(lookup) => lookup,
            None => resolve::walk(path, follow, |step| self.granted(step).is_some())?,
        };
        match &self.program {
            Some(program) if follow && lookup.path == Path::new(resolve::OWN_PROGRAM) => {
                Ok(Lookup { path: program.clone(), ..lookup })
            }
            _ => Ok(lookup),
        }
    }

    fn granted(&self, path: &Path) -> Option<Access> {
        path.ancestors().filter_map(|tree| self.trees.get(tree)).max().copied()
    }

    /// Whether `path` is inside a directory that may be changed, and not just granted by name.
    pub(super) fn is_below_change(&self, path: &Path) -> bool {
        path.parent().and_then(|parent| self.granted(parent)) == Some(Access::Change)
    }

    /// Holds on to a file, so that the thing checked is the thing used.
    pub(super) fn pin(&self, lookup: &Lookup, wanted: Access) -> Served<Arc<Open>> {
        let path = &lookup.path;
        let refusal = |lacks| Refusal::Path { path: path.clone(), lacks };
        let mut granted = self.granted(path);
        let file = match host::pin_with(path, libc::O_NOFOLLOW | lookup.flags()) {
            Ok(file) => file,
            Err(_) if path.starts_with("/proc") => return Err(refusal(None)),
            Err(errno) if granted.is_some() || self.is_no_secret(path) => return Err(errno.into()),
            // The window gets the same answer as for a file that is there. The log need not.
            Err(_) => return fail(libc::EACCES),
        };
        if granted.is_none() && self.is_library(path, &file) {
            granted = Some(Access::Read);
        }
        let granted = granted.or(self.ways.contains(path).then_some(Access::Look));
        let mut most = self.guard.most(path, &file)?;
        if granted.max(Some(wanted)) > Some(Access::Read) && guard::is_privileged(&file)? {
            most = most.at_most(Access::Read);
        }
        match granted.min(most.now) {
            Some(access) if access >= wanted => Ok(Open::new(file, access)),
            _ => Err(refusal((most.if_named >= Some(wanted)).then_some(wanted))),
        }
    }

    /// Holds on to the directory in which `path` may be created, removed or renamed.
    pub(super) fn pin_parent(&self, path: &Path) -> Served<File> {
        let refusal = |lacks| Err(Refusal::Path { path: path.to_owned(), lacks });
        let is_changeable = |path, file: &File| {
            self.guard.most(path, file).is_ok_and(|most| most.now == Some(Access::Change))
        };
        let Some(parent) = path.parent().filter(|it| !it.starts_with("/proc")) else {
            return refusal(None);
        };
        let directory = host::pin(parent);
        let is_guarded = |directory: &File| {
            let old = host::pin_entry(directory, path.file_name().unwrap_or_default());
            // Any other failure might hide a guarded file.
            !is_changeable(parent, directory)
                || match old {
                    Ok(old) => !is_changeable(path, &old),
                    Err(Errno(errno)) => {
                        ![libc::ENOENT, libc::ENOTDIR, libc::ENAMETOOLONG, libc::EACCES]
                            .contains(&errno)
                    }
                }
        };
        if directory.as_ref().is_ok_and(is_guarded) {
            return refusal(None);
        }
        if self.granted(path) != Some(Access::Change) {
            return refusal(Some(Access::Change));
        }
        Ok(directory?)
    }

    fn is_no_secret(&self, path: &Path) -> bool {
        self.ways.contains(path)
            || INSTALLED.iter().any(|tree| path.starts_with(tree))
            || self.has_library_name(path)
    }

    fn has_library_name(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_bytes();
        let holds = |(depth, directory)| {
            self.libraries.get(directory).is_some_and(|and_below| *and_below || depth == 1)
        };
        name.split(|byte| *byte == b'.').skip(1).any(|part| part == b"so")
            && path.ancestors().enumerate().any(holds)
    }

    fn is_library(&self, path: &Path, pinned: &File) -> bool {
        let is_elf = || {
            let mut magic = [0; 4];
            let link = host::link_to(pinned);
            let file = File::open(std::ffi::OsStr::from_bytes(link.as_bytes()));
            file.and_then(|file| file.read_exact_at(&mut magic, 0)).is_ok() && magic == *b"\x7fELF"
        };
        self.has_library_name(path)
            && pinned.metadata().is_ok_and(|it| it.is_symlink() || it.is_file() && is_elf())
    }
}
