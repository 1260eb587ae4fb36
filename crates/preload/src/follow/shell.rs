//! `system` and `popen`, which always give their shell `environ`. Other threads may be reading
//! that, so it is left alone. If it is not right, the shell is told to correct it and start again.

use super::program::Program;
use super::{Passage, admit, original, settings};
use crate::strings::Strings;
use crate::usage::Departure;
use crate::{process, session};
use std::ffi::{CStr, c_char, c_int};

/// Starts the first shell's command. Bulkhead lets that one shell run with incomplete variables.
pub(crate) const RESTORING_PREFIX: &str = ": bulkhead restores its variables;";
const SHELL: &CStr = c"/bin/sh";

pub(crate) fn is_restoring_shell(arguments: Strings) -> bool {
    let mut arguments = arguments.iter().map(CStr::to_bytes);
    arguments.next() == Some(b"sh")
        && arguments.next() == Some(b"-c")
        && arguments.last().is_some_and(|command| command.starts_with(RESTORING_PREFIX.as_bytes()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn system(command: *const c_char) -> c_int {
    // With no command, it only asks whether a shell can be started.
    if command.is_null() {
        // SAFETY: the command is a C string.
        return unsafe { system(c"exit 0".as_ptr()) == 0 }.into();
    }
    // SAFETY: the caller vouches for the command, and its replacement is a C string.
    unsafe { with_command(command, |command| original::SYSTEM.get()(command)) }.unwrap_or(-1)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn popen(command: *const c_char, mode: *const c_char) -> *mut libc::FILE {
    // SAFETY: as in `system`.
    unsafe { with_command(command, |command| original::POPEN.get()(command, mode)) }
        .unwrap_or_default()
}

/// Gives `None`, with `errno` set, if the shell may not start.
unsafe fn with_command<R>(
    command: *const c_char,
    run: impl FnOnce(*const c_char) -> R,
) -> Option<R> {
    // SAFETY: the caller vouches for the command.
    let wrapped = wrap(unsafe { CStr::from_ptr(command) }).map_err(process::set_errno).ok()?;
    // A thread that is cancelled in `run` unwinds through here, where no destructor may be pending.
    let wrapped = std::mem::ManuallyDrop::new(wrapped);
    let result = run(wrapped.as_ref().map_or(command, |wrapped| wrapped.as_ptr().cast()));
    process::keeping_errno(|| drop(std::mem::ManuallyDrop::into_inner(wrapped)));
    Some(result)
}

/// The command to run instead, with its NUL, if the environment needs correcting.
fn wrap(command: &CStr) -> Result<Option<Vec<u8>>, c_int> {
    let Some(active) = session::active() else { return Ok(None) };
    let given = Strings::environ();
    // SAFETY: the name is a C string.
    let passage = admit(active, unsafe { Program::path(SHELL.as_ptr()) })?;
    if passage == Passage::Remove {
        return Ok(None);
    }
    let ticket = Departure::announce(false, false).map(|guest| guest.ticket.value());
    let mut exports = Vec::new();
    for setting in settings(active, ticket.as_deref()) {
        let value = setting.items(given, true).collect::<Vec<_>>().join(&b':');
        if !given.values(setting.name).eq([&value[..]]) {
            exports.extend(
                [b" export ", setting.name.as_bytes(), b"=", &quoted(&value), b";"].concat(),
            );
        }
    }
    // The second shell runs under the session, so that it too keeps its children there.
    Ok((!exports.is_empty()).then(|| {
        let (prefix, command) = (RESTORING_PREFIX.as_bytes(), quoted(command.to_bytes()));
        [prefix, &exports, b" exec ", SHELL.to_bytes(), b" -c -- ", &command, b" sh\0"].concat()
    }))
}

fn quoted(text: &[u8]) -> Vec<u8> {
    let inner = text.split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&br"'\''"[..]);
    [b"'", &inner[..], b"'"].concat()
}
