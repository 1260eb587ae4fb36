//! The log: one JSON line for each event, as `docs/log.md` describes.
//!
//! Events come from signal handlers and `vfork` children. So nothing here takes a lock, allocates,
//! changes `errno` or is a cancellation point.

mod file;
mod line;
mod quiet;

pub(crate) use quiet::write_quietly;

use crate::{session, stderr};
use bulkhead_abi::event::Event;
use bulkhead_abi::session::Session;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

/// Opens the log now, because a worker may change user before its first event.
pub(crate) fn start(session: &Session) {
    if let Some(path) = &session.log {
        // A failure matters, and is reported, only when it costs a line.
        let _ = file::with_descriptor(path, |_| Ok(()));
    }
}

/// Logs an event, and also tells the user of a fault or a loss of isolation.
pub(crate) fn record(event: &Event) {
    append(event);
    if matches!(event, Event::Fault(_) | Event::Uncovered { .. }) {
        stderr::say(format_args!("{event}"));
    }
}

/// Logs an event, and no more.
#[inline(never)]
pub(crate) fn append(event: &Event) {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    let Some(path) = session::current().and_then(|session| session.log.as_deref()) else { return };
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut line = line::Line::new();
    line::format(&mut line, event, std::process::id(), time);
    let written = file::with_descriptor(path, |descriptor| write_quietly(descriptor, &line));
    if let Err(error) = written
        && !HAS_WARNED.swap(true, Relaxed)
    {
        stderr::say(format_args!(
            "cannot write to the log {path:?} ({}), so it lacks events of process {}. Give --log \
             a file that every user of the program can write",
            std::io::Error::from(error).kind(),
            std::process::id(),
        ));
    }
}
