//! The log's descriptor, which lives among the program's own and may be closed or reused by it.

use crate::process;
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::{self, Result};
use rustix::process::{Resource, getrlimit};
use std::ffi::CStr;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::SeqCst};

static DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);
static DEVICE: AtomicU64 = AtomicU64::new(0);
static INODE: AtomicU64 = AtomicU64::new(0);

pub(super) fn with_descriptor(
    path: &CStr,
    body: impl FnOnce(BorrowedFd) -> Result<()>,
) -> Result<()> {
    let kept = DESCRIPTOR.load(SeqCst);
    if kept >= 0 {
        // SAFETY: if the program has closed it, `fstat` says so and nothing else uses it.
        let descriptor = unsafe { BorrowedFd::borrow_raw(kept) };
        let log = (DEVICE.load(SeqCst), INODE.load(SeqCst));
        if fs::fstat(descriptor).is_ok_and(|file| (file.st_dev, file.st_ino) == log) {
            return body(descriptor);
        }
    }
    let descriptor = open(path)?;
    let result = body(descriptor.as_fd());
    // A vfork child's descriptors would mean nothing to the parent that shares these statics.
    if process::owns_memory()
        && let Ok(descriptor) = move_high(descriptor)
        && let Ok(file) = fs::fstat(&descriptor)
        && DESCRIPTOR.compare_exchange(kept, descriptor.as_raw_fd(), SeqCst, SeqCst).is_ok()
    {
        DEVICE.store(file.st_dev, SeqCst);
        INODE.store(file.st_ino, SeqCst);
        let _ = descriptor.into_raw_fd();
    }
    result
}

fn open(path: &CStr) -> Result<OwnedFd> {
    // Without NONBLOCK, a FIFO that has lost its reader would hang the program here.
    let flags =
        OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
    let descriptor = fs::open(path, flags, Mode::from_raw_mode(0o644))?;
    fs::fcntl_setfl(&descriptor, OFlags::APPEND)?;
    Ok(descriptor)
}

/// Programs count on getting the low numbers. Far above 1024, every `fork` would copy a large table.
fn move_high(descriptor: OwnedFd) -> Result<OwnedFd> {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1024) as i32;
    io::fcntl_dupfd_cloexec(descriptor, (limit - limit / 32 - 1).max(3))
}
