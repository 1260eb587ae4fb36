//! Keeps children under the session, whatever environment the program gives them.
//!
//! `exec` is called after `vfork` and in signal handlers. So, `system` and `popen` aside, nothing
//! here allocates, takes a lock or leaves anything behind in a parent's memory.

mod actions;
mod coverage;
mod entry;
mod environment;
mod original;
mod parts;
mod program;
mod redirect;
mod scratch;
mod shell;

pub(crate) use original::{CANCEL, FORK};
#[cfg(test)]
pub(crate) use shell::RESTORING_PREFIX;
pub(crate) use shell::is_restoring_shell;

use crate::session::{self, Active};
use crate::strings::{self, Strings};
use crate::usage::{self, Departure};
use crate::{log, stderr};
use arrayvec::{ArrayString, ArrayVec};
use bulkhead_abi::event::Event;
use coverage::Gap;
use environment::Setting;
use program::{PathBuffer, Program};
use rustix::fd::AsFd;
use rustix::fs::CWD;
use std::ffi::{CStr, OsStr, c_int};
use std::os::unix::ffi::OsStrExt;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Manner {
    Exec,
    Spawn,
}

/// What becomes of the session's variables in a child.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Passage {
    Restore,
    /// They are restored, but the child will not act on them. Its own children may.
    RestoreUnheeded,
    /// The child's loader would fail on them.
    Remove,
    /// They are restored, but no program was found. If one starts anyway, it was never checked.
    RestoreUnseen,
}

/// Must run before a signal handler or a `vfork` child can start a program.
pub(crate) fn start() {
    original::find_originals();
    redirect::libc_symbols();
}

/// Calls `start` with the environment that `program` needs. Errors are `errno` values.
fn launch(
    manner: Manner,
    program: Program,
    given: Strings,
    start: &mut dyn FnMut(Strings) -> Result<(), c_int>,
) -> Result<(), c_int> {
    let Some(active) = session::active() else { return start(given) };
    let passage = admit(active, program)?;
    let is_heeded = matches!(passage, Passage::Restore | Passage::RestoreUnseen);
    let departure = Departure::announce(manner == Manner::Exec, is_heeded);
    let ticket = departure.as_ref().map(|departure| departure.ticket.value());
    let settings = settings(active, ticket.as_deref());
    let result = environment::with_settings(given, &settings, passage != Passage::Remove, start);
    if let (Err(_), Some(departure)) = (result, departure) {
        departure.cancel();
    }
    if result.is_ok() && passage == Passage::RestoreUnseen {
        report(active, program.name(), Gap::Unchecked);
    }
    result
}

fn settings<'a>(active: &'a Active, ticket: Option<&'a str>) -> ArrayVec<Setting<'a>, 16> {
    let ticket = ticket.map(|ticket| Setting {
        name: usage::VARIABLE,
        value: ticket.as_bytes(),
        is_list_item: false,
    });
    active.variables.iter().map(Setting::from).chain(ticket).collect()
}

/// Decides whether the child may start, and logs it if it will not be protected.
#[inline(never)]
fn admit(active: &Active, program: Program) -> Result<Passage, c_int> {
    let mut buffer = PathBuffer::new();
    let directory = program.working_directory();
    let working = directory.as_ref().map(|it| it.as_ref().map_or(CWD, AsFd::as_fd));
    let found = program.locate(working.ok(), &mut buffer);
    if let Ok(file) = found
        && let Some(gap) = coverage::gap(file)
    {
        report(active, file.path, gap);
        return Ok(if gap == Gap::Foreign { Passage::Remove } else { Passage::RestoreUnheeded });
    }
    // Even a program that was not found goes through this: `posix_spawn` may yet find it.
    let Err((path, cause)) = parts::check_loadable(active) else {
        return Ok(if found.is_ok() { Passage::Restore } else { Passage::RestoreUnseen });
    };
    let name = found.map_err(|error| error.raw_os_error())?.path;
    stderr::say(format_args!(
        "{name:?} is not started, because it would run unprotected: it cannot load {path:?} \
         ({cause}). Start again with `bulkhead run`, which repairs the cache, and with \
         BULKHEAD_CACHE set to a directory that this user can read"
    ));
    Err(libc::EACCES)
}

fn report(active: &Active, path: &CStr, gap: Gap) {
    let path = OsStr::from_bytes(path.to_bytes());
    let program: ArrayString<1024> = strings::clipped(format_args!("{}", path.display()));
    for (index, compartment) in active.session.compartments.iter().enumerate() {
        let (compartment, reason) = (compartment.name.as_str(), gap.reason());
        let event = Event::Uncovered { compartment, program: &program, reason };
        if index == 0 { log::record(&event) } else { log::append(&event) }
    }
}
