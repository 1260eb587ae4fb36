//! `git log -p`, which inflates many small objects and offers zlib the whole pack each time.

use super::Bench;
use crate::harness::{Launcher, git};
use crate::report::{Comparison, Findings, Results};
use crate::rounds::Samples;
use crate::turns::share_core;
use anyhow::Result;

const NAME: &str = "git log -p";

pub fn run(bench: &Bench) -> Result<Findings> {
    bench.choose(&[NAME], |name| name)?;
    let (commits, rounds) = if bench.quick { (400, 3) } else { (5000, 7) };
    let repository = bench.path("repository");
    git::generate(&repository, commits)?;
    let command = |launcher: &Launcher| git::command(launcher, &repository, &["log", "-p"]);
    let sides = bench.libz_sides(command)?;

    let (mut samples, mut calls) = (Samples::new(1), 0);
    for _ in 0..rounds {
        let times = share_core(sides.each_ref().map(command))?;
        samples.push(&times.map(|time| time.as_secs_f64() * 1e3));
        calls += bench.take_log()?.clean_calls()?;
    }
    let comparison = Comparison::new(NAME, "ms", &samples).with_calls(calls);
    Ok(Findings::new(Results::Comparisons(vec![comparison]), Vec::new()))
}
