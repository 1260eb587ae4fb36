use crate::failure::{refusal, report_damage};
use crate::plan;
use anyhow::Result;
use bulkhead_abi::session::Session;
use bulkhead_cache::{Cache, Entry};
use bulkhead_elf::{Closure, ElfFile, Host, Search};
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Print the path of the stand-in for a file that is about to be loaded. The auditor runs this
#[derive(clap::Args)]
pub struct Args {
    session: PathBuf,
    name: String,
    path: PathBuf,
    /// The program that loads it. Empty if unknown
    #[arg(default_value = "")]
    program: OsString,
    /// The library that asks for it. Empty for the program itself
    #[arg(default_value = "")]
    asker: OsString,
}

pub fn run(Args { session, name, path, program, asker }: Args) -> Result<()> {
    let session = read_session(&session)?;
    let found = session.compartments.iter().find_map(|compartment| {
        Some((compartment, compartment.libraries.iter().find(|library| library.name == name)?))
    });
    let (compartment, library) = found.ok_or_else(|| {
        refusal!(
            "this run does not isolate {name:?}",
            "Leave the BULKHEAD_ variables as `bulkhead run` set them.",
        )
    })?;
    let cache = Cache::at(plan::as_path(&session.cache), report_damage)?.with_spare();
    let search = Search::from_environment();
    let mut loaded = Closure::new(&search);
    // A program that is deleted or unreadable by now only narrows the search.
    let mut add = |path: &OsStr| loaded.add(path, ElfFile::open(path.as_ref()).ok()?).ok();
    let asker = add(&program).map(|program| add(&asker).unwrap_or(program));
    let host = asker.map(|asker| Host { loaded: &loaded, asker });
    let stand_in = plan::stand_in(&cache, &search, host, compartment, library, &path)?;
    let mut stdout = io::stdout();
    stdout.write_all(stand_in.as_os_str().as_bytes())?;
    Ok(stdout.flush()?)
}

/// Only `bulkhead run` knows enough to make a session again.
fn read_session(path: &Path) -> Result<Session> {
    let lost = |cause: String| refusal!("{cause}", "Start the program again with `bulkhead run`.");
    let entry = Entry::open(path).map_err(|damage| lost(damage.to_string()))?;
    let entry =
        entry.ok_or_else(|| lost(format!("the session {path:?} is gone from the cache")))?;
    postcard::from_bytes(entry.content())
        .map_err(|error| lost(format!("{path:?} is not a session of this version: {error}")))
}
