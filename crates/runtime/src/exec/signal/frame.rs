//! A signal frame in the window, in the kernel's layout, which unwinders and handlers know.

use super::state::{General, State, VECTORS_LEN, Vectors};
use crate::signal::notice::Info;
use crate::window::copy::Unreachable;
use crate::window::{Plain, Window};

/// The frame's length, with the vector state and room to align both.
pub const LEN: u32 = (size_of::<Frame>() + VECTORS_LEN + 64 + 16 + 8) as u32;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Frame {
    pub return_address: u64,
    flags: u64,
    link: u64,
    pub stack: [u64; 3],
    pub general: General,
    /// The segment registers, the error code, the trap's number and the old mask.
    unused: [u64; 4],
    pub fault_address: u64,
    vectors: u64,
    /// Names the host's record of where the thread stopped, if there is one.
    pub token: u64,
    reserved: [u64; 7],
    pub mask: u64,
    pub info: [u64; 16],
}

// SAFETY: it is nothing but words.
unsafe impl Plain for Frame {}

pub const CONTEXT: u64 = 8;
pub const INFO: u64 = std::mem::offset_of!(Frame, info) as u64;
const _: () = assert!(INFO == 312 && size_of::<Frame>() == 440);

impl Frame {
    /// Writes the frame and the thread's state below `top`, and returns the frame's address.
    pub fn push(mut self, window: &Window, top: u32, state: &State) -> Result<u32, Unreachable> {
        let vectors = top.saturating_sub(VECTORS_LEN as u32) & !63;
        let at = (vectors.saturating_sub(size_of::<Self>() as u32) & !15).saturating_sub(8);
        (self.general, self.vectors) = (state.general(), vectors.into());
        window.write_bytes(self.vectors, state.vectors.bytes())?;
        window.write(at.into(), self).map(|()| at)
    }

    /// Whatever the program has left in a frame.
    pub fn read(window: &Window, at: u32) -> Result<(Self, State), Unreachable> {
        let frame: Self = window.read(at.into())?;
        let vectors = match frame.vectors {
            0 => Vectors::initial(),
            at => Vectors::checked(window.read(at)?),
        };
        Ok((frame, State::from_general(&frame.general, vectors)))
    }
}

pub fn words(info: Info) -> [u64; 16] {
    // SAFETY: an `Info` is integers with no padding.
    unsafe { std::mem::transmute(info) }
}
