//! The command's processes: finds them, looks at them, and ends those that outlive it.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Once;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpid, kill_process, set_child_subreaper};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::driver::say;
use crate::experiment::Peaks;
use crate::model::chunk::file_name;
use crate::sys::wait_until;
use crate::tasks::procfs::{self, Wanted};

const FIRST_LOOK: Duration = Duration::from_millis(5);
/// Each pause between looks is this part of the run so far, and this many times as long as the last look took.
const PAUSE_PER_ELAPSED: f64 = 0.3;
const PAUSE_PER_LOOK: u32 = 20;
/// How long a process gets to end by itself, after it has been asked to, and after it has been killed.
const STEPS_OF_ENDING: [(Option<Signal>, Duration); 3] = [
    (None, Duration::from_millis(300)),
    (Some(Signal::TERM), Duration::from_secs(10)),
    (Some(Signal::KILL), Duration::from_secs(2)),
];
const POLL: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub struct Tree {
    /// The children that physaddr had before, as from a shell's `>(tee log)`.
    others: Vec<u32>,
}

/// What only some experiments need a look to find.
pub struct Questions {
    pub huge_pages: bool,
    pub preloads: Vec<String>,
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

    /// Looks ever less often, so as not to slow the command, until the sender of `until` is dropped.
    pub fn watch(&self, questions: Questions, until: Receiver<()>) -> Option<Peaks> {
        let (started, mut pause) = (Instant::now(), FIRST_LOOK);
        let (mut peaks, mut most_anonymous_bytes) = (None::<Peaks>, 0u64);
        while until.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let (looked, pids) = (Instant::now(), self.pids());
            let sum =
                |figure: &dyn Fn(u32) -> Option<u64>| pids.iter().filter_map(|pid| figure(*pid)).sum::<u64>();
            let peaks: &mut Peaks = peaks.get_or_insert_default();
            let threads: u64 = sum(&|pid| Some(procfs::status_number(pid, "Threads")?.into()));
            peaks.threads = peaks.threads.max(threads as usize);
            peaks.resident_bytes =
                peaks.resident_bytes.max(sum(&|pid| Some(procfs::faults_and_peak_bytes(pid)?[1])));
            if questions.huge_pages {
                let each = pids.iter().filter_map(|pid| procfs::anonymous_and_huge_bytes(*pid));
                let [anonymous, huge] =
                    each.fold([0, 0], |sums: [u64; 2], own| [sums[0] + own[0], sums[1] + own[1]]);
                if anonymous > most_anonymous_bytes {
                    (most_anonymous_bytes, peaks.huge_share) = (anonymous, huge as f64 / anonymous as f64);
                }
            }
            if !questions.preloads.is_empty()
                && let Some(busiest) = pids.iter().max_by_key(|pid| procfs::cpu_ticks(**pid))
            {
                peaks.has_preloads = has_loaded(*busiest, &questions.preloads).unwrap_or(peaks.has_preloads);
            }
            pause = started.elapsed().mul_f64(PAUSE_PER_ELAPSED).max(looked.elapsed() * PAUSE_PER_LOOK);
        }
        peaks
    }
}

pub fn as_pid(id: u32) -> Option<Pid> {
    Pid::from_raw(id as i32)
}

/// `None` if the process has ended. A library is mapped under the name that its links lead to, version and all.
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

/// Returns once the processes that `pids` lists have exited. Gives the name of one that had to be told to.
pub fn end(pids: impl Fn() -> BTreeSet<u32>) -> Option<String> {
    let mut name: Option<String> = None;
    for (signal, patience) in STEPS_OF_ENDING {
        let mut told = BTreeSet::<u32>::new();
        wait_until(patience, POLL, || {
            let running: Vec<u32> = pids().into_iter().filter(|pid| procfs::is_running(*pid)).collect();
            for pid in running.iter().copied().filter(|pid| told.insert(*pid)) {
                if let (Some(signal), Some(target)) = (signal, as_pid(pid)) {
                    name = name.take().or(procfs::comm(pid, pid).map(|comm| comm.to_string()));
                    let _ = kill_process(target, signal);
                }
            }
            running.is_empty()
        });
    }
    name
}

/// A server that stayed would serve the next run too, without that run's change.
pub fn note_left_running(name: &str) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        say(&format!("the command left {name} running; what it leaves is ended after each run"))
    });
}
