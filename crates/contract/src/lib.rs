//! Compiles contracts to tables. `docs/contracts.md` describes the language.
//!
//! The gates trust these tables, so this crate enforces all that [`bulkhead_abi::contract`]
//! promises of them. `syntax` turns text into declarations, and `compile` gives those a meaning.

#![forbid(unsafe_code)]

mod compile;
mod error;
mod limits;
mod syntax;

pub use error::Error;

use bulkhead_abi::contract::Contract;
use limits::MAX_FILE_SIZE;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The name and text of each file in `contracts/`.
const BUNDLED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/bundled.rs"));

/// `file_name` is only for reports.
pub fn compile(text: &str, file_name: &str) -> Result<Contract, Error> {
    check_size(text.len()).map_err(|cause| Error::unreadable(file_name, &cause))?;
    let text = text.trim_start_matches('\u{feff}');
    syntax::parse(text)
        .and_then(|file| compile::contract(&file))
        .map_err(|problem| problem.report(text, file_name))
}

pub fn load(path: &Path) -> Result<Contract, Error> {
    let file_name = path.to_string_lossy();
    let text = read(path).map_err(|cause| Error::unreadable(&file_name, &cause))?;
    compile(&text, &file_name)
}

/// The contract that Bulkhead ships for a SONAME, such as `libz.so.1`.
pub fn bundled(soname: &str) -> Option<Result<Contract, Error>> {
    let (file_name, text) =
        BUNDLED.iter().find(|(_, text)| syntax::library(text) == Some(soname))?;
    Some(compile(text, file_name))
}

/// The SONAMEs that have a bundled contract.
pub fn bundled_names() -> Vec<&'static str> {
    BUNDLED.iter().filter_map(|(_, text)| syntax::library(text)).collect()
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_SIZE as u64 + 1).read_to_end(&mut bytes)?;
    check_size(bytes.len())?;
    String::from_utf8(bytes).map_err(io::Error::other)
}

fn check_size(size: usize) -> io::Result<()> {
    if size > MAX_FILE_SIZE {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_SIZE >> 20)));
    }
    Ok(())
}
