//! `physaddr diff` as a table.

use std::io::{self, Write};

use super::grid::Grid;
use super::table::WIDTH;
use super::text::{counted, or_dash, percent};
use super::{advice, diagnosis, wait};
use crate::diff::{Both, Change, Diff, DiffRow, FieldShare};

fn verdict(field: Option<FieldShare>) -> &'static str {
    field.map_or("", |field| advice::verdict(field.verdict))
}

fn change_in_words(row: &DiffRow) -> String {
    match row.change {
        Change::NewFinding => format!("new {}", verdict(row.new)),
        Change::FindingGone => format!("{} is gone", verdict(row.old)),
        Change::Verdict => "new verdict".to_owned(),
        Change::Hotter => "hotter".to_owned(),
        Change::Colder => "colder".to_owned(),
        Change::None => String::new(),
    }
}

pub fn write(out: &mut dyn Write, diff: &Diff) -> io::Result<()> {
    let mut sentences: Vec<String> = Vec::new();
    for (change, what) in [
        (Change::NewFinding, "New false sharing in"),
        (Change::FindingGone, "False sharing is gone from"),
        (Change::Verdict, "Another verdict for"),
    ] {
        if let count @ 1.. = diff.rows.iter().filter(|row| row.change == change).count() {
            sentences.push(format!("{what} {}.", counted(count, "field", "fields")));
        }
    }
    let summary = if sentences.is_empty() { "No change of verdict." } else { &sentences.join(" ") };
    writeln!(out, "{summary}")?;
    if let Both { old: Some(_), .. } | Both { new: Some(_), .. } = diff.memory_stall {
        for (run, estimate) in [("OLD", diff.memory_stall.old), ("NEW", diff.memory_stall.new)] {
            let wait = estimate
                .map_or("the wait for memory was not measured".into(), |own| wait::clause(&own, "memory"));
            writeln!(out, "In {run}, {wait}.")?;
        }
    }
    writeln!(out, "Shares are of each run's own total, and changes within sampling noise are not marked.\n")?;
    let mut diagnoses = Grid::new(&["DIAGNOSIS", "~DATA", ">OLD", ">NEW"]);
    for diagnosis in &diff.diagnoses {
        let [old, new] =
            [diagnosis.cost_share.old.or(diagnosis.old), diagnosis.cost_share.new.or(diagnosis.new)]
                .map(|share| or_dash(share.map(percent)));
        diagnoses.push([diagnosis::name(diagnosis.kind).to_owned(), diagnosis.data.join(", "), old, new]);
    }
    if !diff.diagnoses.is_empty() {
        writeln!(out, "{}\n", diagnoses.lines(WIDTH).join("\n"))?;
    }
    let mut grid = Grid::new(&["~NAME", ">OLD", "", ">NEW", "", "CHANGE"]);
    for row in &diff.rows {
        let [old, new] = [row.old, row.new].map(|field| or_dash(field.map(|field| percent(field.share))));
        let [was, is] = [row.old, row.new].map(|field| verdict(field).to_owned());
        grid.push([row.name.to_string(), old, was, new, is, change_in_words(row)]);
    }
    grid.lines(WIDTH).iter().try_for_each(|line| writeln!(out, "{line}"))
}
