//! A struct as text: as it is, with its heat in the margin, and as it should be.

use super::grid::Grid;
use super::syntax::{self, brackets, declare};
use super::text::{counted, grouped, percent, plain};
use crate::advice::layout::Proposal;
use crate::analysis::samples::MemberHeat;
use crate::model::chunk::file_name;
use crate::model::layout::Layout;

/// A longer run of lines that say nothing new is left out.
const MAX_DULL_LINES: usize = 8;

/// Keeps the ends of each long run that is not `is_notable`, and has `gap` stand for the rest.
fn abridge<T>(lines: Vec<(T, bool)>, gap: impl Fn(usize) -> T) -> Vec<T> {
    let (mut kept, mut dull): (Vec<T>, Vec<T>) = Default::default();
    for (line, is_notable) in lines {
        if !is_notable {
            dull.push(line);
            continue;
        }
        if dull.len() > MAX_DULL_LINES {
            dull.splice(1..dull.len() - 1, [gap(dull.len() - 2)]);
        }
        kept.append(&mut dull);
        kept.push(line);
    }
    kept.into_iter().chain(dull).collect()
}

/// In the manner of pahole. `fields` are the layout's members. The lines are those of an object that starts on one.
pub fn with_heat(layout: &Layout, fields: &[MemberHeat], line_size: u64) -> Grid {
    let [first, last] = brackets(layout, "");
    let note = |text: String| vec![format!("    // {text}")];
    let bytes = |count: u64| counted(count as usize, "byte", "bytes");
    let mut rows: Vec<(Vec<String>, bool)> = vec![(vec![first], true)];
    let (mut end, mut line) = (0u64, 0u64);
    for at in layout.in_memory_order() {
        let (member, Some(field)) = (&layout.members[at], fields.get(at)) else { continue };
        if member.offset > end {
            rows.push((note(format!("a hole of {}", bytes(member.offset - end))), false));
        }
        if std::mem::replace(&mut line, member.offset / line_size) != line {
            rows.push((note(format!("--- line {line} starts at {} ---", line * line_size)), false));
        }
        end = end.max(member.end());
        let heat = match field.share {
            _ if !field.is_seen => String::new(),
            0.0 => "seen".to_owned(),
            share => percent(share),
        };
        let writers = if field.written { counted(field.writers, "thread", "threads") } else { String::new() };
        let declaration = format!("    {}", declare(layout.language, member, None));
        let cells = vec![declaration, member.offset.to_string(), member.size.to_string(), heat, writers];
        rows.push((cells, field.is_seen));
    }
    if layout.size > end {
        rows.push((note(format!("{} of padding", bytes(layout.size - end))), false));
    }
    rows.push((vec![last, String::new(), layout.size.to_string()], true));
    let mut grid = Grid::new(&["~", ">OFFSET", ">SIZE", ">SHARE", "WRITERS"]);
    abridge(rows, |_| note("… members with no samples".to_owned()))
        .into_iter()
        .for_each(|cells| grid.push(cells));
    grid
}

/// What to change, and how its size changes.
pub fn heading(proposal: &Proposal) -> String {
    let layout: &Layout = &proposal.layout;
    let name = if layout.name.is_empty() { "the struct" } else { &layout.name };
    let place = layout.file.as_deref().zip(layout.source_line);
    let place = place.map(|(file, line)| format!(" at {}:{line}", file_name(file)));
    let size = match proposal.size == layout.size {
        true => format!("still {} bytes", grouped(proposal.size)),
        false => format!("from {} to {} bytes", grouped(layout.size), grouped(proposal.size)),
    };
    plain(&format!("Lay out {name}{} like this ({size}):", place.unwrap_or_default()))
}

pub fn source(proposal: &Proposal) -> Vec<String> {
    let lines = syntax::lines(proposal).into_iter();
    let lines = lines.map(|(line, has_changed)| (plain(&line.replacen('\t', "    ", 1)), has_changed));
    abridge(lines.collect(), |count| format!("    // … {count} more, in their order"))
}
