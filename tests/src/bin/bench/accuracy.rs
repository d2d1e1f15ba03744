//! Precision and recall of the false-sharing verdict.

use physaddr_tests::process::{self, command, facts};
use physaddr_tests::suite::{self, Workload};

const COSTLY: f64 = 1.5;

/// What a workload says that it got done.
fn operations(words: &[String]) -> f64 {
    let outcome =
        process::run(&mut command(&words.iter().map(String::as_str).collect::<Vec<_>>())).succeeded();
    facts(&(outcome.stdout + &outcome.stderr), "operations").iter().map(|numbers| numbers[0] as f64).sum()
}

/// How many times as much the padded twin gets done.
fn cost(workload: &Workload) -> f64 {
    let [padded, plain] = [true, false].map(|is_padded| operations(&workload.command(is_padded, 400)));
    padded / plain
}

/// Arguments that start with `--` go to physaddr. The others choose workloads by part of their name.
pub fn run(arguments: &[String]) {
    let (flags, names): (Vec<&str>, Vec<&str>) =
        arguments.iter().map(String::as_str).partition(|argument| argument.starts_with("--"));
    let mut results: Vec<(String, Option<f64>, bool)> = Vec::new();
    for workload in suite::all()
        .iter()
        .filter(|workload| names.is_empty() || names.iter().any(|name| workload.name().contains(name)))
    {
        let cost = workload.shares_falsely.then(|| cost(workload));
        let is_flagged = workload.is_flagged(&flags.join(" "), 3000);
        let label = cost.map_or_else(|| "negative".to_owned(), |cost| format!("costs {cost:.1}x"));
        println!("{:<36} {label:<12} {}", workload.name(), if is_flagged { "flagged" } else { "-" });
        results.push((workload.name(), cost, is_flagged));
    }
    let names = |is_wanted: &dyn Fn(Option<f64>, bool) -> bool| {
        results
            .iter()
            .filter(|(_, cost, is_flagged)| is_wanted(*cost, *is_flagged))
            .map(|(name, ..)| name.as_str())
            .collect::<Vec<_>>()
    };
    let is_costly = |cost: Option<f64>| cost.is_some_and(|cost| cost >= COSTLY);
    let (flagged, wrong) =
        (names(&|_, is_flagged| is_flagged).len(), names(&|cost, is_flagged| is_flagged && cost.is_none()));
    let (costly, missed) =
        (names(&|cost, _| is_costly(cost)).len(), names(&|cost, is_flagged| is_costly(cost) && !is_flagged));
    println!("\n{} workloads, {} of them negatives", results.len(), names(&|cost, _| cost.is_none()).len());
    println!(
        "precision: {} of {flagged} flagged share falsely; false alarms: {wrong:?}",
        flagged - wrong.len()
    );
    println!(
        "recall: {} of {costly} that cost {COSTLY}x or more were flagged; missed: {missed:?}",
        costly - missed.len()
    );
}
