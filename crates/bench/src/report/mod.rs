//! An experiment's results, as a table and as JSON.

mod comparison;
mod scaling;
mod table;

pub use comparison::Comparison;
pub use scaling::Scaling;

use crate::statistics::median;
use serde::Serialize;
use std::{fmt, fs, thread};

#[derive(Debug, Serialize)]
pub struct Report {
    experiment: String,
    quick: bool,
    machine: Machine,
    #[serde(flatten)]
    findings: Findings,
}

#[derive(Debug, Serialize)]
struct Machine {
    cpu: Option<String>,
    cores: usize,
    kernel: String,
}

#[derive(Debug, Serialize)]
pub struct Findings {
    results: Results,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub geometric_mean: Option<f64>,
    /// Sentences that go below the table.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Results {
    Comparisons(Vec<Comparison>),
    Scalings(Vec<Scaling>),
}

#[derive(Debug, Serialize)]
struct Series {
    median: f64,
    samples: Vec<f64>,
}

impl Series {
    fn new(samples: &[f64]) -> Self {
        Self { median: median(samples), samples: samples.to_vec() }
    }
}

impl Findings {
    pub fn new(results: Results, notes: Vec<String>) -> Self {
        Self { results, geometric_mean: None, notes }
    }
}

impl Report {
    pub fn new(experiment: &str, quick: bool, findings: Findings) -> anyhow::Result<Self> {
        let cpu = fs::read_to_string("/proc/cpuinfo")?.lines().find_map(|line| {
            Some(line.strip_prefix("model name")?.split_once(':')?.1.trim().to_owned())
        });
        let machine = Machine {
            cpu,
            cores: thread::available_parallelism()?.get(),
            kernel: fs::read_to_string("/proc/sys/kernel/osrelease")?.trim().to_owned(),
        };
        Ok(Self { experiment: experiment.to_owned(), quick, machine, findings })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Machine { cpu, cores, kernel } = &self.machine;
        let cpu = cpu.as_deref().unwrap_or("an unnamed CPU");
        writeln!(out, "{} on {cpu}, {cores} cores, Linux {kernel}\n", self.experiment)?;
        let is_noisy = match &self.findings.results {
            Results::Comparisons(rows) => {
                table::write(out, rows, Comparison::COLUMNS)?;
                rows.iter().any(|row| row.ratio.is_noisy())
            }
            Results::Scalings(rows) => {
                table::write(out, rows, Scaling::COLUMNS)?;
                rows.iter().any(|row| row.ratio.is_noisy())
            }
        };
        let mut notes = self.findings.notes.clone();
        if is_noisy {
            let advice = if self.quick { " and without --quick" } else { "" };
            notes.push(format!("The rounds disagree. Measure again on an idle machine{advice}."));
        }
        if notes.is_empty() { Ok(()) } else { writeln!(out, "\n{}", notes.join("\n")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rounds::Samples;

    fn table(comparison: Comparison) -> String {
        let findings = Findings::new(Results::Comparisons(vec![comparison]), Vec::new());
        Report::new("test", false, findings).unwrap().to_string()
    }

    #[test]
    fn the_table_has_a_column_only_for_what_was_measured() {
        let samples = Samples::of(&[&[10.0, 20.0, 40.0], &[15.0, 30.0, 60.0], &[20.0, 40.0, 80.0]]);
        let comparison = || Comparison::new("work", "ms", &samples);
        let plain = table(comparison());
        assert!(plain.contains("1.500 (1.500 to 1.500)") && plain.contains("+10.0 ms"), "{plain}");
        assert!(!plain.contains("wasm2c") && !plain.contains("disagree"), "{plain}");
        let with_peer = comparison().with_peer(&samples);
        assert_eq!(with_peer.against_peer().unwrap(), "work 0.750 (0.750 to 0.750)");
        assert!(table(with_peer).contains("2.000 (2.000 to 2.000)"));
    }

    #[test]
    fn noise_is_called_out() {
        let samples = Samples::of(&[&[10.0; 3], &[8.0, 10.0, 14.0]]);
        assert!(table(Comparison::new("work", "ms", &samples)).contains("disagree"));
    }
}
