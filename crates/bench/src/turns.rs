//! Short turns for programs that cannot be asked for rounds: one runs while the other is stopped.

use crate::cores::Core;
use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const TURN: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// Runs the commands to their ends, and returns the wall time of each one's turns.
pub fn share_core<const N: usize>(commands: [Command; N]) -> Result<[Duration; N]> {
    let mut runners = commands.map(|command| Runner {
        command,
        running: None,
        time: Duration::ZERO,
        has_ended: false,
    });
    while runners.iter().any(|runner| !runner.has_ended) {
        runners.iter_mut().filter(|runner| !runner.has_ended).try_for_each(Runner::take_turn)?;
    }
    Ok(runners.each_ref().map(|runner| runner.time))
}

struct Runner {
    command: Command,
    /// With a descriptor that becomes readable when it ends.
    running: Option<(Child, OwnedFd)>,
    time: Duration,
    has_ended: bool,
}

impl Runner {
    fn take_turn(&mut self) -> Result<()> {
        let start = Instant::now();
        let command = &mut self.command;
        let (child, end) = match &mut self.running {
            Some(running) => running,
            None => self.running.insert(spawn(command)?),
        };
        let group = Pid::from_child(child);
        kill_process_group(group, Signal::CONT)?;
        poll(&mut [PollFd::new(end, PollFlags::IN)], Some(&TURN))?;
        self.time += start.elapsed();
        let Some(status) = child.try_wait()? else {
            return Ok(kill_process_group(group, Signal::STOP)?);
        };
        self.has_ended = true;
        ensure!(status.success(), "{command:?} failed ({status})");
        Ok(())
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        if let Some((child, _)) = self.running.as_mut().filter(|_| !self.has_ended) {
            // An error is already on its way.
            let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
            let _ = child.wait();
        }
    }
}

/// In a group of its own, so that its helpers stop with it.
fn spawn(command: &mut Command) -> Result<(Child, OwnedFd)> {
    command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null());
    let spawn = || command.spawn().with_context(|| format!("cannot run {command:?}"));
    let child = Core::Work.run(spawn)?;
    let end = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
    Ok((child, end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runs_before_the_other_ends_and_a_failure_is_an_error() {
        let scratch = tempfile::tempdir().unwrap();
        let shell = |script: &str| {
            let mut command = Command::new("sh");
            command.current_dir(&scratch).args(["-c", script]);
            command
        };
        let meet = |mine, theirs| {
            let wait = format!("[ -e {theirs} ] && exit; sleep 0.01");
            shell(&format!(": >{mine}; for i in $(seq 999); do {wait}; done; false"))
        };
        assert!(!share_core([meet("a", "b"), meet("b", "a")]).unwrap().contains(&Duration::ZERO));
        let error = share_core([shell("sleep 60"), shell("exit 3")]).unwrap_err();
        assert!(error.to_string().contains("exit status: 3"), "{error}");
    }
}
