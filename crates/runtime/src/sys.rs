//! Raw system calls. They leave `errno` alone, are no cancellation points, and cannot be
//! interposed, all of which matters in a signal handler and in someone else's process.

use std::arch::asm;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

pub type Result<T = u64> = std::result::Result<T, Errno>;

impl From<Errno> for std::io::Error {
    fn from(errno: Errno) -> Self {
        Self::from_raw_os_error(errno.0)
    }
}

impl From<std::io::Error> for Errno {
    fn from(error: std::io::Error) -> Self {
        Self(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

/// # Safety
/// The arguments must be valid for the call, and what it does must break no Rust invariant.
pub unsafe fn call(number: i64, given: &[u64]) -> Result {
    let argument = |index: usize| given.get(index).copied().unwrap_or(0);
    let result: i64;
    // SAFETY: the caller vouches for the call; this is the kernel's convention for making it.
    unsafe {
        asm!("syscall", inlateout("rax") number => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    if (-4095..0).contains(&result) { Err(Errno(-result as i32)) } else { Ok(result as u64) }
}

/// # Safety
/// With `MAP_FIXED`, the caller must own the range.
pub unsafe fn map(
    at: u64,
    len: u64,
    protection: i32,
    flags: i32,
    file: Option<(i32, u64)>,
) -> Result {
    let (descriptor, offset) = file.unwrap_or((-1, 0));
    let flags = flags | libc::MAP_PRIVATE | if file.is_none() { libc::MAP_ANONYMOUS } else { 0 };
    let arguments = [at, len, protection as u64, flags as u64, descriptor as u64, offset];
    // SAFETY: the caller owns any range that this replaces.
    unsafe { call(libc::SYS_mmap, &arguments) }
}

/// # Safety
/// The caller must own the range, and nothing may use it afterwards.
pub unsafe fn unmap(at: u64, len: u64) {
    // SAFETY: as above. It fails only for an empty range, which needs no unmapping.
    let _ = unsafe { call(libc::SYS_munmap, &[at, len]) };
}

pub fn process_id() -> i32 {
    // SAFETY: it takes no arguments and changes nothing.
    unsafe { call(libc::SYS_getpid, &[]) }.unwrap_or(0) as i32
}

pub fn thread_id() -> i32 {
    // SAFETY: it takes no arguments and changes nothing.
    unsafe { call(libc::SYS_gettid, &[]) }.unwrap_or(0) as i32
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    const { assert!(N <= 256, "larger reads can be cut short") };
    let mut bytes = [0; N];
    // SAFETY: the kernel writes at most `N` bytes to the array.
    unsafe { call(libc::SYS_getrandom, &[bytes.as_mut_ptr() as u64, N as u64]) }?;
    Ok(bytes)
}

pub fn sleep(time: Duration) {
    // SAFETY: the kernel only reads the time. A signal may cut it short.
    let _ = unsafe { call(libc::SYS_nanosleep, &[address(&timespec(time))]) };
}

pub fn timespec(time: Duration) -> libc::timespec {
    let seconds = time.as_secs().try_into().unwrap_or(i64::MAX);
    libc::timespec { tv_sec: seconds, tv_nsec: time.subsec_nanos().into() }
}

/// A pointer as a system call's argument.
pub fn address<T>(value: *const T) -> u64 {
    value as u64
}

/// A panic aborts the process, so no lock is ever poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
