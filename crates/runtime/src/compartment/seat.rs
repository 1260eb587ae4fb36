//! Where a host thread sits in a compartment.

use crate::thread::lane::{Lane, MAX_LANES};
use std::cell::Cell;
use std::ops::Index;
use std::sync::atomic::{AtomicU8, AtomicU64};

/// A thread that the window's glibc built and that then parked. Host threads borrow it.
#[derive(Clone, Copy, Default)]
pub struct Context {
    /// The thread pointer.
    pub thread: u32,
    /// Calls build their frames below this.
    pub stack_pointer: u32,
    /// The free part of its loan area.
    pub loans_start: u32,
    pub loans_end: u32,
}

/// All zeros is an empty seat.
#[repr(align(64))]
pub struct Seat {
    /// See [`Presence::state`](crate::thread::presence::Presence::state).
    pub state: AtomicU8,
    /// Only the lane's owner writes it.
    pub calls: AtomicU64,
    /// Only the lane's owner touches these two.
    context: Cell<Context>,
    context_ends_in: Cell<u64>,
    /// A free block for a twin, or zero, with its epoch. Only the lane's owner touches it.
    pub spare_block: Cell<(u64, u32)>,
}

// SAFETY: the fields that are not atomic belong to the owner of the seat's lane.
unsafe impl Sync for Seat {}

impl Seat {
    #[inline(always)]
    pub fn has_context(&self, epoch: u64) -> bool {
        self.context_ends_in.get() == epoch + 1
    }

    /// It means nothing unless `has_context` holds.
    #[inline(always)]
    pub fn last_context(&self) -> Context {
        self.context.get()
    }

    #[inline(always)]
    pub fn set_context(&self, epoch: u64, context: Context) {
        self.context.set(context);
        self.context_ends_in.set(epoch + 1);
    }
}

pub struct Seats(&'static [Seat; MAX_LANES]);

impl Seats {
    /// They are mapped, not allocated, so that only those in use cost memory.
    pub fn new() -> crate::sys::Result<Self> {
        let len = size_of::<[Seat; MAX_LANES]>() as u64;
        // SAFETY: the kernel picks the place, zeros are empty seats, and it is never unmapped.
        unsafe {
            let start = crate::sys::map(0, len, libc::PROT_READ | libc::PROT_WRITE, 0, None)?;
            Ok(Self(&*(start as *const _)))
        }
    }
}

impl Index<Lane> for Seats {
    type Output = Seat;

    #[inline(always)]
    fn index(&self, lane: Lane) -> &Seat {
        &self.0[lane.index()]
    }
}
