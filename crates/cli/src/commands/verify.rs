use crate::failure;
use anyhow::{Context, Result};
use bulkhead_abi::image;
use bulkhead_elf::{Elf, Error, MappedFile};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Check that a translation keeps every rule
#[derive(clap::Args)]
pub struct Args {
    /// An ELF file to translate and check, or an image to check
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

const REJECTED: i32 = 1;

/// Checks every file, and returns the worst status.
pub fn run(args: Args) -> Result<i32> {
    let statuses =
        args.files.iter().map(|path| check(path).unwrap_or_else(|e| failure::report(&e)));
    Ok(statuses.max().unwrap_or(0))
}

fn check(path: &Path) -> Result<i32> {
    let file = MappedFile::open(path)?;
    let translation = match Elf::parse(file.bytes()) {
        Err(Error::NotElf) => None,
        Err(_) if image::has_magic(file.bytes()) => None,
        Err(error) => return Err(error.at(path).into()),
        Ok(_) => Some(
            bulkhead_translate::translate(file.bytes())
                .with_context(|| format!("cannot translate {path:?}"))?,
        ),
    };
    let image = translation.as_ref().map_or(file.bytes(), |translation| &translation.image);
    // An image does not record which of its instructions are traps.
    let traps = translation.as_ref().map(|it| format!(", {} traps", it.traps.len()));
    let traps = traps.unwrap_or_default();
    let (verdict, status) = match bulkhead_verify::verify(image) {
        Ok(verified) => (format!("verified, {} instructions{traps}", verified.instructions()), 0),
        Err(rejection) => (format!("rejected: {rejection}"), REJECTED),
    };
    writeln!(io::stdout(), "{}: {verdict}", path.to_string_lossy().escape_debug())?;
    Ok(status)
}
