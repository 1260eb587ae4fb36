//! Runs `bulkhead stand-in` without the program noticing.
//!
//! A child with no exit signal raises no SIGCHLD and is hidden from an ordinary `wait`. Since
//! `exec` gives the signal back, that child only supervises a grandchild, which runs the command.

use crate::names::REFUSED;
use crate::path::PathBuffer;
use crate::settings::Settings;
use crate::sys::{self, Descriptor};
use core::ffi::{CStr, c_char};

pub enum Fetched {
    StandIn,
    /// The command has said why there is none.
    Refusal,
}

pub fn fetch_stand_in(
    settings: &Settings,
    library: &CStr,
    path: &CStr,
    asker: &CStr,
    stand_in: &mut PathBuffer,
) -> Option<Fetched> {
    let mut program = PathBuffer::EMPTY;
    program.set_to_program();
    let arguments = [
        settings.command.as_ptr(),
        c"stand-in".as_ptr(),
        c"--".as_ptr(),
        settings.session.as_ptr(),
        library.as_ptr(),
        path.as_ptr(),
        program.as_c_str().as_ptr(),
        asker.as_ptr(),
        core::ptr::null(),
    ];
    // The command inherits this mask, so a signal to the program's whole group cannot fail it.
    let mask = sys::set_signal_mask(u64::MAX);
    let mut outcome = None;
    let mut body = || {
        outcome = supervise(settings, &arguments, stand_in);
        Some(())
    };
    // SAFETY: every signal is blocked.
    if let Some(supervisor) = unsafe { sys::vfork(0, &mut body) } {
        // The outcome comes through memory, because a `wait` with `__WALL` could take the status.
        sys::reap(supervisor);
    }
    sys::set_signal_mask(mask);
    outcome
}

/// Runs with copies of the program's descriptors and signal actions, so it may change both.
fn supervise(
    settings: &Settings,
    arguments: &[*const c_char],
    reply: &mut PathBuffer,
) -> Option<Fetched> {
    sys::restore_default_action(sys::SIGCHLD);
    sys::close_all_but_standard_streams();
    let [reader, writer] = Descriptor::pipe()?;
    let mut start = || {
        writer.become_output()?;
        // SAFETY: `fetch_stand_in` and `Settings::read` end their vectors with null.
        unsafe { sys::execute(settings.command, arguments, settings.environment) };
        None
    };
    // SAFETY: every signal is still blocked.
    let command = unsafe { sys::vfork(sys::SIGCHLD, &mut start) }?;
    drop(writer);
    let read = reply.read_line(&reader);
    drop(reader);
    match sys::reap(command)? {
        0 if read.is_some() && reply.as_bytes().starts_with(b"/") => Some(Fetched::StandIn),
        status => (status == (REFUSED as u32) << 8).then_some(Fetched::Refusal),
    }
}
