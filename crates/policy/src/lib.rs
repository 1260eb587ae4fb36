//! Reads policy files. `docs/policy.md` describes them.

#![forbid(unsafe_code)]

mod error;
mod quantity;
mod reader;

pub use error::{Error, Located};

use bulkhead_abi::plan::Limits;
use error::Source;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const MAX_FILE_SIZE: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// At least one, in the file's order.
    pub compartments: Vec<Compartment>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Compartment {
    pub name: String,
    /// At least one. Each is a name with no slash, or an absolute path.
    pub libraries: Vec<Located<String>>,
    /// Absolute paths.
    pub contracts: Vec<Located<PathBuf>>,
    pub limits: Limits,
}

pub fn load(path: &Path) -> Result<Policy, Error> {
    let unreadable = |cause| Error::unreadable(path, &cause);
    let text = read(path).map_err(unreadable)?;
    let absolute = std::path::absolute(path).map_err(unreadable)?;
    let directory = absolute.parent().unwrap_or(&absolute);
    reader::read(&Source::new(path, &text), directory)
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    String::from_utf8(bytes).map_err(io::Error::other)
}
