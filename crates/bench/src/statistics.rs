//! Medians, and how far they can be trusted.

use serde::Serialize;
use std::fmt;

const RESAMPLES: usize = 2000;
/// An interval wider than this share of its median is noisy.
const NOISY: f64 = 0.1;

/// A median with its 95% bootstrap interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// Each run of `group` samples comes from one set of processes, and shares their luck with
    /// memory layout. So groups are drawn first, then samples within them. There must be some.
    pub fn of(samples: &[f64], group: usize) -> Self {
        let groups: Vec<&[f64]> = samples.chunks(group).collect();
        let mut random = fastrand::Rng::with_seed(0);
        let mut resample = || {
            let mut drawn = Vec::with_capacity(samples.len());
            for _ in &groups {
                let group = groups[random.usize(..groups.len())];
                drawn.extend(group.iter().map(|_| group[random.usize(..group.len())]));
            }
            drawn
        };
        let mut medians: Vec<f64> = (0..RESAMPLES).map(|_| median(&resample())).collect();
        medians.sort_by(f64::total_cmp);
        let tail = RESAMPLES / 40;
        Self { median: median(samples), low: medians[tail], high: medians[RESAMPLES - 1 - tail] }
    }

    pub fn is_noisy(&self) -> bool {
        self.high - self.low > NOISY * self.median
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let digits = if self.median < 5.0 { 3 } else { 1 };
        write!(out, "{:.digits$} ({:.digits$} to {:.digits$})", self.median, self.low, self.high)
    }
}

/// `ratios` must not be empty.
pub fn geometric_mean(ratios: &[f64]) -> f64 {
    (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp()
}

/// `samples` must not be empty.
pub fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_or_between_the_two_middles() {
        assert_eq!(median(&[9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median(&[9.0, 1.0, 2.0, 4.0]), 3.0);
    }

    #[test]
    fn one_outlier_among_many_moves_nothing() {
        let mut samples = vec![1.0; 14];
        samples.push(50.0);
        assert_eq!(Estimate::of(&samples, 1), Estimate { median: 1.0, low: 1.0, high: 1.0 });
    }

    #[test]
    fn more_samples_narrow_the_interval() {
        let width = |count: u32| {
            let samples: Vec<f64> = (0..count).map(|i| f64::from(i) / f64::from(count)).collect();
            let estimate = Estimate::of(&samples, 1);
            assert!(estimate.low < estimate.median && estimate.median < estimate.high);
            estimate.high - estimate.low
        };
        assert!(width(101) < width(7) / 2.0);
    }

    #[test]
    fn many_rounds_do_not_hide_that_processes_differ() {
        let samples: Vec<f64> = [1.0, 2.0, 3.0].into_iter().flat_map(|it| [it; 50]).collect();
        assert_eq!(Estimate::of(&samples, 50), Estimate { median: 2.0, low: 1.0, high: 3.0 });
    }

    #[test]
    fn a_gain_and_a_loss_by_the_same_factor_cancel() {
        assert!((geometric_mean(&[0.25, 4.0, 8.0]) - 2.0).abs() < 1e-9);
    }
}
