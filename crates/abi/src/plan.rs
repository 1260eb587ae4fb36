//! What a stand-in library tells the runtime: which files to load, under which contract.

use crate::contract::Contract;
use serde::{Deserialize, Serialize};
use std::ffi::CString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicPtr;
use std::time::Duration;

/// A stand-in's constructor jumps to this import, with its [`Descriptor`] in `rdi`.
pub const ATTACH_SYMBOL: &str = "bulkhead_attach";
/// Each export jumps to this import, with the [`Descriptor`] in `r10` and its index in `r11d`.
pub const CALL_SYMBOL: &str = "bulkhead_call";

/// The start of a stand-in's data segment. The [`Plan`], in postcard's encoding, follows it.
#[repr(C)]
pub struct Descriptor {
    /// Null in the file. The runtime keeps its own state for the library here.
    pub attached: AtomicPtr<()>,
    pub plan_len: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub compartment: String,
    pub limits: Limits,
    /// The dynamic loader that runs inside the window.
    pub loader: File,
    /// The small program that the loader starts, and that then serves the runtime.
    pub resident: File,
    /// The compartment's libraries. This stand-in stands for the first.
    pub libraries: Vec<File>,
    /// Everything else that they and the resident need, glibc included.
    pub dependencies: Vec<File>,
    /// The stand-in's functions, by index.
    pub exports: Vec<Export>,
    pub contract: Contract,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Writable bytes in the window, stacks aside. `None` allows the whole window.
    pub memory: Option<u64>,
    /// How long one call may run or wait.
    pub deadline: Option<Duration>,
}

/// A stock ELF file and its translation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    /// The name that `DT_NEEDED` gives it, with no directory.
    pub name: String,
    pub path: CString,
    /// The file as it was when its translation was looked up.
    pub identity: Identity,
    pub image: CString,
}

/// Tells whether a path still leads to the same, unchanged file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    device: u64,
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl From<&Metadata> for Identity {
    fn from(file: &Metadata) -> Self {
        Self {
            device: file.dev(),
            inode: file.ino(),
            size: file.size(),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Export {
    pub name: CString,
    pub version: Option<CString>,
}
