//! Short rounds in which every side takes a turn, so that the machine's drift hits all alike.

use crate::statistics::Estimate;
use anyhow::Result;
use std::time::Duration;

/// How many times the sides are started afresh, and how many rounds each such set runs.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub starts: usize,
    pub rounds: usize,
}

pub struct Samples {
    /// Samples with the same index come from the same round.
    sides: Vec<Vec<f64>>,
    rounds: usize,
}

impl Samples {
    /// `rounds` is for each start of the sides, and so for each call of [`Self::take`].
    pub fn new(rounds: usize) -> Self {
        Self { sides: Vec::new(), rounds }
    }

    pub fn take<Side>(
        &mut self,
        sides: &mut [Side],
        mut sample: impl FnMut(&mut Side) -> Result<f64>,
    ) -> Result<()> {
        self.sides.resize(sides.len(), Vec::new());
        for _ in 0..self.rounds {
            // Going first may help or hurt, so the order turns with each round.
            let round = self.sides[0].len();
            for turn in 0..sides.len() {
                let side = (round + turn) % sides.len();
                self.sides[side].push(sample(&mut sides[side])?);
            }
        }
        Ok(())
    }

    /// Adds a round whose sides took their turns elsewhere.
    pub fn push(&mut self, round: &[f64]) {
        self.sides.resize(round.len(), Vec::new());
        self.sides.iter_mut().zip(round).for_each(|(side, &sample)| side.push(sample));
    }

    pub fn side(&self, side: usize) -> &[f64] {
        &self.sides[side]
    }

    /// `side` over `base`, round by round.
    pub fn ratio(&self, side: usize, base: usize) -> Estimate {
        self.paired(side, base, |side, base| side / base)
    }

    /// `side` minus `base`, round by round.
    pub fn difference(&self, side: usize, base: usize) -> Estimate {
        self.paired(side, base, |side, base| side - base)
    }

    fn paired(&self, side: usize, base: usize, combine: fn(f64, f64) -> f64) -> Estimate {
        let pairs = self.side(side).iter().zip(self.side(base));
        let values: Vec<f64> = pairs.map(|(&side, &base)| combine(side, base)).collect();
        Estimate::of(&values, self.rounds)
    }

    #[cfg(test)]
    pub fn of(sides: &[&[f64]]) -> Self {
        Self { sides: sides.iter().map(|side| side.to_vec()).collect(), rounds: sides[0].len() }
    }
}

/// Warms a side up, and finds how many repeats of its work fill a turn.
pub fn repeats_for(turn: Duration, mut time: impl FnMut(u64) -> Result<Duration>) -> Result<u64> {
    let mut repeats = 1;
    time(repeats)?;
    loop {
        let share = time(repeats)?.min(time(repeats)?).div_duration_f64(turn);
        if share > 0.25 {
            return Ok((repeats as f64 / share).ceil() as u64);
        }
        repeats *= 3;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_flips_with_each_round_even_across_starts() {
        let (mut samples, mut order) = (Samples::new(3), String::new());
        for _ in 0..2 {
            let sample = |side: &mut char| {
                order.push(*side);
                Ok(order.len() as f64)
            };
            samples.take(&mut ['a', 'b'], sample).unwrap();
        }
        assert_eq!(order, "abbaabbaabba");
        assert_eq!(samples.side(0), [1.0, 4.0, 5.0, 8.0, 9.0, 12.0]);
    }

    #[test]
    fn drift_between_rounds_cancels() {
        let samples = Samples::of(&[&[10.0, 20.0, 40.0], &[15.0, 30.0, 60.0]]);
        assert_eq!(samples.ratio(1, 0), Estimate { median: 1.5, low: 1.5, high: 1.5 });
    }

    #[test]
    fn repeats_fill_a_turn_and_are_never_none() {
        let repeats = |each| {
            repeats_for(Duration::from_secs(100), |count| Ok(Duration::from_secs(each * count)))
        };
        assert_eq!(repeats(3).unwrap(), 34);
        assert_eq!(repeats(500).unwrap(), 1);
    }
}
