//! One phase's time on a small and a large library.

use super::Series;
use super::table::Column;
use crate::rounds::Samples;
use crate::statistics::Estimate;
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Scaling {
    workload: &'static str,
    unit: &'static str,
    small: Size,
    large: Size,
    /// Large over small, for each megabyte and round by round. Linear time gives 1.
    pub ratio: Estimate,
}

#[derive(Debug, Serialize)]
struct Size {
    megabytes: f64,
    #[serde(flatten)]
    series: Series,
}

impl Scaling {
    pub(super) const COLUMNS: &[Column<Self>] = &[
        ("workload", |row| Some(row.workload.to_owned())),
        ("small", |row| Some(row.small.cell())),
        ("large", |row| Some(row.large.cell())),
        ("ratio (95% interval)", |row| Some(row.ratio.to_string())),
    ];

    /// The samples are milliseconds for each megabyte, with the small library first.
    pub fn new(workload: &'static str, megabytes: [f64; 2], samples: &Samples) -> Self {
        let size =
            |side| Size { megabytes: megabytes[side], series: Series::new(samples.side(side)) };
        Self { workload, unit: "ms/MB", small: size(0), large: size(1), ratio: samples.ratio(1, 0) }
    }
}

impl Size {
    fn cell(&self) -> String {
        let rate = self.series.median;
        format!("{:.0} ms, {rate:.1} ms/MB", rate * self.megabytes)
    }
}
