//! A thread's claim on a window, which a rewind waits for.

use super::lane::Lane;
use crate::compartment::Caller;
use crate::deadline::Budget;
use crate::switch::{self, INTERRUPT};
use crate::sys;
use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, compiler_fence, fence};

/// Not in the window, or in a callback.
pub const AWAY: u8 = 0;
/// Running library code, or copying.
pub const RUNNING: u8 = 1;
/// In a signal handler that interrupted library code.
pub const SUSPENDED: u8 = 2;

pub struct Presence<'a> {
    /// `AWAY`, `RUNNING` or `SUSPENDED`, where other threads can see it.
    pub state: &'a AtomicU8,
    /// The compartment's epoch. It is odd from a fault to the end of the rewind.
    pub epoch: &'a AtomicU64,
    pub entered_in: u64,
    pub budget: Budget,
    /// Whether signals stay put off even in translated code, because the caller holds a lock.
    pub holds_lock: Cell<bool>,
    /// Told when a signal handler jumps out of the call.
    pub caller: Option<Caller<'a>>,
}

/// Whether `flush_claims` can stand in for a fence in every `claim`.
static HAS_MEMBARRIER: AtomicBool = AtomicBool::new(false);

fn membarrier(command: i32) -> sys::Result {
    // SAFETY: it takes no pointer.
    unsafe { sys::call(libc::SYS_membarrier, &[command as u64]) }
}

/// Must come before the first claim. Forked children inherit the registration.
pub fn prepare_claims() {
    let registered = membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    HAS_MEMBARRIER.store(registered.is_ok(), SeqCst);
}

/// Claims a window, and returns its epoch.
///
/// A rewind changes the epoch and then reads the states, and this does the reverse. With a fence
/// in the middle of each, at least one of the two sees the other. Calls are common and rewinds
/// rare, so where the kernel allows, the rewind has it run both fences.
#[inline(always)]
pub fn claim(state: &AtomicU8, epoch: &AtomicU64) -> u64 {
    state.store(RUNNING, Relaxed);
    compiler_fence(SeqCst);
    if !HAS_MEMBARRIER.load(Relaxed) {
        std::hint::cold_path();
        fence(SeqCst);
    }
    epoch.load(SeqCst)
}

/// After an epoch has changed: makes every claim that missed the change visible.
pub fn flush_claims() {
    // Taking a lane is a fence, so a thread that has none yet will see the change.
    let own = sys::thread_id();
    if HAS_MEMBARRIER.load(SeqCst) && Lane::all().any(|lane| ![0, own].contains(&lane.owner())) {
        let flushed = membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
        assert!(flushed.is_ok(), "the kernel refused `membarrier`, which it allowed at the start");
    }
}

impl Presence<'_> {
    /// Claims the window again, and says whether it is still the one that this call entered.
    #[inline(always)]
    pub fn claim(&self) -> bool {
        claim(self.state, self.epoch) == self.entered_in
    }

    #[inline(always)]
    pub fn release(&self, state: u8) {
        self.state.store(state, Release);
    }

    #[inline(always)]
    pub fn is_current(&self) -> bool {
        self.epoch.load(Acquire) == self.entered_in
    }

    pub fn must_leave(&self) -> bool {
        !self.is_current() || self.budget.is_spent()
    }

    /// Leaves the runtime for `work`, which may take any length of time.
    #[inline(always)]
    pub fn with_signals<T>(&self, work: impl FnOnce() -> T) -> T {
        let thread = super::current();
        thread.set_in_runtime(self.holds_lock.get());
        let result = work();
        thread.set_in_runtime(true);
        result
    }

    /// Keeps this thread from going into translated code again during this call.
    pub fn bar_entry(&self) {
        switch::write_slot(INTERRUPT, 1);
    }
}
