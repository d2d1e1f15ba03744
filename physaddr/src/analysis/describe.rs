//! Puts names to a line's uses.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::report::{Access, Backing, Confirmation, Hardware, Key, LineRow, Row};
use super::sharing::{JudgedLine, Lines, Uses};
use super::thresholds::MIN_SIGHTINGS_TO_LEND_NAME;
use super::{advice, callers};
use crate::model::address::VirtAddr;
use crate::model::chunk::{BackingKind, Location, Mapping, SiteId, op_name};
use crate::model::data_name::DataName;
use crate::model::facts::Input;
use crate::model::names::{Frame, is_library};
use crate::profile::Profile;
use crate::profile::coverage::Time;
use crate::profile::line::{LineNumber, Tally, Use};

pub fn row(profile: &Profile, tally: Tally, key: Key) -> Row {
    Row { samples: tally.samples, weight: tally.weight, share: share(profile, tally), unaddressed: None, key }
}

/// A row whose weight also has the time of samples with no address.
pub fn row_with(profile: &Profile, tally: Tally, unaddressed: Time, key: Key) -> Row {
    let whole = Tally { weight: tally.weight.saturating_add(unaddressed.weight), ..tally };
    Row {
        unaddressed: Some(profile.knows_all_code().then_some(unaddressed.samples)),
        ..row(profile, whole, key)
    }
}

pub fn share(profile: &Profile, tally: Tally) -> f64 {
    tally.weight as f64 / profile.totals.weight.max(1) as f64
}

pub fn backing(mapping: &Mapping, virt: VirtAddr) -> Option<Backing> {
    let kind = mapping.kind?;
    let offset = (kind != BackingKind::Kernel).then(|| mapping.offset_of(virt));
    Some(Backing { kind, path: mapping.path.clone(), inode: mapping.file.map(|file| file.inode), offset })
}

/// The global at other bytes of the use's line.
pub fn variable_at_offset(profile: &Profile, key: &Use, offset: u8) -> Option<Location> {
    profile.tables.mappings[key.mapping].variable_at(key.virt.align_down(profile.line_size) + offset.into())
}

/// What the address itself says is better than what a pointer's type does.
fn own_name<'a>(profile: &'a Profile, key: &Use) -> Option<&'a Arc<DataName>> {
    let tables = &profile.tables;
    let variable = tables.mappings[key.mapping]
        .variable_at(key.virt)
        .and_then(|variable| tables.variable_names.get(&variable));
    variable.or(tables.object_names.get(&key.object)).or(tables.site_names[key.site].data.as_ref())
}

/// An access with no name of its own takes the one that the other accesses to the same bytes have.
pub fn data_name(profile: &Profile, key: &Use) -> Option<Arc<DataName>> {
    let bytes = |key: &Use| (key.line.0, (key.virt.0 % profile.line_size) as u8, key.size);
    let gather = || {
        // A colder line, or a frame of the stack, is as likely to hold one thing after another.
        let hot = profile.lines.values().filter(|line| line.sightings >= MIN_SIGHTINGS_TO_LEND_NAME);
        let hot: FxHashSet<LineNumber> = hot.map(|line| line.number).collect();
        let is_in_stack = |key: &Use| profile.tables.mappings[key.mapping].kind == Some(BackingKind::Stack);
        let mut names = FxHashMap::<_, Option<Arc<DataName>>>::default();
        for key in profile.uses.keys().filter(|key| hot.contains(&key.line) && !is_in_stack(key)) {
            if let Some(name) = own_name(profile, key).filter(|name| !name.is_pointee) {
                names.entry(bytes(key)).or_insert_with(|| Some(name.clone())).take_if(|other| other != name);
            }
        }
        names
    };
    let lent = || profile.tables.lent_names.get_or_init(gather).get(&bytes(key))?.clone();
    match own_name(profile, key) {
        // `*word` says less than any field's name.
        Some(own) if own.is_pointee => lent().or_else(|| Some(own.clone())),
        Some(own) => Some(own.clone()),
        None => lent(),
    }
}

/// The first frame of the call that is the user's own, or failing that its last.
pub fn allocating_frame(profile: &Profile, call: SiteId) -> Option<&Frame> {
    let name = (call != SiteId(0)).then(|| &profile.tables.site_names[call])?;
    // These are linked into the program itself, with no source lines.
    let is_allocator = |frame: &Frame| {
        frame
            .function
            .as_deref()
            .is_some_and(|name| ["operator new", "__rust"].iter().any(|start| name.starts_with(start)))
    };
    let frames = || [&name.frame].into_iter().chain(&name.stack);
    frames().find(|frame| !is_library(frame) && !is_allocator(frame)).or(frames().last())
}

/// Busiest first. Uses that differ only in where the page was are one access.
pub fn accesses(profile: &Profile, uses: &Uses<'_>) -> Vec<Access> {
    let mut merged = BTreeMap::<_, (&Use, Tally)>::new();
    for (key, tally) in uses {
        merged
            .entry((
                key.virt,
                key.thread,
                key.site,
                key.allocation,
                key.size,
                key.op as u8,
                data_name(profile, key).as_deref().map(DataName::to_string),
            ))
            .or_insert((key, Tally::default()))
            .1 += **tally;
    }
    let tables = &profile.tables;
    let describe = |(key, tally): (&Use, Tally)| {
        let (thread, process, name) =
            (&tables.threads[key.thread], tables.process_of(key.thread), &tables.site_names[key.site]);
        Access {
            pid: process.pid,
            tid: thread.tid,
            comm: thread.comm.clone(),
            container: process.container.clone(),
            virt: key.virt,
            line_offset: key.virt.0 % profile.line_size,
            size: Some(key.size).filter(|size| *size != 0),
            op: op_name(key.op),
            samples: tally.samples,
            sightings: tally.sightings,
            weight: tally.weight,
            data: data_name(profile, key),
            frame: name.frame.clone(),
            inlined: name.inlined.clone(),
            stack: callers::stack_of(profile, key),
            allocation: allocating_frame(profile, key.allocation).cloned(),
            is_foreign: name.frame.file.is_none() || callers::is_in_library(profile, key.site),
        }
    };
    let mut accesses: Vec<Access> = merged.into_values().map(describe).collect();
    accesses.sort_by_key(|access| std::cmp::Reverse((access.weight, access.sightings)));
    accesses
}

pub fn line_row(profile: &Profile, lines: &Lines<'_>, judged: &JudgedLine<'_>) -> Row {
    let (machine, line, uses) = (&profile.run.machine, judged.line, lines.uses_of(judged));
    let node = line.phys.and_then(|phys| machine.node_of(phys));
    let confirmation =
        judged.detail.as_ref().and_then(|detail| detail.confirmed).zip(profile.handoffs.get(&line.number));
    let confirmation = confirmation.map(|(confirmed, handoffs)| {
        let armed_ns = if handoffs.armed_ns == 0 { profile.duration_ns } else { handoffs.armed_ns };
        Confirmation {
            confirmed,
            handoffs_per_s: ((handoffs.disjoint + handoffs.overlapping) as f64 * 1e9
                / armed_ns.max(1) as f64)
                .round(),
        }
    });
    let hardware = profile.cache_levels.get(&line.number).map(|cache_levels| Hardware {
        hitm: cache_levels.hitm,
        levels: cache_levels.levels.iter().map(|(level, samples)| (level.name(), *samples)).collect(),
        latency_cycles: (cache_levels.timed > 0)
            .then(|| cache_levels.latency as f64 / cache_levels.timed as f64),
        latency_total_cycles: cache_levels.latency,
        pmu_unverified: profile.input != Input::PerfData,
    });
    let busiest = uses
        .iter()
        .max_by_key(|(key, tally)| (profile.tables.mappings[key.mapping].kind.is_some(), tally.sightings));
    let described = LineRow {
        phys: line.phys,
        page_size: line.page_size,
        node,
        memory: line.phys.and_then(|phys| machine.memory_of(phys)),
        tier: machine.tier_of(node),
        moved: line.moved,
        verdict: judged.verdict,
        verdict_reason: judged.reason,
        advice: advice::for_line(profile, judged, uses),
        backing: busiest.and_then(|(key, _)| {
            backing(&profile.tables.mappings[key.mapping], key.virt.align_down(profile.line_size))
        }),
        contention: super::sharing::summary(profile, line, uses),
        confirmation,
        hardware,
        accesses: accesses(profile, uses),
    };
    row(profile, judged.tally, Key::Line(Box::new(described)))
}
