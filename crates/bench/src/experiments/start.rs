//! What sealing adds to a program's start, once its translations are cached.

use super::Bench;
use crate::harness::{self, Launcher, Prose};
use crate::report::{Comparison, Findings, Results};
use crate::rounds::Samples;
use anyhow::Result;
use std::process::Stdio;
use std::time::Instant;

const NAME: &str = "pigz 1 KiB";

pub fn run(bench: &Bench) -> Result<Findings> {
    bench.choose(&[NAME], |name| name)?;
    let pigz = harness::find_program("pigz")?;
    let input = bench.path("input.txt");
    std::fs::write(&input, Prose::new(1).text(1 << 10))?;
    let command = |launcher: &Launcher| {
        let mut command = launcher.command(&pigz);
        command.args(["--processes", "1", "--stdout"]).arg(&input);
        command
    };
    let [native, sealed] = bench.libz_sides(command)?;

    let (mut samples, mut calls) = (Samples::new(if bench.quick { 12 } else { 100 }), 0);
    samples.take(&mut [(native, false), (sealed, true)], |(launcher, is_sealed)| {
        let start = Instant::now();
        harness::output(command(launcher).stdout(Stdio::null()))?;
        let time = start.elapsed();
        if *is_sealed {
            calls += bench.take_log()?.clean_calls()?;
        }
        Ok(time.as_secs_f64() * 1e3)
    })?;
    let comparison = Comparison::new(NAME, "ms", &samples).with_calls(calls);
    let note = format!("A sealed start takes {}.", comparison.overhead());
    Ok(Findings::new(Results::Comparisons(vec![comparison]), vec![note]))
}
