//! Rewrites x86-64 code to stay inside a window. `docs/translator.md` describes how.
//!
//! Nothing here is trusted: a mistake gives an image that the verifier refuses, or code that
//! misbehaves inside its own window.

#![forbid(unsafe_code)]

mod classify;
mod discover;
mod functions;
mod graph;
mod hints;
mod jumps;
mod layout;
mod liveness;
mod origin;
mod padding;
mod read;
mod registers;
mod rewrite;
mod spoil;

pub use read::{MAX_SEGMENTS, MAX_TEXT};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Translation {
    /// In the format of [`bulkhead_abi::image`].
    pub image: Vec<u8>,
    /// In address order. Bytes that are probably data are left out.
    pub traps: Vec<Trap>,
}

/// A stock instruction that could not be confined, and that faults if it is reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trap {
    pub address: u32,
    pub mnemonic: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is not an x86-64 ELF library or program; check that this is the file you meant")]
    Unsupported,
    #[error("the ELF file is damaged ({0}); reinstall or rebuild it")]
    Damaged(&'static str),
    #[error("it is too large to isolate ({0}); split it into smaller libraries")]
    TooLarge(&'static str),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Fault at [`bulkhead_abi::layout::WIDE_POINTER_TRAP`] on an address with a high half, which
    /// would otherwise fold into the window. It is slow.
    pub check_pointers: bool,
    /// Keep branches off 32-byte boundaries. It only changes speed: see [`needs_branch_padding`].
    pub pad_branches: bool,
}

/// Whether this processor has a Skylake core, which decodes a branch on a 32-byte boundary anew
/// each time that it runs.
pub fn needs_branch_padding() -> bool {
    use std::arch::x86_64::__cpuid;
    const MODELS: [u32; 7] = [0x4e, 0x55, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6];
    let signature = __cpuid(1).eax;
    let (family, model) = (signature >> 8 & 0xf, signature >> 12 & 0xf0 | signature >> 4 & 0xf);
    __cpuid(0).ebx.to_le_bytes() == *b"Genu" && family == 6 && MODELS.contains(&model)
}

/// Translates an ELF file with the default options.
pub fn translate(elf: &[u8]) -> Result<Translation, Error> {
    translate_with(elf, Options::default())
}

/// Translates an ELF file. The same bytes and options always give the same image.
pub fn translate_with(elf: &[u8], options: Options) -> Result<Translation, Error> {
    let program = read::read(elf)?;
    let hints = hints::gather(&program);
    let listing = discover::discover(&program, &hints);
    let functions = functions::group(&hints, &listing);
    let jumps = jumps::resolve(&program, &hints, &listing, &functions);
    let live = liveness::analyse(&program, &hints, &listing, &functions, &jumps);
    let (draft, traps) = rewrite::rewrite(&program, &hints, &listing, &jumps, &live, options)?;
    let image = layout::lay_out(&program, &listing, &draft)?;
    Ok(Translation { image, traps })
}
