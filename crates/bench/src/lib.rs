//! `bulkhead bench`: protected programs measured beside native ones.

use std::path::PathBuf;

/// Measure a sealed library beside the native one
#[derive(clap::Args, Debug)]
pub struct Args {
    pub experiment: String,
    #[arg(long)]
    pub quick: bool,
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    anyhow::bail!("no experiment is named {}", args.experiment)
}
