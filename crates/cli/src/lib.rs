//! The `bulkhead` command.

mod commands;
mod environment;
mod failure;
mod parts;
mod plan;
mod program;
mod selection;
mod translation;

use anyhow::anyhow;
use clap::{Parser, Subcommand};
use commands::{exec, run, stand_in, verify};

/// Seal a stock library inside a stock program
#[derive(Parser)]
#[command(name = "bulkhead", bin_name = "bulkhead", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Exec(exec::Args),
    Verify(verify::Args),
    Bench(bulkhead_bench::Args),
    #[command(hide = true)]
    StandIn(stand_in::Args),
}

/// Returns the exit status.
pub fn main() -> i32 {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) => return failure::report_usage(&error),
    };
    let result = match command {
        Command::Run(args) => run::run(args).map(|never| match never {}),
        Command::Exec(args) => exec::run(args).map(|never| match never {}),
        Command::Verify(args) => verify::run(args),
        Command::Bench(args) => bench(args).map(|()| 0),
        Command::StandIn(args) => stand_in::run(args).map(|()| 0),
    };
    result.unwrap_or_else(|error| failure::report(&error))
}

fn bench(args: bulkhead_bench::Args) -> anyhow::Result<()> {
    // SAFETY: no handler is installed. A child that dies should fail a write, not end the run.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    let phases = bulkhead_bench::Phases {
        translate: |stock| {
            let sources = bulkhead_symbols::Sources { stock, debug: &[], label: "library" };
            translation::build(&sources, Default::default())
        },
        verify: |image| bulkhead_verify::verify(image).map(drop).map_err(|it| anyhow!("{it}")),
    };
    bulkhead_bench::run(args, phases)
}
