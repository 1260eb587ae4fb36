//! A write that cannot kill the program.

use crate::process;
use libc::{SIG_BLOCK, SIG_SETMASK, SIGPIPE, SIGXFSZ, syscall};
use rustix::fd::BorrowedFd;
use rustix::io::{self, Errno};
use std::ptr::null;

const SET_LEN: usize = size_of::<u64>();

/// Writes once, and swallows the signal that a closed pipe or a file size limit raises.
pub(crate) fn write_quietly(descriptor: BorrowedFd, bytes: &[u8]) -> io::Result<()> {
    let [pipe, size] = [SIGPIPE, SIGXFSZ].map(|signal| 1u64 << (signal - 1));
    let (mut mask, mut pending) = (0u64, 0u64);
    process::keeping_errno(|| {
        // SAFETY: the pointers lead to kernel signal sets.
        unsafe {
            syscall(libc::SYS_rt_sigprocmask, SIG_BLOCK, &(pipe | size), &raw mut mask, SET_LEN);
            syscall(libc::SYS_rt_sigpending, &raw mut pending, SET_LEN);
        }
        let written = io::retry_on_intr(|| io::write(descriptor, bytes));
        let raised = match written {
            Err(Errno::PIPE) => pipe,
            Err(Errno::FBIG) => size,
            _ => 0,
        };
        // One that was pending already is the program's own.
        let ours = raised & !pending;
        let now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointers are null, or lead to kernel signal sets and a time.
        unsafe {
            if ours != 0 {
                syscall(libc::SYS_rt_sigtimedwait, &ours, null::<()>(), &now, SET_LEN);
            }
            syscall(libc::SYS_rt_sigprocmask, SIG_SETMASK, &mask, null::<()>(), SET_LEN);
        }
        if written? == bytes.len() { Ok(()) } else { Err(Errno::NOSPC) }
    })
}
