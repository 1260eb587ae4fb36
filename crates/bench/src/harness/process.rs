//! Watches processes that are not our children, such as a daemon's workers.

use anyhow::{Context, Result, ensure};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

const PATIENCE: Duration = Duration::from_secs(60);

/// The first word of a line of `/proc/PID/status`.
pub fn status(pid: u32, key: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    value.split_whitespace().next().map(str::to_owned)
}

pub fn is_running(pid: u32) -> bool {
    status(pid, "State").is_some_and(|state| state != "Z")
}

/// The running children of `parent`, in order.
pub fn children(parent: u32) -> Result<Vec<u32>> {
    let parent = Some(parent.to_string());
    let mut children: Vec<u32> = fs::read_dir("/proc")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(|&pid| status(pid, "PPid") == parent && is_running(pid))
        .collect();
    children.sort_unstable();
    Ok(children)
}

pub fn signal(pid: u32, signal: i32) -> Result<()> {
    // SAFETY: kill reads no memory.
    let result = unsafe { libc::kill(pid.try_into()?, signal) };
    ensure!(result == 0, "cannot signal process {pid}: {}", io::Error::last_os_error());
    Ok(())
}

/// Polls until `look` finds something or fails.
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = look().with_context(|| format!("while waiting for {what}"))? {
            return Ok(found);
        }
        ensure!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}
