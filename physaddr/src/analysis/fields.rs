//! `--by field`: one row for a field, over every object that has it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use physaddr_common::abi::Op;

use super::describe::{accesses, backing, data_name, row_with};
use super::report::{Backing, FieldRow, Key, Row};
use super::sharing::Verdict;
use super::sharing::{JudgedLine, Lines};
use super::thresholds::MIN_PERCENT_OF_CONTESTED_FIELD;
use crate::model::chunk::SiteId;
use crate::profile::Profile;
use crate::profile::coverage::Time;
use crate::profile::line::{LineNumber, Tally, Use};

/// A field of a million objects would otherwise list a million accesses.
const MAX_ACCESSES: usize = 1000;

#[derive(Default)]
pub struct Field<'a> {
    pub name: Arc<str>,
    is_named: bool,
    pub tally: Tally,
    pub unaddressed: Time,
    uses: Vec<(&'a Use, &'a Tally)>,
    lines: BTreeSet<LineNumber>,
    sightings: BTreeMap<Verdict, u64>,
}

impl Field<'_> {
    /// A finding shows even if most of the field's objects are not contested.
    pub fn verdict(&self) -> Verdict {
        let finding = self.sightings.iter().find(|(verdict, sightings)| {
            verdict.is_finding() && **sightings * 100 >= self.tally.sightings * MIN_PERCENT_OF_CONTESTED_FIELD
        });
        // Some of its lines may be only read, but then the field is not.
        let is_written = self.uses.iter().any(|(key, _)| matches!(key.op, Op::Write | Op::Atomic));
        let possible =
            self.sightings.iter().filter(|(verdict, _)| !is_written || **verdict != Verdict::ReadOnly);
        finding
            .or_else(|| possible.max_by_key(|(_, sightings)| **sightings))
            .map_or(Verdict::Unknown, |(verdict, _)| *verdict)
    }

    pub fn weight(&self) -> u64 {
        self.tally.weight.saturating_add(self.unaddressed.weight)
    }

    pub fn row(mut self, profile: &Profile) -> Row {
        let verdict = self.verdict();
        self.uses.sort_by_key(|(_, tally)| std::cmp::Reverse((tally.weight, tally.sightings)));
        self.uses.truncate(MAX_ACCESSES);
        let data = self.is_named.then(|| self.name.clone());
        let field = FieldRow {
            data,
            name: self.name,
            lines: self.lines.len(),
            verdict,
            accesses: accesses(profile, &self.uses),
        };
        row_with(profile, self.tally, self.unaddressed, Key::Field(field))
    }
}

/// Unnamed data goes by its kind of mapping and by the function that uses it, which hold between runs.
fn name_by_use(profile: &Profile, site: SiteId, place: Option<Backing>) -> Arc<str> {
    let frame = &profile.tables.site_names[site].frame;
    let place = place.map(|backing| Backing { inode: None, offset: None, ..backing });
    format!("{} in {}", Backing::label(place.as_ref()), frame.function.as_ref().unwrap_or(&frame.code)).into()
}

/// The name of the use's row, and whether that is the data's own.
pub fn name_of(profile: &Profile, key: &Use) -> (Arc<str>, bool) {
    let by_use = || name_by_use(profile, key.site, backing(&profile.tables.mappings[key.mapping], key.virt));
    data_name(profile, key)
        .map_or_else(|| (by_use(), false), |name| (name.without_indices().to_string().into(), true))
}

/// Samples with no address go to the field that their instruction was seen on, or else that its types name.
fn add_unaddressed<'a>(profile: &Profile, lines: &Lines<'a>, fields: &mut BTreeMap<Arc<str>, Field<'a>>) {
    let sites = profile.coverage.sites.iter().filter(|(_, site)| site.unaddressed.samples > 0);
    let mut seen: BTreeMap<SiteId, BTreeSet<(Arc<str>, bool)>> =
        sites.map(|(id, _)| (*id, BTreeSet::new())).collect();
    for (key, _) in lines.uses.iter().filter(|(key, _)| key.line != LineNumber::FOLDED) {
        seen.entry(key.site).and_modify(|names| _ = names.insert(name_of(profile, key)));
    }
    for (site, mut names) in seen {
        let by_type = profile.tables.site_names[site]
            .data
            .as_ref()
            .map(|name| (name.without_indices().to_string().into(), true));
        let (name, is_named) = (names.pop_first().filter(|_| names.is_empty()).or(by_type))
            .unwrap_or_else(|| (name_by_use(profile, site, None), false));
        let field =
            fields.entry(name.clone()).or_insert_with(|| Field { name, is_named, ..Field::default() });
        field.unaddressed += profile.coverage.sites[&site].unaddressed;
    }
}

/// Hottest first. With `has_all_samples`, those with no address count too.
pub fn of<'a>(profile: &Profile, lines: &Lines<'a>, has_all_samples: bool) -> Vec<Field<'a>> {
    let mut fields = BTreeMap::<Arc<str>, Field<'a>>::new();
    let mut add = |line: &JudgedLine<'_>, key: &'a Use, tally: &'a Tally| {
        let (name, is_named) = name_of(profile, key);
        let field =
            fields.entry(name.clone()).or_insert_with(|| Field { name, is_named, ..Field::default() });
        field.tally += *tally;
        field.uses.push((key, tally));
        field.lines.insert(key.line);
        *field.sightings.entry(line.verdict).or_default() += tally.sightings;
    };
    for line in &lines.judged {
        lines.uses_of(line).iter().for_each(|(key, tally)| add(line, key, tally));
    }
    if has_all_samples && profile.knows_all_code() {
        add_unaddressed(profile, lines, &mut fields);
    }
    let mut fields: Vec<Field<'a>> = fields
        .into_values()
        .filter(|field| field.tally.samples + field.unaddressed.samples > 0 || field.verdict().is_finding())
        .collect();
    fields.sort_by_key(|field| std::cmp::Reverse(field.weight()));
    fields
}
