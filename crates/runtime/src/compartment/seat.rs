//! Where a host thread sits in a compartment.

use crate::thread::lane::{Lane, MAX_LANES};
use std::cell::Cell;
use std::ops::Index;
use std::sync::atomic::{AtomicU8, AtomicU64};

/// A thread that the window's glibc built and that then parked. Host threads borrow it.
#[derive(Clone, Copy, Default)]
pub struct Context {
    /// The thread pointer, or zero for no context.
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
    /// A context, with the epoch that it belongs to. Only the lane's owner touches it.
    context: Cell<(u64, Context)>,
    /// A free block for a twin, or zero, with its epoch. Only the lane's owner touches it.
    pub spare_block: Cell<(u64, u32)>,
}

// SAFETY: the fields that are not atomic belong to the owner of the seat's lane.
unsafe impl Sync for Seat {}

impl Seat {
    #[inline]
    pub fn context(&self, epoch: u64) -> Option<Context> {
        let (built_in, context) = self.context.get();
        (built_in == epoch && context.thread != 0).then_some(context)
    }

    pub fn set_context(&self, epoch: u64, context: Context) {
        self.context.set((epoch, context));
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

    fn index(&self, lane: Lane) -> &Seat {
        &self.0[lane.index()]
    }
}
