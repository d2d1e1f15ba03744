//! The HTML report's diagnoses: each with its struct drawn on cache lines, and its source.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::parts::{byte_map, table};
use crate::analysis::samples::MemberHeat;
use crate::model::names::Frame;
use crate::report::{DiagnosisRow, Report, Rows};
use crate::view::style::Excerpts;
use crate::view::text::{percent, place, plain};
use crate::view::{diagnosis, layout};

const MAX_DRAWN_LINES: usize = 8;

pub fn all(report: &Report<impl Rows>, excerpts: &Excerpts) -> Markup {
    html! {
        @if !report.diagnoses.is_empty() { h2 { "Diagnoses" } }
        @for own in &report.diagnoses {
            article.finding {
                h3 { (percent(own.diagnosis.cost_or_share())) " · " (diagnosis::title(own)) }
                @if let Some(ceiling) = diagnosis::ceiling(&own.diagnosis) { p.faint { "A perfect fix would be " (ceiling) "." } }
                p { (plain(&diagnosis::evidence(own))) }
                (table(&diagnosis::code(own, report)))
                @if !own.members.is_empty() {
                    (drawing(own.members.iter().filter_map(|field| Some((field.offset?, field))).collect(), report.line_size))
                } @else if let Some((line, _)) = &own.line {
                    (byte_map(line, report.line_size))
                }
                p.advice { (plain(&diagnosis::advice(own))) }
                @if own.advice.setting.is_some() { pre { (diagnosis::setting(own).join("\n")) } }
                (proposal(own, report.line_size))
                @for frame in &own.diagnosis.main.hotspot.code { (excerpt(frame, excerpts).unwrap_or_default()) }
                @for line in diagnosis::how_to_measure(own, report, usize::MAX) { p { (line) } }
            }
        }
    }
}

fn proposal(own: &DiagnosisRow, line_size: u64) -> Markup {
    let Some(proposal) = &own.advice.proposal else { return html! {} };
    let moved =
        proposal.members.iter().filter_map(|placed| Some((placed.offset, own.members.get(placed.position)?)));
    html! {
        p { (layout::heading(proposal)) }
        pre { (layout::source(proposal).join("\n")) }
        (drawing(moved.collect(), line_size))
    }
}

/// One strip for the first line, and for each on which a sampled field starts.
fn drawing(fields: Vec<(u64, &MemberHeat)>, line_size: u64) -> Markup {
    let seen =
        fields.iter().filter(|(_, field)| field.is_seen).map(|(offset, _)| offset / line_size * line_size);
    let starts: BTreeSet<u64> = seen.chain([0]).collect();
    let cell = |start: u64, (offset, field): &(u64, &MemberHeat)| {
        let (first, end) =
            (start.max(*offset), offset.saturating_add(field.size?).min(start.saturating_add(line_size)));
        let class =
            [None, Some("read"), Some("written")][usize::from(field.is_seen) + usize::from(field.written)];
        let name = plain(&field.name);
        (first < end).then(|| html! {
            span class=[class] style={ "grid-column:" (first - start + 1) "/" (end - start + 1) } title={ (name) ", " (percent(field.share)) } { (name) }
        })
    };
    html! {
        div.lines title="Cache lines. Orange is written, and blue only read." {
            @for start in starts.into_iter().take(MAX_DRAWN_LINES) {
                small { "+" (start) }
                div style={ "grid-template-columns:repeat(" (line_size) ",minmax(0,1fr))" } {
                    @for field in &fields { (cell(start, field).unwrap_or_default()) }
                }
            }
        }
    }
}

fn excerpt(frame: &Frame, excerpts: &Excerpts) -> Option<Markup> {
    let hot: u32 = frame.source_line?;
    let lines = excerpts.get(&(frame.file.clone()?, hot))?;
    Some(html! {
        p.faint { (plain(&place(frame))) ", as the file is now" }
        pre {
            @for (number, text) in lines {
                @let line = format!("{number:>5}  {}\n", plain(&text.replace('\t', "    ")));
                @if *number == hot { mark { (line) } } @else { (line) }
            }
        }
    })
}
