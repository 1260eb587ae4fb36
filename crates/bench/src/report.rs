//! An experiment's results, as a table and as JSON.

use crate::statistics::{Estimate, median};
use serde::Serialize;
use std::{fmt, fs, thread};

/// A ratio whose interval is wider than this share of it gets a warning.
const NOISY: f64 = 0.1;

#[derive(Debug, Serialize)]
pub struct Report {
    experiment: String,
    quick: bool,
    machine: Machine,
    results: Vec<Comparison>,
}

#[derive(Debug, Serialize)]
struct Machine {
    cpu: Option<String>,
    cores: usize,
    kernel: String,
}

/// One workload, both ways. Samples with the same index come from the same round.
#[derive(Debug, Serialize)]
pub struct Comparison {
    workload: String,
    unit: &'static str,
    native: Series,
    sealed: Series,
    /// Sealed over native, round by round, which cancels the machine's slow drift.
    ratio: Estimate,
    /// Sealed minus native, round by round.
    difference: Estimate,
    /// Calls into the sealed library over all rounds, from the log.
    sealed_calls: u64,
}

#[derive(Debug, Serialize)]
struct Series {
    median: f64,
    samples: Vec<f64>,
}

impl Comparison {
    pub fn new(
        workload: &str,
        unit: &'static str,
        native: Vec<f64>,
        sealed: Vec<f64>,
        sealed_calls: u64,
    ) -> Self {
        let paired = |combine: fn((&f64, &f64)) -> f64| {
            Estimate::of(&sealed.iter().zip(&native).map(combine).collect::<Vec<_>>())
        };
        Self {
            workload: workload.to_owned(),
            unit,
            ratio: paired(|(sealed, native)| sealed / native),
            difference: paired(|(sealed, native)| sealed - native),
            native: Series { median: median(&native), samples: native },
            sealed: Series { median: median(&sealed), samples: sealed },
            sealed_calls,
        }
    }
}

impl Report {
    pub fn new(experiment: &str, quick: bool, results: Vec<Comparison>) -> anyhow::Result<Self> {
        let cpu = fs::read_to_string("/proc/cpuinfo")?.lines().find_map(|line| {
            Some(line.strip_prefix("model name")?.split_once(':')?.1.trim().to_owned())
        });
        let machine = Machine {
            cpu,
            cores: thread::available_parallelism()?.get(),
            kernel: fs::read_to_string("/proc/sys/kernel/osrelease")?.trim().to_owned(),
        };
        Ok(Self { experiment: experiment.to_owned(), quick, machine, results })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Machine { cpu, cores, kernel } = &self.machine;
        let cpu = cpu.as_deref().unwrap_or("an unnamed CPU");
        writeln!(out, "{} on {cpu}, {cores} cores, Linux {kernel}\n", self.experiment)?;
        let mut row = |[workload, native, sealed, difference, ratio, calls]: [&str; 6]| {
            writeln!(
                out,
                "{workload:<12}{native:>16}{sealed:>16}{difference:>16}{ratio:>27}{calls:>14}"
            )
        };
        row([
            "workload",
            "native",
            "sealed",
            "difference",
            "ratio (95% interval)",
            "sealed calls",
        ])?;
        for result in &self.results {
            let Comparison { unit, ratio, .. } = result;
            row([
                &result.workload,
                &format!("{:.1} {unit}", result.native.median),
                &format!("{:.1} {unit}", result.sealed.median),
                &format!("{:+.1} {unit}", result.difference.median),
                &format!("{:.3} ({:.3} to {:.3})", ratio.median, ratio.low, ratio.high),
                &result.sealed_calls.to_string(),
            ])?;
        }
        let mut ratios = self.results.iter().map(|result| result.ratio);
        if ratios.any(|ratio| ratio.high - ratio.low > NOISY * ratio.median) {
            let advice = if self.quick { " and without --quick" } else { "" };
            writeln!(out, "\nThe rounds disagree. Measure again on an idle machine{advice}.")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drift_between_rounds_cancels() {
        let result =
            Comparison::new("work", "ms", vec![10.0, 20.0, 40.0], vec![15.0, 30.0, 60.0], 7);
        assert_eq!(result.ratio, Estimate { median: 1.5, low: 1.5, high: 1.5 });
        let table = Report::new("test", false, vec![result]).unwrap().to_string();
        assert!(table.contains("1.500 (1.500 to 1.500)") && table.contains("+10.0 ms"), "{table}");
        assert!(!table.contains("disagree"));
    }

    #[test]
    fn noise_is_called_out() {
        let result = Comparison::new("work", "ms", vec![10.0; 3], vec![8.0, 10.0, 14.0], 7);
        assert!(Report::new("test", true, vec![result]).unwrap().to_string().contains("disagree"));
    }
}
