//! The handlers that the program believes it has installed.

use super::deliver::on_signal;
use super::mask::{self, FAULTS, bit};
use crate::sys::{self, address};
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

const LAST_SIGNAL: i32 = 64;
const SA_RESTORER: u64 = 0x0400_0000;
/// The wrapper does what these flags ask for, or needs them set for itself.
const EMULATED_FLAGS: u64 =
    (libc::SA_ONSTACK | libc::SA_SIGINFO | libc::SA_NODEFER | libc::SA_RESETHAND) as u32 as u64;

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Action {
    pub handler: usize,
    pub flags: u64,
    restorer: u64,
    pub mask: u64,
}

impl Action {
    pub fn has(&self, flag: i32) -> bool {
        self.flags & u64::from(flag as u32) != 0
    }

    pub fn is_function(&self) -> bool {
        self.handler != libc::SIG_DFL && self.handler != libc::SIG_IGN
    }

    fn is_wrapper(&self) -> bool {
        self.handler == on_signal as *const () as usize
    }
}

/// The handler, flags and mask for each signal that is wrapped.
static WANTED: [[AtomicU64; 3]; LAST_SIGNAL as usize + 1] =
    [const { [const { AtomicU64::new(0) }; 3] }; _];
static ENGAGED: AtomicBool = AtomicBool::new(false);
/// glibc's code for returning from a handler, which unwinders and debuggers know.
static RESTORER: AtomicU64 = AtomicU64::new(0);

unsafe extern "C" {
    /// glibc's own `sigaction`, under a name that is not interposed.
    fn __sigaction(signal: i32, new: *const libc::sigaction, old: *mut libc::sigaction) -> i32;
}

pub fn is_engaged() -> bool {
    ENGAGED.load(SeqCst)
}

/// Takes the fault signals, and wraps the handlers that the program has so far.
pub fn engage() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // SAFETY: this installs the action that is already there, for glibc to add its restorer.
        unsafe {
            let mut action = std::mem::zeroed();
            __sigaction(libc::SIGSEGV, std::ptr::null(), &mut action);
            __sigaction(libc::SIGSEGV, &action, std::ptr::null_mut());
        }
        RESTORER.store(kernel(libc::SIGSEGV, None).restorer, Relaxed);
        crate::fork::watch();
        crate::thread::presence::prepare_claims();
        ENGAGED.store(true, SeqCst);
        (1..=LAST_SIGNAL).for_each(wrap);
    });
}

/// Wraps a handler that was installed behind the runtime's back.
pub fn wrap(signal: i32) {
    let action = kernel(signal, None);
    if is_engaged() && !action.is_wrapper() && (action.is_function() || FAULTS & bit(signal) != 0) {
        install(signal, action);
    }
}

/// Returns the old action.
pub fn kernel(signal: i32, new: Option<&Action>) -> Action {
    let mut old = Action::default();
    let new = new.map_or(0, |action| address(action));
    // SAFETY: both pointers are to the kernel's layout. It fails only for a signal that takes no
    // handler, whose action is then the default.
    let _ = unsafe {
        sys::call(libc::SYS_rt_sigaction, &[signal as u64, new, address(&raw mut old), 8])
    };
    old
}

pub fn wanted(signal: i32) -> Action {
    let [handler, flags, mask] = WANTED[signal as usize].each_ref().map(|word| word.load(Acquire));
    Action { handler: handler as usize, flags, restorer: RESTORER.load(Relaxed), mask }
}

pub fn install(signal: i32, action: Action) {
    let restorer = RESTORER.load(Relaxed);
    // A `vfork` child that resets its handlers shares this table with its parent.
    if !action.is_function() && (FAULTS & bit(signal) == 0 || !crate::fork::owns_memory()) {
        kernel(signal, Some(&Action { flags: action.flags | SA_RESTORER, restorer, ..action }));
        return;
    }
    let [handler, flags, mask] = &WANTED[signal as usize];
    mask.store(action.mask, Release);
    flags.store(action.flags | SA_RESTORER, Release);
    handler.store(action.handler as u64, Release);

    let restart = if action.is_function() { 0 } else { libc::SA_RESTART };
    let own_flags = (libc::SA_ONSTACK | libc::SA_SIGINFO | restart) as u64 | SA_RESTORER;
    let flags = action.flags & !EMULATED_FLAGS | own_flags;
    kernel(
        signal,
        Some(&Action { handler: on_signal as *const () as usize, flags, restorer, mask: !0 }),
    );
}

/// Stands in for libc's `sigaction`.
///
/// # Safety
/// As for that function.
pub unsafe fn sigaction(
    signal: i32,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> i32 {
    if !is_engaged() || [libc::SIGKILL, libc::SIGSTOP].contains(&signal) {
        // SAFETY: the caller's arguments are passed on.
        let result = unsafe { __sigaction(signal, new, old) };
        if result == 0 && is_engaged() {
            // Another thread may have engaged meanwhile.
            wrap(signal);
        }
        return result;
    }
    // SAFETY: the caller vouches for both pointers. `new` is read first, as they may be the same.
    unsafe {
        let new = new.as_ref().copied();
        let mut current: libc::sigaction = std::mem::zeroed();
        // This also rejects the signals that glibc keeps for itself.
        if __sigaction(signal, std::ptr::null(), &mut current) != 0 {
            return -1;
        }
        if current.sa_sigaction == on_signal as *const () as usize {
            let action = wanted(signal);
            (current.sa_sigaction, current.sa_flags) = (action.handler, action.flags as i32);
            *mask::first_word(&mut current.sa_mask) = action.mask;
        }
        if let Some(mut new) = new {
            let mask = *mask::first_word(&mut new.sa_mask);
            let action = Action {
                handler: new.sa_sigaction,
                flags: (new.sa_flags as u32).into(),
                restorer: 0,
                mask,
            };
            if !action.is_wrapper() {
                install(signal, action);
            }
        }
        if let Some(old) = old.as_mut() {
            *old = current;
        }
    }
    0
}
