//! libc's ways to set handlers, masks and signal stacks, routed through the runtime.
//!
//! glibc's older calls reach `sigaction` internally, where it cannot be interposed, so each is
//! written again here on top of ours.

use crate::process::set_errno;
use bulkhead_runtime::signal as runtime;
use libc::{SIG_ERR, pthread_t, sighandler_t, sigset_t, stack_t};
use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const SIG_HOLD: sighandler_t = 2;
const SIGCANCEL: c_int = 32;

/// The signals that `siginterrupt` has told `signal` not to restart calls for.
static INTERRUPTING: AtomicU64 = AtomicU64::new(0);

fn status(result: Result<(), c_int>) -> c_int {
    result.map_or_else(
        |errno| {
            set_errno(errno);
            -1
        },
        |()| 0,
    )
}

fn bit(signal: c_int) -> u64 {
    1_u64.wrapping_shl(signal.wrapping_sub(1) as u32)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe { runtime::sigaction(signal, new, old) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaltstack(new: *const stack_t, old: *mut stack_t) -> c_int {
    // SAFETY: the program's arguments are passed on.
    status(unsafe { runtime::sigaltstack(new, old) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigprocmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
    // SAFETY: the program's arguments are passed on.
    status(unsafe { runtime::sigmask(how, new, old) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_sigmask(
    how: c_int,
    new: *const sigset_t,
    old: *mut sigset_t,
) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe { runtime::sigmask(how, new, old) }.err().unwrap_or(0)
}

/// Returns the old action.
fn swap_action(signal: c_int, new: Option<&libc::sigaction>) -> Option<libc::sigaction> {
    // SAFETY: all zeros is a `sigaction`, and both pointers are to ours.
    unsafe {
        let mut old = std::mem::zeroed();
        (runtime::sigaction(signal, new.map_or(null(), |new| new), &mut old) == 0).then_some(old)
    }
}

fn set_handler(signal: c_int, handler: sighandler_t, flags: c_int) -> sighandler_t {
    if handler == SIG_ERR {
        set_errno(libc::EINVAL);
        return SIG_ERR;
    }
    // SAFETY: all zeros is a `sigaction` with an empty mask.
    let new =
        libc::sigaction { sa_sigaction: handler, sa_flags: flags, ..unsafe { std::mem::zeroed() } };
    swap_action(signal, Some(&new)).map_or(SIG_ERR, |old| old.sa_sigaction)
}

macro_rules! handler_setters {
    ($($name:ident)*: |$signal:ident| $flags:expr) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($signal: c_int, handler: sighandler_t) -> sighandler_t {
            set_handler($signal, handler, $flags)
        }
    )*};
}

handler_setters!(signal bsd_signal ssignal: |number| if INTERRUPTING.load(Relaxed) & bit(number) == 0 { libc::SA_RESTART } else { 0 });
handler_setters!(sysv_signal __sysv_signal: |number| libc::SA_RESETHAND | libc::SA_NODEFER);

#[unsafe(no_mangle)]
extern "C" fn siginterrupt(signal: c_int, interrupts: c_int) -> c_int {
    let Some(mut action) = swap_action(signal, None) else { return -1 };
    if interrupts == 0 {
        INTERRUPTING.fetch_and(!bit(signal), Relaxed);
        action.sa_flags |= libc::SA_RESTART;
    } else {
        INTERRUPTING.fetch_or(bit(signal), Relaxed);
        action.sa_flags &= !libc::SA_RESTART;
    }
    swap_action(signal, Some(&action)).map_or(-1, |_| 0)
}

#[unsafe(no_mangle)]
extern "C" fn sigset(signal: c_int, handler: sighandler_t) -> sighandler_t {
    let (old, how) = match handler {
        SIG_HOLD => {
            (swap_action(signal, None).map_or(SIG_ERR, |old| old.sa_sigaction), libc::SIG_BLOCK)
        }
        _ => (set_handler(signal, handler, 0), libc::SIG_UNBLOCK),
    };
    if old != SIG_ERR && change_mask(how, bit(signal)) & bit(signal) != 0 { SIG_HOLD } else { old }
}

/// Returns the old mask.
fn change_mask(how: c_int, set: u64) -> u64 {
    let mut old = 0_u64;
    // SAFETY: only the first word of each set is read or written. It fails only for a wrong `how`.
    let _ = unsafe { runtime::sigmask(how, (&raw const set).cast(), (&raw mut old).cast()) };
    old
}

#[unsafe(no_mangle)]
extern "C" fn sigignore(signal: c_int) -> c_int {
    if set_handler(signal, libc::SIG_IGN, 0) == SIG_ERR { -1 } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn sighold(signal: c_int) -> c_int {
    if sigset(signal, SIG_HOLD) == SIG_ERR { -1 } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn sigblock(set: c_int) -> c_int {
    change_mask(libc::SIG_BLOCK, (set as u32).into()) as c_int
}

#[unsafe(no_mangle)]
extern "C" fn sigsetmask(set: c_int) -> c_int {
    change_mask(libc::SIG_SETMASK, (set as u32).into()) as c_int
}

/// glibc installs its handler for cancellation at the first call, and not on an alternate stack.
/// So the first call cancels a thread of our own, after which the handler can be wrapped.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pthread_cancel(thread: pthread_t) -> c_int {
    extern "C" fn finish(_: *mut c_void) -> *mut c_void {
        // It reaches no cancellation point, and it outlives the request, which glibc would
        // otherwise drop before installing anything.
        while !CANCELLED.load(Relaxed) {
            std::thread::yield_now();
        }
        null_mut()
    }
    static CANCELLED: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    static WRAPPED: Once = Once::new();
    let original = crate::follow::CANCEL.get();
    // SAFETY: our own thread is joined before it is forgotten.
    unsafe {
        if runtime::is_engaged() {
            WRAPPED.call_once(|| {
                let mut own = 0;
                if libc::pthread_create(&mut own, null(), finish, null_mut()) == 0 {
                    original(own);
                    CANCELLED.store(true, Relaxed);
                    let mut state = 0;
                    pthread_setcancelstate(CANCEL_DISABLE, &mut state);
                    libc::pthread_join(own, null_mut());
                    pthread_setcancelstate(state, null_mut());
                }
                runtime::wrap(SIGCANCEL);
            });
        }
        let result = original(thread);
        runtime::wrap(SIGCANCEL);
        result
    }
}

const CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
}
