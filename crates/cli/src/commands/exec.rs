use crate::failure::{refusal, report_damage, say};
use crate::program::Program;
use crate::{plan, translation};
use anyhow::{Result, anyhow};
use bulkhead_abi::event::Event;
use bulkhead_abi::image::MAX_ADDRESS;
use bulkhead_cache::Cache;
use bulkhead_elf::{Closure, Search};
use bulkhead_runtime::exec::{self, Inherited, Trouble};
use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::{Once, OnceLock};
use std::time::SystemTime;

/// Run a whole single-process program in one compartment
#[derive(clap::Args)]
pub struct Args {
    /// Let the program read this file, or anything under this directory
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let the program read, write and create this file, or anything under this directory
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Append denials and faults to this file, as lines of JSON
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

// The runtime's hooks are plain functions, so they find these here.
static CACHE: OnceLock<Cache> = OnceLock::new();
static LOG: OnceLock<File> = OnceLock::new();

pub fn run(Args { mut read, mut write, log, command }: Args) -> Result<Infallible> {
    // It may be `/dev/stdout`, which the host is about to give up.
    let log = log.map(|path| open_log(&path)).transpose()?;
    let inherited = Inherited::take(&mut read, &mut write).map_err(|error| anyhow!("{error}"))?;
    let program = find(&command)?;
    program.check_unprivileged("and `bulkhead exec` gives a program no privileges")?;
    check_address(&program)?;
    read.iter().try_for_each(|grant| check_grant("--read", grant, grant))?;
    let cache = Cache::open(report_damage)?;
    for grant in &write {
        keep_out_of_cache(grant, cache.directory())?;
        let absolute = std::path::absolute(grant)?;
        check_grant("--write", grant, absolute.parent().unwrap_or(&absolute))?;
    }
    CACHE.get_or_init(|| cache);

    let (path, interpreter) =
        (program.elf.path().to_owned(), program.elf.links.interpreter.clone());
    let search = Search::from_environment();
    let mut closure = Closure::new(&search);
    closure.add(path.as_os_str(), program.elf)?;
    plan::require_complete(&closure)?;
    let members: Vec<_> = closure.members().iter().map(|member| &member.elf).collect();
    read.extend(members.iter().map(|elf| elf.path().to_owned()).chain(program.scripts));
    // Interpreters find their libraries by following the links that they were started through.
    read.push(program.path);
    let library_directories = search.directories(&members);
    drop(closure);

    let program = exec::Program {
        path,
        interpreter,
        name: Path::new(&command[0]).file_name().unwrap_or_default().to_owned(),
        args: program.args,
        env: std::env::vars_os().collect(),
        inherited,
        read,
        write,
        library_directories,
        private: log.into_iter().collect(),
    };
    Err(anyhow!("{}", exec::run(program, exec::Host { translate, report, explain })))
}

/// `#!/usr/bin/env NAME` would have `env` start a program, so this does its work.
fn find(command: &[OsString]) -> Result<Program> {
    let first = Program::find(command)?;
    let Some(script) = first.scripts.last() else { return Ok(first) };
    let line = first.args[1].to_str().filter(|line| Path::new(line) != script).unwrap_or_default();
    let words: Vec<&str> = match line.strip_prefix("-S") {
        Some(words) => words.split_whitespace().collect(),
        None => vec![line],
    };
    let is_plain = words.first().is_some_and(|name| !name.is_empty() && !name.starts_with('-'))
        && !line.contains(['=', '$', '"', '\'', '\\', '#']);
    if !Path::new(&first.args[0]).ends_with("env") || !is_plain {
        let path = PathBuf::from(&first.args[0]);
        return Ok(Program { path, ..first });
    }
    let words = words.into_iter().map(OsString::from);
    let mut program = Program::find(&words.chain(first.args[2..].to_vec()).collect::<Vec<_>>())?;
    program.scripts.extend(first.scripts);
    Ok(program)
}

/// A program that is not position-independent must go where it says.
fn check_address(program: &Program) -> Result<()> {
    const ENTRY_OFFSET: usize = 24;
    let (path, bytes) = (program.elf.path(), program.elf.file.bytes());
    match bytes[ENTRY_OFFSET..].first_chunk().map(|entry| u64::from_le_bytes(*entry)) {
        Some(entry) if entry >= MAX_ADDRESS.into() => Err(refusal!(
            "{path:?} must be loaded at {entry:#x}, and a program must lie below 2 GiB",
            "Link it as a PIE, or at a lower address.",
        )),
        _ => Ok(()),
    }
}

/// Returns a path that leads to it.
fn open_log(path: &Path) -> Result<PathBuf> {
    let file = super::run::open_log(path)?;
    // A standard stream may be closed, and the log must not take its place.
    let file = File::from(rustix::io::fcntl_dupfd_cloexec(file, 3)?);
    rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::APPEND)?;
    let number = std::os::fd::AsRawFd::as_raw_fd(LOG.get_or_init(|| file));
    Ok(format!("/proc/self/fd/{number}").into())
}

fn check_grant(flag: &str, grant: &Path, must_exist: &Path) -> Result<()> {
    match must_exist.metadata() {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == ErrorKind::NotFound && must_exist != grant => Err(refusal!(
            "{flag} {grant:?} lies in a directory that does not exist",
            "Create {must_exist:?} first, or grant that.",
        )),
        Err(error) => Err(refusal!("cannot grant {flag} {grant:?}: {error}", "Check the path.")),
    }
}

/// A program that could write the cache could plant native code for later runs.
fn keep_out_of_cache(grant: &Path, cache: &Path) -> Result<()> {
    let real = exec::real_path(grant);
    if cache.starts_with(&real) || real.starts_with(cache) {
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
    static WARNING: Once = Once::new();
    let Some(mut log) = LOG.get() else { return };
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as f64 / 1e6;
    let mut line = serde_json::json!(event);
    (line["pid"], line["time"]) = (std::process::id().into(), time.into());
    if let Err(error) = log.write_all(format!("{line}\n").as_bytes()) {
        WARNING.call_once(|| {
            say(format_args!("cannot write to the log ({error}), so it lacks events"))
        });
    }
}

fn explain(trouble: &Trouble) {
    match trouble {
        // The failure may have another cause, so this is only for a person to weigh.
        Trouble::Grant { flag, path } if io::stderr().is_terminal() && LOG.get().is_none() => {
            say(format_args!(
                "the program was denied {path:?}\n  {flag} would allow it, and --log lists every denial."
            ));
        }
        Trouble::Grant { .. } => {}
        Trouble::Room(len) => say(format_args!(
            "the program asked for {} MiB, which did not fit: all of its memory must fit in 4 GiB\n  \
             Have it use less memory or fewer threads, or run it natively.",
            len.div_ceil(1 << 20)
        )),
        Trouble::Library(cause) => say(cause),
        Trouble::Instruction(file, offset) => say(format_args!(
            "the instruction at {}+{offset:#x} is invalid, or cannot be confined\n  \
             Use a build of the program without it, or run it natively.",
            file.escape_debug()
        )),
    }
}
