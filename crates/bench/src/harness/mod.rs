//! Runs real programs natively or sealed. The end-to-end tests use it too.

pub mod git;
mod launcher;
mod log;
pub mod nginx;
pub mod process;
mod prose;

pub use launcher::Launcher;
pub use log::Log;
pub use prose::Prose;

use anyhow::{Context, Result, ensure};
use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use tempfile::TempDir;

/// A temporary directory that workers under another user can read.
pub fn scratch() -> Result<TempDir> {
    let directory = TempDir::with_prefix("bulkhead-")?;
    fs::set_permissions(&directory, Permissions::from_mode(0o755))?;
    Ok(directory)
}

/// Searches `PATH`, and `/usr/sbin`, which Debian leaves out for ordinary users.
pub fn find_program(name: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).chain(["/usr/sbin".into()]);
    let found = directories.map(|directory| directory.join(name)).find(|file| file.is_file());
    found.with_context(|| format!("{name} is not installed; run `apt-get install {name}` as root"))
}

/// The standard output of a command that must succeed.
pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed ({}):\n{stderr}", output.status);
    Ok(output.stdout)
}
