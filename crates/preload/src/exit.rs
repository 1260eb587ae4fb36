//! What a process does when it exits normally: its `exit` events, and the notice of unused
//! libraries.

use crate::{log, process, session, usage};
use bulkhead_abi::event::Event;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = finish;

pub(crate) fn start() {
    unsafe extern "C" {
        static __dso_handle: c_void;
        fn at_quick_exit(handler: extern "C" fn()) -> c_int;
        fn __cxa_thread_atexit_impl(
            destructor: extern "C" fn(*mut c_void),
            argument: *mut c_void,
            library: *const c_void,
        ) -> c_int;
    }
    // `exit` runs its thread's destructors before the handlers in which coreutils close stderr.
    // Only the main thread has none run when it ends by itself.
    extern "C" fn before_handlers(_: *mut c_void) {
        if process::owns_memory() {
            usage::report_unused();
        }
    }
    // SAFETY: the handlers take no argument, and this library is never unloaded.
    unsafe {
        at_quick_exit(finish);
        if libc::gettid() == libc::getpid() {
            __cxa_thread_atexit_impl(before_handlers, null_mut(), &raw const __dso_handle);
        }
    }
}

extern "C" fn finish() {
    /// A pid, because a forked child inherits this and has yet to finish.
    static FINISHED: AtomicU32 = AtomicU32::new(0);
    let pid = std::process::id();
    if !process::owns_memory() || FINISHED.swap(pid, Relaxed) == pid {
        return;
    }
    for compartment in session::current().iter().flat_map(|session| &session.compartments) {
        let bulkhead_runtime::Counts { calls, faults } =
            bulkhead_runtime::counts(&compartment.name);
        log::record(&Event::Exit { compartment: &compartment.name, calls, faults });
    }
    usage::report_unused();
}

#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    finish();
    process::end(status)
}

#[unsafe(no_mangle)]
extern "C" fn _Exit(status: c_int) -> ! {
    finish();
    process::end(status)
}
