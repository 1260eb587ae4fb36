//! A window's address space, and the only ways in which the runtime touches it.

pub mod code;
pub mod copy;
mod debugger;
pub mod memory;
mod origins;
mod regions;
mod reservation;
pub mod snapshot;
pub mod translation;

use crate::sys::{self, Errno};
use bulkhead_abi::layout::{GUARD, PAGE, WINDOW_SIZE};
use copy::Unreachable;
use reservation::Reservation;
use std::mem::MaybeUninit;

/// Plain data, for which any bytes are a value and which has no padding.
///
/// # Safety
/// That must be true of the type.
pub unsafe trait Plain: Copy {}
// SAFETY: integers, and arrays and `repr(C)` structs of one integer type, are plain.
unsafe impl Plain for u8 {}
// SAFETY: as above.
unsafe impl Plain for u32 {}
// SAFETY: as above.
unsafe impl Plain for u64 {}
// SAFETY: as above.
unsafe impl Plain for i64 {}
// SAFETY: as above.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}
// SAFETY: as above.
unsafe impl Plain for bulkhead_abi::resident::Services {}

/// The library can change or unmap any byte at any moment, so no Rust reference ever points into
/// a window: bytes are copied, by a routine that survives a fault.
pub struct Window {
    reservation: Reservation,
}

impl Window {
    pub fn reserve() -> sys::Result<Self> {
        Ok(Self { reservation: Reservation::new(WINDOW_SIZE, GUARD)? })
    }

    #[inline(always)]
    pub fn base(&self) -> u64 {
        self.reservation.base()
    }

    /// The host's address for `len` bytes at the library's pointer `at`.
    #[inline(always)]
    pub fn locate(&self, at: u64, len: u64) -> Result<u64, Unreachable> {
        let fits = at < WINDOW_SIZE && len <= WINDOW_SIZE - at;
        if fits { Ok(self.base() + at) } else { Err(Unreachable::Window) }
    }

    /// # Safety
    /// `to` must be the host's to overwrite, as far as it is mapped.
    #[inline(always)]
    pub unsafe fn copy_out(&self, at: u64, to: u64, len: u64) -> Result<(), Unreachable> {
        let from = self.locate(at, len)?;
        // SAFETY: the caller vouches for `to`.
        unsafe { copy::bytes(to, from, len) }.map_err(|at| self.blame(at))
    }

    /// Shows the library `len` bytes of the host's, at `from`.
    #[inline(always)]
    pub fn copy_in(&self, at: u64, from: u64, len: u64) -> Result<(), Unreachable> {
        let to = self.locate(at, len)?;
        // SAFETY: `to` is inside the window, where Rust owns nothing.
        unsafe { copy::bytes(to, from, len) }.map_err(|at| self.blame(at))
    }

    #[cold]
    fn blame(&self, address: u64) -> Unreachable {
        let ours = address.wrapping_sub(self.base()) < WINDOW_SIZE;
        if ours { Unreachable::Window } else { Unreachable::Host }
    }

    #[inline(always)]
    pub fn read_bytes(&self, at: u64, bytes: &mut [u8]) -> Result<(), Unreachable> {
        // SAFETY: the slice is ours to overwrite.
        unsafe { self.copy_out(at, bytes.as_mut_ptr() as u64, bytes.len() as u64) }
    }

    #[inline(always)]
    pub fn write_bytes(&self, at: u64, bytes: &[u8]) -> Result<(), Unreachable> {
        self.copy_in(at, bytes.as_ptr() as u64, bytes.len() as u64)
    }

    #[inline(always)]
    pub fn read<T: Plain>(&self, at: u64) -> Result<T, Unreachable> {
        if size_of::<T>() == 8 {
            let word = copy::load::<8>(self.locate(at, 8)?).ok_or(Unreachable::Window)?;
            // SAFETY: any eight bytes are a `T`.
            return Ok(unsafe { std::mem::transmute_copy(&word) });
        }
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the copy fills `value`, and any bytes are a `T`.
        unsafe {
            self.copy_out(at, value.as_mut_ptr() as u64, size_of::<T>() as u64)?;
            Ok(value.assume_init())
        }
    }

    #[inline(always)]
    pub fn write<T: Plain>(&self, at: u64, value: T) -> Result<(), Unreachable> {
        if size_of::<T>() == 8 {
            // SAFETY: a `T` is eight plain bytes, and the place is inside the window.
            let stored =
                unsafe { copy::store(self.locate(at, 8)?, std::mem::transmute_copy(&value)) };
            return stored.then_some(()).ok_or(Unreachable::Window);
        }
        self.copy_in(at, sys::address(&value), size_of::<T>() as u64)
    }

    /// Copies a string into `room`, and returns it without its terminator. It stops at the end of
    /// `room`, so a result as long as `room` may have been cut short.
    pub fn read_string<'a>(&self, at: u64, room: &'a mut [u8]) -> Result<&'a [u8], Unreachable> {
        let mut len = 0;
        while len < room.len() {
            let here = at.wrapping_add(len as u64);
            let end = room.len().min(len + (PAGE - here as u32 % PAGE) as usize);
            self.read_bytes(here, &mut room[len..end])?;
            if let Some(terminator) = room[len..end].iter().position(|byte| *byte == 0) {
                return Ok(&room[..len + terminator]);
            }
            len = end;
        }
        Ok(room)
    }
}

impl From<Unreachable> for Errno {
    fn from(_: Unreachable) -> Self {
        Self(libc::EFAULT)
    }
}
