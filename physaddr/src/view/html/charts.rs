//! The HTML report's heat map and bars.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use crate::profile::heat::Heat;
use crate::report::{Key, Row};
use crate::view::text::{or_dash, percent};

const MAX_BANDS: usize = 32;
/// In the units of the picture, which is 1000 wide.
const LEFT: u64 = 110;
const PLOT_WIDTH: u64 = 880;
const ROW_HEIGHT: usize = 14;

/// Only the bands of memory that were sampled get a row, since physical memory is mostly cold.
pub fn heat_map(heat: &Heat) -> Option<Markup> {
    let bands_at = |shift: u32| heat.cells.keys().map(|(_, band)| band >> shift).collect::<BTreeSet<u64>>();
    let shift: u32 = (0..40).find(|shift| (1..=MAX_BANDS).contains(&bands_at(*shift).len()))?;
    let bands: Vec<u64> = bands_at(shift).into_iter().rev().collect();
    let mut cells = BTreeMap::<(u64, u64), u64>::new();
    for ((column, band), samples) in &heat.cells {
        *cells.entry((*column, band >> shift)).or_default() += samples;
    }
    let (columns, hottest) =
        (cells.keys().map(|(column, _)| column + 1).max()?, *cells.values().max()?.max(&1));
    let (height, width) = (bands.len() * ROW_HEIGHT, PLOT_WIDTH as f64 / columns as f64);
    let band_shift = (heat.band_shift + shift).min(63);
    Some(html! {
        h2 { "Physical memory over time" }
        p.faint { "Each row is " (1u64 << (band_shift - 20)) " MiB that was sampled. Stronger colour is more samples." }
        svg role="img" aria-label="heat map" viewBox={ "0 0 1000 " (height + 20) } {
            rect.plot x=(LEFT) width=(PLOT_WIDTH) height=(height) {}
            @for (row, band) in bands.iter().enumerate() {
                text x=(LEFT - 6) y=(row * ROW_HEIGHT + 11) text-anchor="end" { (format!("{:#x}", band << band_shift)) }
                @for ((column, _), samples) in cells.iter().filter(|((_, own), _)| own == band) {
                    rect x=(format!("{:.1}", LEFT as f64 + *column as f64 * width))
                        y=(row * ROW_HEIGHT)
                        width=(format!("{:.1}", width - 1.0))
                        height=(ROW_HEIGHT - 1)
                        opacity=(format!("{:.2}", 0.1 + 0.9 * (*samples as f64 / hottest as f64).sqrt())) {}
                }
            }
            text x=(LEFT) y=(height + 15) { "0 s" }
            text x=(LEFT + PLOT_WIDTH) y=(height + 15) text-anchor="end" {
                (format!("{:.1} s", columns as f64 * heat.column_ns as f64 / 1e9))
            }
        }
    })
}

pub fn bars(title: &str, rows: &[Row]) -> Markup {
    let label = |row: &Row| match row.key {
        Key::PageSize { page_size } => or_dash(page_size),
        Key::Node { cpu_node, node } => format!("CPU on {}, memory on {}", or_dash(cpu_node), or_dash(node)),
        _ => String::new(),
    };
    html! {
        section {
            h2 { (title) }
            div.bars {
                @for row in rows {
                    span { (label(row)) }
                    b style=(format!("width:{:.1}%", row.share * 100.0)) {}
                    span { (percent(row.share)) }
                }
            }
        }
    }
}
