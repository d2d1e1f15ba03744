//! Precision and recall of the false-sharing verdict, and how well its estimate of handoffs ranks the cost.

use physaddr_tests::items;
use physaddr_tests::process::{self, command, facts};
use physaddr_tests::suite::{self, Workload};

const COSTLY: f64 = 1.5;
const NOTICEABLE: f64 = 1.2;
const PROFILE_MS: u64 = 3000;
const TWIN_MS: u64 = 600;

struct Outcome {
    name: String,
    /// How many times as much the padded twin gets done. `None` for a negative.
    gain: Option<f64>,
    /// The first finding's estimate of handoffs a second, and its share.
    finding: Option<[f64; 2]>,
}

/// What a workload says that it got done.
fn operations(words: &[String]) -> f64 {
    let outcome =
        process::run(&mut command(&words.iter().map(String::as_str).collect::<Vec<_>>())).succeeded();
    facts(&(outcome.stdout + &outcome.stderr), "operations").iter().map(|numbers| numbers[0] as f64).sum()
}

fn measure(workload: &Workload, flags: &str) -> Outcome {
    let gain = workload.shares_falsely.then(|| {
        let [padded, plain] =
            [true, false].map(|is_padded| operations(&workload.command(is_padded, TWIN_MS)));
        padded / plain
    });
    let report = workload.profile(flags, PROFILE_MS);
    let first = items(&report["findings"]).first();
    let finding = first
        .map(|finding| ["estimated_handoffs_per_s", "share"].map(|key| finding[key].as_f64().unwrap_or(0.0)));
    let verdict = match first {
        Some(finding) => finding["verdict"].to_string(),
        None => format!("{} {}", report["rows"][0]["verdict"], report["rows"][0]["verdict_reason"]),
    };
    let label = gain.map_or_else(|| "negative".to_owned(), |gain| format!("gains {gain:.1}x"));
    let evidence = finding
        .map(|[handoffs, share]| format!("{:5.1} million handoffs/s {:3.0}%", handoffs / 1e6, share * 100.0));
    println!(
        "{:<34} {label:<12} {:<36} {}",
        workload.name(),
        verdict.replace('"', ""),
        evidence.unwrap_or_default()
    );
    Outcome { name: workload.name(), gain, finding }
}

/// Spearman's, with ties given their mean rank.
pub fn rank_correlation(pairs: &[[f64; 2]]) -> f64 {
    let centred_rank = |pair: &[f64; 2], side: usize| {
        let count = |is_counted: &dyn Fn(f64) -> bool| {
            pairs.iter().filter(|other| is_counted(other[side])).count() as f64
        };
        (count(&|other| other < pair[side]) - count(&|other| other > pair[side])) / 2.0
    };
    let product = |a: usize, b: usize| {
        pairs.iter().map(|pair| centred_rank(pair, a) * centred_rank(pair, b)).sum::<f64>()
    };
    product(0, 1) / (product(0, 0) * product(1, 1)).sqrt()
}

/// Arguments that start with `--` go to physaddr. The others choose workloads by part of their name.
pub fn run(arguments: &[String]) {
    let (flags, names): (Vec<&str>, Vec<&str>) =
        arguments.iter().map(String::as_str).partition(|argument| argument.starts_with("--"));
    let is_chosen =
        |workload: &&Workload| names.is_empty() || names.iter().any(|name| workload.name().contains(name));
    let outcomes: Vec<Outcome> =
        suite::all().iter().filter(is_chosen).map(|workload| measure(workload, &flags.join(" "))).collect();
    let names = |is_wanted: &dyn Fn(&Outcome) -> bool| {
        outcomes
            .iter()
            .filter(|outcome| is_wanted(outcome))
            .map(|outcome| outcome.name.as_str())
            .collect::<Vec<_>>()
    };
    let negatives = names(&|outcome| outcome.gain.is_none()).len();
    let alarms = names(&|outcome| outcome.gain.is_none() && outcome.finding.is_some());
    println!(
        "\n{} workloads; {} false alarms of {negatives} negatives: {alarms:?}",
        outcomes.len(),
        alarms.len()
    );
    for least in [COSTLY, NOTICEABLE] {
        let is_costly = |outcome: &Outcome| outcome.gain.is_some_and(|gain| gain >= least);
        let (costly, missed) =
            (names(&is_costly).len(), names(&|outcome| is_costly(outcome) && outcome.finding.is_none()));
        println!(
            "{} of {costly} that gain {least}x or more were found; missed: {missed:?}",
            costly - missed.len()
        );
    }
    for (side, name) in ["estimated handoffs", "share"].into_iter().enumerate() {
        let pairs: Vec<[f64; 2]> =
            outcomes.iter().filter_map(|outcome| Some([outcome.gain?, outcome.finding?[side]])).collect();
        println!(
            "rank correlation of the gain with {name}, over {} findings: {:.2}",
            pairs.len(),
            rank_correlation(&pairs)
        );
    }
}
