use crate::failure::{refusal, report_damage, say};
use crate::program::Program;
use crate::{plan, translation};
use anyhow::{Result, anyhow};
use bulkhead_abi::event::Event;
use bulkhead_cache::Cache;
use bulkhead_elf::{Closure, Search};
use bulkhead_runtime::exec;
use std::convert::Infallible;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Run a whole single-process program in one compartment
#[derive(clap::Args)]
pub struct Args {
    /// Let the program read this file, or anything under this directory
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let the program read and write this file, or anything under this directory
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// The runtime's hooks are plain functions, so they find the cache here.
static CACHE: OnceLock<Cache> = OnceLock::new();

pub fn run(Args { mut read, write, command }: Args) -> Result<Infallible> {
    let program = Program::find(&command)?;
    let path = program.elf.path().to_owned();
    let cache = Cache::open(report_damage)?;
    write.iter().try_for_each(|grant| keep_out_of_cache(grant, cache.directory()))?;
    CACHE.get_or_init(|| cache);

    let search = Search::from_environment();
    let mut closure = Closure::new(&search);
    closure.add(path.as_os_str(), program.elf)?;
    plan::require_complete(&closure)?;
    let libraries = closure.members()[1..].iter().map(|it| it.elf.path().to_owned()).collect();
    drop(closure);

    read.extend(program.scripts);
    let env = std::env::vars_os().collect();
    let program = exec::Program { path, args: program.args, env, read, write, libraries };
    Err(anyhow!("{}", exec::run(program, exec::Host { translate, report })))
}

/// A program that could write the cache could plant native code for later runs.
fn keep_out_of_cache(grant: &Path, cache: &Path) -> Result<()> {
    let absolute = std::path::absolute(grant)?;
    let holds_cache = absolute.canonicalize().is_ok_and(|grant| cache.starts_with(grant));
    let existing = absolute.ancestors().find_map(|part| part.canonicalize().ok());
    if holds_cache || existing.is_some_and(|grant| grant.starts_with(cache)) {
        return Err(refusal!(
            "--write {grant:?} would let the program change the cache {cache:?}",
            "Grant a narrower path, or set BULKHEAD_CACHE to a directory outside it.",
        ));
    }
    Ok(())
}

fn translate(elf: &[u8]) -> Result<PathBuf, String> {
    let cache = CACHE.get().ok_or("the cache is not open")?;
    translation::image(cache, elf).map_err(|error| format!("{error:#}"))
}

fn report(event: &Event) {
    if matches!(event, Event::Fault(_) | Event::Denied { .. }) {
        say(event);
    }
}
