//! What one `bulkhead run` asked for. Every process below it reads the same session file.

use crate::contract::Contract;
use crate::plan::Limits;
use serde::{Deserialize, Serialize};
use std::ffi::CString;

/// Holds the path of the [`Session`], which is in postcard's encoding.
pub const SESSION_VARIABLE: &str = "BULKHEAD_SESSION";
/// Lists the isolated libraries for the auditor, separated by colons: each one's name, then a tab
/// and its path unless that has a colon.
pub const LIBRARIES_VARIABLE: &str = "BULKHEAD_LIBRARIES";
/// Holds the path of the `bulkhead` command, which the auditor runs to get a stand-in.
pub const COMMAND_VARIABLE: &str = "BULKHEAD_COMMAND";

/// An auditor makes the loader fix static TLS early, which jemalloc survives only with room.
pub const STATIC_TLS_TUNABLE: &str = "glibc.rtld.optional_static_tls=16384";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub compartments: Vec<Compartment>,
    /// All paths here are absolute.
    pub log: Option<CString>,
    pub cache: CString,
    pub command: CString,
    /// For `LD_PRELOAD`.
    pub runtime: CString,
    /// For `LD_AUDIT`.
    pub auditor: CString,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compartment {
    pub name: String,
    pub limits: Limits,
    /// Whether its code faults on a pointer that was not lent, and is slow.
    pub checks_pointers: bool,
    pub libraries: Vec<Library>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Library {
    /// Its SONAME, or its file name if it has none.
    pub name: String,
    /// The file that was found for it at the start. A process may go on to load another.
    pub path: CString,
    pub contract: Contract,
}

/// A variable that a program must be started with to stay under the session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    pub name: &'static str,
    pub value: Vec<u8>,
    /// Whether the value is one item of a colon-separated list, which keeps the user's own items.
    pub is_list_item: bool,
}

impl Session {
    /// The variables for a session that is stored at `path`.
    pub fn variables(&self, path: &[u8]) -> Vec<Variable> {
        let libraries = self.compartments.iter().flat_map(|compartment| &compartment.libraries);
        let listed = libraries.map(|Library { name, path, .. }| match path.as_bytes() {
            path if path.contains(&b':') => name.as_bytes().to_vec(),
            path => [name.as_bytes(), path].join(&b'\t'),
        });
        [
            (SESSION_VARIABLE, path, false),
            (LIBRARIES_VARIABLE, &listed.collect::<Vec<_>>().join(&b':'), false),
            (COMMAND_VARIABLE, self.command.as_bytes(), false),
            ("LD_PRELOAD", self.runtime.as_bytes(), true),
            ("LD_AUDIT", self.auditor.as_bytes(), true),
            ("GLIBC_TUNABLES", STATIC_TLS_TUNABLE.as_bytes(), true),
        ]
        .map(|(name, value, is_list_item)| Variable { name, value: value.to_vec(), is_list_item })
        .into()
    }
}
