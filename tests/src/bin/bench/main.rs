//! Measures physaddr: `bench [accuracy [FLAGS] | cost | programs]`. `docs/measurements.md` has the methods.

mod accuracy;
mod cost;
mod programs;

use physaddr_tests::process::{command, facts, run};

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// What a workload says that it got done.
pub fn operations(words: &[String]) -> f64 {
    let outcome = run(&mut command(&words.iter().map(String::as_str).collect::<Vec<_>>())).succeeded();
    facts(&(outcome.stdout + &outcome.stderr), "operations").iter().map(|numbers| numbers[0] as f64).sum()
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let is_chosen = |name: &str| arguments.first().is_none_or(|chosen| chosen == name);
    assert!(["accuracy", "cost", "programs"].into_iter().any(is_chosen), "choose accuracy, cost or programs");
    if is_chosen("accuracy") {
        accuracy::run(arguments.get(1..).unwrap_or_default());
    }
    if is_chosen("cost") {
        cost::run();
    }
    if is_chosen("programs") {
        programs::run();
    }
}
