//! `--format html`: one file with no scripts, which fetches nothing. maud escapes all text.

mod charts;
mod diagnoses;

use std::borrow::Cow;
use std::io::{self, Write};

use clap::ValueEnum;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::detail::{self, ByteMap, Owner};
use super::grid::{self, Grid};
use super::text::{or_dash, percent, plain};
use super::{Excerpts, layout, summary};
use crate::analysis::report::{By, Key, LineRow, Report, Rows};
use crate::analysis::sharing::Lines;
use crate::analysis::sharing::Verdict;
use crate::analysis::{self, Query};
use crate::model::data_name::DataName;
use crate::model::facts::json_name;
use crate::profile::Profile;

const COLOURS: usize = 6;
const MAX_CARDS: usize = 20;
const MAX_EVIDENCE: usize = 24;
/// One for each letter.
const MAX_LEGEND_ENTRIES: usize = 26;
const SUMMARY_ROWS: usize = 10;

pub fn write(
    out: &mut dyn Write,
    profile: &Profile,
    lines: &Lines<'_>,
    report: &Report<impl Rows>,
    excerpts: &Excerpts,
) -> io::Result<()> {
    let rows_by =
        |by: By, rows: usize| analysis::report_of(profile, lines, &Query { by, rows, ..Query::default() });
    let is_of_use = |by: &By| match by {
        By::Channel => !profile.filter.channel_masks.is_empty(),
        By::Allocation => report.has_allocations,
        _ => true,
    } && *by != report.by;
    let hottest: Grid = grid::empty(report);
    let before = html! {
        meta charset="utf-8";
        meta name="viewport" content="width=device-width";
        meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
        title { "physaddr report" }
        style { (PreEscaped(include_str!("report.css"))) }
        h1 { "physaddr report" }
        @if let Some(command) = &report.command { p.faint { (plain(&command.argv.join(" "))) } }
        p.faint { (plain(&summary::measured(report))) }
        p.faint { (plain(&summary::meaning(report))) }
        @for warning in &report.warnings { p.bad { "Warning: " (plain(&warning.message)) } }
        (diagnoses::all(report, excerpts))
        (contended_lines(report))
        h2 { "Hottest rows" }
    };
    let after = html! {
        @for hint in &report.hints { p.faint { "Hint: " (plain(hint)) } }
        h2 { "Other views" }
        @for by in By::value_variants().iter().copied().filter(is_of_use) {
            @let view = rows_by(by, SUMMARY_ROWS);
            details open[matches!(by, By::Function | By::Type)] {
                summary { "By " (json_name(by).replace('-', " ")) }
                (table(&grid::of(&view)))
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
            (charts::bars("Page sizes", &rows_by(By::PageSize, 0).rows))
            (charts::bars("NUMA nodes", &rows_by(By::Node, 0).rows))
        }
    };
    // There may be millions of rows, so each is written as it is made.
    writeln!(
        out,
        "{}<html lang=\"en\">{}<div class=\"scroll\"><table>{}",
        DOCTYPE.0,
        before.0,
        titles(&hottest).0
    )?;
    grid::rows(report).try_for_each(|cells| writeln!(out, "{}", table_row(&hottest, &cells).0))?;
    writeln!(out, "</table></div>{}</html>", after.0)
}

fn contended_lines(report: &Report<impl Rows>) -> Markup {
    let mut cards: Vec<(f64, LineRow)> = Vec::new();
    for row in report.findings.iter().map(|finding| Cow::Borrowed(&finding.hottest)).chain(report.rows.each())
    {
        let Key::Line(line) = &row.key else { continue };
        let is_new =
            cards.iter().all(|(_, other)| (other.phys, &other.backing) != (line.phys, &line.backing));
        if line.verdict <= Verdict::TrueSharing && is_new && cards.len() < MAX_CARDS {
            cards.push((row.share, LineRow::clone(line)));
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
                @if let Some(seen) = detail::contention(line) { p { (seen) } }
                p { (plain(line.advice.as_deref().unwrap_or_default())) }
            }
        }
    }
}

fn byte_cell(byte: (Owner, bool)) -> Markup {
    let class: Option<String> = match byte.0 {
        Owner::Nobody => None,
        Owner::Several => Some("several".to_owned()),
        Owner::Thread(index) => Some(format!("t{}", index % COLOURS)),
    };
    html! { i class=[class] { (ByteMap::letter(byte)) } }
}

fn byte_map(line: &LineRow, line_size: u64) -> Markup {
    let map = ByteMap::of(&line.accesses, line_size);
    let field_in = |word: usize| {
        let mut accesses = line.accesses.iter().filter(|access| access.line_offset / 8 == word as u64);
        plain(&accesses.find_map(|access| access.data.as_deref()).map(DataName::short).unwrap_or_default())
    };
    let threads = map.threads.iter().enumerate().map(|(index, name)| (Owner::Thread(index), name.as_str()));
    let legend = threads
        .chain([(Owner::Several, "several threads")])
        .filter(|(owner, _)| map.bytes.iter().any(|(other, _)| other == owner));
    html! {
        div.bytes {
            @for (index, word) in map.bytes.chunks(8).enumerate() {
                div.word {
                    @for byte in word { (byte_cell(*byte)) }
                    small { "+" (index * 8) " " (field_in(index)) }
                }
            }
        }
        p { @for (owner, name) in legend.take(MAX_LEGEND_ENTRIES) { (byte_cell((owner, true))) " " (name) " \u{2002}" } }
    }
}

fn table(grid: &Grid) -> Markup {
    html! { div.scroll { table { (titles(grid)) @for cells in &grid.rows { (table_row(grid, cells)) } } } }
}

fn alignment(heading: &str) -> Option<&'static str> {
    heading.starts_with('>').then_some("right")
}

fn titles(grid: &Grid) -> Markup {
    let titles: Vec<String> = grid.titles();
    html! {
        @if titles.iter().any(|title| !title.is_empty()) {
            tr { @for (title, heading) in titles.iter().zip(&grid.headings) { th class=[alignment(heading)] { (title) } } }
        }
    }
}

fn table_row(grid: &Grid, cells: &[String]) -> Markup {
    html! { tr { @for (cell, heading) in cells.iter().zip(&grid.headings) { td class=[alignment(heading)] { (cell) } } } }
}
