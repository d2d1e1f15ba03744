//! How well `physaddr try` predicts the gain from padding, how often its interval is right, and what it finds.

use std::time::Instant;

use physaddr_tests::build::{Scratch, compile, project, text};
use physaddr_tests::items;
use physaddr_tests::process::{self, Background, command, try_command};
use physaddr_tests::suite::{self, Workload};
use serde_json::Value;

use crate::accuracy::rank_correlation;
use crate::programs::servers::redis_server;

const RUN_S: f64 = 0.7;
const PAIRS: usize = 5;
const TRIALS: usize = 20;
/// A prediction of more than the second misleads, for a workload that gains less than the first.
const NO_GAIN: f64 = 1.1;
const PROMISING: f64 = 1.25;

fn borrowed(words: &[String]) -> Vec<&str> {
    words.iter().map(String::as_str).collect()
}

fn seconds(words: &[String]) -> f64 {
    let started = Instant::now();
    process::run(&mut command(&borrowed(words))).succeeded();
    started.elapsed().as_secs_f64()
}

fn describe(experiment: &Value) -> String {
    let [speedup, low, high] =
        ["speedup", "low", "high"].map(|key| experiment[key].as_f64().unwrap_or(f64::NAN));
    let [runs, caveats, skipped] = ["runs", "caveats", "skipped"].map(|key| &experiment[key]);
    format!(
        "{speedup:.2} ({low:.2} to {high:.2}) in {runs} runs {caveats} {}",
        skipped.as_str().unwrap_or("")
    )
}

/// The gain of the padded twin before the trial and after it, and the trial's prediction, which may be null.
fn predict(workload: &Workload) -> ([f64; 2], Value) {
    let time_of = |rounds: u64| seconds(&workload.fixed_work(false, rounds));
    let (rounds, time) = (1..)
        .map(|power| 4u64.pow(power))
        .map(|own| (own, time_of(own)))
        .find(|(_, time)| *time > RUN_S / 3.0)
        .unwrap();
    let [plain, padded] =
        [false, true].map(|is_padded| workload.fixed_work(is_padded, (rounds as f64 * RUN_S / time) as u64));
    let gain =
        || ((0..PAIRS).map(|_| (seconds(&plain) / seconds(&padded)).ln()).sum::<f64>() / PAIRS as f64).exp();
    let before: f64 = gain();
    let trial: Value = try_command(&["--runs", &PAIRS.to_string()], &borrowed(&plain)).succeeded().json();
    let one_cpu =
        items(&trial["experiments"]).iter().find(|own| own["name"] == "one-cpu").unwrap_or(&Value::Null);
    let after: f64 = gain();
    println!("{:<34} gains {before:5.2} and {after:5.2}, predicted {}", workload.name(), describe(one_cpu));
    ([before, after], one_cpu.clone())
}

fn padding(filters: &[String]) {
    let is_chosen =
        |own: &Workload| filters.is_empty() || filters.iter().any(|name| own.name().contains(name));
    let positives = suite::all().into_iter().filter(|own| own.shares_falsely && is_chosen(own));
    let (gains, experiments): (Vec<[f64; 2]>, Vec<Value>) = positives.map(|own| predict(&own)).unzip();
    println!("the gains before have a rank correlation of {:.2} with those after", rank_correlation(&gains));
    let outcomes: Vec<(f64, Value)> =
        gains.iter().map(|[before, after]| (before * after).sqrt()).zip(experiments).collect();
    for (title, allows_caveats) in [("all", true), ("those with no caveat", false)] {
        let pairs: Vec<[f64; 2]> = outcomes
            .iter()
            .filter_map(|(gain, own)| {
                Some(([*gain, own["speedup"].as_f64()?], items(&own["caveats"]).is_empty()))
            })
            .filter_map(|(pair, is_clean)| (allows_caveats || is_clean).then_some(pair))
            .collect();
        let near: usize =
            pairs.iter().filter(|[gain, predicted]| (0.8..=1.25).contains(&(predicted / gain))).count();
        let misleading: usize =
            pairs.iter().filter(|[gain, predicted]| *gain < NO_GAIN && *predicted > PROMISING).count();
        println!(
            "{title}: {} of {} have a prediction, with a rank correlation of {:.2}; {near} are within a factor of 1.25; \
             {misleading} gain under {NO_GAIN} and are predicted over {PROMISING}",
            pairs.len(),
            outcomes.len(),
            rank_correlation(&pairs)
        );
    }
}

fn intervals() {
    let steps: String = compile("tests/workloads/try/steps.c", &["-O2"]);
    // Unlike the arithmetic, this shares the caches and the kernel's allocator with a neighbour.
    let faults = ["dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=4"];
    let trials = |title: &str, variable: &str, words: &[&str], is_right: &dyn Fn(f64, f64) -> bool| {
        let all = (0..TRIALS)
            .map(|_| try_command(&["--env", variable], words).succeeded().json()["experiments"].clone());
        let all: Vec<Value> = all.map(|experiments| items(&experiments).last().unwrap().clone()).collect();
        let right = all.iter().filter(|own| {
            own["low"].as_f64().zip(own["high"].as_f64()).is_some_and(|(low, high)| is_right(low, high))
        });
        let noisy: usize = all.iter().filter(|own| own["conclusion"] == "too-noisy").count();
        let runs: u64 = all.iter().filter_map(|own| own["runs"].as_u64()).sum::<u64>() / TRIALS as u64;
        println!(
            "{title}: {} of {TRIALS}, of which {noisy} too noisy to tell; {runs} runs on average",
            right.count()
        );
    };
    let null = |place: &str| {
        for (name, words) in [("arithmetic", &[&steps, "100"][..]), ("page faults", &faults)] {
            trials(&format!("no change includes 1, {name}, {place}"), "UNUSED=1", words, &|low, high| {
                low <= 1.0 && high >= 1.0
            });
        }
    };
    null("quiet");
    trials("a gain of 10% is found, quiet", "PERCENT=90.91", &[&steps, "100"], &|low, _| low > 1.0);
    let _neighbour =
        Background::workload(&mut command(&[&compile("tests/workloads/try/neighbour.c", &["-O2"])]));
    null("beside a noisy neighbour");
}

fn settings() {
    let scratch = Scratch::default();
    let [churn, positions] =
        ["churn", "positions"].map(|name| compile(&format!("tests/workloads/causes/{name}.c"), &["-O2"]));
    let (script, server) = (text(project("tests/workloads/try/redis.sh")), redis_server(&scratch));
    let redis = ["sh", &script, &server, &scratch.path("socket")];
    let cases: [(&str, &[&str], &[&str]); 3] = [
        ("churn.c", &[], &[&churn]),
        ("positions.c", &[], &[&positions]),
        ("Redis", &["--runs", "20", "--metric", "([0-9.]+) requests per second"], &redis),
    ];
    for (name, flags, words) in cases {
        let trial: Value = try_command(flags, words).succeeded().json();
        println!("{name}:");
        items(&trial["experiments"])
            .iter()
            .for_each(|own| println!("  {} {}; {}", own["env"], describe(own), own["note"]));
    }
}

/// The first argument chooses a part. For `padding`, any others choose workloads by part of their name.
pub fn run(arguments: &[String]) {
    let is_chosen = |part: &str| arguments.first().is_none_or(|own| own == part);
    if is_chosen("padding") {
        padding(arguments.get(1..).unwrap_or_default());
    }
    if is_chosen("intervals") {
        intervals();
    }
    if is_chosen("settings") {
        settings();
    }
}
