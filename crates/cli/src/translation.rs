//! From an ELF file's bytes to a verified image in the cache.

use crate::failure::refusal;
use anyhow::{Context, Result};
use bulkhead_cache::{Cache, Key, Kind};
use bulkhead_elf::MappedFile;
use std::path::PathBuf;

const TRANSLATOR_HASH: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/translator-hash"));

pub fn image_of_file(cache: &Cache, file: &MappedFile) -> Result<PathBuf> {
    image(cache, file.bytes()).with_context(|| format!("cannot translate {:?}", file.path))
}

pub fn image(cache: &Cache, elf: &[u8]) -> Result<PathBuf> {
    let key = |elf| Key::new(Kind::Image, &[TRANSLATOR_HASH, elf]);
    let wanted = key(elf);
    let mut copy = Vec::new();
    cache.get_or_make(&wanted, || {
        // A mapped file can change under us, and the image must be of the bytes that name it.
        copy.extend(elf);
        if key(&copy) != wanted {
            return Err(refusal!("it changed while it was being read", "Try again."));
        }
        let image = bulkhead_translate::translate(&copy)?.image;
        bulkhead_verify::verify(&image).map_err(|rejection| {
            refusal!(
                "the verifier rejects the result: {rejection}",
                "This is a bug in Bulkhead's translator: please report it, with the file.",
            )
        })?;
        Ok(image)
    })
}
