//! The host's own descriptors.

use crate::sys::{self, Errno, address};
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Holds on to a file without opening it. `path` must be absolute and have no `..`. The kernel
/// follows no link, so the file is where `path` says, whatever is being renamed meanwhile.
pub fn pin(path: &Path) -> sys::Result<File> {
    pin_with(path, libc::O_NOFOLLOW)
}

pub fn pin_with(path: &Path, flags: i32) -> sys::Result<File> {
    pin_from(super::HERE, path, flags)
}

pub fn pin_entry(directory: &File, name: &OsStr) -> sys::Result<File> {
    pin_from(number(directory), name.as_ref(), libc::O_NOFOLLOW)
}

fn pin_from(directory: u64, path: &Path, flags: i32) -> sys::Result<File> {
    let how = [(flags | libc::O_PATH | libc::O_CLOEXEC) as u64, 0, libc::RESOLVE_NO_SYMLINKS];
    let path = text(path)?;
    let arguments = [directory, address(path.as_ptr()), address(&how), size_of_val(&how) as u64];
    // SAFETY: the kernel only reads the path and `how`, and returns a new descriptor.
    unsafe { sys::call(libc::SYS_openat2, &arguments).map(|number| adopt(number)) }
}

/// # Safety
/// `number` must be a descriptor that has no other owner.
pub unsafe fn adopt(number: u64) -> File {
    // SAFETY: as above.
    unsafe { File::from_raw_fd(number as i32) }
}

pub fn number(file: &File) -> u64 {
    file.as_raw_fd() as u64
}

/// The flags that it was opened with.
pub fn flags(file: &File) -> sys::Result<i32> {
    // SAFETY: it takes no pointer.
    unsafe { sys::call(libc::SYS_fcntl, &[number(file), libc::F_GETFL as u64]) }.map(|it| it as i32)
}

pub fn is_writable(file: &File) -> bool {
    flags(file).is_ok_and(|flags| flags & libc::O_ACCMODE != libc::O_RDONLY)
}

/// Some file systems report a failed write only here.
pub fn close(file: File) -> sys::Result<()> {
    // SAFETY: the descriptor has no other owner.
    let is_closed = unsafe { libc::close(file.into_raw_fd()) } == 0;
    if is_closed { Ok(()) } else { Err(std::io::Error::last_os_error().into()) }
}

/// A path that leads to the very file. `/proc/self` has none once the first thread has ended.
pub fn link_to(file: &File) -> CString {
    CString::new(format!("/proc/thread-self/fd/{}", file.as_raw_fd())).unwrap_or_default()
}

/// Where the file is now.
pub fn path_of(file: &File) -> sys::Result<PathBuf> {
    Ok(Path::new(OsStr::from_bytes(link_to(file).as_bytes())).read_link()?)
}

pub fn text(path: impl AsRef<OsStr>) -> sys::Result<CString> {
    CString::new(path.as_ref().as_bytes()).or(Err(Errno(libc::EINVAL)))
}

/// The magic number of the file system that holds `file`.
pub fn file_system(file: &File) -> sys::Result<u32> {
    let mut words = [0_u64; size_of::<libc::statfs>() / 8];
    // SAFETY: the buffer has a `statfs`'s size.
    unsafe { sys::call(libc::SYS_fstatfs, &[number(file), address(&raw mut words)]) }?;
    Ok(words[0] as u32)
}
