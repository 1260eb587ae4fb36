//! Finds the file that an `exec` will run.

use crate::strings::Strings;
use arrayvec::ArrayVec;
use rustix::fd::BorrowedFd;
use rustix::fs::{self, Access, AtFlags, FileType};
use rustix::io::{Errno, Result};
use std::ffi::{CStr, c_char, c_int};
use std::io::Write;

pub(super) type PathBuffer = ArrayVec<u8, { libc::PATH_MAX as usize }>;

/// What glibc searches when `PATH` is not set.
const DEFAULT_PATH: &[u8] = b"/bin:/usr/bin";

/// A program, as the caller named it.
#[derive(Clone, Copy)]
pub(super) struct Program<'a> {
    directory: c_int,
    name: Option<&'a CStr>,
    is_searched: bool,
}

#[derive(Clone, Copy)]
pub(super) struct File<'a> {
    pub(super) directory: BorrowedFd<'a>,
    pub(super) path: &'a CStr,
    /// The file itself, if the caller gave it by descriptor. `/proc` may not be mounted.
    pub(super) open: Option<BorrowedFd<'a>>,
}

impl<'a> File<'a> {
    pub(super) fn at_path(path: &'a CStr) -> Self {
        Self { directory: fs::CWD, path, open: None }
    }

    fn check_runnable(self) -> Result<Self> {
        let status = fs::statat(self.directory, self.path, AtFlags::empty())?;
        // Container filters may refuse the newer call that EACCESS needs.
        fs::accessat(self.directory, self.path, Access::EXEC_OK, AtFlags::empty()).or_else(
            |_| fs::accessat(self.directory, self.path, Access::EXEC_OK, AtFlags::EACCESS),
        )?;
        FileType::from_raw_mode(status.st_mode).is_file().then_some(self).ok_or(Errno::ACCESS)
    }
}

impl<'a> Program<'a> {
    /// An empty name stands for `directory` itself.
    ///
    /// # Safety
    /// `name` must be null or a C string, here and in the other constructors.
    pub(super) unsafe fn at(directory: c_int, name: *const c_char) -> Self {
        // SAFETY: the caller vouches for the name.
        let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
        Self { directory, name, is_searched: false }
    }

    pub(super) unsafe fn path(name: *const c_char) -> Self {
        // SAFETY: the caller vouches for the name.
        unsafe { Self::at(libc::AT_FDCWD, name) }
    }

    pub(super) unsafe fn searched(name: *const c_char) -> Self {
        // SAFETY: the caller vouches for the name.
        Self { is_searched: true, ..unsafe { Self::path(name) } }
    }

    pub(super) fn locate(self, buffer: &'a mut PathBuffer) -> Result<File<'a>> {
        let name = self.name.ok_or(Errno::FAULT)?;
        if self.is_searched && !name.to_bytes().contains(&b'/') {
            return search(name, buffer);
        }
        if self.directory == libc::AT_FDCWD || name.to_bytes().starts_with(b"/") {
            return File::at_path(name).check_runnable();
        }
        if self.directory < 0 {
            return Err(Errno::BADF);
        }
        // SAFETY: the caller lent it for this call. If it is closed, every use fails.
        let directory = unsafe { BorrowedFd::borrow_raw(self.directory) };
        if !name.is_empty() {
            return File { directory, path: name, open: None }.check_runnable();
        }
        write!(buffer, "/proc/self/fd/{}\0", self.directory).map_err(|_| Errno::NAMETOOLONG)?;
        let is_readable = !fs::fcntl_getfl(directory)?.contains(fs::OFlags::PATH);
        Ok(File { open: is_readable.then_some(directory), ..file_in(buffer)? })
    }
}

/// Like glibc, this takes `PATH` from the caller's environment rather than the child's.
fn search<'a>(name: &CStr, buffer: &'a mut PathBuffer) -> Result<File<'a>> {
    let directories = Strings::environ().value("PATH").unwrap_or(DEFAULT_PATH);
    let is_found = directories.split(|&byte| byte == b':').any(|directory| {
        buffer.clear();
        let slash: &[u8] = if directory.is_empty() { b"" } else { b"/" };
        let parts = [directory, slash, name.to_bytes_with_nul()];
        parts.iter().all(|part| buffer.try_extend_from_slice(part).is_ok())
            && file_in(buffer).and_then(File::check_runnable).is_ok()
    });
    if is_found { file_in(buffer) } else { Err(Errno::NOENT) }
}

fn file_in(buffer: &[u8]) -> Result<File<'_>> {
    CStr::from_bytes_with_nul(buffer).map(File::at_path).map_err(|_| Errno::INVAL)
}
