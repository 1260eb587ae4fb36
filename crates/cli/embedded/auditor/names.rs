//! What the auditor and the rest of Bulkhead agree on. The preload crate tests that they do.

pub const SESSION_VARIABLE: &str = "BULKHEAD_SESSION";
pub const LIBRARIES_VARIABLE: &str = "BULKHEAD_LIBRARIES";
pub const COMMAND_VARIABLE: &str = "BULKHEAD_COMMAND";
pub const REFUSED: i32 = 125;
/// The auditor drops this from the front of a name, which tells the runtime that it is at work.
pub const PROBE_PREFIX: &str = "/dev/null/bulkhead-auditor:";
/// Starts a shell command that only puts the variables back and starts another shell.
pub const RESTORING_PREFIX: &str = ": bulkhead restores its variables;";
