//! Finds the file that an `exec` will run.

use super::actions;
use crate::strings::Strings;
use arrayvec::ArrayVec;
use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::fs::{self, Access, AtFlags, FileType};
use rustix::io::{Errno, Result};
use std::ffi::{CStr, c_char, c_int, c_void};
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
    /// `posix_spawn`'s file actions, or null.
    actions: *const c_void,
}

#[derive(Clone, Copy)]
pub(super) struct File<'a> {
    pub(super) directory: BorrowedFd<'a>,
    pub(super) path: &'a CStr,
    /// Where the child will be when the kernel looks for an interpreter.
    pub(super) working: BorrowedFd<'a>,
    /// The file itself, if the caller gave it by descriptor. `/proc` may not be mounted.
    pub(super) open: Option<BorrowedFd<'a>>,
}

impl<'a> File<'a> {
    pub(super) fn within(working: BorrowedFd<'a>, path: &'a CStr) -> Self {
        Self { directory: working, path, working, open: None }
    }

    #[cfg(test)]
    pub(super) fn at_path(path: &'a CStr) -> Self {
        Self::within(fs::CWD, path)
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
        Self { directory, name, is_searched: false, actions: std::ptr::null() }
    }

    pub(super) unsafe fn path(name: *const c_char) -> Self {
        // SAFETY: the caller vouches for the name.
        unsafe { Self::at(libc::AT_FDCWD, name) }
    }

    pub(super) unsafe fn searched(name: *const c_char) -> Self {
        // SAFETY: the caller vouches for the name.
        Self { is_searched: true, ..unsafe { Self::path(name) } }
    }

    /// # Safety
    /// `actions` must be null or initialised by libc.
    pub(super) unsafe fn after(self, actions: *const c_void) -> Self {
        Self { actions, ..self }
    }

    pub(super) fn name(self) -> &'a CStr {
        self.name.unwrap_or_default()
    }

    /// Where the child will be, if not here.
    pub(super) fn working_directory(self) -> Result<Option<OwnedFd>> {
        // SAFETY: the caller of `after` vouched for them.
        unsafe { actions::directory(self.actions) }
    }

    /// `working` is the child's directory, if that could be worked out.
    pub(super) fn locate(
        self,
        working: Option<BorrowedFd<'a>>,
        buffer: &'a mut PathBuffer,
    ) -> Result<File<'a>> {
        let name = self.name.ok_or(Errno::FAULT)?;
        let is_absolute = name.to_bytes().starts_with(b"/");
        let working = working.or(is_absolute.then_some(fs::CWD)).ok_or(Errno::NOENT)?;
        if self.is_searched && !name.to_bytes().contains(&b'/') {
            return search(name, working, buffer);
        }
        if self.directory == libc::AT_FDCWD || is_absolute {
            return File::within(working, name).check_runnable();
        }
        if self.directory < 0 {
            return Err(Errno::BADF);
        }
        // SAFETY: the caller lent it for this call. If it is closed, every use fails.
        let directory = unsafe { BorrowedFd::borrow_raw(self.directory) };
        if !name.is_empty() {
            return File { directory, ..File::within(working, name) }.check_runnable();
        }
        write!(buffer, "/proc/self/fd/{}\0", self.directory).map_err(|_| Errno::NAMETOOLONG)?;
        let is_readable = !fs::fcntl_getfl(directory)?.contains(fs::OFlags::PATH);
        Ok(File { open: is_readable.then_some(directory), ..file_in(working, buffer)? })
    }
}

/// Like glibc, this takes `PATH` from the caller's environment rather than the child's.
fn search<'a>(
    name: &CStr,
    working: BorrowedFd<'a>,
    buffer: &'a mut PathBuffer,
) -> Result<File<'a>> {
    let directories = Strings::environ().value("PATH").unwrap_or(DEFAULT_PATH);
    let is_found = directories.split(|&byte| byte == b':').any(|directory| {
        buffer.clear();
        let slash: &[u8] = if directory.is_empty() { b"" } else { b"/" };
        let parts = [directory, slash, name.to_bytes_with_nul()];
        parts.iter().all(|part| buffer.try_extend_from_slice(part).is_ok())
            && file_in(working, buffer).and_then(File::check_runnable).is_ok()
    });
    if is_found { file_in(working, buffer) } else { Err(Errno::NOENT) }
}

fn file_in<'a>(working: BorrowedFd<'a>, buffer: &'a [u8]) -> Result<File<'a>> {
    CStr::from_bytes_with_nul(buffer)
        .map(|path| File::within(working, path))
        .map_err(|_| Errno::INVAL)
}
