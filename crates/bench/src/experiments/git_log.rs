//! `git log -p`, which inflates many small objects and offers zlib the whole pack each time.

use super::{Bench, Workload};
use crate::harness::git;
use crate::report::Comparison;
use anyhow::Result;

pub fn run(bench: &Bench) -> Result<Vec<Comparison>> {
    let (commits, rounds) = if bench.quick { (1000, 5) } else { (5000, 21) };
    let repository = bench.path("repository");
    git::generate(&repository, commits)?;
    let workload = Workload { name: "git log -p", library: "libz", unit: "ms", rounds };
    let comparison = bench
        .compare_times(&workload, |launcher| git::command(launcher, &repository, &["log", "-p"]))?;
    Ok(vec![comparison])
}
