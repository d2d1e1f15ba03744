//! `physaddr try` as a table and as JSON, and the words for what stops it.

use std::io::{self, Write};

use serde_json::{Map, Value, json};
use unicode_width::UnicodeWidthStr;

use super::advice::assignment;
use super::grid::Grid;
use super::table::WIDTH;
use super::text::{fit, grouped, or_dash, percent, plain, roughly, sized, wrap};
use super::{answer, diagnosis, notes};
use crate::analysis::diagnoses::Kind;
use crate::analysis::doubt::Doubt;
use crate::experiment::{
    Caveat, Change, Conclusion, Effect, Experiment, GainGate, Interval, Plan, Skip, Trial,
};
use crate::report::SCHEMA;
use crate::runtime::settings::Goal;

const INDENT: &str = "    ";
const MAX_LABEL: usize = 36;
/// Of a line that the command printed.
const MAX_QUOTED: usize = 200;

fn assignments(plan: &Plan) -> String {
    Vec::from_iter(plan.env.iter().map(|(name, value)| assignment(name, value))).join(" ")
}

pub fn label(plan: &Plan) -> String {
    let what: &str = match plan.change {
        Change::OneCpu(_) => return "one CPU (ceiling for all sharing)".into(),
        Change::User => return assignments(plan),
        Change::Setting(Goal::KeepFreedMemory) => "keep freed memory",
        Change::Setting(Goal::HugePages) => "huge pages",
        Change::Setting(Goal::FewerCollections) => "a larger heap",
    };
    format!("{what} ({})", plan.diagnosis.map_or("", diagnosis::name))
}

/// What follows the command's name.
fn skip(skip: &Skip) -> String {
    match skip {
        Skip::Failed(status, None) => format!("exited with status {status}"),
        Skip::Failed(status, Some(line)) => {
            format!("exited with status {status}, after \"{}\"", fit(line, MAX_QUOTED))
        }
        Skip::NoMetric(None) => "printed nothing that --metric matches".into(),
        Skip::NoMetric(Some(text)) => {
            format!(
                "printed \"{}\" as its metric, which is no number above zero, like 1234.5",
                fit(text, MAX_QUOTED)
            )
        }
        Skip::SetTime => "runs for a set time, however fast it works".into(),
        Skip::Spins => {
            "took over twice as long on one CPU as all of its work, as when threads spin while they wait"
                .into()
        }
        Skip::PinsItself => "chooses its own CPUs, so it did not stay on one".into(),
        Skip::Interrupted => "was interrupted".into(),
    }
}

/// Why the whole trial has ended early, and what to do.
pub fn stop_cause(stop: &Skip, program: &str) -> String {
    let next: &str = match stop {
        Skip::Failed(..) => "; run it by itself to see why",
        Skip::NoMetric(_) => "; give a pattern whose first group is the work done, like 'tps = ([0-9.]+)'",
        Skip::SetTime => {
            "; give it a fixed amount of work, or have it print the work that it did and give --metric"
        }
        _ => "; only the runs before that count",
    };
    format!("{program} {}{next}", skip(stop))
}

/// For an experiment under which the command failed, though it does not otherwise.
pub fn failure(own: &Experiment) -> Option<String> {
    let cause: &Skip = own.skipped.as_ref().filter(|own| own.is_failure())?;
    let change: String = if own.is_one_cpu() { "`taskset 1`".into() } else { assignments(&own.plan) };
    Some(format!("with {change}, the command {}; run that by itself to see why", skip(cause)))
}

fn effect(own: &Experiment) -> Option<String> {
    let effect: Effect = own.effect()?;
    Some(match (effect, effect.has_happened()) {
        (Effect::Faults([before, after]), true) => {
            let work: &str = if own.has_metric() { " for the same work" } else { "" };
            format!("faults fell from {} to {}{work}", roughly(before), roughly(after))
        }
        (Effect::Faults(_), false) => "faults did not fall".into(),
        (Effect::HugeShare([_, after]), true) => format!("{} of memory got huge pages", percent(after)),
        (Effect::HugeShare(_), false) => "few huge pages were granted".into(),
        (Effect::Reached(_), true) => {
            let [before, after] =
                own.means(|run| Some(run.peaks?.resident_bytes as f64))?.map(|own| sized(own as u64));
            format!("memory from {before} to {after}")
        }
        (Effect::Reached(_), false) => "the busiest process lacked the variable".into(),
        (Effect::Preloaded(_), true) => "the library was loaded".into(),
        (Effect::Preloaded(_), false) => "the library was not loaded".into(),
        (Effect::OnOneCpu(_), _) => return None,
    })
}

fn caveat(own: &Experiment, caveat: Caveat) -> String {
    let text: &str = match caveat {
        Caveat::SlowStart => &format!(
            "Each counted run followed another with huge pages. After one without them it took {:.1} s longer, as when the kernel or a hypervisor must first find the pages. A short run may lose its gain to that.",
            own.slow_start_s().unwrap_or(0.0)
        ),
        Caveat::TrueSharing => {
            "Some of the data is truly shared too. One CPU ends that and padding will not, so padding may gain much less, or lose."
        }
        Caveat::Spinning => {
            "Threads seem to spin while they wait. They spin for another time on one CPU, so this figure may be far off either way."
        }
        Caveat::ResizedPool => {
            "The command starts fewer threads on one CPU, so it may do other work there. Fix the number of its threads, and try again."
        }
        Caveat::KernelTime => {
            "Much of the saving is in the kernel, as in waking or yielding to threads on other CPUs, and padding may not save that."
        }
        Caveat::SiblingThreads => {
            "Some of these CPUs are threads of one core, which slow each other with no sharing at all. Use taskset to give it one CPU of each core."
        }
        Caveat::SharedBandwidth => {
            "The command also waits for memory, and on one CPU its threads no longer compete for caches and bandwidth."
        }
        Caveat::Metric => {
            "The elapsed time changed in a way that does not fit the metric, which must be the work done in a set time. If the work is fixed, leave --metric out."
        }
    };
    text.to_owned()
}

/// The sentences that go under an experiment's row.
fn remarks(own: &Experiment) -> Vec<String> {
    if let Some(cause) = &own.skipped {
        return vec![format!("The command {}.", skip(cause))];
    }
    let mut said: Vec<String> = own.caveats().into_iter().map(|each| caveat(own, each)).collect();
    if own.has_failed_to_apply() {
        said.push(
            match own.effect() {
                Some(Effect::Preloaded(_)) => {
                    "Check its path. A static or setuid program ignores LD_PRELOAD."
                }
                Some(Effect::HugeShare(_)) => {
                    "The kernel may have had none free, or the command may clear or replace the variable."
                }
                _ => "The command may clear or replace the variable.",
            }
            .into(),
        );
    }
    if own.is_one_cpu() && own.plan.diagnosis.is_some_and(|kind| kind != Kind::FalseSharing) {
        said.push("Padding will not give this: the data is truly shared. Time asleep on a lock is not in the figure.".into());
    }
    if own.is_one_cpu() && own.has_metric() {
        said.push(
            "CPU time outside the part that the metric counts, as for set-up, makes this too low.".into(),
        );
    }
    if own.has_metric() && own.conclusion() == Some(Conclusion::Loss) {
        said.push(
            "A larger metric is taken to be better. If it is a time, give a count or a rate instead.".into(),
        );
    }
    if own.conclusion() == Some(Conclusion::TooNoisy) {
        said.push("Give more --runs, or use a quieter machine.".into());
    }
    said
}

/// The note on the row itself.
fn note(own: &Experiment) -> String {
    let times = |[before, after]: [f64; 2], what: &str| format!("{what} from {before:.2} to {after:.2} s");
    let figures: Option<String> = match own.means(|run| run.metric) {
        _ if own.skipped.is_some() => return String::new(),
        Some(_) if own.is_one_cpu() => Some("in CPU time for the same work".into()),
        Some([before, after]) => Some(format!("metric from {} to {}", figure(before), figure(after))),
        None if own.is_one_cpu() => own.means(|run| Some(run.cpu)).map(|own| times(own, "CPU time")),
        None => own.means(|run| Some(run.elapsed)).map(|own| times(own, "time")),
    };
    match (effect(own), figures) {
        (Some(effect), Some(figures)) if own.has_metric() => format!("{figures}; {effect}"),
        (effect, figures) => effect.or(figures).unwrap_or_default(),
    }
}

fn figure(number: f64) -> String {
    if number < 100.0 { format!("{number:.3}") } else { grouped(number.round() as u64) }
}

fn result(own: &Experiment) -> String {
    let Some(speedup) = own.speedup() else { return "not measured".into() };
    match own.conclusion() {
        Some(Conclusion::Gain) => format!("{:.2}x", speedup.ratio),
        Some(Conclusion::Loss) => format!("{:.2}x, slower", speedup.ratio),
        Some(Conclusion::NoGain) => "no gain".into(),
        Some(Conclusion::TooNoisy) => "too noisy to tell".into(),
        None if own.has_failed_to_apply() => "not applied".into(),
        None => "cannot tell".into(),
    }
}

/// Rounded outwards, so that it never looks surer than it is.
fn range(Interval { low, high, .. }: Interval) -> String {
    format!("{:.2} to {:.2}", (low * 100.0).floor() / 100.0, (high * 100.0).ceil() / 100.0)
}

/// The note goes on in its own column, if it is too long for the row.
fn wrap_after(row: &str, note: &str) -> Vec<String> {
    let mut start: String = row.to_owned();
    let line = |part: String| format!("{}  {part}", std::mem::replace(&mut start, " ".repeat(row.width())));
    wrap(note, WIDTH.saturating_sub(row.width() + 2))
        .into_iter()
        .map(line)
        .map(|own| own.trim_end().into())
        .collect()
}

pub fn write(out: &mut dyn Write, trial: &Trial) -> io::Result<()> {
    let paragraph = |text: &str, indent: &'static str| {
        wrap(&plain(text), WIDTH - indent.len()).into_iter().map(move |line| format!("{indent}{line}"))
    };
    let mut grid = Grid::new(&["EXPERIMENT", "SPEED-UP", "95% INTERVAL", ">RUNS"]);
    for own in &trial.experiments {
        let (interval, runs) = (or_dash(own.speedup().map(range)), own.pairs.len().to_string());
        grid.push([fit(&label(&own.plan), MAX_LABEL), result(own), interval, runs]);
    }
    let rows: Vec<String> = grid.lines(WIDTH);
    let mut lines: Vec<String> =
        Vec::from_iter(trial.experiments.first().map(|_| format!("{}  NOTE", rows[0])));
    for (row, own) in rows[1..].iter().zip(&trial.experiments) {
        lines.extend(wrap_after(row, &note(own)));
        if own.plan.change != Change::User || label(&own.plan).width() > MAX_LABEL {
            let assignments = own.plan.env.iter().map(|(name, value)| assignment(name, value));
            lines.extend(assignments.map(|text| format!("{INDENT}{}", plain(&text))));
        }
        lines.extend(remarks(own).iter().flat_map(|text| paragraph(text, INDENT)));
    }
    let unmeasured = trial.report.diagnoses.iter().filter(|row| !row.can_be_tried());
    let titles: Vec<String> = unmeasured.map(diagnosis::title).collect();
    let mut closing: Vec<String> = Vec::new();
    if trial.experiments.is_empty() && trial.stop.is_none() {
        closing.extend(trial.report.answer.iter().flat_map(answer::sentences).take(1));
        closing.push("There is nothing to try. --env NAME=VALUE measures a change of your own.".into());
    }
    if !titles.is_empty() {
        closing.push(format!(
            "No variable applies the fix for {}. `physaddr top` says what to change.",
            titles.join("; ")
        ));
    }
    if !lines.is_empty() && !closing.is_empty() {
        lines.push(String::new());
    }
    lines.extend(closing.iter().flat_map(|text| paragraph(text, "")));
    lines.iter().try_for_each(|line| writeln!(out, "{line}"))
}

fn experiment(own: &Experiment) -> Value {
    let name: &str = match own.plan.change {
        Change::OneCpu(_) => "one-cpu",
        Change::Setting(_) => "setting",
        Change::User => "user",
    };
    let env = Map::from_iter(own.plan.env.iter().map(|(name, value)| (name.clone(), value.as_str().into())));
    let speedup: Option<Interval> = own.speedup();
    json!({
        "name": name, "diagnosis": own.plan.diagnosis, "env": env,
        "speedup": speedup.map(|own| own.ratio), "low": speedup.map(|own| own.low), "high": speedup.map(|own| own.high),
        "runs": own.pairs.len(), "took_effect": own.effect().map(Effect::has_happened),
        "skipped": own.skipped.as_ref().map(|own| format!("the command {}", skip(own))),
        "conclusion": own.conclusion(), "caveats": own.caveats(), "note": note(own),
    })
}

pub fn json(trial: &Trial) -> Value {
    let experiments: Vec<Value> = trial.experiments.iter().map(experiment).collect();
    json!({
        "schema": SCHEMA, "command": trial.report.command, "warnings": trial.report.warnings,
        "answer": trial.report.answer, "diagnoses": trial.report.diagnoses, "experiments": experiments,
    })
}

/// A gate that passes says nothing.
pub fn gate(gate: GainGate<'_>) -> Option<String> {
    let (outcome, own): (&str, Option<&Experiment>) = match gate {
        GainGate::Passed => return None,
        GainGate::Matched(own) => ("matched", Some(own)),
        GainGate::TooShort => ("could not tell", None),
        GainGate::CannotTell(own) => ("could not tell", own),
    };
    let why: String = match own.and_then(|own| Some((own, own.speedup()?))) {
        None if matches!(gate, GainGate::TooShort) => notes::doubt(Doubt::TooShort),
        None => "the trial ended early".into(),
        Some((own, _)) if own.has_failed_to_apply() && !matches!(gate, GainGate::Matched(_)) => {
            format!("{} was not applied", label(&own.plan))
        }
        Some((own, _)) if own.caveats().contains(&Caveat::Metric) => {
            "the metric does not fit the elapsed time".into()
        }
        Some((own, speedup)) => {
            let next: &str = if matches!(gate, GainGate::Matched(_)) { "" } else { "; give more --runs" };
            format!("{} gives a speed-up of {}{next}", label(&own.plan), range(speedup))
        }
    };
    Some(format!("--fail-on-gain {outcome}: {why}"))
}
