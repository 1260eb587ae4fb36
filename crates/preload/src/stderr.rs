//! Messages for people. They take no lock and no heap, so they are safe in a signal handler.

use crate::{log, process, strings};
use arrayvec::ArrayString;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const LONGEST: usize = 1536;

static WAS_CLOSED: AtomicBool = AtomicBool::new(false);

/// In a program that starts without standard error, descriptor 2 soon belongs to one of its files.
pub(crate) fn start() {
    WAS_CLOSED.store(rustix::io::fcntl_getfd(rustix::stdio::stderr()).is_err(), Relaxed);
}

#[inline(never)]
pub(crate) fn say(message: fmt::Arguments) {
    if WAS_CLOSED.load(Relaxed) {
        return;
    }
    let mut line: ArrayString<LONGEST> = strings::clipped(format_args!("bulkhead: {message}"));
    if line.is_full() {
        line.pop();
    }
    line.push('\n');
    // There is nowhere left to report a failure.
    let _ = log::write_quietly(rustix::stdio::stderr(), line.as_bytes());
}

/// Says why, and ends the process with the status for a refusal.
pub(crate) fn stop(message: fmt::Arguments) -> ! {
    say(message);
    process::end(bulkhead_abi::REFUSED)
}
