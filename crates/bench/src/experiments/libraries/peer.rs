//! wasm2c's builds of some workloads, which `make bench-peer` makes.

use crate::experiments::Bench;
use anyhow::{Result, bail};
use std::fs;
use std::path::PathBuf;

pub const ABSENT: &str = "The peer, wasm2c, is absent. `make bench-peer` builds it.";

pub struct Peer {
    directory: PathBuf,
    /// Its version and sources.
    pub description: String,
}

impl Peer {
    /// Only a peer that was asked for has to be there.
    pub fn find(bench: &Bench) -> Result<Option<Self>> {
        let beside = || bench.bulkhead.with_file_name("bench-peer");
        let directory = bench.peer.clone().unwrap_or_else(beside);
        // The build writes this file last.
        match fs::read_to_string(directory.join("description")) {
            Ok(text) => Ok(Some(Self { directory, description: text.trim().to_owned() })),
            Err(_) if bench.peer.is_none() => Ok(None),
            Err(error) => {
                bail!("{directory:?} has no peer ({error}); `make bench-peer` builds one")
            }
        }
    }

    pub fn program(&self, workload: &str) -> Option<PathBuf> {
        Some(self.directory.join(workload)).filter(|program| program.is_file())
    }
}
