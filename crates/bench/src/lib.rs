//! `bulkhead bench`: protected programs measured beside native ones.

mod cores;
mod driver;
mod experiments;
pub mod harness;
mod load;
mod report;
mod rounds;
mod statistics;
mod turns;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use experiments::{Bench, Experiment};
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

/// Measure sealed code beside native code
#[derive(clap::Args, Debug)]
pub struct Args {
    /// What to measure
    experiment: Experiment,
    /// Run fewer and shorter rounds, for a rough figure
    #[arg(long)]
    quick: bool,
    /// Run only these workloads, named as in the table
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    only: Vec<String>,
    /// Where `make bench-peer` left wasm2c's side of `libraries` [default: beside this command]
    #[arg(long, value_name = "DIR")]
    peer: Option<PathBuf>,
    /// Also write every sample to DIR/EXPERIMENT.json
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// The translator and the verifier, which this crate may not use by itself.
#[derive(Clone, Copy)]
pub struct Phases {
    /// From an ELF file to an image.
    pub translate: fn(&[u8]) -> Result<Vec<u8>>,
    pub verify: fn(&[u8]) -> Result<()>,
}

pub fn run(Args { experiment, quick, only, peer, out }: Args, phases: Phases) -> Result<()> {
    // A bad directory is refused before the minutes of measuring.
    if let Some(out) = &out {
        fs::create_dir_all(out).with_context(|| {
            format!("cannot create {}; give --out a directory that you can write", out.display())
        })?;
    }
    ensure!(
        peer.is_none() || matches!(experiment, Experiment::Libraries),
        "only `libraries` has a peer; leave out --peer"
    );
    let name = experiment.to_possible_value().context("the experiment has no name")?;
    let bulkhead = std::env::current_exe()?;
    let bench = Bench { bulkhead, quick, only, peer, phases, scratch: harness::scratch()? };
    let report = report::Report::new(name.get_name(), quick, experiment.run(&bench)?)?;
    if let Some(out) = &out {
        let path = out.join(name.get_name()).with_extension("json");
        fs::write(&path, serde_json::to_string_pretty(&report)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(write!(io::stdout(), "{report}")?)
}
