//! Calls on descriptors. The kernel holds each to the mode in which its file was opened.

use super::descriptors::Descriptors;
use super::{Access, Files, Open, adopt};
use crate::broker::Argument::{Bytes, Descriptor, Fixed, Value};
use crate::broker::{Request, Served, fail};
use crate::sys::{self, address, lock};
use std::fs::File;

impl Files {
    pub(super) fn serve_by_descriptor(&self, request: &Request) -> Option<Served> {
        let [a, b, c, ..] = request.arguments;
        let forward = |shape: &[_]| self.forward(request, shape);
        Some(match request.number {
            libc::SYS_read | libc::SYS_write | libc::SYS_pread64 | libc::SYS_pwrite64 => {
                forward(&[Descriptor, Bytes(c), Value, Value])
            }
            libc::SYS_getdents | libc::SYS_getdents64 => forward(&[Descriptor, Bytes(c), Value]),
            libc::SYS_readv
            | libc::SYS_writev
            | libc::SYS_preadv
            | libc::SYS_pwritev
            | libc::SYS_preadv2
            | libc::SYS_pwritev2 => vector(request, b, c).and_then(|parts| {
                let (start, count) = (address(parts.as_ptr()), parts.len() as u64);
                forward(&[Descriptor, Fixed(start), Fixed(count), Value, Value, Value])
            }),
            libc::SYS_lseek
            | libc::SYS_fadvise64
            | libc::SYS_fallocate
            | libc::SYS_fdatasync
            | libc::SYS_flock
            | libc::SYS_fsync
            | libc::SYS_ftruncate
            | libc::SYS_readahead
            | libc::SYS_syncfs
            | libc::SYS_sync_file_range => forward(&[Descriptor, Value, Value, Value]),
            libc::SYS_sendfile => forward(&[Descriptor, Descriptor, Bytes(8), Value]),
            libc::SYS_copy_file_range | libc::SYS_splice => {
                forward(&[Descriptor, Bytes(8), Descriptor, Bytes(8), Value, Value])
            }
            libc::SYS_fcntl => self.fcntl(request),
            libc::SYS_ioctl => self.ioctl(request),

            libc::SYS_close => {
                let entry = lock(&self.descriptors).remove(a as u32, a as u32).pop();
                entry.map_or(fail(libc::EBADF), |entry| Ok(entry.close().map(|()| 0)?))
            }
            libc::SYS_close_range if c != 0 || a as u32 > b as u32 => fail(libc::EINVAL),
            libc::SYS_close_range => {
                let _closed = lock(&self.descriptors).remove(a as u32, b as u32);
                Ok(0)
            }
            libc::SYS_dup => self.get(a).map_err(Into::into).and_then(|it| self.add(it.copy()?, 0)),
            libc::SYS_dup2 => self.duplicate(a, b, 0),
            libc::SYS_dup3 if a as u32 == b as u32 => fail(libc::EINVAL),
            libc::SYS_dup3 => self.duplicate(a, b, c),
            libc::SYS_pipe => self.pipe(request, 0),
            libc::SYS_pipe2 => self.pipe(request, b),
            libc::SYS_memfd_create => memory_file().and_then(|file| {
                let closes = b as u32 & libc::MFD_CLOEXEC != 0;
                self.add(Open::new(file, Access::Write), if closes { u64::MAX } else { 0 })
            }),
            _ => return None,
        })
    }

    fn duplicate(&self, old: u64, new: u64, flags: u64) -> Served {
        let open = self.get(old)?;
        if !Descriptors::is_valid(new) {
            return fail(libc::EBADF);
        }
        if old as u32 != new as u32 {
            let (copy, closes) = (open.copy()?, flags as i32 & libc::O_CLOEXEC != 0);
            let _closed = lock(&self.descriptors).place(new as u32, copy, closes);
        }
        Ok((new as u32).into())
    }

    fn pipe(&self, request: &Request, flags: u64) -> Served {
        let own = flags as i32 & (libc::O_NONBLOCK | libc::O_DIRECT) | libc::O_CLOEXEC;
        let mut ends = [0_u32; 2];
        // SAFETY: the kernel writes two new descriptors.
        let ends = unsafe {
            sys::call(libc::SYS_pipe2, &[address(&raw mut ends), own as u64])?;
            ends.map(|end| adopt(end.into()))
        };
        self.add_pair(request, ends, request.arguments[0], flags)
    }

    /// Gives the window two new descriptors, and writes their numbers at `at`.
    pub fn add_pair(&self, request: &Request, files: [File; 2], at: u64, flags: u64) -> Served {
        request.sandbox.window.read::<[u32; 2]>(at)?;
        let [first, second] = files.map(|file| self.add(Open::new(file, Access::Write), flags));
        request.sandbox.window.write(at, [first? as u32, second? as u32])?;
        Ok(0)
    }
}

/// The host's copy of an array of `iovec`.
fn vector(request: &Request, at: u64, count: u64) -> Served<Vec<[u64; 2]>> {
    if count as u32 > libc::UIO_MAXIOV as u32 {
        return fail(libc::EINVAL);
    }
    let window = &request.sandbox.window;
    let part = |index: u32| {
        let [start, len]: [u64; 2] = window.read(at.saturating_add(16 * u64::from(index)))?;
        Ok([window.locate(if len == 0 { 0 } else { start }, len)?, len])
    };
    (0..count as u32).map(part).collect()
}

/// A file in memory, which cannot be sealed or use huge pages.
pub fn memory_file() -> Served<File> {
    let arguments = [address(c"bulkhead-data".as_ptr()), libc::MFD_CLOEXEC.into()];
    // SAFETY: the kernel only reads the name, and returns a new descriptor.
    Ok(unsafe { adopt(sys::call(libc::SYS_memfd_create, &arguments)?) })
}
