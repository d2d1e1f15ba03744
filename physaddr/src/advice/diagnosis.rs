//! The fixes for each diagnosis, and one new layout for each struct that any of them would change.

use std::sync::Arc;

use super::change::{self, Change};
use super::layout::Proposal;
use super::line::{LineAdvice, Separation};
use super::owner::{Owner, owner_of};
use super::struct_change::StructChange;
use crate::analysis::diagnoses::hotspot::Hotspot;
use crate::analysis::diagnoses::{Cause, Diagnosis, Evidence, Kind};
use crate::analysis::huge_pages::HugePages;
use crate::analysis::names::{binary_of, data_name};
use crate::analysis::placement::Remote;
use crate::analysis::sharing::Lines;
use crate::model::chunk::SiteId;
use crate::model::layout::{Language, LayoutId};
use crate::profile::Profile;
use crate::profile::line::Use;
use crate::runtime::script::is_interpreters_binary;
use crate::runtime::settings::Setting;

/// Later diagnoses get no layout, since each takes a pass over the profile.
const MAX_PROPOSALS: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub enum Fix {
    Separate(LineAdvice),
    /// A C struct on the heap is aligned only if its allocation is.
    AllocateAligned,
    EnableContended,
    /// An earlier diagnosis has the struct's layout.
    SeeEarlierLayout,
    DoNotPad,
    FewerSystemCalls,
    /// These four have the function to change, if that is known.
    BatchOrShardLock(Option<Arc<str>>),
    BorrowPointer(Option<Arc<str>>),
    /// For a script, which cannot borrow.
    ObjectPerThread(Option<Arc<str>>),
    CountPerThread(Option<Arc<str>>),
    SnapshotOrShardLock,
    CopyPerThread,
    /// The data is a runtime's or a standard library's.
    RunLessOften(Option<Arc<str>>),
    MeasureWaits,
    Make(Change),
    UseHugePages(HugePages),
    MoveToNode(Remote),
}

#[derive(Clone, Debug)]
pub struct Advice {
    /// For each of the diagnosis's disjoint causes, in their order.
    pub fixes: Vec<Vec<Fix>>,
    pub proposal: Option<Proposal>,
    /// It makes the main cause's change, or one that does as well, with no change to the code.
    pub setting: Option<Setting>,
}

fn setting(cause: &Cause) -> Option<&Setting> {
    match &cause.evidence {
        Evidence::SmallPages(pages) => pages.huge_pages.setting(),
        Evidence::PageFaults(faults) => faults.setting.as_ref(),
        Evidence::Collection(collection) => collection.setting.as_ref(),
        _ => None,
    }
}

fn owner(profile: &Profile, hotspot: &Hotspot) -> Owner {
    let Some(busiest) = &hotspot.busiest else { return Owner::User };
    match &hotspot.layout {
        Some((layout, _)) => owner_of(profile, busiest, &layout.name, Some(layout)),
        None => owner_of(profile, busiest, data_name(profile, busiest).map_or("", |name| &name.root), None),
    }
}

/// `proposal` has what all diagnoses together ask of this one's struct.
fn fixes(profile: &Profile, lines: &Lines<'_>, cause: &Cause, proposal: Option<&Proposal>) -> Vec<Fix> {
    let hotspot = &cause.hotspot;
    let site: Option<SiteId> = hotspot.busiest.map(|key| key.site);
    let is_interpreted: bool =
        site.is_some_and(|site| is_interpreters_binary(&binary_of(profile, site).path));
    // The user cannot change a function of the interpreter.
    let is_users: bool =
        !is_interpreted || site.is_some_and(|site| profile.tables.site_names[site].is_script);
    let function: Option<Arc<str>> =
        if is_users { hotspot.code.first().and_then(|frame| frame.function.clone()) } else { None };
    let mut fixes: Vec<Fix> = Vec::new();
    match &cause.evidence {
        Evidence::FalseSharing => {
            let Some(line) = hotspot.hottest_line(lines) else { return fixes };
            let advice = LineAdvice::of(profile, line, lines.uses_of(line));
            match advice.separation {
                Some(Separation::Impossible(Owner::Kernel)) => return vec![Fix::FewerSystemCalls],
                Some(Separation::Impossible(_)) => return vec![Fix::RunLessOften(function)],
                _ => {}
            }
            fixes.push(Fix::Separate(advice));
            let is_global = |key: &Use| profile.tables.mappings[key.mapping].image.is_some();
            match proposal.map(|proposal| proposal.layout.language) {
                Some(Language::C) if !hotspot.uses.iter().all(is_global) => fixes.push(Fix::AllocateAligned),
                Some(Language::Java) => fixes.push(Fix::EnableContended),
                _ => {}
            }
        }
        Evidence::Lock(_) | Evidence::HotCounter(_) | Evidence::TrueSharing(_) if hotspot.is_in_kernel => {
            fixes.push(Fix::FewerSystemCalls)
        }
        Evidence::Lock(lock) if lock.has_only_readers => fixes.push(Fix::SnapshotOrShardLock),
        Evidence::Lock(lock) => {
            fixes.extend(lock.is_truly_shared.then_some(Fix::DoNotPad));
            fixes.push(Fix::BatchOrShardLock(if lock.callers.is_empty() { None } else { function }));
            fixes.extend((!profile.run.times_waits).then_some(Fix::MeasureWaits));
        }
        Evidence::HotCounter(counter) if counter.is_reference_count => fixes.push(if is_interpreted {
            Fix::ObjectPerThread(function)
        } else {
            Fix::BorrowPointer(function)
        }),
        Evidence::HotCounter(_) => fixes.extend([Fix::DoNotPad, Fix::CountPerThread(function)]),
        Evidence::TrueSharing(_) if owner(profile, hotspot) == Owner::Library => {
            fixes.push(Fix::RunLessOften(function))
        }
        Evidence::TrueSharing(_) => fixes.extend([Fix::DoNotPad, Fix::CopyPerThread]),
        Evidence::CacheMisses(misses) => {
            fixes.push(Fix::Make(change::for_misses(misses, struct_change(profile, lines, cause).is_some())))
        }
        Evidence::SmallPages(pages) => fixes.push(Fix::UseHugePages(pages.huge_pages.clone())),
        Evidence::Split(split) => fixes
            .push(Fix::Make(Change::Align(split.bytes.checked_next_power_of_two().unwrap_or(split.bytes)))),
        Evidence::PageFaults(faults) => fixes.push(Fix::Make(change::for_faults(faults))),
        Evidence::Collection(_) => fixes.push(Fix::Make(Change::AllocateLess)),
        Evidence::RemoteMemory(memory) => fixes.push(Fix::MoveToNode(memory.remote)),
    }
    fixes
}

/// What the cause asks of a struct of the user's own.
fn struct_change(profile: &Profile, lines: &Lines<'_>, cause: &Cause) -> Option<(LayoutId, StructChange)> {
    match &cause.evidence {
        Evidence::FalseSharing => {
            let line = cause.hotspot.hottest_line(lines)?;
            if !LineAdvice::of(profile, line, lines.uses_of(line)).can_pad() {
                return None;
            }
            StructChange::for_line(profile, lines, line)
        }
        Evidence::CacheMisses(misses) if let Some(rearrangement) = &misses.rearrangement => {
            let (layout, _) = cause.hotspot.layout.as_ref()?;
            let change =
                StructChange { together: rearrangement.members().to_vec(), ..StructChange::default() };
            // The JVM picks its own order of fields.
            let can_reorder = layout.language != Language::Java;
            (can_reorder && owner(profile, &cause.hotspot) == Owner::User).then(|| (layout.id(), change))
        }
        _ => None,
    }
}

/// One for each diagnosis. A struct's proposal serves them all, and goes with the first that needs it.
pub fn for_all(profile: &Profile, lines: &Lines<'_>, diagnoses: &[Diagnosis]) -> Vec<Advice> {
    let mut changes: Vec<(usize, (LayoutId, StructChange))> = Vec::new();
    for (number, diagnosis) in diagnoses.iter().enumerate().take(MAX_PROPOSALS) {
        let asked = diagnosis.causes().filter_map(|cause| struct_change(profile, lines, cause));
        changes.extend(asked.map(|change| (number, change)));
    }
    let new_struct = |number: usize| {
        let (_, (id, _)) = changes.iter().find(|(own, _)| *own == number)?;
        let of_struct = || changes.iter().filter(|(_, (other, _))| other == id);
        let change = StructChange::merge(&Vec::from_iter(of_struct().map(|(_, (_, change))| change)));
        let proposal = Proposal::new(profile.tables.layouts.get(id)?, change, profile.line_size)?;
        Some((proposal, of_struct().next()?.0 == number))
    };
    let advise = |(number, diagnosis): (usize, &Diagnosis)| {
        let (mut proposal, is_first) = new_struct(number).unzip();
        let mut all: Vec<Vec<Fix>> = diagnosis
            .disjoint_causes()
            .map(|cause| fixes(profile, lines, cause, proposal.as_ref()))
            .collect();
        // If one cause is false sharing, padding does help the line.
        if diagnosis.causes().any(|cause| cause.kind == Kind::FalseSharing) {
            all.iter_mut().for_each(|fixes| fixes.retain(|fix| *fix != Fix::DoNotPad));
        }
        if is_first == Some(false) && proposal.take().is_some() {
            all[0].push(Fix::SeeEarlierLayout);
        }
        Advice { fixes: all, proposal, setting: setting(&diagnosis.main).cloned() }
    };
    diagnoses.iter().enumerate().map(advise).collect()
}
