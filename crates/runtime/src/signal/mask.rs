//! Signal masks, as the kernel's 64-bit sets.

use crate::sys::{self, address};

pub const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// What translated code can raise. The kernel kills a thread that faults with one blocked.
pub const FAULTS: u64 =
    bit(libc::SIGSEGV) | bit(libc::SIGBUS) | bit(libc::SIGILL) | bit(libc::SIGFPE);

/// glibc keeps these for cancelling threads and for `setuid`, and never lets them be blocked.
const LIBC_SIGNALS: u64 = bit(32) | bit(33);

/// Stands in for libc's `pthread_sigmask`. A thread that calls compartments only seems to block
/// the faults. The error is an `errno`.
///
/// # Safety
/// As for that function.
pub unsafe fn sigmask(
    how: i32,
    new: *const libc::sigset_t,
    old: *mut libc::sigset_t,
) -> Result<(), i32> {
    let thread = crate::thread::current();
    let withheld = if thread.prepared.get() && how != libc::SIG_UNBLOCK { FAULTS } else { 0 };
    let seemed = thread.seems_to_block.get();
    // SAFETY: the caller vouches for both pointers, and a `sigset_t` starts with the kernel's set.
    let new = unsafe {
        let new = new.cast::<u64>().as_ref().copied();
        let real = new.map(|set| set & !(LIBC_SIGNALS | withheld));
        let arguments = [how as u64, real.as_ref().map_or(0, |set| address(set)), address(old), 8];
        sys::call(libc::SYS_rt_sigprocmask, &arguments).map_err(|errno| errno.0)?;
        if let Some(old) = old.cast::<u64>().as_mut() {
            *old |= seemed;
        }
        new
    };
    thread.seems_to_block.set(match (new, how) {
        (None, _) => seemed,
        (Some(set), libc::SIG_BLOCK) => seemed | set & withheld,
        (Some(set), libc::SIG_UNBLOCK) => seemed & !set,
        (Some(set), _) => set & withheld,
    });
    Ok(())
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
pub fn unblock(set: u64) -> u64 {
    change(libc::SIG_UNBLOCK, set)
}

pub fn replace(set: u64) -> u64 {
    change(libc::SIG_SETMASK, set)
}
