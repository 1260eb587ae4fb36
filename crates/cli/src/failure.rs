//! Messages on stderr, and the exit statuses that go with them.

use bulkhead_abi::REFUSED;
use bulkhead_cache::Damage;
use std::fmt::Display;
use std::io::{self, Write};

/// An error that gives its cause, then the next step on a line of its own.
macro_rules! refusal {
    ($cause:literal, $next_step:literal $(,)?) => {
        anyhow::anyhow!("{}\n  {}", format_args!($cause), format_args!($next_step))
    };
}
pub(crate) use refusal;

/// A failure for which shells have a status of their own.
#[derive(Debug, thiserror::Error)]
pub enum CannotStart {
    #[error("{0}")]
    NotFound(anyhow::Error),
    #[error("{0}")]
    NotExecutable(anyhow::Error),
}

/// One write, so that other processes' lines do not cut in. A closed stderr is no error.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("bulkhead: {message}\n").as_bytes());
}

pub fn report_damage(damage: &Damage) {
    say(format_args!("{damage}; making it again"));
}

pub fn report(error: &anyhow::Error) -> i32 {
    let message = format!("{error:#}");
    // Reports on a policy or contract come with a prefix of their own.
    say(message.strip_prefix("error: ").unwrap_or(&message));
    match error.downcast_ref() {
        Some(CannotStart::NotFound(_)) => 127,
        Some(CannotStart::NotExecutable(_)) => 126,
        None => REFUSED,
    }
}

pub fn report_usage(error: &clap::Error) -> i32 {
    match error.to_string().strip_prefix("error: ") {
        Some(message) => say(message.trim_end()),
        None => _ = error.print(),
    }
    if error.use_stderr() { REFUSED } else { 0 }
}
