//! The words for each kind of diagnosis: its name, its evidence and its fixes.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::sync::Arc;

use super::grid::{Grid, users};
use super::text::{counted, distinct, percent, place, plain, short_function, sized, wrap};
use super::{advice, detail, layout, wait};
use crate::advice::diagnosis::Fix;
use crate::analysis::backing::Backing;
use crate::analysis::diagnoses::{Cause, Diagnosis, Evidence, Kind};
use crate::analysis::footprint::Footprint;
use crate::analysis::stalls::Estimate;
use crate::model::names::Idiom;
use crate::report::{DiagnosisRow, LineRow, Report, Rows};
use crate::runtime::contended::{COMPILER_FLAG, RUN_FLAG};

const MAX_NAMES: usize = 4;
const MAX_ACCESSES: usize = 8;

/// The kind's name, and the word between that and its data's.
fn name_and_link(kind: Kind) -> (&'static str, &'static str) {
    match kind {
        Kind::FalseSharing => ("false sharing", " in "),
        Kind::HotCounter => ("hot counter", " "),
        Kind::Lock => ("contended lock", " "),
        Kind::TrueSharing => ("true sharing", " in "),
        Kind::CacheMisses => ("cache misses", " on "),
        Kind::SmallPages => ("small pages", " in "),
        Kind::RemoteMemory => ("remote memory", " in "),
    }
}

pub fn name(kind: Kind) -> &'static str {
    name_and_link(kind).0
}

fn footprint(Footprint { bytes, span_bytes }: Footprint) -> String {
    match span_bytes {
        Some(span) => format!("at least {}, within about {}", sized(bytes), sized(span)),
        None => format!("about {}", sized(bytes)),
    }
}

/// The wait for `what`, and the most that ending it could gain.
fn cost(wait: &Estimate, what: &str) -> impl Iterator<Item = String> {
    let gain =
        wait::ceiling(wait).map(|times| format!("A perfect fix would be at most {times:.1} times faster."));
    [wait::sentence(&wait::clause(wait, what))].into_iter().chain(gain)
}

/// `line` is the cause's hottest, if it is of contention.
fn sentences(cause: &Cause, line: Option<&LineRow>) -> Vec<String> {
    let threads = |count: usize| counted(count, "thread", "threads");
    let (probes, mut said) = (line.and_then(advice::contention), Vec::<String>::new());
    match &cause.evidence {
        Evidence::FalseSharing => {
            let without_probes = "CPUs were seen on different bytes of the line at the same time.";
            said.push(probes.unwrap_or(without_probes.into()));
            if let more @ 1.. = cause.hotspot.lines.len().saturating_sub(1) {
                said.push(format!("The same code shares {}.", counted(more, "more line", "more lines")));
            }
        }
        Evidence::HotCounter(counter) => {
            said.push(format!("Updated atomically by {}.", threads(counter.threads)));
            said.extend(probes);
        }
        Evidence::TrueSharing(writers) => {
            said.push(format!("Written by {}.", threads(*writers)));
            said.extend(probes);
        }
        Evidence::Lock(lock) => {
            said.push(format!("Taken by {}.", threads(lock.threads)));
            if lock.has_only_readers {
                said.push("It is a reader-writer lock that only readers were seen to take, and each of them writes its count.".into());
            }
            if lock.is_truly_shared {
                said.extend(probes);
            }
            if lock.waits.samples > 0 {
                let (seconds, waits) = (lock.waits.weight as f64 / 1e9, lock.waits.samples as usize);
                let waits = counted(waits, "wait", "waits");
                said.push(format!("They slept on it for {seconds:.2} s in all, in {waits}."));
            } else if !lock.is_truly_shared {
                said.push("Its line had often just been on another CPU.".into());
            }
            if !lock.neighbours.is_empty() {
                said.push(format!("On its line too: {}.", lock.neighbours.join(", ")));
            }
        }
        Evidence::CacheMisses(misses) => {
            let caches: String = Vec::from_iter(misses.caches.iter().copied().map(sized)).join(", ");
            let held = if caches.is_empty() { caches } else { format!("; the caches hold {caches}") };
            said.extend(cost(&misses.wait, "this data"));
            said.extend(wait::source(&misses.wait));
            said.extend(
                misses.footprint.map(|own| format!("The accesses are spread over {}{held}.", footprint(own))),
            );
            let function: Option<String> = misses.function.as_deref().map(short_function);
            let each: String = function.map_or("Each".into(), |name| format!("In {name}, each"));
            match misses.idiom {
                Some(Idiom::Chain) => said.push(format!("{each} load waits for the one before.")),
                Some(Idiom::Stride(step)) => {
                    said.push(format!("{each} round steps {} bytes further.", step.unsigned_abs()))
                }
                _ => {}
            }
            if let Some((layout, _)) = &cause.hotspot.layout
                && !misses.used_together.is_empty()
            {
                let names: Vec<&str> =
                    misses.used_together.iter().map(|at| &*layout.members[*at].name).collect();
                said.push(format!("{} are used together, and lie on different lines.", names.join(" and ")));
            }
        }
        Evidence::SmallPages(pages) => {
            said.extend(cost(&pages.wait, "the TLB"));
            said.push("That is a part of the cache misses on the same data.".into());
            let spread: String =
                pages.footprint.map_or(String::new(), |own| format!(", spread over {}", footprint(own)));
            said.push(format!("It is on {}K pages{spread}.", pages.page_bytes >> 10));
        }
        Evidence::RemoteMemory(memory) => {
            let share = percent(memory.remote_share);
            said.push(format!(
                "{share} of its time is from a CPU on another node than the memory's, cache hits included."
            ));
        }
    }
    said
}

fn fix(fix: &Fix) -> String {
    let within = |function: &Option<Arc<str>>| {
        function.as_ref().map_or(String::new(), |name| format!(" in {}", short_function(name)))
    };
    match fix {
        Fix::Separate(line) => advice::for_line(line).unwrap_or_default(),
        Fix::AllocateAligned => "On the heap that takes aligned_alloc, since malloc aligns only to 16 bytes.".into(),
        Fix::EnableContended => format!("For @Contended, compile with {COMPILER_FLAG} and without --release, and run with {RUN_FLAG}."),
        Fix::SeeEarlierLayout => "An earlier diagnosis has a layout for this struct that serves both.".into(),
        Fix::MeasurePadding => "The share is where time lands, not a cost: padding may gain nothing, so measure it.".into(),
        Fix::DoNotPad => "Padding will not help.".into(),
        Fix::FewerSystemCalls => advice::FEWER_SYSTEM_CALLS.into(),
        Fix::BatchOrShardLock(function) => format!("Take it less often{}, by doing a batch of work each time; or split its data into shards with a lock each.", within(function)),
        Fix::BorrowPointer(function) => format!("Each copy of the pointer writes this count. Borrow it{} in place of a copy, or give each thread an object of its own.", within(function)),
        Fix::ObjectPerThread(function) => format!("Each new reference to the object writes this count, even if only to read it. Give each thread an object of its own{}, or read it once outside the loop.", within(function)),
        Fix::CountPerThread(function) => format!("Give each thread a counter of its own, and sum them to read; or count locally{}, and add in batches.", within(function)),
        Fix::SnapshotOrShardLock => "Publish a snapshot of its data through an atomic pointer, so that readers take no lock; or shard the lock, so that each thread reads under its own.".into(),
        Fix::CopyPerThread => "Give each thread a copy of its own, or write it less often.".into(),
        Fix::RunLessOften(function) => advice::run_less_often(&within(function)),
        Fix::MeasureWaits => "--waits adds the time asleep on it.".into(),
        Fix::MoveBeside(first, others) => format!("Move {} beside {first}.", others.join(" and ")),
        Fix::OrderChain => "Nothing can prefetch a chain: keep its nodes in order of use, or follow several chains at once.".into(),
        Fix::DenseArray => "Keep what the loop reads in a dense array of its own, or do more in each pass over it.".into(),
        Fix::ShrinkOrPrefetch => "Make the data smaller, use it in order of address, or prefetch it some accesses ahead.".into(),
        Fix::UseHugePages(pages) => format!("Use huge pages: {}.", advice::huge_pages(*pages)),
        Fix::MoveToNode(remote) => format!("It {}.", advice::remote(*remote)),
    }
}

fn headline(kind: Kind, data: &[Arc<str>]) -> String {
    let ((name, link), more) = (name_and_link(kind), if data.len() > MAX_NAMES { ", …" } else { "" });
    format!("{name}{link}{}{more}", data[..data.len().min(MAX_NAMES)].join(", "))
}

/// The names of the data of its main cause, and of any other cause of that kind.
pub fn data(diagnosis: &Diagnosis) -> Vec<Arc<str>> {
    let alike = diagnosis.causes().filter(|cause| cause.kind == diagnosis.main.kind);
    let mut seen = BTreeSet::<&Arc<str>>::new();
    alike.flat_map(|cause| &cause.hotspot.data).filter(|name| seen.insert(name)).cloned().collect()
}

pub fn title(row: &DiagnosisRow) -> String {
    let data: Vec<Arc<str>> = data(&row.diagnosis);
    let mut title: String = headline(row.diagnosis.main.kind, &data);
    if let Some((line, accesses)) = &row.line {
        let is_new = |mapping: &String| !data.iter().take(MAX_NAMES).any(|name| name.starts_with(mapping));
        let mapping = line.backing.as_ref().map(Backing::name).filter(is_new);
        title += &format!(" ({})", Vec::from_iter(mapping.into_iter().chain([users(accesses)])).join(", "));
    }
    plain(&title)
}

pub fn evidence(DiagnosisRow { diagnosis, line, .. }: &DiagnosisRow) -> String {
    let mut said: Vec<String> = sentences(&diagnosis.main, line.as_ref().map(|(line, _)| line));
    for Cause { kind, hotspot, .. } in diagnosis.others.iter().filter(|own| own.kind != diagnosis.main.kind) {
        let (share, what) = (percent(hotspot.share), headline(*kind, &hotspot.data));
        said.push(format!("{share} of the time is on a second cause in the same line: {what}."));
    }
    said.join(" ")
}

/// Causes whose fixes differ only in the function to change have them once.
pub fn advice(DiagnosisRow { diagnosis, advice, .. }: &DiagnosisRow) -> String {
    let mut said: Vec<String> = Vec::new();
    for (number, (cause, fixes)) in diagnosis.causes().zip(&advice.fixes).enumerate() {
        let is_alike = |other: &Vec<Fix>| other.iter().map(discriminant).eq(fixes.iter().map(discriminant));
        if matches!(fixes.first(), Some(Fix::Separate(_))) || !advice.fixes[..number].iter().any(is_alike) {
            if number > 0 {
                said.push(format!("As for the {}:", headline(cause.kind, &cause.hotspot.data)));
            }
            said.extend(fixes.iter().map(fix));
        }
    }
    said.join(" ")
}

/// Who uses the data. Its headings are empty.
pub fn code(row: &DiagnosisRow, report: &Report<impl Rows>) -> Grid {
    match (&row.diagnosis.main.evidence, &row.line) {
        (Evidence::Lock(lock), _) if !lock.callers.is_empty() => detail::callers(&lock.callers),
        (_, Some((_, accesses))) => detail::evidence(accesses, report, false, MAX_ACCESSES).0,
        (_, None) => {
            let places = distinct(row.diagnosis.main.hotspot.code.iter().map(place), usize::MAX);
            let mut grid = Grid::new(&["~"]);
            places.into_iter().for_each(|text| grid.push([text]));
            grid
        }
    }
}

/// All but the title.
pub fn body(row: &DiagnosisRow, report: &Report<impl Rows>, width: usize) -> Vec<String> {
    let inset = |line: &String| format!("  {line}");
    let mut lines: Vec<String> = wrap(&plain(&evidence(row)), width);
    lines.extend(code(row, report).lines(width.saturating_sub(2)).iter().map(inset));
    lines.extend(wrap(&plain(&advice(row)), width));
    if let Some(proposal) = &row.advice.proposal {
        lines.extend(wrap(&layout::heading(proposal), width));
        lines.extend(layout::source(proposal).iter().map(inset));
    }
    lines
}
