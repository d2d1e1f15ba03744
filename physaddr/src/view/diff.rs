//! `physaddr diff` as a table.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::Duration;

use super::grid::Grid;
use super::table::WIDTH;
use super::text::{counted, or_dash, percent, wrap};
use super::{advice, diagnosis, wait};
use crate::analysis::diagnoses::Kind;
use crate::diff::{Basis, Both, Change, Cost, DiagnosisChange, Diff, DiffRow, FieldShare};

fn verdict(field: Option<FieldShare>) -> &'static str {
    field.map_or("", |field| advice::verdict(field.verdict))
}

fn time(seconds: f64) -> String {
    or_dash(Duration::try_from_secs_f64(seconds).ok().map(|time| format!("{time:.1?}")))
}

/// Whether NEW costs more, or why that is not known.
fn cost(cost: &Cost) -> String {
    let from_to = |both: Both<f64>| Some(format!("from {} to {}", time(both.old?), time(both.new?)));
    let (Some(ratio), Some(cpu)) = (cost.ratio, from_to(cost.cpu_s)) else {
        let why: &str = match cost.basis {
            Basis::NoCpuTime => {
                return "Only shares are compared, since the two do not both have all of their CPU time. Record both with the timer and the same flags.".into();
            }
            Basis::CommandFailed => "the command failed in one of the runs",
            Basis::SameDuration => {
                "both runs took about as long, as they would if the command runs for a set time"
            }
            _ => "a run is not known to be that of a whole command",
        };
        return format!(
            "The amounts of work are unknown, so only shares are compared: {why}. --work OLD,NEW compares costs."
        );
    };
    let comparison: String = match ratio {
        0.95..=1.05 => "about as much CPU time as OLD".into(),
        1.0.. => format!("{ratio:.1} times as much CPU time as OLD"),
        _ => format!("{:.1} times less CPU time than OLD", 1.0 / ratio),
    };
    let (unit, assumption): (&str, &str) = match cost.basis {
        Basis::Work => ("each unit of work", ""),
        _ => ("the whole command", " If the runs did not do the same work, give --work OLD,NEW."),
    };
    let stalled: String =
        from_to(cost.stalled_s).map(|own| format!(" Stalled time went {own}.")).unwrap_or_default();
    format!("NEW takes {comparison} for {unit}: {cpu}.{stalled}{assumption}")
}

fn change_in_words(row: &DiffRow, is_of_cost: bool) -> String {
    match row.change {
        Change::NewFinding => format!("new {}", verdict(row.new)),
        Change::FindingGone => format!("{} is gone", verdict(row.old)),
        Change::Verdict => "new verdict".to_owned(),
        Change::Hotter => if is_of_cost { "costs more" } else { "larger share" }.to_owned(),
        Change::Colder => if is_of_cost { "costs less" } else { "smaller share" }.to_owned(),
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
    let kinds_with = |share: fn(&DiagnosisChange) -> Option<f64>| -> BTreeSet<Kind> {
        let present = diff.diagnoses.iter().filter(|own| share(own).is_some());
        present.map(|own| own.kind).filter(|kind| *kind != Kind::FalseSharing).collect()
    };
    let (in_old, in_new) = (kinds_with(|own| own.old), kinds_with(|own| own.new));
    for (run, kinds) in [("NEW", in_new.difference(&in_old)), ("OLD", in_old.difference(&in_new))] {
        let names: Vec<&str> = kinds.copied().map(diagnosis::name).collect();
        if !names.is_empty() {
            sentences.push(format!("Diagnosed only in {run}: {}.", names.join(", ")));
        }
    }
    let summary = if sentences.is_empty() { "No change of verdict." } else { &sentences.join(" ") };
    let is_of_cost: bool = diff.cost.ratio.is_some();
    let mut opening: [String; 2] = [summary.to_owned(), cost(&diff.cost)];
    if is_of_cost {
        opening.reverse();
    }
    opening.iter().flat_map(|text| wrap(text, WIDTH)).try_for_each(|line| writeln!(out, "{line}"))?;
    if let Both { old: Some(_), .. } | Both { new: Some(_), .. } = diff.memory_stall {
        for (run, estimate) in [("OLD", diff.memory_stall.old), ("NEW", diff.memory_stall.new)] {
            let wait = estimate
                .map_or("the wait for memory was not measured".into(), |own| wait::clause(&own, "memory"));
            writeln!(out, "In {run}, {wait}.")?;
        }
    }
    let figures: &str =
        if is_of_cost { "Figures are CPU time" } else { "Shares are of each run's own total" };
    writeln!(out, "{figures}, and changes within sampling noise are not marked.\n")?;
    let Both { old: old_s, new: new_s } = diff.cost.cpu_s;
    let amounts = |[old, new]: [Option<f64>; 2]| {
        [(old, old_s), (new, new_s)].map(|(share, all)| match all {
            Some(all) if is_of_cost => or_dash(share.map(|share| time(share * all))),
            _ => or_dash(share.map(percent)),
        })
    };
    let mut diagnoses = Grid::new(&["DIAGNOSIS", "~DATA", ">OLD", ">NEW"]);
    for diagnosis in &diff.diagnoses {
        let [old, new] =
            amounts([diagnosis.cost_share.old.or(diagnosis.old), diagnosis.cost_share.new.or(diagnosis.new)]);
        diagnoses.push([diagnosis::name(diagnosis.kind).to_owned(), diagnosis.data.join(", "), old, new]);
    }
    if !diff.diagnoses.is_empty() {
        writeln!(out, "{}\n", diagnoses.lines(WIDTH).join("\n"))?;
    }
    let mut grid = Grid::new(&["~NAME", ">OLD", "", ">NEW", "", "CHANGE"]);
    for row in &diff.rows {
        let [old, new] = amounts([row.old, row.new].map(|field| Some(field?.share)));
        let [was, is] = [row.old, row.new].map(|field| verdict(field).to_owned());
        grid.push([row.name.to_string(), old, was, new, is, change_in_words(row, is_of_cost)]);
    }
    grid.lines(WIDTH).iter().try_for_each(|line| writeln!(out, "{line}"))
}
