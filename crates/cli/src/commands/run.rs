use crate::failure::{refusal, report_damage};
use crate::plan::{self, as_path, c_string};
use crate::program::{self, Program};
use crate::{environment, parts, selection};
use anyhow::{Result, anyhow};
use bulkhead_abi::session::{SESSION_VARIABLE, Session};
use bulkhead_cache::{Cache, Kind};
use bulkhead_elf::{Closure, Host, Search};
use rustix::fs::OFlags;
use rustix::process::{getegid, geteuid, getgid, getuid};
use std::convert::Infallible;
use std::ffi::{CString, OsString, c_char};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{env, io, ptr};

/// Become a program, with some of its libraries sealed in compartments
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    wishes: selection::Wishes,
    /// Append events to this file, as lines of JSON
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn run(Args { wishes, log, command }: Args) -> Result<Infallible> {
    check_process()?;
    let request = wishes.read()?;
    let program = Program::find(&command)?;
    program.check_protectable()?;

    let search = Search::from_environment();
    let mut closure = Closure::new(&search);
    closure.add(program.path.as_os_str(), program.elf)?;
    let compartments = request.resolve(&search, &closure)?;

    let log = log.map(|path| check_log(&path)).transpose()?;
    bulkhead_runtime::check_machine().map_err(|error| anyhow!("{error}"))?;

    let cache = Cache::open(report_damage)?;
    // Whatever cannot be translated is refused now, before the program has begun. The loader asks
    // for the libraries that the program links before it runs any code, so those can wait for it.
    for compartment in &compartments {
        for library in &compartment.libraries {
            if closure.asker_of(library.name.as_ref()).is_none() {
                let host = Some(Host { loaded: &closure, asker: 0 });
                plan::stand_in(
                    &cache,
                    &search,
                    host,
                    compartment,
                    library,
                    as_path(&library.path),
                )?;
            }
        }
    }
    let session = Session {
        compartments,
        log,
        cache: c_string(cache.directory().to_owned())?,
        command: c_string(parts::command(&cache)?)?,
        runtime: c_string(parts::runtime(&cache)?)?,
        auditor: c_string(parts::auditor(&cache)?)?,
    };
    let stored = cache.keep(Kind::Session, &postcard::to_stdvec(&session)?)?;
    let variables = session.variables(stored.as_os_str().as_bytes());
    let inherited: Vec<_> = env::vars_os().collect();
    become_program(&program.path, &command, environment::with_variables(&inherited, &variables))
}

fn check_process() -> Result<()> {
    if env::var_os(SESSION_VARIABLE).is_some() {
        return Err(refusal!(
            "this is already inside another `bulkhead run` ({SESSION_VARIABLE} is set)",
            "Name all the libraries in the outer run; it covers every program below it.",
        ));
    }
    if getuid() != geteuid() || getgid() != getegid() {
        return Err(refusal!(
            "the real and effective user or group ids differ, so the loader would start the \
             program unprotected",
            "Start bulkhead with equal ids, and not through a setuid or setgid program.",
        ));
    }
    Ok(())
}

/// Returns the log's absolute path.
fn check_log(path: &Path) -> Result<CString> {
    open_log(path)?;
    c_string(std::path::absolute(path)?)
}

pub fn open_log(path: &Path) -> Result<File> {
    // A FIFO with no reader would otherwise hang the start.
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32;
    File::options().append(true).create(true).custom_flags(flags).open(path).map_err(|error| {
        refusal!("cannot write the log {path:?}: {error}", "Give --log a file that you can write.")
    })
}

/// `Command::exec` would reset SIGPIPE, which the program should inherit like any other signal.
fn become_program(path: &Path, args: &[OsString], variables: Vec<Vec<u8>>) -> Result<Infallible> {
    let pointers = |strings: &[CString]| -> Vec<*const c_char> {
        strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
    };
    let file = c_string(path.to_owned())?;
    let args =
        args.iter().map(|arg| CString::new(arg.as_bytes())).collect::<Result<Vec<_>, _>>()?;
    let variables = variables.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>()?;
    // SAFETY: the path is a C string, and both vectors hold C strings and end in a null pointer.
    unsafe { libc::execve(file.as_ptr(), pointers(&args).as_ptr(), pointers(&variables).as_ptr()) };
    let error = io::Error::last_os_error();
    Err(program::cannot_start(&format!("{path:?}"), error).into())
}
