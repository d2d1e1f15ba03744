//! Findings: lines that the same code shares falsely.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use wildmatch::WildMatch;

use super::describe::{backing, line_row, share};
use super::report::{Backing, Finding, Key};
use super::sharing::bytes_of;
use super::sharing::{JudgedLine, Lines};
use super::sides::sides;
use super::thresholds::MIN_PERCENT_OF_CONTESTED_USE;
use crate::model::address::VirtAddr;
use crate::model::chunk::SiteId;
use crate::model::data_name::DataName;
use crate::profile::Profile;
use crate::profile::line::{Bytes, Tally, Use};

/// The name of each contested stretch, or failing that of its place in its mapping.
fn names(profile: &Profile, lines: &Lines<'_>, line: &JudgedLine<'_>) -> Vec<Arc<DataName>> {
    let uses = lines.uses_of(line);
    let fallback = |offset: u8| {
        let place = uses.first().and_then(|(key, _)| {
            backing(
                &profile.tables.mappings[key.mapping],
                VirtAddr(key.virt.align_down(profile.line_size).0 + u64::from(offset)),
            )
        });
        Backing::data_name(place.as_ref()).into()
    };
    sides(profile, line, uses)
        .into_iter()
        .map(|side| side.name.unwrap_or_else(|| fallback(side.offset)))
        .collect()
}

fn contested_writes<'a>(profile: &Profile, lines: &Lines<'a>, line: &JudgedLine<'_>) -> Vec<&'a Use> {
    let is_victim =
        |bytes: Bytes| bytes.written && line.detail.as_ref().is_some_and(|detail| detail.has_victim(bytes));
    // Code that was hardly seen may not be seen at all in the next run. Any number of threads may run it.
    let mut by_site = FxHashMap::<SiteId, u64>::default();
    for (key, tally) in lines.uses_of(line) {
        *by_site.entry(key.site).or_default() += tally.sightings;
    }
    let contested = lines.uses_of(line).iter().filter(|(key, _)| {
        by_site[&key.site] * 100 >= line.tally.sightings * MIN_PERCENT_OF_CONTESTED_USE
            && is_victim(bytes_of(key, profile.line_size))
    });
    contested.map(|(key, _)| *key).collect()
}

pub fn of(profile: &Profile, lines: &Lines<'_>, ignore: &[String]) -> Vec<Finding> {
    let patterns: Vec<WildMatch> = ignore.iter().map(|pattern| WildMatch::new(pattern)).collect();
    let is_ignored = |name: &Arc<DataName>| {
        let forms: [String; 2] = [name.to_string(), name.without_indices().to_string()];
        patterns.iter().any(|pattern| forms.iter().any(|form| pattern.matches(form)))
    };
    let describe = |members: &Vec<usize>| {
        let estimated_handoffs_per_s = lines.estimated_handoffs_per_s(profile, members);
        let members: Vec<&JudgedLine<'_>> = members.iter().map(|position| &lines.judged[*position]).collect();
        let tally: Tally = members.iter().map(|line| line.tally).sum();
        let names: Vec<Vec<Arc<DataName>>> = members.iter().map(|line| names(profile, lines, line)).collect();
        let mut data: Vec<Arc<str>> =
            names.iter().flatten().map(|name| name.without_indices().to_string().into()).collect();
        data.sort();
        data.dedup();
        let writes: Vec<&Use> =
            members.iter().flat_map(|line| contested_writes(profile, lines, line)).collect();
        let hottest = line_row(profile, lines, members[0]);
        Finding {
            verdict: members[0].verdict,
            samples: tally.samples,
            share: share(profile, tally),
            lines: members.len(),
            estimated_handoffs_per_s,
            data,
            advice: if let Key::Line(line) = &hottest.key {
                line.advice.clone().unwrap_or_default()
            } else {
                String::new()
            },
            // Sharing takes two sides, so a line is ignored once at most one of its names is left.
            ignored: names.iter().all(|names| {
                names.iter().any(is_ignored) && names.iter().filter(|name| !is_ignored(name)).count() < 2
            }),
            fields: writes.iter().map(|key| super::fields::name_of(profile, key).0).collect(),
            functions: writes
                .iter()
                .filter_map(|key| profile.tables.site_names[key.site].frame.function.clone())
                .collect(),
            has_unnamed_data: writes.iter().any(|key| super::describe::data_name(profile, key).is_none()),
            hottest,
        }
    };
    lines.findings.iter().map(describe).collect()
}
