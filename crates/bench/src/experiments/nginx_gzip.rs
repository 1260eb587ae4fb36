//! One nginx worker compressing static text, over loopback with keep-alive.

use super::Bench;
use crate::cores::Core;
use crate::harness::nginx::{ACCEPT_GZIP, Site};
use crate::harness::{Launcher, Prose};
use crate::load::{CONNECTIONS, Load};
use crate::report::{Comparison, Findings, Results};
use crate::rounds::{Samples, Schedule, repeats_for};
use anyhow::{Result, ensure};
use std::time::Duration;

const FILES: [(&str, usize); 2] = [("1 KiB", 1 << 10), ("100 KiB", 100 << 10)];
const PAGE: &str = "page.txt";
const BURST: Duration = Duration::from_millis(20);

pub fn run(bench: &Bench) -> Result<Findings> {
    let files = bench.choose(&FILES, |(name, _)| name)?;
    let results = files.into_iter().map(|&(name, size)| compare(bench, name, size));
    Ok(Findings::new(Results::Comparisons(results.collect::<Result<_>>()?), Vec::new()))
}

fn compare(bench: &Bench, name: &str, size: usize) -> Result<Comparison> {
    let Schedule { starts, rounds } = match bench.quick {
        true => Schedule { starts: 3, rounds: 10 },
        false => Schedule { starts: 10, rounds: 20 },
    };
    let (native_site, sealed_site) = (Site::new()?, Site::new()?);
    for site in [&native_site, &sealed_site] {
        site.publish(PAGE, Prose::new(1).text(size))?;
    }
    let (mut samples, mut calls) = (Samples::new(rounds), 0);
    for _ in 0..starts {
        let native = Core::Work.run(|| native_site.start(&Launcher::native()))?;
        let sealed = Core::Work.run(|| sealed_site.start(&bench.sealed(&["--isolate", "libz"])))?;
        let expected = native.get(PAGE, &[ACCEPT_GZIP])?;
        ensure!(expected.len() < size, "nginx did not compress the page");

        let connect = |address| Load::connect(address, PAGE, &expected);
        let mut loads = [connect(native.address)?, connect(sealed.address)?];
        let requests = Core::Load.run(|| take_bursts(&mut samples, &mut loads))? * rounds as u64;
        native.stop()?;
        sealed.stop()?;
        let logged = bench.take_log()?.clean_calls()?;
        ensure!(logged >= requests, "{requests} requests made only {logged} sealed calls");
        calls += logged;
    }
    Ok(Comparison::new(name, "req/s", &samples).with_calls(calls))
}

/// Returns the number of requests in a burst.
fn take_bursts(samples: &mut Samples, loads: &mut [Load; 2]) -> Result<u64> {
    let each = repeats_for(BURST, |each| loads[0].burst(each))?;
    loads[1].burst(each)?;
    let requests = each * CONNECTIONS as u64;
    samples.take(loads, |load| Ok(requests as f64 / load.burst(each)?.as_secs_f64()))?;
    Ok(requests)
}
