//! An image in the cache is also an ELF object, which names its functions for `perf` and `gdb`.
//!
//! The ELF header and the section headers come before the image's own header, and the other
//! sections at its end. Nothing here is verified, because only those tools read it.

/// The sections whose address, in a running process, is that of the translated code.
pub const CODE_SECTION: usize = 1;
pub const UNWIND_SECTION: usize = 2;

/// Stands for the branch table's address, near the start of the unwind section.
pub const TABLE_PLACEHOLDER: [u8; 8] = *b"BH-TABLE";

/// Where in the file a section's `sh_addr` is.
pub const fn address_field(section: usize) -> usize {
    64 + 64 * section + 16
}

/// Where in the file a section's `sh_offset` is.
pub const fn offset_field(section: usize) -> usize {
    address_field(section) + 8
}
