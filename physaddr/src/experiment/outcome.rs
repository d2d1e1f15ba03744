//! What an experiment's runs say: its speed-up, whether its change took effect, and what may mislead.

use statrs::statistics::Statistics;

use super::interval::{Conclusion, Interval};
use super::plan::{Caveat, Change, Plan};
use super::reading::{Reading, Skip};
use crate::analysis::diagnoses::Kind;
use crate::runtime::settings::Goal;

/// A setting took effect if faults fell by this factor, or if this much more of the memory is on huge pages.
const MIN_FACTOR_OF_EFFECT: f64 = 1.2;
const MIN_SHARE_OF_EFFECT: f64 = 0.1;
/// Switching between threads takes some time on one CPU. A ratio that is certainly below this shows more, such as spinning.
const MIN_CEILING: f64 = 0.9;
const THREADS_PER_CORE: f64 = 2.0;
/// The kernel's time is known only by ticks, so a saving there must be a fair part both of all saving and of the run.
const MIN_KERNEL_PART_OF_SAVING: f64 = 0.15;
const MIN_KERNEL_PART_OF_RUN: f64 = 0.05;
/// A run of a set time may be this much longer or shorter, for what it does before and after.
const MAX_FACTOR_OF_SAME_TIME: f64 = 1.1;
/// A change may add this many seconds to the start of any command, as by loading a library.
const START_UP_S: f64 = 0.1;

/// What shows whether a change took effect. Each pair is without the change and with it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// In a run, and the second for as much work as the first.
    Faults([f64; 2]),
    HugeShare([f64; 2]),
    /// A larger heap may well have less of it resident, so all that shows is whether the variables reached the process.
    Reached(bool),
    Preloaded(bool),
    OnOneCpu(bool),
}

impl Effect {
    pub fn has_happened(self) -> bool {
        match self {
            Self::Faults([before, after]) => before >= MIN_FACTOR_OF_EFFECT * after,
            Self::HugeShare([before, after]) => after >= before + MIN_SHARE_OF_EFFECT,
            Self::Reached(has) | Self::Preloaded(has) | Self::OnOneCpu(has) => has,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Experiment {
    pub plan: Plan,
    /// From each round: the run without the change, and the run with it.
    pub pairs: Vec<[Reading; 2]>,
    /// Runs with the change that only prepared for the next.
    pub warm_ups: Vec<Reading>,
    pub skipped: Option<Skip>,
}

impl Experiment {
    pub fn new(plan: Plan) -> Self {
        Self { plan, pairs: Vec::new(), warm_ups: Vec::new(), skipped: None }
    }

    pub fn is_one_cpu(&self) -> bool {
        matches!(self.plan.change, Change::OneCpu(_))
    }

    pub fn is_of_huge_pages(&self) -> bool {
        self.plan.change == Change::Setting(Goal::HugePages)
    }

    /// For one CPU it is a ratio of CPU times, since the threads then take turns.
    pub fn speedup(&self) -> Option<Interval> {
        let ratio = |[without, with]: &[Reading; 2]| match self.plan.change {
            Change::OneCpu(_) => (without.cpu / without.work()) / (with.cpu / with.work()),
            _ => with.speed() / without.speed(),
        };
        if self.skipped.is_some() { None } else { Interval::of(self.pairs.iter().map(ratio)) }
    }

    /// Of each side. `None` unless both have the figure.
    pub fn means(&self, figure: impl Fn(&Reading) -> Option<f64>) -> Option<[f64; 2]> {
        let means = [0, 1].map(|side| self.pairs.iter().filter_map(|pair| figure(&pair[side])).mean());
        means.iter().all(|mean| mean.is_finite()).then_some(means)
    }

    /// How much longer its warm-ups took than the runs that count, in seconds, if that is notable.
    pub fn slow_start_s(&self) -> Option<f64> {
        let [_, warm] = self.means(|run| Some(run.elapsed))?;
        let cold: f64 = self.warm_ups.iter().map(|run| run.elapsed).mean();
        (cold > MAX_FACTOR_OF_SAME_TIME * warm).then_some(cold - warm)
    }

    /// `None` if there is nothing to check, or nothing was seen.
    pub fn effect(&self) -> Option<Effect> {
        let has_reached = || Some(self.means(|run| Some(f64::from(run.peaks?.has_change)))?[1] > 0.0);
        Some(match self.plan.change {
            Change::Setting(Goal::KeepFreedMemory) => {
                let [work, _] = self.means(|run| Some(run.work()))?;
                Effect::Faults(self.means(|run| Some(run.faults / run.work() * work))?)
            }
            Change::Setting(Goal::HugePages) => {
                Effect::HugeShare(self.means(|run| Some(run.peaks?.huge_share))?)
            }
            Change::Setting(Goal::FewerCollections) => Effect::Reached(has_reached()?),
            Change::OneCpu(_) => Effect::OnOneCpu(self.means(|run| Some(run.peaks?.cpus as f64))?[1] <= 1.0),
            Change::User if self.plan.preloads().is_empty() => return None,
            Change::User => Effect::Preloaded(has_reached()?),
        })
    }

    pub fn has_failed_to_apply(&self) -> bool {
        self.effect().is_some_and(|effect| !effect.has_happened())
    }

    /// `None` if the ratio says nothing of the gain.
    pub fn conclusion(&self) -> Option<Conclusion> {
        let speedup: Interval = self.speedup()?;
        match speedup.conclusion() {
            Conclusion::Loss if self.is_one_cpu() => {
                (speedup.high >= MIN_CEILING).then_some(Conclusion::NoGain)
            }
            Conclusion::NoGain | Conclusion::TooNoisy if self.has_failed_to_apply() => None,
            conclusion => Some(conclusion),
        }
    }

    pub fn has_metric(&self) -> bool {
        self.means(|run| run.metric).is_some()
    }

    pub fn caveats(&self) -> Vec<Caveat> {
        let Some(speedup) = self.speedup() else { return Vec::new() };
        let mut caveats: Vec<Caveat> = Vec::new();
        if let Change::OneCpu(known) = &self.plan.change {
            caveats.clone_from(known);
            let is_gain: bool = speedup.conclusion() == Conclusion::Gain;
            let cpus: f64 = self.means(|run| Some(run.cpu / run.elapsed)).map_or(1.0, |[without, _]| without);
            // Each of these two can explain only so much.
            caveats.retain(|own| match own {
                Caveat::SiblingThreads => is_gain && speedup.low <= THREADS_PER_CORE,
                Caveat::SharedBandwidth => is_gain && speedup.low <= cpus,
                _ => true,
            });
            caveats.extend((speedup.high < MIN_CEILING && !self.has_metric()).then_some(Caveat::Spinning));
            caveats.extend(self.has_fewer_threads().then_some(Caveat::ResizedPool));
            caveats.extend((is_gain && self.saves_much_in_kernel()).then_some(Caveat::KernelTime));
        }
        caveats.extend(self.slow_start_s().map(|_| Caveat::SlowStart));
        caveats.extend(self.is_metric_odd(speedup).then_some(Caveat::Metric));
        caveats.sort();
        caveats.dedup();
        caveats
    }

    /// A look can miss a short-lived thread, so every run with the change must have had fewer than any without.
    fn has_fewer_threads(&self) -> bool {
        let threads = |side: usize| self.pairs.iter().filter_map(move |pair| Some(pair[side].peaks?.threads));
        matches!((threads(0).min(), threads(1).max()), (Some(without), Some(with)) if with < without)
    }

    fn saves_much_in_kernel(&self) -> bool {
        let per_work = |time: fn(&Reading) -> f64| self.means(|run| Some(time(run) / run.work()));
        let (Some(kernel), Some(cpu)) = (per_work(|run| run.kernel), per_work(|run| run.cpu)) else {
            return false;
        };
        kernel[0] - kernel[1]
            >= (MIN_KERNEL_PART_OF_SAVING * (cpu[0] - cpu[1])).max(MIN_KERNEL_PART_OF_RUN * cpu[0])
    }

    /// Where the work is fixed, a count stays as it is, and a time goes the wrong way. A rate is right, except on one CPU.
    fn is_metric_odd(&self, speedup: Interval) -> bool {
        let Some([work_without, work_with]) = self.means(|run| run.metric) else { return false };
        if self
            .means(|run| Some(run.elapsed))
            .is_none_or(|[without, with]| (without - with).abs() < START_UP_S)
        {
            return false;
        }
        let ratios = self.pairs.iter().map(|[without, with]| without.elapsed / with.elapsed);
        match Interval::of(ratios) {
            Some(time) if time.includes(1.0) || is_same_time(time.ratio, 1.0) => false,
            Some(_) if self.is_one_cpu() => work_without != work_with,
            Some(time) => time.conclusion() != speedup.conclusion(),
            None => false,
        }
    }

    /// One CPU gives a ceiling, which is near the gain only for false sharing alone.
    pub fn counts_for_gate(&self) -> bool {
        !self.is_one_cpu()
            || (self.plan.diagnosis == Some(Kind::FalseSharing)
                && self.caveats().is_empty()
                && self.conclusion().is_some())
    }
}

/// Whether the command may end at a set time, with no metric, and so seem to gain nothing. If one CPU changed its time,
/// it does not.
pub fn may_run_for_set_time(experiments: &[Experiment]) -> bool {
    let took_as_long = |own: &Experiment| {
        let [without, with] = own.means(|run| run.metric.is_none().then_some(run.elapsed))?;
        Some(is_same_time(without, with))
    };
    match experiments.iter().find(|own| own.is_one_cpu()).and_then(took_as_long) {
        Some(is_same) => is_same,
        None => experiments.iter().any(|own| took_as_long(own) == Some(true)),
    }
}

fn is_same_time(one: f64, other: f64) -> bool {
    one.max(other) <= MAX_FACTOR_OF_SAME_TIME * one.min(other)
}
