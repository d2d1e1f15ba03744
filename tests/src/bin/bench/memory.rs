//! Peak memory against `--memory-limit`, and over a long run on millions of lines.

use std::process::Stdio;

use physaddr_tests::build::{Scratch, compile, probe};
use physaddr_tests::number;
use physaddr_tests::process::{Background, physaddr, report, shell, sleep_ms};

use crate::cost::PERF_TIMER;
use crate::rounds::{self, peak_memory};

const LIMIT_MIB: f64 = 128.0;
const ALL_ROWS_LIMIT_MIB: f64 = 1280.0;
/// It takes rustc about 10 s of CPU time.
const GENERIC_RUST: &str = "use std::collections::*;
    macro_rules! each { ($($name:ident)*) => {
        $(#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Default)] struct $name(u32, String);)*
        fn main() { $(println!(\"{:?}\", BTreeMap::from([($name::default(), HashSet::from([$name::default()]))]));)* }
    } }
    each!(A B C D E F G H I J K L M N O P Q R S T U V W X Y Z);";

/// The highest sum of what physaddr and its workers have resident, in MiB. Code that they share counts for each.
fn peak_of_tree(flags: &str, workload: &[&str]) -> f64 {
    let mut top = physaddr(&format!("{flags} --"), workload)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let (pid, mut peak) = (top.id().to_string(), 0.0);
    let read = |path: String| std::fs::read_to_string(path).unwrap_or_default();
    let resident = |own: &str| {
        let status: String = read(format!("/proc/{own}/status"));
        let kibibytes = status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse::<f64>().ok();
        kibibytes.filter(|_| own == pid || status.starts_with("Name:\tphysaddr-"))
    };
    while top.try_wait().unwrap().is_none() {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let children: String =
            threads.map(|thread| read(format!("{}/children", thread.path().display()))).collect();
        peak = f64::max(peak, children.split_whitespace().chain([&*pid]).filter_map(resident).sum());
        sleep_ms(2);
    }
    assert!(top.wait().unwrap().success(), "{flags} {workload:?}");
    peak / 1024.0
}

pub fn of_whole_tree() {
    let scratch = Scratch::default();
    let [source, built, recording] = ["generic.rs", "generic", "recording"].map(|name| scratch.path(name));
    std::fs::write(&source, GENERIC_RUST).unwrap();
    let (small, rustc) = (compile("demo/counters.c", &["-O2"]), ["rustc", "-O", &source, "-o", &built]);
    let node = [
        "node",
        "-e",
        "for (const all = new Map(); ;) for (let key = 0; key < 1e6; key++) all.set(key, [key])",
    ];
    let cases: [(&str, &str, &[&str]); 4] = [
        ("a small C program", "top -F 20000 -d 3", &[&small]),
        ("Node", "top -d 3", &node),
        ("rustc", "top", &rustc),
        ("rustc", &format!("record -o {recording}"), &rustc),
    ];
    for (name, flags, workload) in cases {
        let title = format!("MiB in the whole tree of `{}` on {name}", flags.split(" -o").next().unwrap());
        rounds::show([&title], 5, || [peak_of_tree(flags, workload)]);
    }
}

fn show(case: &str, peak: f64, limit: f64) {
    println!("{case:<64} {peak:5.0} MiB, {:.2} of its limit", peak / limit);
}

/// `time` would give a command's own peak, so physaddr's is read as it waits to write its report.
fn top_on_mappings(scratch: &Scratch, processes: u32) {
    let (pipe, probe) = (scratch.path(&format!("pipe{processes}")), probe());
    let script = format!(
        "mkfifo {pipe}; $0 top -F 10000 -n 2000 --format json -- {probe} many_mappings {processes} 60000 15000 > {pipe} & \
         (sleep 10; grep RssAnon /proc/$(pgrep -P $! -x physaddr-code)/status; \
          head -c 1 > /dev/null; grep VmHWM /proc/$!/status; cat > /dev/null) < {pipe}"
    );
    let said = shell(&script).succeeded().stdout;
    let [worker, kibibytes]: [f64; 2] =
        [1, 4].map(|at| said.split_whitespace().nth(at).unwrap().parse().unwrap());
    show(
        &format!("top on 60,000 mappings in each of {processes} processes, and {worker} KiB in its worker"),
        kibibytes / 1024.0,
        LIMIT_MIB,
    );
}

fn record(scratch: &Scratch, flags: &str, workload: &str) -> (String, u64) {
    let file = scratch.path("recording");
    shell(&format!("$0 record {flags} -o {file} -- {} {workload}", probe())).succeeded();
    let samples = number(&report("--by page-size", &file)["samples"]["total"]);
    (file, samples)
}

/// The argument is the length of the long run in seconds, and 0 leaves it out.
pub fn run(arguments: &[String]) {
    let seconds: u64 = arguments.first().map_or(600, |seconds| seconds.parse().expect("give whole seconds"));
    let scratch = Scratch::default();
    [1, 10].into_iter().for_each(|processes| top_on_mappings(&scratch, processes));
    for frequency in [997, 9970] {
        let (file, samples) = record(&scratch, &format!("-F {frequency}"), "brief_threads 40000");
        let case = format!("report of 40 s of thread churn, {samples} samples");
        show(&case, peak_memory(&format!("$0 report {file}")), LIMIT_MIB);
    }
    for faults in [1_900_000, 19_000_000] {
        let (file, samples) = record(&scratch, "--source faults", &format!("fresh_lines {faults}"));
        let case = format!("report -n 0 --format json of {samples} samples, each on its own line");
        show(&case, peak_memory(&format!("$0 report -n 0 --format json {file}")), ALL_ROWS_LIMIT_MIB);
    }
    if seconds > 0 {
        run_long(seconds);
    }
}

/// Both profilers sample one process at the same time.
fn run_long(seconds: u64) {
    let (scratch, milliseconds) = (Scratch::default(), ((seconds + 10) * 1000).to_string());
    let (target, output) = (Background::probe(&["sweep", &milliseconds]), scratch.path("report"));
    let pid = target.pid();
    let commands = [
        format!("$0 top --source timer -F 20000 -d {seconds} -p {pid} --format json -o {output}"),
        format!("{PERF_TIMER} -F 20000 -p {pid} -o - -- sleep {seconds}"),
    ];
    let [ours, perf] = commands
        .map(|command| std::thread::spawn(move || peak_memory(&command)))
        .map(|run| run.join().unwrap());
    let report: serde_json::Value = serde_json::from_slice(&std::fs::read(output).unwrap()).unwrap();
    let [total, folded, lost] = ["total", "folded", "lost"].map(|key| number(&report["samples"][key]));
    println!(
        "peak memory over {seconds} s at 20 kHz, in MiB: {ours:.0}; {total} samples, {folded} folded, {lost} lost"
    );
    println!("  perf record's, which keeps nothing and reports nothing: {perf:.0}");
}
