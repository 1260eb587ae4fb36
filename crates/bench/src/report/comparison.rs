//! One workload, native and sealed.

use super::Series;
use super::table::Column;
use crate::rounds::Samples;
use crate::statistics::Estimate;
use serde::Serialize;

const NATIVE: usize = 0;
const SEALED: usize = 1;
const PEER: usize = 2;

#[derive(Debug, Serialize)]
pub struct Comparison {
    workload: String,
    unit: &'static str,
    native: Series,
    sealed: Series,
    /// Sealed over native, round by round, which cancels the machine's drift.
    pub ratio: Estimate,
    /// Sealed minus native, round by round.
    difference: Estimate,
    /// Calls into the sealed library, from the log. `bulkhead exec` has neither.
    #[serde(skip_serializing_if = "Option::is_none")]
    sealed_calls: Option<u64>,
    /// What every side gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    checksum: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wasm2c: Option<Peer>,
}

#[derive(Debug, Serialize)]
struct Peer {
    #[serde(flatten)]
    series: Series,
    /// The peer over native.
    ratio: Estimate,
    sealed_over_peer: Estimate,
}

impl Comparison {
    pub(super) const COLUMNS: &[Column<Self>] = &[
        ("workload", |row| Some(row.workload.clone())),
        ("native", |row| Some(format!("{:.1} {}", row.native.median, row.unit))),
        ("sealed", |row| Some(format!("{:.1} {}", row.sealed.median, row.unit))),
        ("difference", |row| Some(format!("{:+.1} {}", row.difference.median, row.unit))),
        ("ratio (95% interval)", |row| Some(row.ratio.to_string())),
        ("wasm2c's ratio", |row| Some(row.wasm2c.as_ref()?.ratio.to_string())),
        ("sealed calls", |row| Some(row.sealed_calls?.to_string())),
        ("checksum", |row| row.checksum.clone()),
    ];

    /// The first side is native, and the second is sealed.
    pub fn new(workload: &str, unit: &'static str, samples: &Samples) -> Self {
        Self {
            workload: workload.to_owned(),
            unit,
            native: Series::new(samples.side(NATIVE)),
            sealed: Series::new(samples.side(SEALED)),
            ratio: samples.ratio(SEALED, NATIVE),
            difference: samples.difference(SEALED, NATIVE),
            sealed_calls: None,
            checksum: None,
            wasm2c: None,
        }
    }

    pub fn with_calls(self, calls: u64) -> Self {
        Self { sealed_calls: Some(calls), ..self }
    }

    pub fn with_checksum(self, checksum: String) -> Self {
        Self { checksum: Some(checksum), ..self }
    }

    /// The third side is the peer.
    pub fn with_peer(self, samples: &Samples) -> Self {
        let peer = Peer {
            series: Series::new(samples.side(PEER)),
            ratio: samples.ratio(PEER, NATIVE),
            sealed_over_peer: samples.ratio(SEALED, PEER),
        };
        Self { wasm2c: Some(peer), ..self }
    }

    /// What the sealed side adds, with its interval.
    pub fn overhead(&self) -> String {
        let (Estimate { median, low, high }, unit) = (self.difference, self.unit);
        format!("{median:.1} {unit} over native (95% interval {low:.1} to {high:.1})")
    }

    pub fn against_peer(&self) -> Option<String> {
        Some(format!("{} {}", self.workload, self.wasm2c.as_ref()?.sealed_over_peer))
    }
}
