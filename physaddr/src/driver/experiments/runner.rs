//! Runs the command once, with no profiler, and measures that run.

use std::ffi::OsString;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::setpriority_process;
use rustix::thread::{CpuSet, sched_setaffinity};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::streams::Streams;
use super::tree::{Tree, as_pid};
use crate::capture::command::spawn;
use crate::driver::sampling::Interrupts;
use crate::experiment::{Change, Plan, Reading, Skip};
use crate::runtime::settings;
use crate::sys::process::{Children, reap};

/// A command that has got its CPUs back is ended, if it needs this many times its limit in all.
const LIMITS_UNTIL_END: u32 = 4;
/// The thread that crowds a command works and rests for this long in turn.
const CROWDING_STEP: Duration = Duration::from_millis(4);

/// Past its limit, a command gets all its CPUs back, so that it can finish as it should.
#[derive(Clone, Copy, PartialEq)]
pub enum Cpus {
    All,
    One {
        limit: Duration,
    },
    /// A thread of physaddr's takes half of that CPU's time.
    Half {
        limit: Duration,
    },
}

/// What the command would have had without physaddr.
pub struct Inherited {
    pub cpus: CpuSet,
    /// Sampling has raised physaddr's own priority.
    pub nice: i32,
}

pub struct Runner<'a> {
    pub command: &'a [OsString],
    pub streams: &'a Streams,
    pub inherited: Inherited,
    pub interrupts: Interrupts,
    pub tree: Tree,
    pub looks_at_huge_pages: bool,
}

impl Runner<'_> {
    /// `Skip::Spins` means that the run passed its limit.
    pub async fn run(&mut self, plan: Option<&Plan>, cpus: Cpus) -> Result<Result<Reading, Skip>> {
        let Self { inherited, tree, interrupts, .. } = self;
        if interrupts.has_come().await {
            return Ok(Err(Skip::Interrupted));
        }
        let mut one = CpuSet::new();
        one.set((0..CpuSet::MAX_CPU).find(|cpu| inherited.cpus.is_set(*cpu)).unwrap_or(0));
        let ((streams, tail), mut exits) = (self.streams.open()?, signal(SignalKind::child())?);
        let mut started = Instant::now();
        let spawned = spawn(self.command, &streams, &environment(plan), |pid| {
            let _ = setpriority_process(as_pid(pid), inherited.nice);
            if cpus != Cpus::All {
                sched_setaffinity(as_pid(pid), &one)
                    .context("cannot put the command on one CPU; add CAP_SYS_NICE")?;
            }
            started = Instant::now();
            Ok(())
        })?;
        drop(streams);

        let mut reaper =
            Reaper { tree, command: spawned.child.id(), status: None, reading: Reading::default() };
        let ((looking, looks_end), (crowding, crowding_ends)) = (channel::<()>(), channel::<()>());
        let (watched, own_plan, looks_at_huge_pages) =
            (tree.clone(), plan.cloned(), self.looks_at_huge_pages);
        let watcher = std::thread::Builder::new()
            .name("watcher".into())
            .spawn(move || watched.watch(own_plan.as_ref(), looks_at_huge_pages, looks_end))?;
        if matches!(cpus, Cpus::Half { .. }) {
            std::thread::Builder::new().name("crowding".into()).spawn(move || crowd(&one, crowding_ends))?;
        }
        let limit: Option<Duration> = match cpus {
            Cpus::All => None,
            Cpus::One { limit } | Cpus::Half { limit } => Some(limit),
        };
        let mut skip: Option<Skip> = reaper.wait(&mut exits, interrupts, limit).await;
        reaper.reading.elapsed = started.elapsed().as_secs_f64();
        drop((looking, crowding));
        if skip == Some(Skip::Spins) {
            tree.allow(&inherited.cpus);
            let limit: Option<Duration> = limit.map(|limit| limit * (LIMITS_UNTIL_END - 1));
            skip = reaper.wait(&mut exits, interrupts, limit).await.or(skip);
        }
        tree.end();
        reaper.reap_all();
        let Reaper { status, reading, .. } = reaper;
        let peaks = watcher.join().unwrap_or_default();
        Ok(match (skip, status) {
            (None, Some(status)) => {
                self.streams.metric_of(status, tail).map(|metric| Reading { metric, peaks, ..reading })
            }
            (skip, _) => Err(skip.unwrap_or(Skip::Interrupted)),
        })
    }
}

/// A setting is added to the options that its variable has already. The user's own variable is taken as it is.
fn environment(plan: Option<&Plan>) -> Vec<(String, String)> {
    let Some(plan) = plan else { return Vec::new() };
    let variable = |(name, value): &(String, String)| match (&plan.change, std::env::var(name)) {
        (Change::Setting(_), Ok(old)) => (name.clone(), settings::after(name, &old, value)),
        _ => (name.clone(), value.clone()),
    };
    plan.env.iter().map(variable).collect()
}

fn crowd(cpu: &CpuSet, until: Receiver<()>) {
    let _ = sched_setaffinity(None, cpu);
    while until.recv_timeout(CROWDING_STEP) == Err(RecvTimeoutError::Timeout) {
        let started = Instant::now();
        while started.elapsed() < CROWDING_STEP {}
    }
}

/// Collects the command and its orphans as they exit, since a script may wait for a daemon's pid to go.
struct Reaper<'a> {
    tree: &'a Tree,
    command: u32,
    status: Option<i32>,
    reading: Reading,
}

impl Reaper<'_> {
    fn reap_all(&mut self) {
        while let Some(exit) = reap(Children::All) {
            if exit.pid != self.command && self.tree.is_other(exit.pid) {
                continue;
            }
            self.reading.cpu += (exit.user + exit.kernel).as_secs_f64();
            self.reading.kernel += exit.kernel.as_secs_f64();
            self.reading.faults += exit.faults as f64;
            if exit.pid == self.command {
                self.status.get_or_insert(exit.status);
            }
        }
    }

    /// `None` if the command has exited by itself, within the limit.
    async fn wait(
        &mut self,
        exits: &mut Signal,
        interrupts: &mut Interrupts,
        limit: Option<Duration>,
    ) -> Option<Skip> {
        let mut deadline = std::pin::pin!(tokio::time::sleep(limit.unwrap_or(Duration::MAX)));
        loop {
            self.reap_all();
            // Ctrl-C reaches the command too, which may then end early and well.
            if interrupts.has_come().await {
                return Some(Skip::Interrupted);
            } else if self.status.is_some() {
                return None;
            }
            tokio::select! {
                () = interrupts.next() => return Some(Skip::Interrupted),
                () = &mut deadline => return Some(Skip::Spins),
                _ = exits.recv() => {}
            }
        }
    }
}
