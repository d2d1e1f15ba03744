//! Runs workloads with known answers through every source, so that anyone can check hardware that we do not have.
//!
//! The workloads are threads of this process, and the oracle for physical addresses is pagemap.

mod arena;
mod stalls;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::arena::{Agreement, Arena, address_of};
use super::doctor::{Check, Status};
use super::sampling::Sampling;
use crate::analysis::sharing::Verdict;
use crate::capture::plan::{Plan, SourceChoice, Target, Watchpoint};
use crate::machine::Root;
use crate::model::address::VirtAddr;
use crate::model::facts::{Input, json_name};
use crate::profile::Profile;
use crate::profile::filter::Filter;
use crate::report::{self, Query};
use crate::report::{Key, LineRow, Report};
use crate::view::text::{counted, grouped};

/// A workload runs until it has given enough evidence, which on a busy machine takes longer, or for this long.
const MAX_DURATION: Duration = Duration::from_secs(10);
const ENOUGH_SAMPLES: u64 = 300;
/// Far enough apart for the longest lines, and for prefetching in pairs.
const APART_WORDS: usize = 32;
const LINE_WORDS: usize = 8;
const MAX_THREADS: usize = 256;

struct Workload {
    name: &'static str,
    /// The word that the nth thread uses.
    word_of: fn(usize) -> usize,
    writes: bool,
    verdict: Verdict,
}

const WORKLOADS: [Workload; 4] = [
    Workload {
        name: "neighbouring counters",
        word_of: |thread| thread / LINE_WORDS * APART_WORDS + thread % LINE_WORDS,
        writes: true,
        verdict: Verdict::FalseSharing,
    },
    Workload { name: "one counter", word_of: |_| 0, writes: true, verdict: Verdict::TrueSharing },
    Workload {
        name: "padded counters",
        word_of: |thread| thread * APART_WORDS,
        writes: true,
        verdict: Verdict::Private,
    },
    Workload { name: "one word that all read", word_of: |_| 0, writes: false, verdict: Verdict::ReadOnly },
];

/// Calls `start` once sampling has begun.
async fn sample(plan: Plan, start: impl FnOnce(), is_enough: impl Fn(&Report) -> bool) -> Result<Report> {
    let mut sampling = Sampling::start(plan, Some(MAX_DURATION))?;
    let mut profile = Profile::new(sampling.capture.run.clone(), Input::Live, Filter::default());
    start();
    while let Some(chunk) = sampling.next().await {
        profile.add(&chunk);
        if !chunk.is_last && is_enough(&report::report(&profile, &Query::default())) {
            profile.add(&sampling.stop());
        }
    }
    Ok(report::report(&profile, &Query::default()))
}

/// Profiles `threads` threads, each of which calls `work` with its number until the run ends.
async fn profile(
    plan: Plan,
    threads: usize,
    work: impl Fn(usize) + Sync + Send + 'static,
    is_enough: impl Fn(&Report) -> bool,
) -> Result<Report> {
    static SHOULD_STOP: AtomicBool = AtomicBool::new(false);
    SHOULD_STOP.store(false, Relaxed);
    let (work, gate, (sender, tids)) = (Arc::new(work), Arc::new(OnceLock::new()), mpsc::channel::<u32>());
    let spawn = |thread: usize| {
        let (work, gate, sender) = (work.clone(), gate.clone(), sender.clone());
        std::thread::Builder::new().spawn(move || {
            // They would inherit the high priority of an earlier run, and keep physaddr from its CPU.
            let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 0);
            let _ = sender.send(rustix::thread::gettid().as_raw_nonzero().get() as u32);
            gate.wait();
            while !SHOULD_STOP.load(Relaxed) {
                work(thread);
            }
        })
    };
    let open_gate = || *gate.get_or_init(|| ());
    let workers: Vec<_> = (0..threads).map_while(|thread| spawn(thread).ok()).collect();
    let target = Target::Threads(tids.iter().take(workers.len()).collect());
    let report = sample(Plan { target, ..plan }, open_gate, is_enough).await;
    SHOULD_STOP.store(true, Relaxed);
    open_gate();
    let started = workers.into_iter().map(std::thread::JoinHandle::join).count();
    ensure!(started == threads, "only {started} threads could start; raise `ulimit -u`");
    report
}

/// A row of a report, and an address by which it was chosen.
struct Seen<'a> {
    line: &'a LineRow,
    samples: u64,
    virt: VirtAddr,
}

fn lines_at(report: &Report, is_wanted: impl Fn(VirtAddr) -> bool) -> impl Iterator<Item = Seen<'_>> {
    report.rows.iter().filter_map(move |row| {
        let Key::Line(line) = &row.key else { return None };
        let access = line.accesses.iter().find(|access| is_wanted(access.virt))?;
        Some(Seen { line, samples: row.samples, virt: access.virt })
    })
}

async fn try_sharing(source: SourceChoice, workload: &'static Workload, threads: usize) -> Result<String> {
    let arena = Arena::new()?;
    let words = arena.mapping.words();
    let work = move |thread: usize| {
        let word = &words[(workload.word_of)(thread)];
        for _ in 0..1000 {
            if workload.writes {
                word.fetch_add(1, Relaxed);
            } else {
                // A lone load is so quick that the loop's own instructions would have nearly every sample.
                std::hint::black_box((0..16).fold(0, |all: u64, _| all ^ word.load(Relaxed)));
            }
        }
    };
    let is_first = |virt: VirtAddr| virt == address_of(&words[0]);
    let is_enough = |report: &Report| {
        lines_at(report, is_first)
            .any(|seen| seen.samples >= ENOUGH_SAMPLES && seen.line.verdict != Verdict::Unknown)
    };
    let report = profile(Plan { source, ..Plan::default() }, threads, work, is_enough).await?;
    let Seen { line, samples, virt } = lines_at(&report, is_first)
        .next()
        .with_context(|| format!("none of {} samples has its address", report.samples.total))?;
    let mut facts = vec![format!("{} of {} samples", grouped(samples), grouped(report.samples.total))];
    facts.extend(line.contention.map(|seen| {
        format!(
            "{} probes, {} changed, {} slow, {} silent",
            seen.probes, seen.changed, seen.slow_loads, seen.silent
        )
    }));
    facts.extend(line.hardware.as_ref().map(|hardware| format!("{} HITM", hardware.hitm)));
    match arena.check(virt, line.phys.unwrap_or_default())? {
        Agreement::Agrees => facts.push("address as in pagemap".to_owned()),
        Agreement::PageMoved => facts.push("address not checked, since its page moved".to_owned()),
        Agreement::Unknown => {}
    }
    let facts = facts.join(", ");
    ensure!(
        line.verdict == workload.verdict,
        "{} ({}), not {} ({facts}; {} unresolved)",
        crate::view::advice::verdict(line.verdict),
        json_name(line.verdict_reason),
        crate::view::advice::verdict(workload.verdict),
        report.samples.unresolved
    );
    Ok(format!("{} ({facts})", crate::view::advice::verdict(line.verdict)))
}

/// Makes each page fault in turn, or writes the watched word, and checks each line that was seen.
async fn try_first_touches(is_watched: bool) -> Result<String> {
    const PAUSE: Duration = Duration::from_millis(5);
    let arena = Arena::new()?;
    let (mapping, words, touched) = (arena.mapping, arena.mapping.words(), AtomicUsize::new(0));
    let pages: usize = if is_watched { 1 } else { arena::PAGES };
    let work = move |_| {
        std::thread::sleep(PAUSE);
        let word: usize = touched.fetch_add(1, Relaxed) % pages * words.len() / arena::PAGES;
        // A sample has no address while the kernel tries to move its page, so one fault may not be enough.
        let _ = mapping.unmap_page_of(word);
        words[word].store(1, Relaxed);
    };
    let watchpoint =
        is_watched.then_some(Watchpoint { address: address_of(&words[0]), bytes: 8, writes_only: true });
    let plan = Plan { source: SourceChoice::Faults, watchpoint, ..Plan::default() };
    let is_ours = |virt: VirtAddr| arena.contains(virt);
    let is_enough = |report: &Report| {
        let samples: Vec<u64> = lines_at(report, is_ours).map(|seen| seen.samples).collect();
        samples.len() >= pages && samples.iter().sum::<u64>() >= arena::PAGES as u64
    };
    let report = profile(plan, 1, work, is_enough).await?;
    let agreements: Vec<Agreement> = lines_at(&report, is_ours)
        .map(|seen| arena.check(seen.virt, seen.line.phys.unwrap_or_default()))
        .collect::<Result<_>>()?;
    ensure!(!agreements.is_empty(), "none of {} samples is on the workload's memory", report.samples.total);
    let mut facts = vec![counted(agreements.len(), "line", "lines")];
    for (agreement, words) in
        [(Agreement::Agrees, "as in pagemap"), (Agreement::PageMoved, "on pages that moved")]
    {
        let lines = agreements.iter().filter(|own| **own == agreement).count();
        facts.extend((lines > 0).then(|| format!("{lines} {words}")));
    }
    Ok(facts.join(", "))
}

fn check(name: &'static str, case: &str, outcome: Result<String>) -> Check {
    let status = if outcome.is_ok() { Status::Ok } else { Status::Failed };
    Check::new(name, status, format!("{case}: {}", outcome.unwrap_or_else(|error| error.to_string())))
}

fn machine(cpus: usize) -> String {
    let cpuinfo = Root::host().text("proc/cpuinfo").unwrap_or_default();
    let value = |key: &str| Some(cpuinfo.lines().find(|line| line.starts_with(key))?.split_once(": ")?.1);
    let keys = ["model name", "cpu family", "model\t", "CPU implementer", "CPU part"];
    let model = keys.into_iter().filter_map(value).collect::<Vec<&str>>().join(" / ");
    let nodes = counted(Root::host().facts().nodes.len(), "node", "nodes");
    format!("physaddr {}, {model}, {}, {nodes}", env!("CARGO_PKG_VERSION"), counted(cpus, "CPU", "CPUs"))
}

/// `examined` says which sources work here.
pub async fn run(examined: &[Check]) -> Vec<Check> {
    let works = |name: &str| {
        !crate::sys::process::was_signalled()
            && examined.iter().any(|check| check.name == name && check.status == Status::Ok)
    };
    let cpus = rustix::thread::sched_getaffinity(None).map_or(1, |allowed| allowed.count() as usize);
    let mut checks = vec![Check::new("machine", Status::Ok, machine(cpus))];
    // Past one line's worth, a last thread might have no neighbour.
    let crowd = cpus.min(MAX_THREADS) / 2 * 2;
    let thread_counts: Vec<usize> =
        [2].into_iter().filter(|_| cpus >= 2).chain((crowd > 2).then_some(crowd)).collect();
    for (name, source) in
        [("timer", SourceChoice::Timer), ("pebs", SourceChoice::Pebs), ("ibs", SourceChoice::Ibs)]
    {
        // PEBS samples only the loads that are slow, and those of a quiet line are not.
        let workloads = WORKLOADS
            .iter()
            .filter(|workload| source != SourceChoice::Pebs || workload.verdict <= Verdict::TrueSharing);
        for workload in workloads {
            for threads in thread_counts.iter().filter(|_| works(name)) {
                let case = format!("{}, {threads} threads", workload.name);
                checks.push(check(name, &case, try_sharing(source, workload, *threads).await));
            }
        }
    }
    if thread_counts.is_empty() {
        checks.push(Check::new("timer", Status::Skipped, "sharing takes two CPUs"));
    }
    if works("timer") {
        const CASE: &str = "a chain of loads";
        checks.push(match stalls::try_stalls().await.transpose() {
            Some(outcome) => check("stalls", CASE, outcome),
            None => Check::new(
                "stalls",
                Status::Skipped,
                format!("{CASE}: this machine's clock cannot time a load"),
            ),
        });
    }
    for (name, case, is_watched) in [("faults", "fresh pages", false), ("watchpoints", "one word", true)] {
        if works(name) {
            checks.push(check(name, case, try_first_touches(is_watched).await));
        }
    }
    checks
}
