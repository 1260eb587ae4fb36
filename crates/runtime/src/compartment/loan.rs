//! Room inside the window for what a call lends.

use super::seat::Context;
use super::visit::Visit;
use crate::fault::{Cause, Failure};
use bulkhead_abi::contract::{MAX_CURSORS, MAX_PARAMS, MAX_STRUCT_SIZE};
use bulkhead_abi::event::Reason;
use bulkhead_abi::layout::WINDOW_SIZE;

pub const MAX_LARGE_LOANS: usize = MAX_PARAMS + MAX_CURSORS;

/// Follows each loan that the library may write. It turns the commonest overrun into a fault; the
/// host is safe without it, since only checked lengths are copied back.
const FENCE: u64 = 0xb5e3_9d1c_f4a7_62d8;

/// Bytes in the window that were set aside for a loan.
#[derive(Clone, Copy, Default)]
pub struct Room {
    pub start: u64,
    pub len: u64,
}

/// How much had been lent at some moment of a visit.
#[derive(Clone, Copy)]
pub struct Mark(u32, usize);

impl Visit<'_> {
    /// Finds room that lasts until the loans end.
    #[inline(always)]
    pub fn lend(&self, len: u64) -> Result<Room, Failure> {
        let context = self.context.get();
        let needed = (len.min(WINDOW_SIZE) + 31) & !15;
        if needed <= (context.loans_end - context.loans_start).into() {
            self.context
                .set(Context { loans_start: context.loans_start + needed as u32, ..context });
            return Ok(Room { start: context.loans_start.into(), len });
        }
        Ok(Room { start: self.lend_from_heap(needed)?.into(), len })
    }

    #[cold]
    fn lend_from_heap(&self, needed: u64) -> Result<u32, Failure> {
        let start = self.allocate(needed, false)?;
        self.large_loans
            .borrow_mut()
            .try_push(start)
            .map_err(|_| &Cause::NoRoom("so many large buffers"))?;
        Ok(start)
    }

    #[inline]
    pub fn set_fence(&self, room: Room) -> Result<(), Failure> {
        Ok(self.window().write(room.start + room.len, FENCE)?)
    }

    #[inline]
    pub fn check_fence(&self, room: Room) -> Result<(), Failure> {
        match self.window().read(room.start + room.len)? {
            FENCE => Ok(()),
            _ => Err(&Cause::Fault(Reason::Overrun, "it wrote past the end of a lent buffer")),
        }
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        Mark(self.context.get().loans_start, self.large_loans.borrow().len())
    }

    /// Ends the loans that were made since `mark`.
    #[inline]
    pub fn end_loans_since(&self, Mark(loans_start, large): Mark) -> Result<(), Failure> {
        self.context.set(Context { loans_start, ..self.context.get() });
        let mut loans = self.large_loans.borrow_mut();
        while let Some(block) = (loans.len() > large).then(|| loans.pop()).flatten() {
            self.free(block)?;
        }
        Ok(())
    }

    /// Frees the loans that came from the heap. The others end with the visit.
    #[inline(always)]
    pub fn end_loans(&self) -> Result<(), Failure> {
        if self.large_loans.borrow().is_empty() {
            return Ok(());
        }
        self.end_loans_since(Mark(self.context.get().loans_start, 0))
    }

    /// Takes a block from the window's heap. The address is the library's word, like any other.
    pub fn allocate(&self, len: u64, zeroed: bool) -> Result<u32, Failure> {
        let services = self.services()?;
        let block = match zeroed {
            true => self.call_service(services.calloc, &[len, 1])?,
            false => self.call_service(services.malloc, &[len])?,
        };
        if block == 0 { Err(&Cause::NoRoom("a buffer this large")) } else { Ok(block) }
    }

    pub fn free(&self, block: u32) -> Result<(), Failure> {
        self.call_service(self.services()?.free, &[block.into()]).map(drop)
    }

    /// A block that can hold any twin. One is kept in hand, since hosts make objects in turn.
    #[inline]
    pub fn take_block(&self) -> Result<u32, Failure> {
        match self.seat.spare_block.take() {
            (epoch, block @ 1..) if epoch == self.epoch() => Ok(block),
            _ => self.allocate(MAX_STRUCT_SIZE.into(), false),
        }
    }

    #[inline]
    pub fn give_block(&self, block: u32) -> Result<(), Failure> {
        match self.seat.spare_block.replace((self.epoch(), block)) {
            (epoch, other @ 1..) if epoch == self.epoch() => self.free(other),
            _ => Ok(()),
        }
    }

    /// Lends a string of the runtime's own.
    pub fn lend_text(&self, text: &[u8]) -> Result<u64, Failure> {
        let room = self.lend(text.len() as u64 + 1)?;
        self.window().write_bytes(room.start, text)?;
        self.window().write(room.start + text.len() as u64, 0_u8)?;
        Ok(room.start)
    }
}
