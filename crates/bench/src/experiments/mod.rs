//! The experiments, one to a module, and the interleaved rounds that they share.

mod git_log;
mod nginx_gzip;
mod start;

use crate::harness::{self, Launcher, Log};
use crate::report::Comparison;
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Experiment {
    /// Requests per second of one nginx worker that compresses 1 KiB and 100 KiB of text
    NginxGzip,
    /// Time of `git log -p` over a packed, generated history
    GitLog,
    /// Time of a program that makes a few calls and exits, with a warm cache
    Start,
}

impl Experiment {
    pub fn run(self, bench: &Bench) -> Result<Vec<Comparison>> {
        match self {
            Self::NginxGzip => nginx_gzip::run(bench),
            Self::GitLog => git_log::run(bench),
            Self::Start => start::run(bench),
        }
    }
}

pub struct Bench {
    bulkhead: PathBuf,
    quick: bool,
    scratch: TempDir,
}

struct Workload<'a> {
    name: &'a str,
    library: &'a str,
    unit: &'static str,
    rounds: usize,
}

impl Bench {
    pub fn new(bulkhead: PathBuf, quick: bool) -> Result<Self> {
        Ok(Self { bulkhead, quick, scratch: harness::scratch()? })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Runs `output` once each way, which warms the caches, and insists on equal bytes. Then
    /// takes one `sample` each way per round. Both must let their program exit normally.
    fn compare(
        &self,
        workload: &Workload,
        output: impl Fn(&Launcher) -> Result<Vec<u8>>,
        sample: impl Fn(&Launcher) -> Result<f64>,
    ) -> Result<Comparison> {
        let log = self.path("log.jsonl");
        let native = Launcher::native();
        let sealed = Launcher::sealed(&self.bulkhead, &log, ["--isolate", workload.library]);
        ensure!(output(&native)? == output(&sealed)?, "the sealed program's output differs");
        take_proof(&log)?;

        let (mut native_samples, mut sealed_samples, mut calls) = (Vec::new(), Vec::new(), 0);
        for round in 0..workload.rounds {
            // Going first may help or hurt, so the two take turns.
            for is_sealed in [round % 2 == 0, round % 2 != 0] {
                if is_sealed {
                    sealed_samples.push(sample(&sealed)?);
                    calls += take_proof(&log)?;
                } else {
                    native_samples.push(sample(&native)?);
                }
            }
        }
        Ok(Comparison::new(workload.name, workload.unit, native_samples, sealed_samples, calls))
    }

    /// Compares the wall time of a program that runs to its end.
    fn compare_times(
        &self,
        workload: &Workload,
        command: impl Fn(&Launcher) -> Command,
    ) -> Result<Comparison> {
        self.compare(
            workload,
            |launcher| harness::output(&mut command(launcher)),
            |launcher| {
                let start = Instant::now();
                harness::output(command(launcher).stdout(Stdio::null()))?;
                Ok(start.elapsed().as_secs_f64() * 1000.0)
            },
        )
    }
}

/// Checks that the last run was really sealed, empties the log, and returns the number of calls.
fn take_proof(log: &Path) -> Result<u64> {
    let calls = Log::read(log)?.clean_calls()?;
    std::fs::remove_file(log)?;
    Ok(calls)
}
