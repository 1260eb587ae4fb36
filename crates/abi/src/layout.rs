//! Sizes and fixed addresses of a window.

pub const PAGE: u32 = 4096;

/// A window's size and alignment. The library's pointers are offsets into it.
pub const WINDOW_SIZE: u64 = 1 << 32;

/// Inaccessible bytes on each side of a window.
pub const GUARD: u64 = 1 << 20;

/// The largest displacement of a plain `[rsp + d]`, and the largest step of `add rsp, d`.
pub const STACK_REACH: i32 = 1 << 16;

/// Bytes below the red zone in which translated code may keep registers for a few instructions.
pub const SPILL_AREA: u32 = 128;

/// The ABI's red zone.
pub const RED_ZONE: u32 = 128;

/// The return address that a gate pushes. The ways out follow it, one byte apart.
pub const RETURN_DOOR: u32 = 0x1_0000;

/// The address in the null page that checked code reads when a pointer's high half is not zero.
pub const WIDE_POINTER_TRAP: u32 = 0xbad;

// A probe proves only that `rsp + d` is inside. One step and one displacement may follow it.
const _: () = assert!(GUARD >= 4 * STACK_REACH as u64 + PAGE as u64);
