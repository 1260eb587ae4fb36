//! What sealing adds to a program's start, once its translations are cached.

use super::Bench;
use crate::harness::{self, Prose};
use crate::report::{Findings, Results};
use anyhow::Result;

pub fn run(bench: &Bench) -> Result<Findings> {
    let pigz = harness::find_program("pigz")?;
    let input = bench.path("input.txt");
    std::fs::write(&input, Prose::new(1).text(1 << 10))?;
    let rounds = if bench.quick { 12 } else { 100 };
    let comparison = bench.compare_runs("pigz 1 KiB", rounds, |launcher| {
        let mut command = launcher.command(&pigz);
        command.args(["--processes", "1", "--stdout"]).arg(&input);
        command
    })?;
    let note = format!("A sealed start takes {}.", comparison.overhead());
    Ok(Findings::new(Results::Comparisons(vec![comparison]), vec![note]))
}
