//! Checks that a child could load Bulkhead. Its loader would merely warn if it could not.

use crate::session::Active;
use rustix::fs::{self, Access, Mode, OFlags, StatVfsMountFlags};
use rustix::mm::{self, MapFlags, ProtFlags};
use std::ffi::{CStr, OsStr};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::{ptr, slice};

/// Gives the file that is in the way, and why.
pub(super) fn check_loadable(active: &Active) -> Result<(), (&CStr, ErrorKind)> {
    let Active { session, path, .. } = active;
    // `access` asks as the real user and without the capabilities that `exec` is about to drop.
    for path in [&*session.runtime, &*session.auditor, path] {
        fs::access(path, Access::READ_OK).map_err(|cause| (path, io::Error::from(cause).kind()))?;
    }
    for path in [&*session.runtime, &*session.auditor] {
        if fs::statvfs(path).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
            return Err((path, ErrorKind::PermissionDenied));
        }
        // A process that is out of descriptors or address space cannot tell, and may still `exec`.
        if is_intact(path) == Ok(false) {
            return Err((path, ErrorKind::InvalidData));
        }
    }
    Ok(())
}

fn is_intact(path: &CStr) -> rustix::io::Result<bool> {
    let file = fs::open(path, OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY, Mode::empty())?;
    let status = fs::fstat(&file)?;
    let len = status.st_size as usize;
    if len == 0 || !fs::FileType::from_raw_mode(status.st_mode).is_file() {
        return Ok(false);
    }
    let name = OsStr::from_bytes(path.to_bytes()).as_ref();
    let flags = MapFlags::PRIVATE | MapFlags::POPULATE;
    // SAFETY: the mapping is new and `len` long, and is read only until it is unmapped.
    unsafe {
        let start = mm::mmap(ptr::null_mut(), len, ProtFlags::READ, flags, &file, 0)?;
        let is_intact = bulkhead_cache::is_intact(name, slice::from_raw_parts(start.cast(), len));
        mm::munmap(start, len).map(|()| is_intact)
    }
}
