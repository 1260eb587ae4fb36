//! The library that `bulkhead run` preloads. It serves the stand-ins' calls, writes the log, and
//! keeps the program's children under the same session.
//!
//! It exports the two gate symbols and the libc names that it interposes, and nothing else.

mod exit;
mod follow;
mod gate;
mod log;
mod process;
mod session;
mod signals;
mod stderr;
mod strings;
mod usage;

use std::ffi::c_int;
use strings::Strings;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn(c_int, Strings) = construct;

/// Reads the session before `main` can clear the environment, unless a stand-in has done so.
extern "C" fn construct(_count: c_int, arguments: Strings) {
    follow::start();
    session::start(arguments);
}
