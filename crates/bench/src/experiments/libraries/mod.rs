//! The cost of translated code: drivers of stock libraries, natively and under `bulkhead exec`.

mod peer;
mod workloads;

use super::Bench;
use crate::driver::{Compiler, Driver};
use crate::harness::Launcher;
use crate::report::{Comparison, Findings, Results};
use crate::rounds::{Samples, Schedule, repeats_for};
use crate::statistics::geometric_mean;
use anyhow::{Context, Result, ensure};
use peer::Peer;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use workloads::{WORKLOADS, Workload};

const TURN: Duration = Duration::from_millis(6);
const INCLUDE: &str = "-I/usr/include/libxml2";

pub fn run(bench: &Bench) -> Result<Findings> {
    let workloads = bench.choose(&WORKLOADS, |workload| workload.name)?;
    let peer = Peer::find(bench)?;
    let compiler = Compiler::new(bench.scratch.path())?;
    let (mut results, mut notes) = (Vec::new(), Vec::new());
    for workload @ Workload { name, library, .. } in workloads {
        let Some(program) = build(&compiler, workload)? else {
            let package = library.package;
            notes
                .push(format!("{name} did NOT run. It needs `apt-get install {package}` as root."));
            continue;
        };
        let peer = peer.as_ref().and_then(|peer| peer.program(name));
        let result = compare(bench, workload, &program, peer.as_deref());
        results.push(result.with_context(|| format!("workload {name}"))?);
    }
    ensure!(!results.is_empty(), "no workload could run:\n{}", notes.join("\n"));

    let mean = geometric_mean(&results.iter().map(|it| it.ratio.median).collect::<Vec<_>>());
    let (count, all) = (results.len(), WORKLOADS.len());
    notes.insert(0, format!("Geometric mean of {count} of the {all} ratios: {mean:.3}"));
    let against: Vec<String> = results.iter().filter_map(Comparison::against_peer).collect();
    match peer {
        None => notes.push(peer::ABSENT.to_owned()),
        Some(_) if against.is_empty() => {}
        Some(Peer { description, .. }) => notes.extend([
            format!("Sealed over the peer: {}", against.join(", ")),
            format!("The peer is {description}."),
        ]),
    }
    let mut findings = Findings::new(Results::Comparisons(results), notes);
    findings.geometric_mean = Some(mean);
    Ok(findings)
}

/// `None` if the library's header is not installed.
fn build(compiler: &Compiler, workload: &Workload) -> Result<Option<PathBuf>> {
    let library = &workload.library;
    let look = ["-M", "-MF/dev/null", INCLUDE, "-DPCRE2_CODE_UNIT_WIDTH=8", "-xc", "/dev/null"];
    match compiler.link(workload.source, &[INCLUDE, &format!("-l{}", library.name)]) {
        Err(_) if compiler.run(&[&look[..], &["-include", library.header]].concat()).is_err() => {
            Ok(None)
        }
        program => program.map(Some),
    }
}

fn compare(
    bench: &Bench,
    workload: &Workload,
    program: &Path,
    peer: Option<&Path>,
) -> Result<Comparison> {
    let Schedule { starts, rounds } = match bench.quick {
        true => Schedule { starts: 1, rounds: 12 },
        false => Schedule { starts: 6, rounds: 18 },
    };
    let input = workload.input.generate();
    let start = |command| Driver::start(command, input.as_bytes());
    let (mut samples, mut checksum) = (Samples::new(rounds), String::new());
    for _ in 0..starts {
        let native = start(Command::new(program))?;
        let sealed = start(Launcher::whole(&bench.bulkhead).command(program))?;
        prove_sealing(&native, &sealed, workload)?;
        checksum.clone_from(&native.checksum);
        let mut sides = vec![native, sealed];
        if let Some(peer) = peer {
            let peer =
                start(Command::new(peer)).context("the peer failed; run `make bench-peer`")?;
            ensure!(
                peer.checksum == checksum,
                "the peer's checksum differs; run `make bench-peer`"
            );
            sides.push(peer);
        }
        let passes = repeats_for(TURN, |passes| Ok(sides[0].round(passes)?.cpu))?;
        samples.take(&mut sides, |side| {
            Ok(side.round(passes)?.cpu.as_secs_f64() * 1e6 / passes as f64)
        })?;
        sides.into_iter().try_for_each(Driver::finish)?;
    }
    let comparison = Comparison::new(workload.name, "µs", &samples).with_checksum(checksum);
    Ok(if peer.is_some() { comparison.with_peer(&samples) } else { comparison })
}

fn prove_sealing(native: &Driver, sealed: &Driver, workload: &Workload) -> Result<()> {
    let file = format!("lib{}.so", workload.library.name);
    ensure!(native.runs_natively(&file)?, "the native driver does not use the shared {file}");
    ensure!(!sealed.runs_natively(&file)?, "the sealed driver has {file} mapped as code");
    ensure!(sealed.checksum == native.checksum, "the sealed checksum differs");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_native_driver_does_not_pass_for_a_sealed_one() {
        let scratch = tempfile::tempdir().unwrap();
        let deflate = &WORKLOADS[0];
        let program = build(&Compiler::new(scratch.path()).unwrap(), deflate).unwrap().unwrap();
        let native = Driver::start(Command::new(program), b"some text").unwrap();
        let error = prove_sealing(&native, &native, deflate).unwrap_err();
        assert!(error.to_string().contains("has libz.so mapped as code"), "{error}");
    }
}
