//! A diagnosis as text, for the table and the live view.

use std::collections::BTreeSet;

use super::grid::{Grid, users};
use super::text::{place, plain, wrap};
use super::{detail, layout};
use crate::analysis::diagnoses::{Diagnosis, Kind};
use crate::analysis::report::{Backing, Key, Report, Row, Rows};
use crate::analysis::sharing::Verdict;

const MAX_NAMES: usize = 4;
const MAX_ACCESSES: usize = 8;

pub fn title(diagnosis: &Diagnosis) -> String {
    let mut names: Vec<&str> = diagnosis.data.iter().take(MAX_NAMES).map(|name| &**name).collect();
    names.extend((diagnosis.data.len() > MAX_NAMES).then_some("…"));
    let link = match diagnosis.kind {
        Kind::FalseSharing | Kind::SmallPages | Kind::RemoteMemory => " in",
        Kind::CacheMisses => " on",
        Kind::HotCounter | Kind::Lock => "",
    };
    let whose = diagnosis.line.as_ref().map(|(line, accesses)| {
        let mapping = line
            .backing
            .as_ref()
            .map(Backing::name)
            .filter(|name| !names.iter().any(|own| own.starts_with(name)));
        let parts: Vec<String> =
            mapping.into_iter().chain([users(&accesses.iter().collect::<Vec<_>>())]).collect();
        format!(" ({})", parts.join(", "))
    });
    plain(&format!("{}{link} {}{}", diagnosis.kind.words(), names.join(", "), whose.unwrap_or_default()))
}

/// Who uses the data. Its headings are empty.
pub fn code(diagnosis: &Diagnosis, report: &Report<impl Rows>) -> Grid {
    match &diagnosis.line {
        _ if !diagnosis.callers.is_empty() => detail::callers(&diagnosis.callers),
        Some((_, accesses)) => detail::evidence(accesses, report, false, MAX_ACCESSES).0,
        None => {
            let (mut grid, mut said) = (Grid::new(&["~"]), BTreeSet::<String>::new());
            diagnosis
                .code
                .iter()
                .map(place)
                .filter(|text| said.insert(text.clone()))
                .for_each(|text| grid.push([text]));
            grid
        }
    }
}

/// All but the title.
pub fn body(diagnosis: &Diagnosis, report: &Report<impl Rows>, width: usize) -> Vec<String> {
    let inset = |line: &String| format!("  {line}");
    let mut lines: Vec<String> = wrap(&plain(&diagnosis.evidence), width);
    lines.extend(code(diagnosis, report).lines(width.saturating_sub(2)).iter().skip(1).map(inset));
    lines.extend(wrap(&plain(&diagnosis.advice), width));
    if let Some(proposal) = &diagnosis.proposal {
        lines.extend(wrap(&layout::heading(proposal), width));
        lines.extend(layout::source(proposal).iter().map(inset));
    }
    lines
}

/// For a report that has none.
pub fn absence(report: &Report<impl Rows>) -> String {
    let is_truly_shared =
        |row: &Row| matches!(&row.key, Key::Line(line) if line.verdict == Verdict::TrueSharing);
    match (report.thinness, report.blindness) {
        (None, _) if report.rows.each().next().is_some_and(|row| is_truly_shared(&row)) => {
            "No diagnosis, but the hottest line is truly shared, by no lock or counter that is known. See #1."
                .to_owned()
        }
        (Some(cause), _) => format!("No diagnosis: {cause}."),
        (None, Some(cause)) => {
            format!("No diagnosis: no cache misses stand out. Sharing could not have shown: {cause}.")
        }
        (None, None) => "No diagnosis: no false sharing, lock, counter or cache misses stand out.".to_owned(),
    }
}
