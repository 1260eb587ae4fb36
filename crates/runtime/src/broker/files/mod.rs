//! Files for a window: what it was granted, and the descriptors that it holds.
//!
//! Nothing here changes the process's own descriptors or working directory, and no lock is held
//! while a call waits for another thread or process.

mod by_descriptor;
mod by_path;
mod control;
mod descriptors;
mod entries;
mod grants;
mod guard;
mod host;
mod open;
mod resolve;

pub use descriptors::Open;
pub use grants::{Access, Grants};
pub use host::{adopt, file_system, link_to, number, path_of};

use super::{Argument, Request, Served, fail};
use crate::sys::{self, lock};
use arrayvec::ArrayVec;
use descriptors::Descriptors;
use resolve::Lookup;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

const HERE: u64 = libc::AT_FDCWD as u64;

pub struct Files {
    grants: Grants,
    descriptors: Mutex<Descriptors>,
    /// The working directory, unless there is none that can be reached.
    directory: Mutex<Option<Arc<Open>>>,
    /// Held by each call that can put a link at a name, so that a rename moves what it checked.
    placing: Mutex<()>,
}

/// A path as a call gives it.
#[derive(Clone, Copy)]
struct Name {
    directory: u64,
    at: u64,
    /// `AT_SYMLINK_NOFOLLOW` and `AT_EMPTY_PATH`.
    flags: i32,
}

impl Name {
    fn new(directory: u64, at: u64, flags: u64) -> Self {
        Self { directory, at, flags: flags as i32 }
    }

    fn followed(at: u64) -> Self {
        Self::new(HERE, at, 0)
    }

    fn unfollowed(self) -> Self {
        Self { flags: self.flags | libc::AT_SYMLINK_NOFOLLOW, ..self }
    }
}

/// What a name leads to.
enum Found {
    Path(Lookup),
    Open(Arc<Open>),
}

impl Files {
    pub fn new(mut grants: Grants) -> Self {
        let directory = std::env::current_dir().ok().and_then(|path| {
            grants.reveal(&path);
            host::pin(&path).ok().map(|file| Open::new(file, Access::Look))
        });
        let (descriptors, placing) = Default::default();
        Self { grants, descriptors, directory: Mutex::new(directory), placing }
    }

    /// Gives the window a file that is open already, under a number of the caller's choice.
    pub fn lend(&self, number: u32, file: File) {
        let access = if host::is_writable(&file) { Access::Write } else { Access::Read };
        lock(&self.descriptors).place(number, Open::new(file, access), false);
    }

    /// `None` if the request is not about files.
    pub fn serve(&self, request: &Request) -> Option<Served> {
        self.serve_by_descriptor(request)
            .or_else(|| self.serve_by_path(request))
            .or_else(|| self.serve_entries(request))
    }

    pub fn get(&self, number: u64) -> sys::Result<Arc<Open>> {
        lock(&self.descriptors).get(number)
    }

    /// No descriptor has this number, or a higher one.
    pub fn room(&self) -> usize {
        lock(&self.descriptors).room()
    }

    /// Gives the window a new descriptor. Of `flags`, only `O_CLOEXEC` counts.
    pub fn add(&self, open: Arc<Open>, flags: u64) -> Served {
        Ok(lock(&self.descriptors).add(open, 0, flags as i32 & libc::O_CLOEXEC != 0)?)
    }

    /// Makes the same call, which may block. `shape` can also name descriptors.
    pub fn forward(&self, request: &Request, shape: &[Argument]) -> Served {
        let mut held = ArrayVec::<Arc<Open>, 6>::new();
        let mut shape: ArrayVec<Argument, 6> = shape.iter().copied().collect();
        for (kind, given) in shape.iter_mut().zip(request.arguments) {
            if let Argument::Descriptor = kind {
                let open = self.get(given)?;
                *kind = Argument::Fixed(number(&open.file));
                held.push(open);
            }
        }
        Ok(request.wait_for(request.number, &shape)?)
    }

    /// Holds on to what the path at `at` leads to, if it may be read.
    pub fn readable(&self, request: &Request, at: u64, follow: bool) -> Served<Arc<Open>> {
        let name = Name::followed(at);
        self.pin(request, if follow { name } else { name.unfollowed() }, Access::Read)
    }

    fn pin(&self, request: &Request, name: Name, access: Access) -> Served<Arc<Open>> {
        match self.find(request, name)? {
            Found::Path(lookup) => self.grants.pin(&lookup, access),
            Found::Open(open) => open.require(access).map(|()| open),
        }
    }

    fn find(&self, request: &Request, name: Name) -> Served<Found> {
        let path = read_path(request, name.at)?;
        if path.as_os_str().is_empty() && name.flags & libc::AT_EMPTY_PATH != 0 {
            return Ok(Found::Open(self.directory(name.directory)?));
        }
        let follow = name.flags & libc::AT_SYMLINK_NOFOLLOW == 0;
        let lookup = self.grants.resolve(&self.absolute(name.directory, &path)?, follow)?;
        match resolve::descriptor(&lookup.path).filter(|_| follow) {
            Some(number) => self.get(number.into()).map(Found::Open).or(fail(libc::ENOENT)),
            None => Ok(Found::Path(lookup)),
        }
    }

    /// A directory confers nothing: a path below it is judged like any other.
    fn absolute(&self, directory: u64, path: &Path) -> Served<PathBuf> {
        if path.as_os_str().is_empty() {
            return fail(libc::ENOENT);
        }
        if path.is_absolute() {
            return Ok(path.to_owned());
        }
        let start = path_of(&self.directory(directory)?.file)?;
        if start.is_absolute() { Ok(start.join(path)) } else { fail(libc::ENOTDIR) }
    }

    fn directory(&self, number: u64) -> sys::Result<Arc<Open>> {
        if number as i32 != libc::AT_FDCWD {
            return self.get(number);
        }
        lock(&self.directory).clone().ok_or(sys::Errno(libc::ENOENT))
    }
}

fn read_path(request: &Request, at: u64) -> Served<PathBuf> {
    let mut room = [0; libc::PATH_MAX as usize];
    let path = request.sandbox.window.read_string(at, &mut room)?;
    if path.len() == libc::PATH_MAX as usize {
        return fail(libc::ENAMETOOLONG);
    }
    Ok(OsStr::from_bytes(path).into())
}
