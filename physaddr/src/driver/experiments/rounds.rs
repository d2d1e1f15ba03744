//! Runs the command with and without each change, in turns, until the results are clear or the time is spent.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::runner::{Cpus, Runner};
use crate::driver::progress::Progress;
use crate::driver::say;
use crate::experiment::{Effect, Experiment, Reading, Skip, may_run_for_set_time};
use crate::view::experiments::label;
use crate::view::text::{fit, plain};

/// Without `--runs`, an experiment gets at least the first and at most the second, within its part of the budget.
const MIN_RUNS: usize = 5;
const MAX_RUNS: usize = 50;
const BUDGET_PER_EXPERIMENT: Duration = Duration::from_secs(60);
/// On one CPU, a run should take as long as its CPU time and its sleep. It gets twice that, and this to start.
const ONE_CPU_ALLOWANCE: Duration = Duration::from_secs(1);
/// On half a CPU, fixed work takes twice as long. A run of a set time ends within these factors of its usual time,
/// and with at most this part of its CPU time.
const FACTORS_OF_SET_TIME: [f64; 2] = [0.85, 1.25];
const MAX_CPU_PART_OF_SET_TIME: f64 = 0.75;
/// Where there is no terminal, progress gets a line this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);
/// A line that wraps could not be wiped.
const MAX_COLUMNS: usize = 79;

/// When to stop.
#[derive(Clone, Copy)]
pub struct Limits {
    pub runs: Option<usize>,
    /// The gate's. Runs go on while an interval is near it.
    pub max_speedup: Option<f64>,
}

pub struct Rounds<'a> {
    runner: Runner<'a>,
    experiments: &'a mut [Experiment],
    limits: Limits,
    progress: Progress,
    started: Instant,
    logged: Option<Instant>,
    runs: usize,
    /// The experiment of the last run, if it had one.
    last: Option<usize>,
    /// The last run with no change. At first it has only the profiled run's time.
    plain: Reading,
}

impl<'a> Rounds<'a> {
    pub fn new(
        runner: Runner<'a>,
        experiments: &'a mut [Experiment],
        limits: Limits,
        profiled_s: f64,
    ) -> Self {
        let (progress, started) = (Progress::on_stderr(), Instant::now());
        let plain = Reading { elapsed: profiled_s, ..Reading::default() };
        Self { runner, experiments, limits, progress, started, logged: None, runs: 0, last: None, plain }
    }

    /// Gives what stopped them early.
    pub async fn run(mut self) -> Result<Option<Skip>> {
        for round in 0.. {
            let open: Vec<usize> =
                (0..self.experiments.len()).filter(|index| self.needs_more(*index)).collect();
            if open.is_empty() {
                break;
            }
            let mut stop: Option<Skip> = self.round(round, open).await?;
            if round == 0 && stop.is_none() && may_run_for_set_time(self.experiments) {
                stop = self.check_work_is_fixed().await?;
            }
            if stop.is_some() {
                return Ok(stop);
            }
        }
        Ok(None)
    }

    fn budget_left_s(&self) -> f64 {
        (BUDGET_PER_EXPERIMENT * self.experiments.len() as u32).as_secs_f64()
            - self.started.elapsed().as_secs_f64()
    }

    fn needs_more(&self, index: usize) -> bool {
        let own: &Experiment = &self.experiments[index];
        let runs: usize = own.pairs.len();
        let is_clear = own.speedup().is_some_and(|speedup| {
            let decides_gate = |limit: f64| !own.counts_for_gate() || speedup.is_far_from(limit);
            speedup.is_tight() && self.limits.max_speedup.is_none_or(decides_gate)
        });
        match self.limits.runs {
            _ if own.skipped.is_some() => false,
            Some(wanted) => runs < wanted,
            None => runs < MIN_RUNS || (!is_clear && runs < MAX_RUNS && self.budget_left_s() > 0.0),
        }
    }

    /// One run with no change, and one for each open experiment. Every second round goes backwards, so that a drift
    /// favours no side.
    async fn round(&mut self, round: usize, open: Vec<usize>) -> Result<Option<Skip>> {
        let mut sides: Vec<Option<usize>> = [None].into_iter().chain(open.into_iter().map(Some)).collect();
        if round % 2 == 1 {
            sides.reverse();
        }
        let mut changed: Vec<(usize, Reading)> = Vec::new();
        for (place, side) in sides.iter().copied().enumerate() {
            self.show(side, round * sides.len() + place, sides.len());
            match (side, self.measure(side).await?) {
                (None, Ok(reading)) => self.plain = reading,
                (Some(index), Ok(reading)) => changed.push((index, reading)),
                (None, Err(skip)) | (_, Err(skip @ Skip::Interrupted)) => return Ok(Some(skip)),
                (Some(index), Err(skip)) => self.experiments[index].skipped = Some(skip),
            }
            self.last = side;
        }
        for (index, reading) in changed {
            let own: &mut Experiment = &mut self.experiments[index];
            own.pairs.push([self.plain, reading]);
            if own.effect() == Some(Effect::OnOneCpu(false)) {
                own.skipped = Some(Skip::PinsItself);
            }
        }
        Ok(None)
    }

    async fn measure(&mut self, side: Option<usize>) -> Result<Result<Reading, Skip>> {
        let Some(index) = side else { return self.runner.run(None, Cpus::All).await };
        let own: &mut Experiment = &mut self.experiments[index];
        // After a run on small pages, the kernel may have to compact memory for huge ones, or a hypervisor to back them.
        if own.is_of_huge_pages() && self.last != side {
            match self.runner.run(Some(&own.plan), Cpus::All).await? {
                Ok(reading) => own.warm_ups.push(reading),
                Err(skip) => return Ok(Err(skip)),
            }
        }
        let limit = Duration::from_secs_f64(2.0 * (self.plain.cpu + self.plain.elapsed)) + ONE_CPU_ALLOWANCE;
        self.runner.run(Some(&own.plan), if own.is_one_cpu() { Cpus::One { limit } } else { Cpus::All }).await
    }

    /// A change that leaves the time as it was may gain nothing, or the command may end at a set time. A run on half a
    /// CPU tells them apart.
    async fn check_work_is_fixed(&mut self) -> Result<Option<Skip>> {
        self.progress.show("checking that the command does a fixed amount of work. Ctrl-C stops.");
        let [least, most] = FACTORS_OF_SET_TIME.map(|factor| factor * self.plain.elapsed);
        Ok(match self.runner.run(None, Cpus::Half { limit: Duration::from_secs_f64(most) }).await? {
            Ok(run) if run.elapsed >= least && run.cpu <= MAX_CPU_PART_OF_SET_TIME * self.plain.cpu => {
                Some(Skip::SetTime)
            }
            Err(Skip::Interrupted) => Some(Skip::Interrupted),
            _ => None,
        })
    }

    /// `position` counts the runs so far as if every round had had this one's `sides`.
    fn show(&mut self, side: Option<usize>, position: usize, sides: usize) {
        let run_s: f64 = if self.runs == 0 {
            self.plain.elapsed
        } else {
            self.started.elapsed().as_secs_f64() / self.runs as f64
        };
        let until = |rounds: usize| (rounds * sides).saturating_sub(position) as f64 * run_s;
        let left_s: f64 = match self.limits.runs {
            Some(runs) => until(runs),
            None => self.budget_left_s().min(until(MAX_RUNS)).max(until(MIN_RUNS.max(position / sides + 1))),
        };
        self.runs += 1;
        let left: String = match left_s.ceil() as usize {
            seconds @ ..120 => format!("{seconds} s"),
            seconds => format!("{} minutes", seconds.div_ceil(60)),
        };
        let what: String = side.map_or("the baseline".into(), |index| label(&self.experiments[index].plan));
        let text: String =
            fit(&plain(&format!("run {}, up to about {left} left: {what}", self.runs)), MAX_COLUMNS);
        if self.progress.is_shown {
            self.progress.show(&text);
        } else if self.logged.is_none_or(|last| last.elapsed() >= LOG_INTERVAL) {
            say(&text);
            self.logged = Some(Instant::now());
        }
    }
}
