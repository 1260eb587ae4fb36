//! Noticing that host code left by `longjmp`, thread exit or an exception.

use std::ffi::c_void;

/// glibc's `struct _pthread_cleanup_buffer`.
type CleanupBuffer = [usize; 4];

unsafe extern "C" {
    fn _pthread_cleanup_push(
        buffer: *mut CleanupBuffer,
        run: extern "C" fn(*mut c_void),
        argument: *mut c_void,
    );
    fn _pthread_cleanup_pop(buffer: *mut CleanupBuffer, run: i32);
}

struct Watch<'a> {
    buffer: CleanupBuffer,
    on_leap: Option<&'a dyn Fn()>,
}

extern "C" fn leapt(watch: *mut c_void) {
    // SAFETY: glibc passes the `Watch` that `watched` registered, whose frame is still there.
    if let Some(on_leap) = unsafe { (*watch.cast::<Watch>()).on_leap.take() } {
        on_leap();
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        // SAFETY: the buffer was pushed and has not moved. Popping it twice does no harm.
        unsafe { _pthread_cleanup_pop(&mut self.buffer, 0) };
        leapt((&raw mut *self).cast());
    }
}

/// Runs `host_code`, and `on_leap` if that never returns here. A `longjmp` runs no destructors,
/// so `on_leap` must release whatever the skipped frames hold.
pub fn watched<T>(host_code: impl FnOnce() -> T, on_leap: &dyn Fn()) -> T {
    let mut watch = Watch { buffer: [0; 4], on_leap: Some(on_leap) };
    let pointer = &raw mut watch;
    // SAFETY: `watch` stays in place until its destructor pops it.
    unsafe { _pthread_cleanup_push(&raw mut (*pointer).buffer, leapt, pointer.cast()) };
    let result = host_code();
    watch.on_leap = None;
    result
}
