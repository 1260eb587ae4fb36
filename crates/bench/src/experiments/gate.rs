//! What it costs to cross into a sealed library that does next to nothing.

use super::Bench;
use crate::driver::{Compiler, Driver, source};
use crate::harness::{Launcher, Log};
use crate::report::{Comparison, Findings, Results};
use crate::rounds::{Samples, Schedule, repeats_for};
use anyhow::{Context, Result, ensure};
use std::path::Path;
use std::time::Duration;

const TURN: Duration = Duration::from_millis(2);

/// A way of crossing, with what one pass of the driver does.
struct Way {
    name: &'static str,
    crossings: u64,
    calls: u64,
    faults: u64,
}

const SCALAR: Way = Way { name: "scalar", crossings: 1000, calls: 1000, faults: 0 };
const WAYS: [Way; 4] = [
    SCALAR,
    Way { name: "buffer", crossings: 1000, calls: 1000, faults: 0 },
    Way { name: "callback", crossings: 1000, calls: 1, faults: 0 },
    Way { name: "fault", crossings: 1, calls: 2, faults: 1 },
];

struct Side {
    driver: Driver,
    passes: u64,
    crossings: u64,
}

pub fn run(bench: &Bench) -> Result<Findings> {
    let ways = bench.choose(&WAYS, |way| way.name)?;
    let compiler = Compiler::new(bench.scratch.path())?;
    for source in [source!("gate/tiny.h"), source!("gate/tiny.c")] {
        compiler.write(source)?;
    }
    let contract = compiler.write(source!("gate/tiny.contract"))?;
    let library = ["-shared", "-fPIC", "-Wl,-soname,libtiny.so", "-o", "gate/libtiny.so"];
    compiler.run(&[&library[..], &["gate/tiny.c"]].concat())?;
    let program =
        compiler.link(source!("gate/calls.c"), &["-Lgate", "-ltiny", "-Wl,-rpath,$ORIGIN"])?;

    let contract = contract.to_str().context("the temporary directory's name is not UTF-8")?;
    let sealed = bench.sealed(&["--contract", contract, "--isolate", "libtiny.so"]);
    let results = ways.into_iter().map(|way| {
        compare(bench, way, &program, &sealed).with_context(|| format!("workload {}", way.name))
    });
    let note = "In every row, native is one call through the PLT, so a ratio counts such calls.";
    Ok(Findings::new(Results::Comparisons(results.collect::<Result<_>>()?), vec![note.to_owned()]))
}

fn compare(bench: &Bench, way: &Way, program: &Path, sealed: &Launcher) -> Result<Comparison> {
    let Schedule { starts, rounds } = match bench.quick {
        true => Schedule { starts: 2, rounds: 16 },
        false => Schedule { starts: 10, rounds: 40 },
    };
    let native = Launcher::native();
    let (mut samples, mut calls) = (Samples::new(rounds), 0);
    for start in 0..starts {
        let mut sides =
            [Side::start(&native, program, &SCALAR)?, Side::start(sealed, program, way)?];
        // A native fault has no next call. There the driver checks both results itself.
        if start == 0 && way.faults == 0 {
            let expected = &Side::start(&native, program, way)?.driver.checksum;
            ensure!(sides[1].driver.checksum == *expected, "the sealed checksum differs");
        }
        samples.take(&mut sides, Side::nanoseconds)?;
        let passes = sides[1].driver.passes;
        sides.into_iter().try_for_each(|side| side.driver.finish())?;
        calls += counted_calls(&bench.take_log()?, way, passes)?;
    }
    Ok(Comparison::new(way.name, "ns", &samples).with_calls(calls))
}

/// The log must account for every call and every fault.
fn counted_calls(log: &Log, way: &Way, passes: u64) -> Result<u64> {
    ensure!(log.shows_sealing(), "the log shows no sealed library:\n{log}");
    let logged = (log.calls(), log.events("fault").len() as u64);
    let made = (passes * way.calls, passes * way.faults);
    ensure!(
        logged == made,
        "the driver made {made:?} calls and faults, but the log has {logged:?}"
    );
    Ok(log.calls())
}

impl Side {
    fn start(launcher: &Launcher, program: &Path, way: &Way) -> Result<Self> {
        let input = format!("{} {}", way.crossings, way.name);
        let mut driver = Driver::start(launcher.command(program), input.as_bytes())?;
        let passes = repeats_for(TURN, |passes| Ok(driver.round(passes)?.wall))?;
        Ok(Self { driver, passes, crossings: passes * way.crossings })
    }

    /// For one crossing.
    fn nanoseconds(&mut self) -> Result<f64> {
        Ok(self.driver.round(self.passes)?.wall.as_secs_f64() * 1e9 / self.crossings as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_must_have_every_call_and_fault() {
        let count = |lines: &[&str]| {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, lines.join("\n")).unwrap();
            counted_calls(&Log::read(file.path()).unwrap(), &WAYS[3], 1).ok()
        };
        let (start, fault) = (r#"{"event":"start","level":"sealed"}"#, r#"{"event":"fault"}"#);
        let exit = r#"{"event":"exit","calls":2}"#;
        assert_eq!(count(&[start, fault, exit]), Some(2));
        for lacking in [[fault, exit], [start, exit], [start, fault]] {
            assert_eq!(count(&lacking), None);
        }
    }
}
