//! This process: whose memory it runs in, its `errno`, and its end.

use crate::follow;
use std::ffi::c_int;

pub(crate) use bulkhead_runtime::fork::{owns_memory, watch as start};

/// A `fork` that runs no handlers. Its child would have no deadlines without ours.
#[unsafe(no_mangle)]
extern "C" fn _Fork() -> libc::pid_t {
    // SAFETY: it takes no arguments.
    bulkhead_runtime::fork::without_handlers(|| unsafe { follow::FORK.get()() })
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
