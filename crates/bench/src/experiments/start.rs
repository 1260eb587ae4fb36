//! What sealing adds to a program's start, once its translations are cached.

use super::{Bench, Workload};
use crate::harness::{self, Prose};
use crate::report::Comparison;
use anyhow::Result;

pub fn run(bench: &Bench) -> Result<Vec<Comparison>> {
    let pigz = harness::find_program("pigz")?;
    let input = bench.path("input.txt");
    std::fs::write(&input, Prose::new(1).text(1 << 10))?;
    let rounds = if bench.quick { 11 } else { 101 };
    let workload = Workload { name: "pigz 1 KiB", library: "libz", unit: "ms", rounds };
    let comparison = bench.compare_times(&workload, |launcher| {
        let mut command = launcher.command(&pigz);
        command.args(["--processes", "1", "--stdout"]).arg(&input);
        command
    })?;
    Ok(vec![comparison])
}
