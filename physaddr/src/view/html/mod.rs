//! `--format html`: one file with no scripts, which fetches nothing. maud escapes all text.

mod charts;
mod diagnoses;
mod parts;

use std::io::{self, Write};

use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::parts::{byte_map, table, table_row, titles};
use super::grid::{self, Grid};
use super::style::Extras;
use super::text::{or_dash, percent, plain};
use super::{advice, answer, detail, layout, notes, summary};
use crate::analysis::sharing::Verdict;
use crate::model::facts::json_name;
use crate::profile::Profile;
use crate::report::{By, Key, LineRow, Report, Rows};

const MAX_CARDS: usize = 20;
const MAX_EVIDENCE: usize = 24;

pub fn write(
    out: &mut dyn Write,
    profile: &Profile,
    report: &Report<impl Rows>,
    extras: &Extras,
) -> io::Result<()> {
    let rows_by =
        |by: By| extras.other_views.iter().find(|view| view.by == by).map_or(&[][..], |view| &view.rows);
    let hottest: Grid = grid::empty(report);
    let before = html! {
        meta charset="utf-8";
        meta name="viewport" content="width=device-width";
        meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
        title { "physaddr report" }
        style { (PreEscaped(include_str!("report.css"))) }
        h1 { "physaddr report" }
        @if let Some(command) = &report.command { p.faint { (plain(&command.argv.join(" "))) } }
        @for (index, sentence) in answer::of(report).iter().enumerate() {
            @if index == 0 { p { strong { (sentence) } } } @else { p { (sentence) } }
        }
        p.faint { (plain(&summary::measured(report))) }
        p.faint { (plain(&summary::meaning(report))) }
        @for warning in &report.warnings { p.bad { "Warning: " (plain(&notes::warning(warning).message)) } }
        (diagnoses::all(report, &extras.excerpts))
        (contended_lines(report))
        h2 { "Hottest rows" }
    };
    let after = html! {
        @for hint in &report.hints { p.faint { "Hint: " (plain(notes::hint(hint))) } }
        h2 { "Other views" }
        @for view in extras.other_views.iter().filter(|view| view.by != report.by) {
            details open[matches!(view.by, By::Function | By::Type)] {
                summary { "By " (json_name(view.by).replace('-', " ")) }
                (table(&grid::of(view)))
                @for row in &view.rows {
                    @if let Key::Type(own) = &row.key {
                        @if let Some(shape) = &own.layout {
                            pre { (layout::with_heat(shape, &own.fields, report.line_size).lines(usize::MAX).join("\n")) }
                        }
                    }
                }
            }
        }
        (charts::heat_map(&profile.heat).unwrap_or_default())
        div.charts {
            (charts::bars("Page sizes", rows_by(By::PageSize)))
            (charts::bars("NUMA nodes", rows_by(By::Node)))
        }
    };
    // There may be millions of rows, so each is written as it is made.
    write!(out, "{}<html lang=\"en\">{}", DOCTYPE.0, before.0)?;
    writeln!(out, "<div class=\"scroll\"><table>{}", titles(&hottest).0)?;
    grid::rows(report).try_for_each(|cells| writeln!(out, "{}", table_row(&hottest, &cells).0))?;
    writeln!(out, "</table></div>{}</html>", after.0)
}

fn contended_lines(report: &Report<impl Rows>) -> Markup {
    let mut cards: Vec<(f64, LineRow)> = Vec::new();
    let mut add = |share: f64, line: &LineRow| {
        let is_new = cards.iter().all(|(_, other)| !other.is_same_line(line));
        let is_contended = line.verdict.is_finding() || line.verdict == Verdict::TrueSharing;
        if is_contended && is_new && cards.len() < MAX_CARDS {
            cards.push((share, line.clone()));
        }
    };
    report.findings.iter().for_each(|finding| add(finding.hottest_share, &finding.hottest));
    for row in report.rows.each() {
        if let Key::Line(line) = &row.key {
            add(row.share, line);
        }
    }
    html! {
        @if !cards.is_empty() {
            h2 { "Contended lines" }
            p.faint { "One cell for each byte. A capital letter marks a write." }
        }
        @for (share, line) in &cards {
            article {
                h3 { (percent(*share)) " · " (detail::title(line)) }
                p.faint { (or_dash(line.phys)) " · " (detail::facts(line, report.line_size)) }
                (byte_map(line, report.line_size))
                (table(&detail::evidence(&line.accesses, report, false, MAX_EVIDENCE).0))
                @if let Some(seen) = advice::contention(line) { p { (seen) } }
                p { (plain(&advice::for_line(&line.advice).unwrap_or_default())) }
            }
        }
    }
}
