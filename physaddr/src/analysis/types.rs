//! `--by type`: one row for a struct, with the heat of each member. Other data goes by its name or its mapping.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::charges::{Charge, Subject, by_subject, hottest_code};
use super::describe::row_with;
use super::diagnoses::Diagnosis;
use super::report::{Key, Row, TypeField, TypeRow};
use super::sharing::Uses;
use super::sharing::bytes_of;
use crate::model::chunk::ThreadId;
use crate::model::data_name::Step;
use crate::model::layout::Layout;
use crate::profile::Profile;
use crate::profile::line::{LineNumber, Tally};

const MAX_FUNCTIONS: usize = 5;

#[derive(Default)]
struct Heat {
    weight: u64,
    writers: BTreeSet<ThreadId>,
}

/// With a layout, one for each member. Without, those that were sampled.
pub fn fields<'a>(
    profile: &Profile,
    layout: Option<&Layout>,
    charges: impl IntoIterator<Item = &'a Charge<'a>>,
) -> Vec<TypeField> {
    let mut heats = BTreeMap::<Result<usize, Arc<str>>, Heat>::new();
    for charge in charges {
        let field = match (charge.holder(profile), charge.name.as_ref().and_then(|name| name.path.first())) {
            (Some((.., member)), _) => Ok(member),
            (None, Some(Step::Field(name))) => Err(name.clone()),
            _ => continue,
        };
        let heat = heats.entry(field).or_default();
        heat.weight = heat.weight.saturating_add(charge.tally.placed().weight);
        heat.writers
            .extend(charge.key.filter(|key| bytes_of(key, profile.line_size).written).map(|key| key.thread));
    }
    let describe = |name: &Arc<str>, place: Option<(u64, u64)>, heat: Option<&Heat>| {
        let ((offset, size), writers) = (place.unzip(), heat.map_or(0, |heat| heat.writers.len()));
        let share = heat.map_or(0, |heat| heat.weight) as f64 / profile.totals.weight.max(1) as f64;
        TypeField {
            name: name.clone(),
            offset,
            size,
            share,
            written: writers > 0,
            writers,
            is_seen: heat.is_some(),
        }
    };
    match layout {
        Some(layout) => (layout.members.iter().enumerate())
            .map(|(position, member)| {
                describe(&member.name, Some((member.offset, member.size)), heats.get(&Ok(position)))
            })
            .collect(),
        None => heats
            .iter()
            .filter_map(|(field, heat)| Some(describe(field.as_ref().err()?, None, Some(heat))))
            .collect(),
    }
}

fn row(profile: &Profile, subject: &Subject, charges: &[Charge<'_>], diagnoses: &[Diagnosis]) -> Row {
    let id = if let Subject::Struct(id) = subject { Some(*id) } else { None };
    let layout: Option<Arc<Layout>> = id.and_then(|id| profile.tables.layouts.get(&id).cloned());
    let (name, fields) =
        (subject.name(profile, charges[0].name.as_deref()), fields(profile, layout.as_deref(), charges));
    let keys = || charges.iter().filter_map(|charge| charge.key);
    let is_its =
        |diagnosis: &&Diagnosis| id.is_some() && diagnosis.layout.as_ref().map(|(own, _)| own.id()) == id;
    let proposal = diagnoses.iter().filter(is_its).find_map(|diagnosis| diagnosis.proposal.clone());
    let described = TypeRow {
        type_name: (layout.is_some() || !fields.is_empty()).then(|| name.clone()),
        name,
        size: layout.as_ref().map(|layout| layout.size),
        lines: keys()
            .map(|key| key.line)
            .filter(|line| *line != LineNumber::FOLDED)
            .collect::<BTreeSet<_>>()
            .len(),
        processes: keys()
            .map(|key| profile.tables.process_of(key.thread).pid)
            .collect::<BTreeSet<u32>>()
            .len(),
        fields,
        functions: hottest_code(profile, charges, MAX_FUNCTIONS)
            .into_iter()
            .map(|frame| frame.function.unwrap_or(frame.code))
            .collect(),
        proposal: proposal.as_ref().map(|proposal| proposal.fields.clone()),
        proposed_size: proposal.as_ref().map(|proposal| proposal.size),
        proposed_source: proposal
            .as_ref()
            .map(|proposal| proposal.source.iter().map(|(line, _)| format!("{line}\n")).collect()),
        layout,
        whole_proposal: proposal,
    };
    let tally: Tally = charges.iter().map(|charge| charge.tally).sum();
    row_with(profile, tally, tally.preceding, Key::Type(Box::new(described)))
}

/// The hottest `most` rows, and the number of all. With `has_all_samples`, those with no address count too.
pub fn rows(
    profile: &Profile,
    uses: &Uses<'_>,
    has_all_samples: bool,
    diagnoses: &[Diagnosis],
    most: usize,
) -> (Vec<Row>, usize) {
    let addressed = uses.iter().map(|(key, tally)| Charge::of_use(profile, key, tally));
    let groups = by_subject(profile, addressed.chain(Charge::hidden(profile).filter(|_| has_all_samples)));
    let time_of = |charges: &[Charge<'_>]| charges.iter().map(|charge| charge.tally).sum::<Tally>().placed();
    let mut groups: Vec<_> = groups.iter().filter(|(_, charges)| time_of(charges).samples > 0).collect();
    groups.sort_by_cached_key(|(_, charges)| std::cmp::Reverse(time_of(charges).weight));
    (
        groups
            .iter()
            .take(most)
            .map(|(subject, charges)| row(profile, subject, charges, diagnoses))
            .collect(),
        groups.len(),
    )
}
