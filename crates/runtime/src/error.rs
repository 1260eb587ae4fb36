//! Why a compartment could not start.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "this machine lacks {0}; Bulkhead needs an x86-64 CPU from 2012 or later, Linux 6.1 and glibc 2.34"
    )]
    Machine(&'static str),
    #[error(
        "cannot reserve address space for a compartment ({0}). Each needs 24 GiB of it, and \
         briefly 40 GiB, but uses no memory for it; raise `ulimit -v` (LimitAS= under systemd)"
    )]
    AddressSpace(io::Error),
    #[error("cannot load {path}: {cause}{}", advice(cause))]
    File { path: String, cause: io::Error },
    #[error("{0} changed while it was being loaded; start the program again")]
    Changed(String),
    #[error("the translation {path} is damaged ({cause}); delete it and start again")]
    Translation { path: String, cause: String },
    #[error("{path} is not a program that a window can hold: {cause}")]
    Program { path: String, cause: &'static str },
    #[error("cannot grant {path:?}: {cause}")]
    Grant { path: std::path::PathBuf, cause: &'static str },
    #[error("the stand-in library is damaged; delete Bulkhead's cache and start again")]
    Plan,
    #[error("{library} did not load inside its compartment: {cause}")]
    Load { library: String, cause: String },
}

fn advice(cause: &io::Error) -> &'static str {
    if cause.raw_os_error() == Some(libc::EMFILE) { "; raise `ulimit -n`" } else { "" }
}

impl Error {
    pub(crate) fn file(path: impl AsRef<std::path::Path>, cause: impl Into<io::Error>) -> Self {
        Self::File { path: path.as_ref().display().to_string(), cause: cause.into() }
    }
}
