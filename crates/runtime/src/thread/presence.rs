//! A thread's claim on a window, which a rewind waits for.

use crate::deadline::Budget;
use crate::switch::{self, INTERRUPT};
use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64};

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
    pub on_abandon: &'a dyn Abandon,
}

pub trait Abandon {
    fn abandon(&self, epoch: u64);
}

impl Presence<'_> {
    /// Claims the window, and says whether it is still the one that this call entered.
    ///
    /// A rewind changes the epoch and then reads the states, and this does the reverse, so at
    /// least one of the two sees the other.
    #[inline(always)]
    pub fn claim(&self) -> bool {
        self.state.swap(RUNNING, SeqCst);
        self.epoch.load(SeqCst) == self.entered_in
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
