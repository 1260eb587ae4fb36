//! Signal masks, as the kernel's 64-bit sets.

use crate::sys::{self, address};

pub const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// What translated code can raise. The kernel kills a thread that faults with one blocked.
pub const FAULTS: u64 =
    bit(libc::SIGSEGV) | bit(libc::SIGBUS) | bit(libc::SIGILL) | bit(libc::SIGFPE);

/// The set that a program may really block, when it asks for `set`.
pub fn without_faults(mut set: libc::sigset_t) -> libc::sigset_t {
    if super::is_engaged() {
        *first_word(&mut set) &= !FAULTS;
    }
    set
}

/// The part of glibc's set that the kernel reads.
pub fn first_word(set: &mut libc::sigset_t) -> &mut u64 {
    // SAFETY: a `sigset_t` is an array of `u64`.
    unsafe { &mut *(&raw mut *set).cast() }
}

/// Returns the old mask.
fn change(how: i32, set: u64) -> u64 {
    let mut old = 0;
    // SAFETY: both pointers are to 8 bytes of ours, and with valid arguments it cannot fail.
    let _ = unsafe {
        sys::call(libc::SYS_rt_sigprocmask, &[how as u64, address(&set), address(&raw mut old), 8])
    };
    old
}

#[cold]
pub fn unblock(set: u64) {
    change(libc::SIG_UNBLOCK, set);
}

pub fn replace(set: u64) -> u64 {
    change(libc::SIG_SETMASK, set)
}
