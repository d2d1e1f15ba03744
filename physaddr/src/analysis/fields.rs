//! The time on each field, over every object that has it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use physaddr_common::abi::Op;

use super::backing::Backing;
use super::names::{data_name, function_or_code};
use super::sharing::{Lines, Verdict};
use super::stalls::{Stalls, Wait};
use crate::model::chunk::SiteId;
use crate::model::data_name::DataName;
use crate::profile::Profile;
use crate::profile::coverage::Time;
use crate::profile::line::{LineNumber, Tally, Use};

/// A field is falsely shared if this much of its use is, since one contended object among many quiet ones matters.
const MIN_PERCENT_OF_CONTENDED_FIELD: u64 = 10;

#[derive(Default)]
pub struct Field<'a> {
    pub name: Arc<str>,
    pub is_named: bool,
    pub tally: Tally,
    pub unaddressed: Time,
    pub wait: Wait,
    pub uses: Vec<(&'a Use, &'a Tally)>,
    pub lines: BTreeSet<LineNumber>,
    times_seen: BTreeMap<Verdict, u64>,
}

impl Field<'_> {
    pub fn verdict(&self) -> Verdict {
        let finding = self.times_seen.iter().find(|(verdict, times_seen)| {
            verdict.is_finding()
                && **times_seen * 100 >= self.tally.times_seen * MIN_PERCENT_OF_CONTENDED_FIELD
        });
        // Some of its lines may be only read, but then the field is not.
        let is_written = self.uses.iter().any(|(key, _)| matches!(key.op, Op::Write | Op::Atomic));
        let possible =
            self.times_seen.iter().filter(|(verdict, _)| !is_written || **verdict != Verdict::ReadOnly);
        finding
            .or_else(|| possible.max_by_key(|(_, times_seen)| **times_seen))
            .map_or(Verdict::Unknown, |(verdict, _)| *verdict)
    }

    pub fn weight(&self) -> u64 {
        self.tally.weight.saturating_add(self.unaddressed.weight)
    }
}

/// A row's name, and whether that is the data's own.
type RowName = (Arc<str>, bool);

/// Unnamed data goes by its mapping and by the function that uses it, which stay the same between runs.
fn unnamed(profile: &Profile, site: SiteId, place: Option<Backing>) -> RowName {
    let place = place.map(|backing| Backing { inode: None, offset: None, ..backing });
    let function = function_or_code(&profile.tables.site_names[site].frame);
    (format!("{} in {function}", Backing::label(place.as_ref())).into(), false)
}

fn named(name: &Arc<DataName>) -> RowName {
    (name.without_indices().to_string().into(), true)
}

pub fn name_of(profile: &Profile, key: &Use) -> RowName {
    data_name(profile, key)
        .map_or_else(|| unnamed(profile, key.site, Backing::around(profile, key, 1)), named)
}

type Fields<'a> = BTreeMap<Arc<str>, Field<'a>>;

fn entry<'a, 'b>(fields: &'b mut Fields<'a>, (name, is_named): RowName) -> &'b mut Field<'a> {
    fields.entry(name.clone()).or_insert_with(|| Field { name, is_named, ..Field::default() })
}

/// Samples with no address go to the field that their instruction was seen on, or else that its types name.
fn add_unaddressed<'a>(profile: &Profile, lines: &Lines<'a>, stalls: &Stalls<'_>, fields: &mut Fields<'a>) {
    let sites = profile.coverage.sites.iter().filter(|(_, site)| site.unaddressed.samples > 0);
    let mut seen: BTreeMap<SiteId, BTreeSet<RowName>> = sites.map(|(id, _)| (*id, BTreeSet::new())).collect();
    for (key, _) in lines.uses.iter().filter(|(key, _)| key.line != LineNumber::FOLDED) {
        seen.entry(key.site).and_modify(|names| _ = names.insert(name_of(profile, key)));
    }
    for (site, mut names) in seen {
        let name = match names.pop_first() {
            Some(only) if names.is_empty() => only,
            _ if let Some(name) = &profile.tables.site_names[site].data => named(name),
            _ => unnamed(profile, site, None),
        };
        let (field, time) = (entry(fields, name), profile.coverage.sites[&site].unaddressed);
        field.unaddressed += time;
        field.wait += stalls.of_site(site, time);
    }
}

/// Hottest first. With `has_all_samples`, those with no address count too.
pub fn of<'a>(
    profile: &Profile,
    lines: &Lines<'a>,
    stalls: &Stalls<'_>,
    has_all_samples: bool,
) -> Vec<Field<'a>> {
    let mut fields = Fields::new();
    for line in &lines.judged {
        for (key, tally) in lines.uses_of(line) {
            let field = entry(&mut fields, name_of(profile, key));
            field.tally += **tally;
            field.wait += stalls.of_own_samples(key, tally);
            field.uses.push((key, tally));
            field.lines.insert(key.line);
            *field.times_seen.entry(line.verdict).or_default() += tally.times_seen;
        }
    }
    if has_all_samples && profile.has_code_of_all_samples() {
        add_unaddressed(profile, lines, stalls, &mut fields);
    }
    fields.retain(|_, field| {
        field.tally.samples + field.unaddressed.samples > 0 || field.verdict().is_finding()
    });
    let mut fields = Vec::from_iter(fields.into_values());
    fields.sort_by_key(|field| std::cmp::Reverse(field.weight()));
    fields
}
