//! A ratio of two sides, with its 95% interval, from runs that were made in pairs.

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// Any change moves code and data a little, by the same amount in every run, so repeats do not show that error.
const UNSEEN_ERROR: f64 = 0.01;
/// An interval is tight if each end is within this of its middle, or for a large ratio within this part of the change.
const TIGHT_ERROR: f64 = 0.025;
const TIGHT_PART_OF_CHANGE: f64 = 0.15;
/// An interval that includes 1 rules a gain out only if its top is at most this.
const MAX_TOP_OF_NO_GAIN: f64 = 1.05;
const MIN_BOTTOM_OF_NO_GAIN: f64 = 0.9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub ratio: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Conclusion {
    Gain,
    Loss,
    NoGain,
    TooNoisy,
}

impl Interval {
    /// Student's t on the logarithms of each pair's ratio. `None` for fewer than two.
    pub fn of(ratios: impl Iterator<Item = f64>) -> Option<Self> {
        let logs: Vec<f64> = ratios.map(f64::ln).collect();
        let count = logs.len() as f64;
        let quantile: f64 = StudentsT::new(0.0, 1.0, count - 1.0).ok()?.inverse_cdf(0.975);
        let mean: f64 = logs.iter().mean();
        let error: f64 = (quantile * logs.iter().std_dev() / count.sqrt()).hypot(UNSEEN_ERROR);
        error.is_finite().then(|| Self {
            ratio: mean.exp(),
            low: (mean - error).exp(),
            high: (mean + error).exp(),
        })
    }

    pub fn includes(self, ratio: f64) -> bool {
        (self.low..=self.high).contains(&ratio)
    }

    /// To stop as soon as an interval leaves 1 out would find gains in noise, so runs stop by this instead.
    pub fn is_tight(self) -> bool {
        (self.high / self.ratio).ln() <= TIGHT_ERROR.max(TIGHT_PART_OF_CHANGE * self.ratio.ln().abs())
    }

    /// By its own width again. Runs may stop by this, since noise so seldom goes that far.
    pub fn is_far_from(self, ratio: f64) -> bool {
        (ratio / self.ratio).ln().abs() > (self.high / self.low).ln()
    }

    pub fn conclusion(self) -> Conclusion {
        if self.low > 1.0 {
            Conclusion::Gain
        } else if self.high < 1.0 {
            Conclusion::Loss
        } else if self.high <= MAX_TOP_OF_NO_GAIN && self.low >= MIN_BOTTOM_OF_NO_GAIN {
            Conclusion::NoGain
        } else {
            Conclusion::TooNoisy
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_is_students_on_the_logarithms() {
        // The logarithms have a mean of 0.3 and a standard error of 0.0707. With 4 degrees of freedom, t is 2.776.
        let interval = Interval::of([0.1, 0.2, 0.3, 0.4, 0.5].map(f64::exp).into_iter()).unwrap();
        let logs = [interval.low, interval.ratio, interval.high].map(|ratio| format!("{:.3}", ratio.ln()));
        assert_eq!(logs, ["0.103", "0.300", "0.497"]);
    }

    #[test]
    fn one_pair_or_a_time_of_zero_gives_no_interval() {
        for ratios in [&[][..], &[2.0], &[1.0, f64::INFINITY], &[1.0, 0.0]] {
            assert_eq!(Interval::of(ratios.iter().copied()), None);
        }
    }

    #[test]
    fn an_interval_that_includes_1_is_no_gain_only_if_it_is_narrow() {
        for (ratios, conclusion, is_tight) in [
            ([1.0, 1.0, 1.0, 1.0, 1.0], Conclusion::NoGain, true),
            ([0.7, 1.4, 1.0, 1.2, 0.9], Conclusion::TooNoisy, false),
            ([1.09, 1.1, 1.11, 1.1, 1.1], Conclusion::Gain, true),
            ([1.1, 1.3, 1.2, 1.25, 1.15], Conclusion::Gain, false),
            ([7.0, 9.0, 8.0, 8.5, 7.5], Conclusion::Gain, true),
            ([0.8, 0.81, 0.79, 0.8, 0.8], Conclusion::Loss, true),
        ] {
            let interval = Interval::of(ratios.into_iter()).unwrap();
            assert_eq!((interval.conclusion(), interval.is_tight()), (conclusion, is_tight), "{ratios:?}");
        }
    }
}
