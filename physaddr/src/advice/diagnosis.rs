//! The fixes for each diagnosis, and one new layout for each struct that any of them would change.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::layout::Proposal;
use super::line::LineAdvice;
use super::owner::{Owner, owner_of};
use super::struct_change::StructChange;
use crate::analysis::diagnoses::{Cause, Diagnosis, Evidence, Kind};
use crate::analysis::huge_pages::HugePages;
use crate::analysis::placement::Remote;
use crate::analysis::sharing::Lines;
use crate::model::layout::{Language, LayoutId};
use crate::model::names::Idiom;
use crate::profile::Profile;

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
    /// Padding may gain nothing, so its gain has to be measured.
    MeasurePadding,
    DoNotPad,
    FewerSystemCalls,
    /// These three have the function to change, if that is known.
    BatchOrShardLock(Option<Arc<str>>),
    BorrowPointer(Option<Arc<str>>),
    CountPerThread(Option<Arc<str>>),
    SnapshotOrShardLock,
    MeasureWaits,
    MoveBeside {
        first: Arc<str>,
        others: Vec<Arc<str>>,
    },
    OrderChain,
    DenseArray,
    ShrinkOrPrefetch,
    UseHugePages(HugePages),
    AlsoUseHugePages(HugePages),
    MoveToNode(Remote),
}

#[derive(Clone, Debug, Default)]
pub struct Advice {
    /// For each of the diagnosis's causes, in their order.
    pub fixes: Vec<Vec<Fix>>,
    pub proposal: Option<Proposal>,
}

/// `change` is what the diagnoses together ask of the cause's struct, if this cause asks anything.
fn fixes(profile: &Profile, lines: &Lines<'_>, cause: &Cause, change: Option<&StructChange>) -> Vec<Fix> {
    let hotspot = &cause.hotspot;
    let function: Option<Arc<str>> = hotspot.code.first().and_then(|frame| frame.function.clone());
    let mut fixes: Vec<Fix> = Vec::new();
    match &cause.evidence {
        Evidence::FalseSharing => {
            let line = hotspot.hottest_line(lines);
            fixes.extend(line.map(|line| Fix::Separate(LineAdvice::of(profile, line, lines.uses_of(line)))));
        }
        Evidence::Lock(_) | Evidence::HotCounter(_) if hotspot.is_in_kernel => {
            fixes.push(Fix::FewerSystemCalls)
        }
        Evidence::Lock(lock) if lock.has_only_readers => fixes.push(Fix::SnapshotOrShardLock),
        Evidence::Lock(lock) => {
            fixes.extend(lock.is_truly_shared.then_some(Fix::DoNotPad));
            fixes.push(Fix::BatchOrShardLock(if lock.callers.is_empty() { None } else { function }));
            fixes.extend((!profile.run.times_waits).then_some(Fix::MeasureWaits));
        }
        Evidence::HotCounter(counter) if counter.is_reference_count => {
            fixes.push(Fix::BorrowPointer(function))
        }
        Evidence::HotCounter(_) => fixes.extend([Fix::DoNotPad, Fix::CountPerThread(function)]),
        Evidence::CacheMisses(misses) => {
            if let (Some(change), Some((layout, _))) = (change, &hotspot.layout) {
                let kept = misses.used_together.iter().filter(|member| change.together.contains(member));
                let names: Vec<Arc<str>> = kept.map(|member| layout.members[*member].name.clone()).collect();
                if let [first, others @ ..] = names.as_slice()
                    && !others.is_empty()
                {
                    fixes.push(Fix::MoveBeside { first: first.clone(), others: others.to_vec() });
                }
            }
            fixes.push(match misses.idiom {
                Some(Idiom::Chain) => Fix::OrderChain,
                Some(Idiom::Stride(_)) => Fix::DenseArray,
                _ => Fix::ShrinkOrPrefetch,
            });
            fixes.extend(misses.huge_pages.map(Fix::AlsoUseHugePages));
        }
        Evidence::SmallPages(pages) => fixes.push(Fix::UseHugePages(pages.huge_pages)),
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
        Evidence::CacheMisses(misses) if !misses.used_together.is_empty() => {
            let (layout, _) = cause.hotspot.layout.as_ref()?;
            let change = StructChange { together: misses.used_together.clone(), ..StructChange::default() };
            // The JVM picks its own order of fields.
            let can_reorder = layout.language != Language::Java;
            (can_reorder && owner_of(&layout.name, Some(layout), None) == Owner::User)
                .then(|| (layout.id(), change))
        }
        _ => None,
    }
}

/// What else it takes for padding to have its effect on the cause's data.
fn requirement(profile: &Profile, cause: &Cause, proposal: &Proposal) -> Option<Fix> {
    let is_global = cause.hotspot.uses.iter().all(|key| profile.tables.mappings[key.mapping].image.is_some());
    match proposal.layout.language {
        Language::C if !is_global => Some(Fix::AllocateAligned),
        Language::Java => Some(Fix::EnableContended),
        _ => None,
    }
}

/// One for each diagnosis. A struct's proposal serves them all, and goes with the first that needs it.
pub fn for_all(profile: &Profile, lines: &Lines<'_>, diagnoses: &[Diagnosis]) -> Vec<Advice> {
    let leading = diagnoses.iter().take(MAX_PROPOSALS).flat_map(Diagnosis::causes);
    let changes: Vec<Option<(LayoutId, StructChange)>> =
        leading.map(|cause| struct_change(profile, lines, cause)).collect();
    let mut by_struct = BTreeMap::<LayoutId, Vec<&StructChange>>::new();
    changes.iter().flatten().for_each(|(id, change)| by_struct.entry(*id).or_default().push(change));
    let (mut structs, mut proposed) =
        (changes.iter().map(|change| Some(change.as_ref()?.0)), Vec::<LayoutId>::new());
    let advise = |diagnosis: &Diagnosis| {
        let mut advice = Advice::default();
        for cause in diagnosis.causes() {
            let id: Option<LayoutId> = structs.next().flatten();
            let change: Option<StructChange> = id.map(|id| StructChange::merge(&by_struct[&id]));
            let mut fixes = fixes(profile, lines, cause, change.as_ref());
            if let (Some(id), Some(change)) = (id, change)
                && let Some(layout) = profile.tables.layouts.get(&id)
                && let Some(proposal) = Proposal::new(layout, change, profile.line_size)
            {
                fixes.extend(requirement(profile, cause, &proposal));
                if !proposed.contains(&id) && advice.proposal.is_none() {
                    proposed.push(id);
                    advice.proposal = Some(proposal);
                } else if proposed.contains(&id)
                    && advice.proposal.as_ref().is_none_or(|own| own.layout.id() != id)
                {
                    fixes.push(Fix::SeeEarlierLayout);
                }
            }
            if matches!(fixes.first(), Some(Fix::Separate(line)) if line.can_pad()) {
                fixes.push(Fix::MeasurePadding);
            }
            // Where another cause is false sharing, padding does help the line.
            if diagnosis.causes().any(|cause| cause.kind == Kind::FalseSharing) {
                fixes.retain(|fix| *fix != Fix::DoNotPad);
            }
            advice.fixes.push(fixes);
        }
        advice
    };
    diagnoses.iter().map(advise).collect()
}
