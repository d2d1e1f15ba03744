//! `physaddr try`: profiles the command, and then runs it with and without each change, in turns.

mod runner;
mod streams;
mod tree;

use std::sync::Once;
use std::time::{Duration, Instant};

use anyhow::Result;
use regex_lite::Regex;
use rustix::process::getpriority_process;
use rustix::thread::sched_getaffinity;

use self::runner::{Cpus, Inherited, Runner};
use self::streams::Streams;
use self::tree::Tree;
use super::progress::Progress;
use super::sampling::{Interrupts, Sampling};
use super::{once, say, warn};
use crate::capture::plan;
use crate::experiment::{Change, Effect, Experiment, Plan, Reading, Skip, Trial, Variables};
use crate::machine::{Root, capabilities};
use crate::profile::Profile;
use crate::profile::filter::Filter;
use crate::report::{self, Query};
use crate::runtime::settings::Goal;
use crate::symbols::Namer;
use crate::view::experiments::{label, stop_cause};
use crate::view::text::{counted, fit, plain};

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

pub struct Options {
    pub users: Vec<Variables>,
    pub runs: Option<usize>,
    pub metric: Option<Regex>,
    /// The gate's limit.
    pub max_speedup: Option<f64>,
}

pub async fn run(mut plan: plan::Plan, options: Options) -> Result<Trial> {
    let (command, streams) = (plan.command.clone(), Streams::new(options.metric.clone())?);
    let inherited = Inherited { cpus: sched_getaffinity(None)?, nice: getpriority_process(None)? };
    let mut interrupts = Interrupts::listen()?;
    let input: &str = if streams.has_input() { "the same input" } else { "no input" };
    let notice = format!("{} will run many times, with {input} and its output hidden", command[0].display());
    let tail;
    (plan.command_streams, tail) = streams.open()?;
    let (profile, query) = profile(plan, &notice).await?;
    let report = report::report(&profile, &query);
    let has_siblings: bool = Root::host().has_siblings(|cpu| inherited.cpus.is_set(cpu as usize));
    let plans = Plan::all(&profile, &report, has_siblings)
        .into_iter()
        .chain(options.users.iter().cloned().map(Plan::of_user));
    let stop: Option<Skip> = match profile.command.as_ref().and_then(|own| own.exit_status) {
        Some(status) if !interrupts.has_come().await => streams.metric_of(status, tail).err(),
        _ => Some(Skip::Interrupted),
    };
    let mut trial = Trial { experiments: plans.map(Experiment::new).collect(), report, stop };
    if trial.stop.is_none() {
        warn(&profile.warnings);
        // The command is forked from this process, and pays for all that this has mapped.
        drop(profile);
        let is_of_huge_pages = |own: &Experiment| own.plan.change == Change::Setting(Goal::HugePages);
        let looks_at_huge_pages: bool = trial.experiments.iter().any(is_of_huge_pages);
        let tree = Tree::adopt_orphans()?;
        let runner =
            Runner { command: &command, streams: &streams, inherited, interrupts, tree, looks_at_huge_pages };
        trial.stop =
            Rounds::new(runner, &options, trial.report.duration_s).run(&mut trial.experiments).await?.err();
    }
    if let Some(stop) = &trial.stop {
        say(&stop_cause(stop, &command[0].to_string_lossy()));
        // If the time is set, the runs that were made compare nothing.
        let lack_result =
            trial.experiments.iter_mut().filter(|own| *stop == Skip::SetTime || own.speedup().is_none());
        lack_result.for_each(|own| _ = own.skipped.get_or_insert(stop.clone()));
    }
    Ok(trial)
}

/// As `top` does it. The profile has the names that the query needs.
async fn profile(plan: plan::Plan, notice: &str) -> Result<(Profile, Query)> {
    let namer = Namer::new(&plan.debug_dirs);
    if let Some(obstacle) = capabilities::sampling_obstacle() {
        anyhow::bail!(obstacle);
    }
    say(notice);
    let mut sampling = Sampling::start(plan, None)?;
    let (mut profile, names) = once::gather_from(&mut sampling, namer, Filter::default(), None).await?;
    let left_running: Vec<u32> = sampling.left_running.drain(..).map(|(pid, _)| pid).collect();
    drop(sampling);
    if !left_running.is_empty() {
        tree::end(|| left_running.iter().copied().collect()).inspect(|name| note_left_running(name));
    }
    let query = Query { rows: 1, wants_diagnoses: true, ..Query::default() };
    if let Some(names) = names {
        names.fill(&mut profile, &query);
    }
    Ok((profile, query))
}

/// A server that stayed would serve the next run too, without that run's change.
fn note_left_running(name: &str) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        say(&format!("the command left {name} running; what it leaves is ended after each run"))
    });
}

struct Rounds<'a> {
    runner: Runner<'a>,
    options: &'a Options,
    progress: Progress,
    started: Instant,
    logged: Option<Instant>,
    runs: usize,
    /// The seconds that the profiled run took, which stand for those of any run until there is one.
    profiled_s: f64,
    /// The last run with no change.
    plain: Reading,
}

impl<'a> Rounds<'a> {
    fn new(runner: Runner<'a>, options: &'a Options, profiled_s: f64) -> Self {
        let (progress, started) = (Progress::on_stderr(), Instant::now());
        Self {
            runner,
            options,
            progress,
            started,
            logged: None,
            runs: 0,
            profiled_s,
            plain: Reading::default(),
        }
    }

    /// A round has one run with no change, and one for each experiment. Every second round goes backwards, so that
    /// neither a drift nor what one run leaves in the caches favours a side.
    async fn run(mut self, experiments: &mut [Experiment]) -> Result<Result<(), Skip>> {
        let budget: Duration = BUDGET_PER_EXPERIMENT * experiments.len() as u32;
        for round in 0.. {
            let needs_more = |index: &usize| self.needs_more(&experiments[*index], budget);
            let open: Vec<usize> = (0..experiments.len()).filter(needs_more).collect();
            if open.is_empty() {
                break;
            }
            let mut sides: Vec<Option<usize>> =
                [None].into_iter().chain(open.into_iter().map(Some)).collect();
            if round % 2 == 1 {
                sides.reverse();
            }
            let mut changed: Vec<(usize, Reading)> = Vec::new();
            for (place, side) in sides.iter().enumerate() {
                let own: Option<&Experiment> = side.map(|index| &experiments[index]);
                self.show(own, round * sides.len() + place, sides.len(), budget);
                let limit =
                    Duration::from_secs_f64(2.0 * (self.plain.cpu + self.plain.elapsed)) + ONE_CPU_ALLOWANCE;
                let cpus =
                    if own.is_some_and(Experiment::is_one_cpu) { Cpus::One { limit } } else { Cpus::All };
                match (*side, self.runner.run(own.map(|own| &own.plan), cpus).await?) {
                    (None, Ok(reading)) => self.plain = reading,
                    (Some(index), Ok(reading)) => changed.push((index, reading)),
                    (None, Err(skip)) | (_, Err(skip @ Skip::Interrupted)) => return Ok(Err(skip)),
                    (Some(index), Err(skip)) => experiments[index].skipped = Some(skip),
                }
            }
            for (index, reading) in changed {
                let own: &mut Experiment = &mut experiments[index];
                own.pairs.push([self.plain, reading]);
                if own.effect() == Some(Effect::OnOneCpu(false)) {
                    own.skipped = Some(Skip::PinsItself);
                }
            }
            if round == 0
                && self.options.metric.is_none()
                && experiments.iter().any(Experiment::takes_same_time)
                && let Some(skip) = self.check_work_is_fixed().await?
            {
                return Ok(Err(skip));
            }
        }
        Ok(Ok(()))
    }

    fn needs_more(&self, own: &Experiment, budget: Duration) -> bool {
        let runs: usize = own.pairs.len();
        let is_clear = own.speedup().is_some_and(|speedup| {
            let decides_gate = |limit: f64| !own.counts_for_gate() || !speedup.includes(limit);
            speedup.is_tight() && self.options.max_speedup.is_none_or(decides_gate)
        });
        match self.options.runs {
            _ if own.skipped.is_some() => false,
            Some(wanted) => runs < wanted,
            None => runs < MIN_RUNS || (!is_clear && runs < MAX_RUNS && self.started.elapsed() < budget),
        }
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
    fn show(&mut self, own: Option<&Experiment>, position: usize, sides: usize, budget: Duration) {
        let elapsed_s: f64 = self.started.elapsed().as_secs_f64();
        let run_s: f64 = if self.runs == 0 { self.profiled_s } else { elapsed_s / self.runs as f64 };
        let until = |rounds: usize| (rounds * sides).saturating_sub(position) as f64 * run_s;
        let left_s: f64 = match self.options.runs {
            Some(runs) => until(runs),
            None => (budget.as_secs_f64() - elapsed_s)
                .min(until(MAX_RUNS))
                .max(until(MIN_RUNS.max(position / sides + 1))),
        };
        self.runs += 1;
        let left: String = match left_s.ceil() as usize {
            seconds @ ..120 => format!("{seconds} s"),
            seconds => counted(seconds.div_ceil(60), "minute", "minutes"),
        };
        let what: String = own.map_or("no change".into(), |own| label(&own.plan));
        let text = format!("run {}, up to about {left} left: {what}", self.runs);
        if self.progress.is_shown {
            self.progress.show(&fit(&plain(&text), 79));
        } else if self.logged.is_none_or(|last| last.elapsed() >= LOG_INTERVAL) {
            say(&text);
            self.logged = Some(Instant::now());
        }
    }
}
