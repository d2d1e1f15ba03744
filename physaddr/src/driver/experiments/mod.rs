//! `physaddr try`: profiles the command, and then runs it with and without each change, in turns.

mod rounds;
mod runner;
mod streams;
mod tree;

use anyhow::{Result, bail};
use regex_lite::Regex;
use rustix::process::getpriority_process;
use rustix::thread::sched_getaffinity;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub use self::rounds::Limits;
use self::rounds::Rounds;
use self::runner::{Inherited, Runner};
use self::streams::Streams;
use self::tree::Tree;
use super::sampling::{Interrupts, Sampling};
use super::{once, say, warn};
use crate::capture::plan;
use crate::experiment::{Experiment, Plan, Skip, Trial, Variables};
use crate::machine::{Root, capabilities};
use crate::profile::Profile;
use crate::profile::filter::Filter;
use crate::report::{self, Query, Report};
use crate::symbols::Namer;
use crate::sys::process::{Children, reap};
use crate::view::experiments::stop_cause;

/// `users` has the variables of each experiment that the user has added.
pub async fn run(
    mut plan: plan::Plan,
    users: Vec<Variables>,
    metric: Option<Regex>,
    limits: Limits,
) -> Result<Trial> {
    if let Some(obstacle) = capabilities::sampling_obstacle() {
        bail!(obstacle);
    }
    let (command, streams) = (plan.command.clone(), Streams::new(metric)?);
    let inherited = Inherited { cpus: sched_getaffinity(None)?, nice: getpriority_process(None)? };
    let (program, mut interrupts) = (command[0].to_string_lossy(), Interrupts::listen()?);
    let input: &str = if streams.has_input() { "the same input" } else { "no input" };
    say(&format!(
        "{program} will run many times, with {input} and its output hidden. Ctrl-C prints what was measured"
    ));

    let (given, tail) = streams.open()?;
    plan.command_streams = given;
    let tree = Tree::adopt_orphans()?;
    let (profile, report) = profile(plan).await?;
    tree.end();
    // Their time is no part of the next run's.
    while reap(Children::All).is_some() {}
    let has_siblings: bool = Root::host().has_siblings(|cpu| inherited.cpus.is_set(cpu as usize));
    let plans =
        Plan::all(&profile, &report, has_siblings).into_iter().chain(users.into_iter().map(Plan::of_user));
    let mut experiments: Vec<Experiment> = plans.map(Experiment::new).collect();
    let mut stop: Option<Skip> = match profile.command.as_ref().and_then(|own| own.exit_status) {
        Some(status) if !interrupts.has_come().await => streams.metric_of(status, tail).err(),
        _ => Some(Skip::Interrupted),
    };
    if stop.is_none() {
        warn(&profile.warnings);
        // Each run is forked from this process, and pays for all that this has mapped.
        drop(profile);
        let looks_at_huge_pages: bool = experiments.iter().any(Experiment::is_of_huge_pages);
        let runner =
            Runner { command: &command, streams: &streams, inherited, interrupts, tree, looks_at_huge_pages };
        stop = Rounds::new(runner, &mut experiments, limits, report.duration_s).run().await?;
    }
    if let Some(stop) = &stop {
        say(&stop_cause(stop, &program));
        for own in experiments.iter_mut().filter(|own| own.speedup().is_none()) {
            own.skipped.get_or_insert(stop.clone());
        }
    }
    Ok(Trial { report, experiments, stop })
}

/// A script may wait for a daemon's pid to go.
async fn reap_orphans(mut exits: Signal) {
    while exits.recv().await.is_some() {
        while reap(Children::OfThisThread).is_some() {}
    }
}

/// As `top` does it.
async fn profile(plan: plan::Plan) -> Result<(Profile, Report)> {
    let (namer, reaping) =
        (Namer::new(&plan.debug_dirs), tokio::spawn(reap_orphans(signal(SignalKind::child())?)));
    let mut sampling = Sampling::start(plan, None)?;
    let (mut profile, names) = once::gather_from(&mut sampling, namer, Filter::default(), None).await?;
    // They are ended, and need no warning.
    sampling.left_running.clear();
    drop(sampling);
    reaping.abort();
    let query = Query { rows: 1, wants_diagnoses: true, ..Query::default() };
    if let Some(names) = names {
        names.fill(&mut profile, &query);
    }
    let report: Report = report::report(&profile, &query);
    Ok((profile, report))
}
