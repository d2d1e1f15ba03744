//! The estimate of the wait for memory, against the truth that each loop's in-cache twin gives.

mod plot;
mod servers;

use physaddr_tests::build::{compile, project};
use physaddr_tests::number;
use physaddr_tests::process::{Background, command, facts, physaddr, run as run_command};
use serde_json::Value;

/// The estimator was made with the first set in view, and then changed for the second. The third was held out.
const SETS: [&str; 3] = ["first", "second", "third"];
const SOURCES: [(&str, &str, &[&str]); 5] = [
    ("C", "loops.c", &["-O2"]),
    ("C++", "loops.cpp", &["-O2"]),
    ("Rust", "loops.rs", &["-O"]),
    ("Go", "loops.go", &[]),
    ("Java", "Loops.java", &[]),
];
const PROFILE_S: &str = "3";
/// A little longer, since physaddr takes a moment to attach.
const LOOP_S: &str = "3.4";
/// For the twin, and for the runs that only add to the truth.
const SHORT_S: &str = "0.5";
/// A loop that loses more than this, on data that fits in L2, is left out of the figure for 15 points.
const MAX_LOSS_OF_NO_MISSES: f64 = 0.1;
const L2_KIB: u64 = 1024;

pub struct Reading {
    set: &'static str,
    name: String,
    kibibytes: u64,
    is_bandwidth: bool,
    truth: f64,
    /// The estimate, and the ends of its interval.
    estimate: Option<[f64; 3]>,
    conclusion: String,
    /// The stall probes' time, over all samples.
    added_us: f64,
}

impl Reading {
    fn is_near(&self) -> bool {
        self.estimate.is_some_and(|[share, ..]| (share - self.truth).abs() <= 0.15)
    }

    fn is_far_off(&self) -> bool {
        let share: f64 = self.estimate.map_or(0.0, |[share, ..]| share);
        if self.is_bandwidth && self.truth > MAX_LOSS_OF_NO_MISSES {
            return self.conclusion == "no-problem";
        }
        (self.truth >= 0.6 && self.kibibytes > L2_KIB && share < 0.3)
            || (self.truth <= MAX_LOSS_OF_NO_MISSES && share > 0.25)
    }
}

fn measure(set: &'static str, language: &str, program: &[&str], line: &str) -> Reading {
    let [name, kibibytes, limit] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
    let with = |size: &str, seconds: &str| command(&[program, &[name, size, seconds]].concat());
    let step = |said: &str| facts(said, "picoseconds")[0][0] as f64;
    let short = |size: &str| step(&run_command(&mut with(size, SHORT_S)).succeeded().stdout);
    let (first_full, before) = (short("full"), short("twin"));
    let target = Background::workload(&mut with("full", LOOP_S));
    let flags = format!("top --format json -n 1 -d {PROFILE_S} -p {}", target.pid());
    let report: Value = run_command(&mut physaddr(&flags, &[])).succeeded().json();
    let full: f64 = step(&target.finish().succeeded().stdout);
    let (after, last_full) = (short("twin"), short("full"));
    // A busy host can halve any run's speed, so the truth is the median of three pairs.
    let mut ratios: [f64; 3] = [before / first_full, (before + after) / 2.0 / full, after / last_full];
    ratios.sort_by(f64::total_cmp);
    let wait: &Value = &report["memory_stall"];
    Reading {
        set,
        name: format!("{language} {name}"),
        kibibytes: kibibytes.parse().unwrap(),
        is_bandwidth: limit == "bandwidth",
        truth: (1.0 - ratios[1]).max(0.0),
        estimate: wait.is_object().then(|| ["share", "low", "high"].map(|key| wait[key].as_f64().unwrap())),
        added_us: number(&report["capture"]["stall_probe_ns"]) as f64
            / number(&report["samples"]["total"]) as f64
            / 1e3,
        conclusion: report["answer"]["conclusion"].as_str().unwrap().to_owned(),
    }
}

fn summarise(set: &str, readings: &[Reading]) {
    let own = || readings.iter().filter(|reading| reading.set == set);
    let count = |title: &str, is_in: fn(&Reading) -> bool| {
        let near: usize = own().filter(|reading| is_in(reading) && reading.is_near()).count();
        println!(
            "{set}, {title}: {near} of {} within 15 points",
            own().filter(|reading| is_in(reading)).count()
        );
    };
    count("miss L2", |reading| reading.truth > MAX_LOSS_OF_NO_MISSES && reading.kibibytes > L2_KIB);
    count("miss nothing", |reading| reading.truth <= MAX_LOSS_OF_NO_MISSES);
    let is_inside = |reading: &&Reading| {
        reading.estimate.is_some_and(|[_, low, high]| (low..=high).contains(&reading.truth))
    };
    println!(
        "{set}: the interval holds the truth for {} of {}",
        own().filter(is_inside).count(),
        own().count()
    );
    println!(
        "{set}, far off: {:?}",
        Vec::from_iter(own().filter(|reading| reading.is_far_off()).map(|reading| &reading.name))
    );
}

/// The arguments are `servers`, or parts of the names of loops. With none, it also draws the plot.
pub fn run(arguments: &[String]) {
    if arguments == ["servers"] {
        return servers::run();
    }
    let mut readings: Vec<Reading> = Vec::new();
    for (set, (language, source, flags)) in
        SETS.into_iter().flat_map(|set| SOURCES.map(|source| (set, source)))
    {
        let is_chosen = |name: &str| {
            arguments.is_empty()
                || arguments.iter().any(|part| format!("{set} {language} {name}").contains(part))
        };
        let built: String = compile(&format!("tests/workloads/stalls/{set}/{source}"), flags);
        let program: &[&str] = if language == "Java" { &["java", "-cp", &built, "Loops"] } else { &[&built] };
        for line in
            run_command(&mut command(program)).succeeded().stdout.lines().filter(|line| is_chosen(line))
        {
            let own: Reading = measure(set, language, program, line);
            let estimate = own.estimate.map_or("none".into(), |[share, low, high]| {
                format!("{:3.0} ({:.0} to {:.0})", share * 100.0, low * 100.0, high * 100.0)
            });
            let (name, kibibytes, truth) = (&own.name, own.kibibytes, own.truth * 100.0);
            println!(
                "{set} {name:<26}{kibibytes:>8} KiB  truth {truth:3.0}  estimate {estimate:<16} {}",
                own.conclusion
            );
            readings.push(own);
        }
    }
    SETS.iter().for_each(|set| summarise(set, &readings));
    let mut added_us: Vec<f64> = readings.iter().map(|reading| reading.added_us).collect();
    added_us.sort_by(f64::total_cmp);
    if let [least, .., most] = added_us[..] {
        let mean: f64 = added_us.iter().sum::<f64>() / added_us.len() as f64;
        println!("stall probes, in µs for each sample: {mean:.2} on average ({least:.2} to {most:.2})");
    }
    if arguments.is_empty() {
        std::fs::write(project("target/stalls.svg"), plot::draw(&readings)).unwrap();
        println!("The plot is in target/stalls.svg.");
    }
}
