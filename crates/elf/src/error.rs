use std::io;
use std::path::PathBuf;

/// What is wrong with a file. Each message follows the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot be read: {0}")]
    Unreadable(io::Error),
    #[error("is not a regular file")]
    NotRegular,
    #[error("is not an ELF file")]
    NotElf,
    #[error("is not a 64-bit little-endian ELF file, and Bulkhead supports only x86-64")]
    WrongClass,
    #[error("is built for ELF machine {0}, and Bulkhead supports only x86-64")]
    WrongMachine(u16),
    #[error("is neither a program nor a shared library")]
    NotLoadable,
    #[error("is a damaged ELF file: {0}")]
    Damaged(&'static str),
    #[error("is past a limit: {0}")]
    TooLarge(&'static str),
    #[error("exports {0}, a name that Bulkhead reserves")]
    Reserved(&'static str),
}

#[derive(Debug, thiserror::Error)]
#[error("{path:?} {error}\n  {}", error.next_step())]
pub struct FileError {
    pub path: PathBuf,
    pub error: Error,
}

impl Error {
    pub fn at(self, path: impl Into<PathBuf>) -> FileError {
        FileError { path: path.into(), error: self }
    }

    fn next_step(&self) -> &'static str {
        match self {
            Self::Unreadable(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                "Raise `ulimit -n`."
            }
            Self::Unreadable(_) => "Check the path and its permissions.",
            Self::NotRegular | Self::NotElf | Self::NotLoadable => {
                "Check the path; if it is right, reinstall or rebuild the file."
            }
            Self::WrongClass | Self::WrongMachine(_) => "Use an x86-64 build.",
            Self::Damaged(_) => "Reinstall or rebuild it.",
            Self::TooLarge(_) | Self::Reserved(_) => "Use another build of it.",
        }
    }
}
