//! Bulkhead's own parts, copied into the cache: there other users' processes can load them, and a
//! rebuild cannot change them under a running service.

use crate::failure::refusal;
use anyhow::Result;
use bulkhead_cache::{Cache, Key, Kind};
use bulkhead_elf::{Elf, ElfFile, MappedFile};
use std::path::{Path, PathBuf};

const AUDITOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/auditor.so"));
const RESIDENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/resident"));
const RUNTIME_NAME: &str = "libbulkhead.so";

pub fn auditor(cache: &Cache) -> Result<PathBuf> {
    Ok(cache.keep(Kind::Auditor, AUDITOR)?)
}

pub fn resident(cache: &Cache) -> Result<PathBuf> {
    Ok(cache.keep(Kind::Resident, RESIDENT)?)
}

pub fn runtime(cache: &Cache) -> Result<PathBuf> {
    let command = std::env::current_exe().map_err(|error| {
        refusal!("cannot tell where the bulkhead command is: {error}", "Mount /proc.")
    })?;
    let places = [".", "../lib/bulkhead"].map(|place| command.with_file_name(place));
    let found = places.iter().map(|place| place.join(RUNTIME_NAME)).find(|path| path.exists());
    let path = found.ok_or_else(|| {
        refusal!(
            "{RUNTIME_NAME} is neither beside {command:?} nor in ../lib/bulkhead",
            "Build it with `make`, or install it with the command.",
        )
    })?;
    // The loader would only warn of a damaged one, and go on without it.
    let runtime = ElfFile::open(&path)?;
    Ok(cache.keep(Kind::Runtime, runtime.file.bytes())?)
}

pub fn command(cache: &Cache) -> Result<PathBuf> {
    let file = MappedFile::open(Path::new("/proc/self/exe"))?;
    let bytes = file.bytes();
    // The build id saves hashing the whole file. Stripping keeps it, but changes the size.
    let identity = Elf::parse(bytes)?.build_id().unwrap_or(bytes);
    let key = Key::new(Kind::Command, &[identity, &bytes.len().to_le_bytes()]);
    cache.get_or_make(&key, || Ok(bytes))
}
