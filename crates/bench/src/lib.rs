//! `bulkhead bench`: protected programs measured beside native ones.

mod experiments;
pub mod harness;
mod report;
mod statistics;

use anyhow::Context;
use clap::ValueEnum;
use experiments::{Bench, Experiment};
use std::fs;
use std::path::PathBuf;

/// Measure a sealed library beside the native one
#[derive(clap::Args, Debug)]
pub struct Args {
    /// What to measure
    experiment: Experiment,
    /// Run fewer and shorter rounds, for a rough figure
    #[arg(long)]
    quick: bool,
    /// Also write every sample to DIR/EXPERIMENT.json
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    // A bad directory is refused before the minutes of measuring.
    if let Some(out) = &args.out {
        fs::create_dir_all(out).with_context(|| {
            format!("cannot create {}; give --out a directory that you can write", out.display())
        })?;
    }
    let name = args.experiment.to_possible_value().context("the experiment has no name")?;
    let bench = Bench::new(std::env::current_exe()?, args.quick)?;
    let report = report::Report::new(name.get_name(), args.quick, args.experiment.run(&bench)?)?;
    print!("{report}");
    if let Some(out) = &args.out {
        let path = out.join(name.get_name()).with_extension("json");
        fs::write(&path, serde_json::to_string_pretty(&report)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
