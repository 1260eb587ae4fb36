//! Small numbers for the host threads that call into compartments.
//!
//! Each compartment has one seat for each lane. A thread keeps its lane until it exits, and a
//! signal handler that interrupts a call takes another.

use crate::sys;
use std::num::NonZeroU32;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicUsize};

pub const MAX_LANES: usize = 4096;

/// The thread that holds each lane, or zero.
static OWNERS: [AtomicI32; MAX_LANES] = [const { AtomicI32::new(0) }; MAX_LANES];
static EVER_USED: AtomicUsize = AtomicUsize::new(0);

/// One more than an index, so that a zeroed `Option<Lane>` is `None`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Lane(NonZeroU32);

impl Lane {
    /// Kept for signal handlers that interrupt a call, because its seats are always ready.
    pub const FOR_HANDLERS: Self = Self(NonZeroU32::MIN);

    fn at(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    /// Takes the lowest free lane, whose seats are the likeliest to be ready.
    #[cold]
    pub fn acquire(is_in_handler: bool) -> Option<Self> {
        let thread = sys::thread_id();
        let take = |owner: &AtomicI32| {
            owner.load(Relaxed) == 0 && owner.compare_exchange(0, thread, SeqCst, Relaxed).is_ok()
        };
        let index = (usize::from(!is_in_handler)..MAX_LANES).find(|index| take(&OWNERS[*index]))?;
        EVER_USED.fetch_max(index + 1, SeqCst);
        Some(Self::at(index))
    }

    pub fn release(self) {
        OWNERS[self.index()].store(0, Release);
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        (self.0.get() as usize - 1) % MAX_LANES
    }

    pub fn owner(self) -> i32 {
        OWNERS[self.index()].load(SeqCst)
    }

    pub fn set_owner(self, thread: i32) {
        OWNERS[self.index()].store(thread, Release);
    }

    /// Every lane that was ever taken.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..EVER_USED.load(SeqCst)).map(Self::at)
    }
}
