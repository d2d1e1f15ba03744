//! The data of a finding, which is a set of lines that the same code shares falsely, and whether `--ignore` covers it.

use std::collections::BTreeSet;
use std::sync::Arc;

use wildmatch::WildMatch;

use super::backing::{Backing, backing};
use super::ranges::{ContendedRange, contended_ranges};
use super::sharing::{JudgedLine, Lines};
use crate::model::address::VirtAddr;
use crate::model::data_name::DataName;
use crate::profile::Profile;

pub fn is_ignored(ignore: &[String], name: &str) -> bool {
    ignore.iter().any(|pattern| WildMatch::new(pattern).matches(name))
}

fn spellings(name: &DataName) -> [String; 2] {
    [name.without_indices().to_string(), name.to_string()]
}

/// The globs that match no data of any finding of the runs, and none of the other names.
pub fn unmatched_globs<'a>(
    ignore: &[String],
    runs: &[(&Profile, &Lines<'_>)],
    other_names: impl Iterator<Item = &'a Arc<str>>,
) -> Vec<String> {
    let mut left: Vec<String> = ignore.to_vec();
    let mut strike = |name: &str| left.retain(|glob| !WildMatch::new(glob).matches(name));
    other_names.for_each(|name| strike(name));
    for (profile, lines) in runs.iter().filter(|_| !ignore.is_empty()) {
        let data = all(lines).flatten().flat_map(|line| names(profile, lines, line));
        data.flat_map(|name| spellings(&name)).for_each(|name| strike(&name));
    }
    left
}

/// The name of each contended range, or failing that of its place in its mapping.
fn names(profile: &Profile, lines: &Lines<'_>, line: &JudgedLine<'_>) -> Vec<Arc<DataName>> {
    let uses = lines.uses_of(line);
    let place = |offset: u8| {
        let (key, _) = uses.first()?;
        let virt: VirtAddr = key.virt.align_down(profile.line_size) + offset.into();
        backing(&profile.tables.mappings[key.mapping], virt)
    };
    let name = |range: ContendedRange| {
        range.name.unwrap_or_else(|| Backing::data_name(place(range.offset).as_ref()).into())
    };
    contended_ranges(profile, line, uses).into_iter().map(name).collect()
}

/// The names of the contended data on the finding's lines, and whether `ignore` covers every line.
pub fn data_of(
    profile: &Profile,
    lines: &Lines<'_>,
    finding: &[&JudgedLine<'_>],
    ignore: &[String],
) -> (Vec<Arc<str>>, bool) {
    let (mut data, mut is_covered) = (BTreeSet::<Arc<str>>::new(), true);
    for line in finding {
        let names = names(profile, lines, line);
        let mut left: usize = names.len();
        for name in &names {
            left -= usize::from(spellings(name).iter().any(|own| is_ignored(ignore, own)));
            data.insert(name.without_indices().to_string().into());
        }
        // Sharing takes two ranges, so a line is covered once at most one of its names is left.
        is_covered &= left < names.len() && left < 2;
    }
    (data.into_iter().collect(), is_covered)
}

/// The lines of each finding, hottest first.
pub fn all<'a, 'b>(lines: &'b Lines<'a>) -> impl Iterator<Item = Vec<&'b JudgedLine<'a>>> {
    lines.findings.iter().map(|positions| positions.iter().map(|at| &lines.judged[*at]).collect())
}
