//! The command's processes: finds them, looks at them, and ends those that outlive it.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Once;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpid, kill_process, set_child_subreaper};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::driver::say;
use crate::experiment::{Peaks, Plan};
use crate::model::chunk::file_name;
use crate::sys::process::was_signalled;
use crate::sys::wait_until;
use crate::tasks::procfs::{self, Wanted};

const FIRST_LOOK: Duration = Duration::from_millis(5);
/// Each pause between looks is this part of the run so far, and this many times as long as the last look took.
const PAUSE_PER_ELAPSED: f64 = 0.3;
const PAUSE_PER_LOOK: u32 = 20;
/// How long a process gets to end by itself, after it has been asked to, and after it has been killed.
const OWN_END: Duration = Duration::from_millis(300);
const ASKED_END: Duration = Duration::from_secs(10);
const KILLED_END: Duration = Duration::from_secs(2);
/// A second Ctrl-C, a second after the first, would lose the results.
const STEP_AFTER_INTERRUPT: Duration = Duration::from_millis(300);
const POLL: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub struct Tree {
    /// The children that physaddr had before, as from a shell's `>(tee log)`.
    others: Vec<u32>,
}

impl Tree {
    /// From now on the command's orphans become physaddr's children, so a daemon stays in sight.
    pub fn adopt_orphans() -> std::io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        Ok(Self { others: Vec::from_iter(procfs::own_descendants(&[])) })
    }

    pub fn is_other(&self, pid: u32) -> bool {
        self.others.contains(&pid)
    }

    pub fn pids(&self) -> BTreeSet<u32> {
        procfs::own_descendants(&self.others)
    }

    pub fn allow(&self, cpus: &CpuSet) {
        for tid in self.pids().into_iter().flat_map(procfs::threads).filter_map(as_pid) {
            let _ = sched_setaffinity(Some(tid), cpus);
        }
    }

    /// Returns once all have exited, or soon after Ctrl-C. A server that stayed would serve the next run too, without
    /// that run's change.
    pub fn end(&self) {
        let is_over: bool = self.end_within(OWN_END, None)
            || self.end_within(ASKED_END, Some(Signal::TERM))
            || (!was_signalled() && self.end_within(KILLED_END, Some(Signal::KILL)));
        if !is_over {
            let pids: String = Vec::from_iter(self.running().iter().map(u32::to_string)).join(" ");
            say(&format!("warning: some of the command is still running; end it with `kill {pids}`"));
        }
    }

    fn running(&self) -> Vec<u32> {
        self.pids().into_iter().filter(|pid| procfs::is_running(*pid)).collect()
    }

    /// Sends each process the signal once, and says whether all have then exited.
    fn end_within(&self, limit: Duration, signal: Option<Signal>) -> bool {
        let (started, mut told, mut is_over) = (Instant::now(), BTreeSet::<u32>::new(), false);
        wait_until(limit, POLL, || {
            let running: Vec<u32> = self.running();
            if let Some(signal) = signal {
                running.iter().filter(|pid| told.insert(**pid)).for_each(|pid| tell(*pid, signal));
            }
            is_over = running.is_empty();
            is_over || (was_signalled() && started.elapsed() > STEP_AFTER_INTERRUPT)
        });
        is_over
    }

    /// Looks ever less often, so as not to slow the command, until the sender of `until` is dropped. A look
    /// at huge pages costs the most.
    pub fn watch(
        &self,
        plan: Option<&Plan>,
        looks_at_huge_pages: bool,
        until: Receiver<()>,
    ) -> Option<Peaks> {
        let (started, mut pause) = (Instant::now(), FIRST_LOOK);
        let (mut peaks, mut most_anonymous_bytes, mut most_ticks) = (None::<Peaks>, 0u64, 0u64);
        while until.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let (looked, pids) = (Instant::now(), self.pids());
            let tids: Vec<u32> = pids.iter().copied().flat_map(procfs::threads).collect();
            let resident_bytes: u64 =
                pids.iter().filter_map(|pid| Some(procfs::faults_and_peak_bytes(*pid)?[1])).sum();
            let peaks: &mut Peaks = peaks.get_or_insert_default();
            peaks.threads = peaks.threads.max(tids.len());
            peaks.cpus = peaks.cpus.max(allowed_cpus(&tids));
            peaks.resident_bytes = peaks.resident_bytes.max(resident_bytes);
            if looks_at_huge_pages {
                let each = pids.iter().filter_map(|pid| procfs::anonymous_and_huge_bytes(*pid));
                let [anonymous, huge] =
                    each.fold([0, 0], |sums: [u64; 2], own| [sums[0] + own[0], sums[1] + own[1]]);
                if anonymous > most_anonymous_bytes {
                    (most_anonymous_bytes, peaks.huge_share) = (anonymous, huge as f64 / anonymous as f64);
                }
            }
            if let Some(plan) = plan
                && let Some((ticks, busiest)) =
                    pids.iter().filter_map(|pid| Some((procfs::cpu_ticks(*pid)?, *pid))).max()
                && ticks >= most_ticks
                && let Some(has) = has_change(busiest, plan)
            {
                (most_ticks, peaks.has_change) = (ticks, has);
            }
            pause = started.elapsed().mul_f64(PAUSE_PER_ELAPSED).max(looked.elapsed() * PAUSE_PER_LOOK);
        }
        peaks
    }
}

pub fn as_pid(id: u32) -> Option<Pid> {
    Pid::from_raw(id as i32)
}

fn tell(pid: u32, signal: Signal) {
    static NOTE: Once = Once::new();
    let (Some(target), Some(name)) = (as_pid(pid), procfs::comm(pid, pid)) else { return };
    if !was_signalled() {
        NOTE.call_once(|| {
            say(&format!("the command left {name} running; what it leaves is ended after each run"))
        });
    }
    let _ = kill_process(target, signal);
}

fn allowed_cpus(tids: &[u32]) -> usize {
    let mut sets: Vec<CpuSet> = tids.iter().filter_map(|tid| sched_getaffinity(as_pid(*tid)).ok()).collect();
    sets.dedup();
    (0..CpuSet::MAX_CPU).filter(|cpu| sets.iter().any(|set| set.is_set(*cpu))).count()
}

/// `None` if the process has ended.
fn has_change(pid: u32, plan: &Plan) -> Option<bool> {
    let libraries: Vec<String> = plan.preloads();
    if !libraries.is_empty() {
        return has_loaded(pid, &libraries);
    }
    let words: String = procfs::environment_and_arguments(pid);
    let has = |(name, value): &(String, String)| {
        words
            .split('\0')
            .filter_map(|word| word.split_once('='))
            .any(|(own, all)| own == name && all.contains(value))
    };
    procfs::program(pid).map(|_| plan.env.iter().all(has))
}

/// A library is mapped under the name that its links lead to, version and all.
fn has_loaded(pid: u32, libraries: &[String]) -> Option<bool> {
    let regions = procfs::regions(pid, Wanted::ALL).ok()?.regions;
    let stem = |path: &str| file_name(path).split(".so").next().map(str::to_owned);
    let loaded: BTreeSet<String> =
        regions.iter().filter_map(|own| stem(&String::from_utf8_lossy(&own.name))).collect();
    let is_loaded = |library: &String| {
        let target = Path::new(library).canonicalize().unwrap_or(library.into());
        stem(&target.to_string_lossy()).is_some_and(|name| loaded.contains(&name))
    };
    (!regions.is_empty()).then(|| libraries.iter().all(is_loaded))
}
