//! Makes an image an ELF object too, with the stock file's function names and unwind rules moved
//! to the translated code. `docs/debugging.md` shows the result.
//!
//! Nothing here is trusted, and nothing fails: what cannot be read is left out.

#![forbid(unsafe_code)]

mod functions;
mod places;
mod sections;
mod unwind;

use bulkhead_abi::image::Image;
use object::LittleEndian;
use object::read::elf::ElfFile64;
use places::Places;

type Stock<'a> = ElfFile64<'a, LittleEndian>;

/// What there is to know about the file that an image was made from.
pub struct Sources<'a> {
    pub stock: &'a [u8],
    /// Its separate debug file, or nothing.
    pub debug: &'a [u8],
    /// What to call a function that has no name, before its offset.
    pub label: &'a str,
}

/// Leaves the image as it is from its own header on, and appends to it.
pub fn describe(image: &mut Vec<u8>, sources: &Sources) {
    let Some(parsed) = Image::parse(image) else { return };
    let (header, places) = (parsed.header, Places::of(&parsed));
    let [stock, debug] = [sources.stock, sources.debug].map(|bytes| Stock::parse(bytes).ok());
    let frames = unwind::translate(stock.as_ref(), &places);
    let files = stock.iter().chain(&debug);
    let names = functions::name(files, &frames.ranges, sources.label, &places);
    sections::wrap(image, header, &frames.section, &names);
}
