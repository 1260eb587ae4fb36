//! One nginx worker compressing static text for wrk, over loopback with keep-alive.

use super::{Bench, Workload};
use crate::harness::nginx::{ACCEPT_GZIP, Site};
use crate::harness::{self, Launcher, Prose};
use crate::report::Comparison;
use anyhow::{Context, Result, ensure};
use std::process::Command;

const FILES: [(&str, usize); 2] = [("1 KiB", 1 << 10), ("100 KiB", 100 << 10)];

pub fn run(bench: &Bench) -> Result<Vec<Comparison>> {
    let wrk = harness::find_program("wrk")?;
    let (rounds, duration) = if bench.quick { (3, "1s") } else { (11, "2s") };
    let compare = |(name, size)| {
        let site = Site::new()?;
        site.publish("page.txt", Prose::new(1).text(size))?;
        let output = |launcher: &Launcher| {
            let nginx = site.start(launcher)?;
            let body = nginx.get("page.txt", &[ACCEPT_GZIP])?;
            ensure!(body.len() < size, "nginx did not compress the page");
            nginx.stop()?;
            Ok(body)
        };
        // A new server for each sample, so that a lucky memory layout counts only once.
        let sample = |launcher: &Launcher| {
            let nginx = site.start(launcher)?;
            let mut load = Command::new(&wrk);
            load.args(["-t1", "-c16", "-d", duration, "-H", ACCEPT_GZIP]);
            let summary = harness::output(load.arg(nginx.url("page.txt")))?;
            nginx.stop()?;
            requests_per_second(&String::from_utf8_lossy(&summary))
        };
        bench.compare(&Workload { name, library: "libz", unit: "req/s", rounds }, output, sample)
    };
    FILES.into_iter().map(compare).collect()
}

fn requests_per_second(summary: &str) -> Result<f64> {
    let failed = summary.contains("Non-2xx") || summary.contains("Socket errors");
    ensure!(!failed, "some requests failed, so the figure would mean nothing:\n{summary}");
    let rate = summary.lines().find_map(|line| line.strip_prefix("Requests/sec:"));
    Ok(rate.with_context(|| format!("wrk printed no rate:\n{summary}"))?.trim().parse()?)
}

#[cfg(test)]
mod tests {
    use super::requests_per_second;

    #[test]
    fn a_rate_counts_only_if_every_request_succeeded() {
        assert_eq!(requests_per_second("Requests/sec:  1234.50\n").unwrap(), 1234.5);
        assert!(requests_per_second("  Non-2xx or 3xx responses: 3\nRequests/sec: 9\n").is_err());
        assert!(requests_per_second("  Socket errors: read 3\nRequests/sec: 9\n").is_err());
        assert!(requests_per_second("").is_err());
    }
}
