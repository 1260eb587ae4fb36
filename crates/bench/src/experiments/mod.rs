//! The experiments, one to a module, and what they share.

mod gate;
mod git_log;
mod libraries;
mod nginx_gzip;
mod start;
mod translate;

use crate::Phases;
use crate::harness::{self, Launcher, Log};
use crate::report::Findings;
use anyhow::{Context, Result, bail, ensure};
use std::path::PathBuf;
use std::process::Command;
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Experiment {
    /// Requests per second of one nginx worker that compresses 1 KiB and 100 KiB of text
    NginxGzip,
    /// Time of `git log -p` over a packed, generated history
    GitLog,
    /// Time of a program that makes a few calls and exits, with a warm cache
    Start,
    /// Time of twelve workloads on stock libraries: native, translated, and under wasm2c
    Libraries,
    /// Time of a call, a callback and a recovery, against a native call
    Gate,
    /// Time to translate and to verify a small library and a large one
    Translate,
}

impl Experiment {
    pub fn run(self, bench: &Bench) -> Result<Findings> {
        match self {
            Self::NginxGzip => nginx_gzip::run(bench),
            Self::GitLog => git_log::run(bench),
            Self::Start => start::run(bench),
            Self::Libraries => libraries::run(bench),
            Self::Gate => gate::run(bench),
            Self::Translate => translate::run(bench),
        }
    }
}

pub struct Bench {
    pub bulkhead: PathBuf,
    pub quick: bool,
    pub only: Vec<String>,
    pub peer: Option<PathBuf>,
    pub phases: Phases,
    pub scratch: TempDir,
}

impl Bench {
    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// The workloads that `--only` names, or else all. Case and spaces do not matter.
    fn choose<'a, T>(&self, all: &'a [T], name: impl Fn(&T) -> &str) -> Result<Vec<&'a T>> {
        let plain = |name: &str| name.replace(' ', "").to_lowercase();
        let is_named = |workload: &T, wanted: &str| plain(name(workload)) == plain(wanted);
        for wanted in &self.only {
            if !all.iter().any(|workload| is_named(workload, wanted)) {
                let names: Vec<&str> = all.iter().map(&name).collect();
                bail!("there is no workload {wanted:?}; give --only some of: {}", names.join(", "));
            }
        }
        let is_chosen = |workload: &&T| self.only.iter().any(|wanted| is_named(workload, wanted));
        Ok(all.iter().filter(|workload| self.only.is_empty() || is_chosen(workload)).collect())
    }

    /// `bulkhead run OPTIONS`, with the log that [`Self::take_log`] reads.
    fn sealed(&self, options: &[&str]) -> Launcher {
        Launcher::sealed(&self.bulkhead, &self.path("log.jsonl"), options)
    }

    /// What has been logged since the last time.
    fn take_log(&self) -> Result<Log> {
        let path = self.path("log.jsonl");
        let log = Log::read(&path)?;
        std::fs::remove_file(path).context("the sealed program wrote no log")?;
        Ok(log)
    }

    /// Runs a program natively and with libz sealed, which warms the caches, and insists on the
    /// same output. Returns the two ways, in that order.
    fn libz_sides(&self, command: impl Fn(&Launcher) -> Command) -> Result<[Launcher; 2]> {
        let (native, sealed) = (Launcher::native(), self.sealed(&["--isolate", "libz"]));
        let output = |launcher| harness::output(&mut command(launcher));
        ensure!(output(&native)? == output(&sealed)?, "the sealed program's output differs");
        self.take_log()?.clean_calls()?;
        Ok([native, sealed])
    }
}
