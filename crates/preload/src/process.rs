//! Tells a process from its `vfork` children, which share its memory but not its descriptors.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The process that this memory belongs to.
static OWNER: AtomicU32 = AtomicU32::new(0);

pub(crate) fn start() {
    extern "C" fn claim() {
        OWNER.store(std::process::id(), Relaxed);
    }
    claim();
    // SAFETY: the handler is async-signal-safe, and this library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(claim)) };
}

/// False after `vfork`, and after a bare `clone`, which cannot be told from it.
pub(crate) fn owns_memory() -> bool {
    OWNER.load(Relaxed) == std::process::id()
}

/// Ends the process with no `exit` event and no notice.
pub(crate) fn end(status: c_int) -> ! {
    loop {
        // SAFETY: the call takes no pointer.
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}

pub(crate) fn errno() -> c_int {
    // SAFETY: libc gives the address of this thread's own variable.
    unsafe { *libc::__errno_location() }
}

pub(crate) fn set_errno(value: c_int) {
    // SAFETY: libc gives the address of this thread's own variable.
    unsafe { *libc::__errno_location() = value };
}

pub(crate) fn keeping_errno<R>(body: impl FnOnce() -> R) -> R {
    let saved = errno();
    let result = body();
    set_errno(saved);
    result
}
