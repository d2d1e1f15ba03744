//! How often something showed in a number of probes, with a confidence interval.

use super::thresholds::DEVIATIONS;

#[derive(Clone, Copy, Debug)]
pub struct Rate {
    low: f64,
    high: f64,
}

impl Rate {
    /// Wilson's score interval, which holds for small counts too. With no trials it spans every rate.
    pub fn of(hits: f64, trials: f64) -> Self {
        let (hits, squared) = (hits.min(trials), DEVIATIONS * DEVIATIONS);
        let variance = hits * (trials - hits) / trials.max(1.0);
        let (centre, spread) = (hits + squared / 2.0, DEVIATIONS * (variance + squared / 4.0).sqrt());
        Self { low: (centre - spread) / (trials + squared), high: (centre + spread) / (trials + squared) }
    }

    pub fn is_surely_at_least(self, rate: f64) -> bool {
        self.low >= rate
    }

    pub fn is_surely_below(self, rate: f64) -> bool {
        self.high < rate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_narrows_with_more_trials() {
        let percent = |(hits, trials)| {
            let Rate { low, high } = Rate::of(hits, trials);
            [low, high].map(|end| (end * 100.0).round() as u32)
        };
        let intervals = [(0.0, 0.0), (1.0, 1.0), (5.0, 10.0), (500.0, 1000.0), (0.0, 36.0)].map(percent);
        assert_eq!(intervals, [[0, 100], [20, 100], [23, 77], [47, 53], [0, 10]]);
    }
}
