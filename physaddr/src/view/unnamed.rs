//! Why the hottest lines that have no name have none, for `-v`.

use super::text::distinct;
use crate::analysis::backing::Backing;
use crate::analysis::names::data_name;
use crate::analysis::sharing::Lines;
use crate::profile::Profile;
use crate::profile::line::Use;
use crate::report::{By, Query};

const MAX_LINES: usize = 20;
/// Of each line, the busiest.
const MAX_SITES: usize = 3;

/// Lines of text: a heading for each cache line, and under it what was tried.
pub fn explain(profile: &Profile, lines: &Lines<'_>, query: &Query) -> Vec<String> {
    let shown = if matches!(query.by, By::Line | By::Field) { query.limit().min(MAX_LINES) } else { 0 };
    let (tables, mut text) = (&profile.tables, Vec::new());
    for (rank, line) in (1..).zip(query.chosen(lines).into_iter().take(shown)) {
        let mut uses = lines.uses_of(line).to_vec();
        uses.sort_by_key(|(_, tally)| std::cmp::Reverse((tally.weight, tally.times_seen)));
        let has_name = uses.iter().any(|(key, _)| data_name(profile, key).is_some());
        let (Some((busiest, _)), false) = (uses.first(), has_name) else { continue };
        let place = Backing::around(profile, busiest, profile.line_size);
        text.push(format!("line {rank}, {}, has no name", Backing::label(place.as_ref())));
        text.push(format!("  by its address: {}", by_address(profile, busiest)));
        for site in distinct(uses.iter().map(|(key, _)| key.site), MAX_SITES) {
            let name = &tables.site_names[site];
            let reasons = name.why_unnamed.as_deref().unwrap_or("the input does not say why");
            text.push(format!("  by the access at {}: {reasons}", name.frame.code));
        }
    }
    text
}

fn by_address(profile: &Profile, key: &Use) -> String {
    let mapping = &profile.tables.mappings[key.mapping];
    match mapping.variable_at(key.virt) {
        Some(variable) => format!(
            "no symbol of {} covers {}",
            profile.tables.binaries[variable.binary].path, variable.address
        ),
        None if mapping.kind.is_none() => "its mapping is not known".to_owned(),
        None => "it is not among the globals of a binary that could be read".to_owned(),
    }
}
