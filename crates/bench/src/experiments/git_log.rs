//! `git log -p`, which inflates many small objects and offers zlib the whole pack each time.

use super::Bench;
use crate::cores::Core;
use crate::harness::{Launcher, git};
use crate::report::{Findings, Results};
use anyhow::Result;

pub fn run(bench: &Bench) -> Result<Findings> {
    let (commits, rounds) = if bench.quick { (400, 6) } else { (5000, 22) };
    let repository = bench.path("repository");
    git::generate(&repository, commits)?;
    let log = |launcher: &Launcher| git::command(launcher, &repository, &["log", "-p"]);
    let comparison = Core::Work.run(|| bench.compare_runs("git log -p", rounds, log))?;
    Ok(Findings::new(Results::Comparisons(vec![comparison]), Vec::new()))
}
