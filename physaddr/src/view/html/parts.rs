//! The tables and byte maps that the HTML report's sections are made of.

use maud::{Markup, html};

use crate::model::data_name::DataName;
use crate::report::LineRow;
use crate::view::detail::{ByteMap, Owner};
use crate::view::grid::Grid;
use crate::view::text::plain;

const COLOURS: usize = 6;
/// One for each letter.
const MAX_LEGEND_ENTRIES: usize = 26;

fn byte_cell(byte: (Owner, bool)) -> Markup {
    let class: Option<String> = match byte.0 {
        Owner::Nobody => None,
        Owner::Several => Some("several".to_owned()),
        Owner::Thread(index) => Some(format!("t{}", index % COLOURS)),
    };
    html! { i class=[class] { (ByteMap::letter(byte)) } }
}

pub fn byte_map(line: &LineRow, line_size: u64) -> Markup {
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

pub fn table(grid: &Grid) -> Markup {
    html! { div.scroll { table { (titles(grid)) @for cells in &grid.rows { (table_row(grid, cells)) } } } }
}

fn alignment(heading: &str) -> Option<&'static str> {
    heading.starts_with('>').then_some("right")
}

pub fn titles(grid: &Grid) -> Markup {
    html! {
        @if grid.has_titles() {
            tr { @for (title, heading) in grid.titles().iter().zip(&grid.headings) { th class=[alignment(heading)] { (title) } } }
        }
    }
}

pub fn table_row(grid: &Grid, cells: &[String]) -> Markup {
    html! { tr { @for (cell, heading) in cells.iter().zip(&grid.headings) { td class=[alignment(heading)] { (cell) } } } }
}
