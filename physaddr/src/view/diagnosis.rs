//! The words for each kind of diagnosis: its name, its evidence and its fixes.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::sync::Arc;

use unicode_width::UnicodeWidthStr;

use super::grid::{Grid, users};
use super::text::{counted, distinct, is_unsafe, percent, place, plain, roughly, short_function, wrap};
use super::{advice, causes, detail, layout, wait};
use crate::advice::diagnosis::Fix;
use crate::analysis::backing::Backing;
use crate::analysis::diagnoses::faults::Origin;
use crate::analysis::diagnoses::{Cause, Diagnosis, Evidence, Kind};
use crate::report::{DiagnosisRow, LineRow, Report, Rows};
use crate::runtime::contended::{COMPILER_FLAG, RUN_FLAG};

const MAX_NAMES: usize = 4;
const MAX_ACCESSES: usize = 8;
const MAX_LINES_OF_COMMAND: usize = 3;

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
        Kind::CacheConflicts => ("cache conflicts", " on "),
        Kind::Streaming => ("streaming", " through "),
        Kind::SplitAccess => ("split access", " to "),
        Kind::PageFaults => ("page faults", " in "),
        Kind::GarbageCollection => ("garbage collection", " of the "),
    }
}

pub fn name(kind: Kind) -> &'static str {
    name_and_link(kind).0
}

/// Such as "at most 2.2x faster".
pub fn ceiling(diagnosis: &Diagnosis) -> Option<String> {
    Some(format!("at most {:.1}x faster", wait::ceiling(diagnosis.main.cost()?)?))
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
        Evidence::CacheMisses(misses) => said.push(causes::misses(&cause.hotspot, misses)),
        Evidence::SmallPages(pages) => said.push(causes::small_pages(&cause.hotspot, pages)),
        Evidence::Split(split) => said.push(causes::split(&cause.hotspot, *split)),
        Evidence::PageFaults(faults) => said.push(causes::faults(&cause.hotspot, faults)),
        Evidence::Collection(collection) => said.push(causes::collection(&cause.hotspot, collection)),
        Evidence::RemoteMemory(memory) => {
            let share = percent(memory.remote_share);
            said.push(format!(
                "{share} of its time is from a CPU on another node than the memory's, cache hits included."
            ));
        }
    }
    said
}

/// `reader` is what reads the diagnosis's setting, if it has one. That follows the last words.
fn fix(fix: &Fix, reader: Option<&str>) -> String {
    let within = |function: &Option<Arc<str>>| {
        function.as_ref().map_or(String::new(), |name| format!(" in {}", short_function(name)))
    };
    match fix {
        Fix::Separate(line) => advice::for_line(line).unwrap_or_default(),
        Fix::AllocateAligned => "On the heap that takes aligned_alloc, since malloc aligns only to 16 bytes.".into(),
        Fix::EnableContended => format!("For @Contended, compile with {COMPILER_FLAG} and without --release, and run with {RUN_FLAG}."),
        Fix::SeeEarlierLayout => "An earlier diagnosis has a layout for this struct that serves both.".into(),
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
        Fix::Make(change) => causes::change(change, reader),
        Fix::UseHugePages(pages) => {
            let caution: &str = if pages.forks { "It forks, and pays for huge pages in copies, so measure it then too. " } else { "" };
            match reader {
                Some(reader) => format!("{caution}Have {reader} use huge pages:"),
                None => format!("{caution}Use huge pages: {}.", advice::huge_pages(pages)),
            }
        }
        Fix::MoveToNode(remote) => format!("It {}.", advice::remote(*remote)),
    }
}

fn headline(kind: Kind, data: &[Arc<str>]) -> String {
    let ((name, link), more) = (name_and_link(kind), if data.len() > MAX_NAMES { ", …" } else { "" });
    format!("{name}{link}{}{more}", data[..data.len().min(MAX_NAMES)].join(", "))
}

/// The names of the data of its main cause, and of any other cause of that kind. Small pages are named for their mapping,
/// and so have those of the misses on it first.
pub fn data(diagnosis: &Diagnosis) -> Vec<Arc<str>> {
    let under = diagnosis.others.iter().filter(|_| diagnosis.main.kind == Kind::SmallPages);
    let alike = under.chain(diagnosis.causes().filter(|cause| cause.kind == diagnosis.main.kind));
    let mut seen = BTreeSet::<&Arc<str>>::new();
    alike.flat_map(|cause| &cause.hotspot.data).filter(|name| seen.insert(name)).cloned().collect()
}

pub fn title(row: &DiagnosisRow) -> String {
    let data: Vec<Arc<str>> = data(&row.diagnosis);
    let Diagnosis { main, others } = &row.diagnosis;
    let mut title: String = headline(main.kind, &data);
    if let Evidence::PageFaults(faults) = &main.evidence {
        let rate = faults.faults_per_s.map(|rate| format!("{} a second", roughly(rate)));
        let facts = Vec::from_iter(data.iter().take(1).map(|name| name.to_string()).chain(rate));
        title = match (faults.origin, &faults.faulting) {
            (Origin::Released, None) => format!("calls that map and release memory ({})", data.join(", ")),
            _ => format!("{} {} ({})", name(main.kind), causes::fault_origin(faults), facts.join(", ")),
        };
    } else if let (Kind::SmallPages, [misses, ..]) = (main.kind, others.as_slice()) {
        title = format!("{} under {}", name(main.kind), misses.hotspot.data.join(", "));
    }
    title.extend(main.footprint().map(|own| format!(" ({})", causes::footprint(own))));
    if let Some((line, accesses)) = &row.line {
        let is_new = |mapping: &String| !data.iter().take(MAX_NAMES).any(|name| name.starts_with(mapping));
        let mapping = line.backing.as_ref().map(Backing::name).filter(is_new);
        title += &format!(" ({})", Vec::from_iter(mapping.into_iter().chain([users(accesses)])).join(", "));
    }
    plain(&title)
}

/// The title, with the ceiling at the right end of its first line.
pub fn heading(row: &DiagnosisRow, width: usize) -> Vec<String> {
    let Some(ceiling) = ceiling(&row.diagnosis) else { return wrap(&title(row), width) };
    let room: usize = width.saturating_sub(ceiling.len());
    let mut lines: Vec<String> = wrap(&title(row), room.saturating_sub(2));
    let gap: String = " ".repeat(room.saturating_sub(lines[0].width()).max(1));
    lines[0].extend([gap, ceiling]);
    lines
}

pub fn evidence(DiagnosisRow { diagnosis, line, .. }: &DiagnosisRow) -> String {
    let mut said: Vec<String> = sentences(&diagnosis.main, line.as_ref().map(|(line, _)| line));
    for Cause { kind, hotspot, .. } in
        diagnosis.disjoint_causes().filter(|own| own.kind != diagnosis.main.kind)
    {
        let (share, what) = (percent(hotspot.share), headline(*kind, &hotspot.data));
        said.push(format!("{share} of the time is on a second cause in the same line: {what}."));
    }
    said.join(" ")
}

/// Causes whose fixes differ only in the function to change have them once.
pub fn advice(DiagnosisRow { diagnosis, advice, .. }: &DiagnosisRow) -> String {
    let (mut said, reader) = (Vec::<String>::new(), advice.setting.as_ref().map(|setting| setting.reader));
    for (number, (cause, fixes)) in diagnosis.causes().zip(&advice.fixes).enumerate() {
        let is_alike = |other: &Vec<Fix>| other.iter().map(discriminant).eq(fixes.iter().map(discriminant));
        if matches!(fixes.first(), Some(Fix::Separate(_))) || !advice.fixes[..number].iter().any(is_alike) {
            if number > 0 {
                said.push(format!("As for the {}:", headline(cause.kind, &cause.hotspot.data)));
            }
            said.extend(fixes.iter().map(|own| fix(own, reader)));
        }
    }
    if diagnosis.main.kind.is_sharing() {
        let change: &str = if diagnosis.main.kind == Kind::FalseSharing { "padding" } else { "a fix" };
        said.push(format!("The share is where time lands, not a cost: {change} may gain nothing."));
    }
    said.join(" ")
}

/// What follows the advice: each variable to set, on a line of its own.
pub fn setting(row: &DiagnosisRow) -> Vec<String> {
    let Some(setting) = &row.advice.setting else { return Vec::new() };
    let extended = setting.variables.iter().filter(|own| own.extends);
    let notes = extended.map(|own| format!("# {} is set already: add this to what it has.", own.name));
    advice::assignments(setting).into_iter().chain(notes).collect()
}

/// The command that measures its gain, if `try` can. The profiled one serves only if it ended by itself.
pub fn how_to_measure(row: &DiagnosisRow, report: &Report<impl Rows>, width: usize) -> Vec<String> {
    const START: &str = "To measure the gain: physaddr try --";
    if !row.can_be_tried() {
        return Vec::new();
    }
    let Some(command) = report.command.as_ref().filter(|own| own.is_target && own.exit_status.is_some())
    else {
        return wrap(&format!("{START} COMMAND, which starts the program and ends"), width);
    };
    let mut lines: Vec<String> = vec![START.to_owned()];
    for word in command.argv.iter().map(|word| shlex::try_quote(word).unwrap_or(word.into())) {
        let last: usize = lines.len() - 1;
        if lines[last].width() + word.width() + " \\ ".len() <= width {
            lines[last] += &format!(" {word}");
        } else {
            lines[last] += " \\";
            lines.push(format!("  {word}"));
        }
    }
    let is_pasteable = |line: &String| line.width() <= width && !line.contains(is_unsafe);
    if lines.len() <= MAX_LINES_OF_COMMAND && lines.iter().all(is_pasteable) {
        lines
    } else {
        wrap(&format!("{START} COMMAND"), width)
    }
}

/// Who contends for the data. Its headings are empty.
pub fn code(row: &DiagnosisRow, report: &Report<impl Rows>) -> Grid {
    match (&row.diagnosis.main.evidence, &row.line) {
        (Evidence::Lock(lock), _) if !lock.callers.is_empty() => detail::callers(&lock.callers),
        (_, Some((_, accesses))) => detail::evidence(accesses, report, false, MAX_ACCESSES).0,
        (Evidence::RemoteMemory(_), None) => {
            let places = distinct(row.diagnosis.main.hotspot.code.iter().map(place), usize::MAX);
            let mut grid = Grid::new(&["~"]);
            places.into_iter().for_each(|text| grid.push([text]));
            grid
        }
        (_, None) => Grid::new(&["~"]),
    }
}

/// All but the title.
pub fn body(row: &DiagnosisRow, report: &Report<impl Rows>, width: usize) -> Vec<String> {
    let inset = |line: &String| format!("  {line}");
    let mut lines: Vec<String> = wrap(&plain(&evidence(row)), width);
    lines.extend(code(row, report).lines(width.saturating_sub(2)).iter().map(inset));
    lines.extend(wrap(&plain(&advice(row)), width));
    lines.extend(setting(row).iter().map(inset));
    if let Some(proposal) = &row.advice.proposal {
        lines.extend(wrap(&layout::heading(proposal), width));
        lines.extend(layout::source(proposal).iter().map(inset));
    }
    lines.extend(how_to_measure(row, report, width));
    lines
}
