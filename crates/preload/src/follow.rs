//! Keeps children under the session, whatever environment the program gives them.
//!
//! `exec` is called after `vfork` and in signal handlers. So, `system` and `popen` aside, nothing
//! here allocates, takes a lock or leaves anything behind in a parent's memory.

mod coverage;
mod entry;
mod environment;
mod original;
mod program;
mod scratch;
mod shell;

pub(crate) use original::{FORK, find_originals};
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
use rustix::fs::{self, Access, StatVfsMountFlags};
use rustix::io::Errno;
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
    let departure = Departure::announce(manner == Manner::Exec, passage == Passage::Restore);
    let ticket = departure.as_ref().map(|departure| departure.ticket.value());
    let settings = settings(active, ticket.as_deref());
    let result = environment::with_settings(given, &settings, passage != Passage::Remove, start);
    if let (Err(_), Some(departure)) = (result, departure) {
        departure.cancel();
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
    let found = program.locate(&mut buffer);
    if let Ok(file) = found
        && let Some(gap) = coverage::gap(file)
    {
        report(active, file.path, gap);
        return Ok(if gap == Gap::Foreign { Passage::Remove } else { Passage::RestoreUnheeded });
    }
    // Even a program that was not found goes through this: `posix_spawn` can change directory.
    let Err((path, cause)) = check_loadable(active) else { return Ok(Passage::Restore) };
    let name = found.map_err(Errno::raw_os_error)?.path;
    stderr::say(format_args!(
        "{name:?} is not started, because it would run unprotected: it cannot load {path:?} ({}). \
         Set BULKHEAD_CACHE to a directory that it can read, and start again with `bulkhead run`",
        std::io::Error::from(cause).kind(),
    ));
    Err(libc::EACCES)
}

/// The loader merely warns about files that it cannot load. `access` asks as the real user and
/// without the capabilities that `exec` is about to drop.
fn check_loadable(active: &Active) -> Result<(), (&CStr, Errno)> {
    let Active { session, path, .. } = active;
    for path in [&session.runtime, &session.auditor, path] {
        fs::access(path.as_c_str(), Access::READ_OK).map_err(|cause| (path.as_c_str(), cause))?;
    }
    let is_barred = |path: &&CStr| {
        fs::statvfs(*path).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
    };
    let barred = [&*session.runtime, &*session.auditor].into_iter().find(is_barred);
    barred.map_or(Ok(()), |path| Err((path, Errno::PERM)))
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
