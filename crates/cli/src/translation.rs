//! From an ELF file's bytes to a verified image in the cache.

use crate::failure::refusal;
use anyhow::{Context, Result};
use bulkhead_cache::{Cache, Key, Kind};
use bulkhead_elf::{Elf, MappedFile};
use bulkhead_symbols::Sources;
use bulkhead_translate::Options;
use std::ffi::OsStr;
use std::path::PathBuf;

const TRANSLATOR_HASH: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/translator-hash"));
/// Each unnamed function repeats the label.
const MAX_LABEL: usize = 64;

pub fn image_of_file(cache: &Cache, file: &MappedFile, options: Options) -> Result<PathBuf> {
    image_with(cache, file.bytes(), options)
        .with_context(|| format!("cannot translate {:?}", file.path))
}

pub fn image(cache: &Cache, elf: &[u8]) -> Result<PathBuf> {
    image_with(cache, elf, Options::default())
}

fn image_with(cache: &Cache, elf: &[u8], options: Options) -> Result<PathBuf> {
    let parsed = Elf::parse(elf).ok();
    let soname = parsed.as_ref().and_then(|elf| elf.links().ok()?.soname);
    let label = soname.as_deref().map_or("program".into(), OsStr::to_string_lossy);
    let debug_file = parsed.and_then(|elf| debug_file(elf.build_id()?));
    let debug = debug_file.as_ref().map_or(&[][..], MappedFile::bytes);
    // The build id ties a debug file to these bytes, which saves hashing it.
    let variant = [options.check_pointers, debug_file.is_some()].map(u8::from);
    let key = |elf| Key::new(Kind::Image, &[TRANSLATOR_HASH, &variant, elf]).labelled(&label);
    let wanted = key(elf);
    let mut copy = Vec::new();
    cache.get_or_make(&wanted, || {
        // A mapped file can change under us, and the image must be of the bytes that name it.
        copy.extend(elf);
        if key(&copy) != wanted {
            return Err(refusal!("it changed while it was being read", "Try again."));
        }
        let label = &label[..label.floor_char_boundary(MAX_LABEL)];
        let image = build(&Sources { stock: &copy, debug, label }, options)?;
        bulkhead_verify::verify(&image).map_err(|rejection| {
            refusal!(
                "the verifier rejects the result: {rejection}",
                "This is a bug in Bulkhead's translator: please report it, with the file.",
            )
        })?;
        Ok(image)
    })
}

/// An image as the cache holds it.
pub fn build(sources: &Sources, options: Options) -> Result<Vec<u8>> {
    // Either layout runs anywhere, so this is no part of an entry's name.
    let options = Options { pad_branches: bulkhead_translate::needs_branch_padding(), ..options };
    let mut image = bulkhead_translate::translate_with(sources.stock, options)?.image;
    bulkhead_verify::add_outline(&mut image);
    bulkhead_symbols::describe(&mut image, sources);
    Ok(image)
}

/// Where Debian's `-dbg` and `-dbgsym` packages put the names that were stripped from a file.
fn debug_file(build_id: &[u8]) -> Option<MappedFile> {
    let digits: Vec<_> = build_id.iter().map(|byte| format!("{byte:02x}")).collect();
    let (first, rest) = digits.split_first()?;
    let path = format!("/usr/lib/debug/.build-id/{first}/{}.debug", rest.concat());
    MappedFile::open(path.as_ref()).ok()
}
