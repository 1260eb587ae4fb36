//! Per-thread words outside the window, as offsets from the host's FS base.
//!
//! They lie in padding of glibc's thread block, so cached code can name them in any process.
//! `docs/verifier.md` says what translated code may do with each.

/// The window's base address.
pub const WINDOW: u32 = 0x80;
/// An address in the window: translated code writes the low half, the runtime the high half.
pub const POINTER: u32 = 0x88;
/// The result of the latest branch lookup that had no register to spare.
pub const TARGET: u32 = 0x90;
/// The branch table's address divided by four, which is the code region's address too.
pub const TABLE: u32 = 0x98;
/// The code region's address. Its low half is zero.
pub const CODE: u32 = 0xa0;
/// The library's thread pointer, which stock code reads from `fs:0`.
pub const THREAD: u32 = 0xa8;
/// The library's stack canary, which stock code reads from `fs:0x28`.
pub const CANARY: u32 = 0xb0;
/// The way out for a system call. `ecx` holds the library address at which to go on.
pub const SYSCALL: u32 = 0xb8;
/// The way out when the function that the gate called returns.
pub const RETURN: u32 = 0xc0;
/// The way out for a callback. `r11d` holds its number.
pub const CALLBACK: u32 = 0xc8;

/// Not zero once [`SAVED_MXCSR`] is set. Code saves the host's MXCSR before it first changes it.
pub const HAS_SAVED_MXCSR: u32 = 0xd0;
pub const SAVED_MXCSR: u32 = 0xd8;

/// The first word that translated code cannot name. The runtime keeps its own from here on.
pub const PRIVATE: u32 = 0x100;
/// The end of glibc's padding.
pub const END: u32 = 0x280;
