//! Medians, and how far they can be trusted.

use serde::Serialize;

const RESAMPLES: usize = 2000;

/// A median with its 95% bootstrap interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// `samples` must not be empty.
    pub fn of(samples: &[f64]) -> Self {
        let mut random = fastrand::Rng::with_seed(0);
        let mut resample = || -> Vec<f64> {
            samples.iter().map(|_| samples[random.usize(..samples.len())]).collect()
        };
        let mut medians: Vec<f64> = (0..RESAMPLES).map(|_| median(&resample())).collect();
        medians.sort_by(f64::total_cmp);
        let tail = RESAMPLES / 40;
        Self { median: median(samples), low: medians[tail], high: medians[RESAMPLES - 1 - tail] }
    }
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
        assert_eq!(Estimate::of(&samples), Estimate { median: 1.0, low: 1.0, high: 1.0 });
    }

    #[test]
    fn more_samples_narrow_the_interval() {
        let width = |count: u32| {
            let samples: Vec<f64> = (0..count).map(|i| f64::from(i) / f64::from(count)).collect();
            let estimate = Estimate::of(&samples);
            assert!(estimate.low < estimate.median && estimate.median < estimate.high);
            estimate.high - estimate.low
        };
        assert!(width(101) < width(7) / 2.0);
    }
}
