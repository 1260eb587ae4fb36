//! What the runtime keeps for each host thread, and what its signal handler may rely on.
//!
//! A thread is in one of three places. In host code, signals are handled as usual. In the
//! runtime, which takes locks, they are put off. In translated code or a brokered wait, they are
//! handled at once, on the host's stack.

pub mod lane;
pub mod presence;

use crate::backtrace::Frame;
use crate::deadline::Timer;
use crate::fault::Trap;
use crate::signal::{mask, stack::Stacks};
use crate::{switch, sys};
use lane::Lane;
use presence::Presence;
use std::arch::{asm, global_asm};
use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

/// All zeros is the state of a new thread.
pub struct Thread {
    /// Whether the slots, the signal stack and the signal mask are fit for entering a window.
    pub prepared: Cell<bool>,
    in_runtime: Cell<bool>,
    /// Signals that were blocked and queued again because the thread was in the runtime.
    pub deferred: Cell<u64>,
    /// The fault signals that the program believes this thread blocks.
    pub seems_to_block: Cell<u64>,
    pub lane: Cell<Option<Lane>>,
    /// Whether a signal handler is running that interrupted a call.
    pub has_suspended_call: Cell<bool>,
    /// Set while the thread is in a call, but not while that call is in a host callback.
    presence: Cell<Option<NonNull<Presence<'static>>>>,
    pub trap: Cell<Trap>,
    /// Where the library was at a fault that is about to be reported.
    pub stopped_at: Cell<Frame>,
    pub stacks: Stacks,
    pub timer: Timer,
}

// Rust's own thread-locals go through `__tls_get_addr`, which may allocate in a signal handler.
global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".globl bulkhead_thread",
    ".hidden bulkhead_thread",
    ".p2align 4",
    "bulkhead_thread: .zero {size}",
    ".popsection",
    size = const size_of::<Thread>(),
);

/// `Thread` is not `Sync`, so the reference cannot reach another thread.
#[inline(always)]
pub fn current() -> &'static Thread {
    let thread: *const Thread;
    // SAFETY: this is the initial-exec sequence for the zeroed block above, which lasts as long
    // as the thread.
    unsafe {
        asm!("mov {0}, fs:[0]", "add {0}, [rip + bulkhead_thread@gottpoff]", out(reg) thread, options(pure, nomem, nostack));
        &*thread
    }
}

impl Thread {
    #[inline(always)]
    pub fn prepare(&self) -> sys::Result<()> {
        if self.prepared.get() { Ok(()) } else { self.prepare_now() }
    }

    #[cold]
    fn prepare_now(&self) -> sys::Result<()> {
        let blocked = mask::unblock(mask::FAULTS);
        if !self.stacks.has_private() {
            self.seems_to_block.set(blocked & mask::FAULTS);
            switch::prepare_slots();
            let key = exit_key()?;
            // SAFETY: the key exists. Any value but null makes its destructor run.
            unsafe { libc::pthread_setspecific(key, (&raw const *self).cast()) };
            self.stacks.install_private()?;
        }
        self.prepared.set(true);
        Ok(())
    }

    pub fn is_in_runtime(&self) -> bool {
        self.in_runtime.get()
    }

    /// Says where the thread is, and returns the last answer. Leaving the runtime lets in the
    /// signals that were put off.
    #[inline(always)]
    pub fn set_in_runtime(&self, inside: bool) -> bool {
        compiler_fence(SeqCst);
        let was_inside = self.in_runtime.replace(inside);
        compiler_fence(SeqCst);
        if !inside && self.deferred.get() != 0 {
            mask::unblock(self.deferred.take());
        }
        was_inside
    }

    /// Runs `work` with signals put off.
    pub fn in_runtime<T>(&self, work: impl FnOnce() -> T) -> T {
        let was_inside = self.set_in_runtime(true);
        let result = work();
        self.set_in_runtime(was_inside);
        result
    }

    pub fn presence(&self) -> Option<&Presence<'_>> {
        // SAFETY: whoever set the pointer clears it before the `Presence` goes away.
        self.presence.get().map(|presence| unsafe { presence.as_ref() })
    }

    /// # Safety
    /// The presence must stay in place until it is replaced.
    #[inline(always)]
    pub unsafe fn set_presence(&self, presence: Option<&Presence>) {
        compiler_fence(SeqCst);
        self.presence.set(presence.map(|presence| NonNull::from(presence).cast()));
        compiler_fence(SeqCst);
    }

    #[inline(always)]
    pub fn clear_presence(&self) {
        // SAFETY: there is nothing to keep in place.
        unsafe { self.set_presence(None) };
    }
}

/// The key whose destructor gives back what an exiting thread holds.
pub fn exit_key() -> sys::Result<libc::pthread_key_t> {
    extern "C" fn release(_: *mut c_void) {
        let thread = current();
        thread.in_runtime(|| {
            thread.prepared.set(false);
            if let Some(lane) = thread.lane.take() {
                lane.release();
            }
            thread.timer.delete();
            thread.stacks.remove_private();
        });
    }
    static KEY: OnceLock<sys::Result<libc::pthread_key_t>> = OnceLock::new();
    *KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: `key` is ours to write, and this library is never unloaded.
        match unsafe { libc::pthread_key_create(&mut key, Some(release)) } {
            0 => Ok(key),
            errno => Err(sys::Errno(errno)),
        }
    })
}
