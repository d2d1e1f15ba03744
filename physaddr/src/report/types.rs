//! `--by type`: one row for a struct, with the heat of each member. Other data goes by its name or its mapping.

use std::collections::BTreeSet;

use super::findings::DiagnosisRow;
use super::rows::{Key, Row, RowFootprint, TypeProposal, TypeRow};
use crate::analysis::footprint;
use crate::analysis::names::function_or_code;
use crate::analysis::samples::{DataGroup, DataSamples, grouped, hottest_code, member_heat, total};
use crate::analysis::sharing::Uses;
use crate::analysis::stalls::Stalls;
use crate::profile::Profile;
use crate::profile::line::LineNumber;

const MAX_FUNCTIONS: usize = 5;

fn row(profile: &Profile, group: &DataGroup, parts: &[DataSamples<'_>], diagnoses: &[DiagnosisRow]) -> Row {
    let layout = group.layout(profile).cloned();
    let (name, fields) = (group.name(profile, parts), member_heat(profile, layout.as_deref(), parts));
    let keys = || parts.iter().filter_map(|part| part.key);
    let lines: BTreeSet<LineNumber> =
        keys().map(|key| key.line).filter(|line| *line != LineNumber::FOLDED).collect();
    let pids: BTreeSet<u32> = keys().map(|key| profile.tables.process_of(key.thread).pid).collect();
    let mut proposals = diagnoses.iter().filter_map(|row| row.advice.proposal.as_ref());
    let code = hottest_code(profile, parts, MAX_FUNCTIONS);
    let described = TypeRow {
        type_name: (layout.is_some() || !fields.is_empty()).then(|| name.clone()),
        name,
        size: layout.as_ref().map(|layout| layout.size),
        lines: lines.len(),
        processes: pids.len(),
        footprint: RowFootprint(footprint::of(profile, parts)),
        fields,
        functions: code.iter().map(function_or_code).cloned().collect(),
        proposal: TypeProposal(proposals.find(|own| DataGroup::Struct(own.layout.id()) == *group).cloned()),
        layout,
    };
    Row::with_unaddressed(profile, total(parts), total(parts).preceding, Key::Type(Box::new(described)))
}

/// With `has_all_samples`, those with no address count too.
pub fn rows(
    profile: &Profile,
    stalls: &Stalls<'_>,
    uses: &Uses<'_>,
    has_all_samples: bool,
    diagnoses: &[DiagnosisRow],
) -> Vec<Row> {
    let others = if has_all_samples { DataSamples::without_address(profile) } else { Vec::new() };
    let mut groups =
        grouped(profile, uses.iter().map(|entry| DataSamples::of_use(profile, entry)).chain(others));
    groups.retain(|_, parts| total(&*parts).placed().samples > 0);
    groups
        .iter()
        .map(|(group, parts)| row(profile, group, parts, diagnoses).with_wait(stalls, stalls.of_parts(parts)))
        .collect()
}
