//! What sampling costs the target and the machine, beside perf.

use std::time::Instant;

use physaddr_tests::build::{Scratch, probe};
use physaddr_tests::process::{Background, facts, shell, top, top_probe};
use physaddr_tests::{FILL_TABLE, number};

use crate::rounds::{peak_memory, seconds, show};

const PERF_FAULTS: &str = "perf record -q -e minor-faults -c 1 -d --phys-data --data-page-size";
pub const PERF_TIMER: &str = "perf record -q -e cpu-clock --user-regs";
pub const PERF_AT_SAME_RATE: &str = "perf record -q -N -d -e cpu-clock -F 397";
pub const QUIET_TOP: &str = "$0 top -o /dev/null";

/// What a workload says of itself under each profiler. The first is none.
pub fn under_each<const N: usize>(profilers: [&str; N], workload: &str, fact: &str) -> [Vec<f64>; N] {
    profilers.map(|profiler| {
        let outcome = shell(&format!("{profiler} {} {workload}", probe())).succeeded();
        facts(&outcome.stdout, fact)[0].iter().map(|number| *number as f64).collect()
    })
}

fn time_added_to_faults(data: &str) {
    const FAULTS: f64 = 100_000.0;
    let profilers = ["", &format!("{PERF_FAULTS} -o {data} --"), &format!("{QUIET_TOP} --source faults --")];
    show(["time added for each fault, over perf's", "  perf's, in µs"], 31, || {
        let [bare, perf, ours] =
            under_each(profilers, &format!("storm {FAULTS}"), "nanoseconds").map(|ns| ns[0]);
        [(ours - bare) / (perf - bare), (perf - bare) / FAULTS / 1e3]
    });
}

pub fn slowdown() {
    let scratch = Scratch::default();
    let data = scratch.path("perf.data");
    let perf = format!("perf record -q -e cpu-clock -F 997 -o {data} --");
    let profilers = [
        "",
        &perf,
        &format!("{QUIET_TOP} --"),
        "$0 serve --listen 127.0.0.1:0 --",
        &format!("{QUIET_TOP} -F 997 --"),
    ];
    let titles = [
        "time that a CPU-bound target loses with no profiler, in %",
        "  under perf's bare timer at 997 Hz",
        "  under top",
        "  under serve",
        "  under top -F 997",
    ];
    let [bare, under @ ..] =
        show(titles, 25, || under_each(profilers, "gaps 2000", "lost").map(|ns| 100.0 * ns[0] / ns[1]));
    // The host takes time in bursts, so a ratio within one round is mostly noise.
    let [perf, top, serve, same_rate] = under.map(|lost| lost - bare);
    let [top, serve, same_rate] = [top, serve, same_rate].map(|added| added / perf);
    println!(
        "slowdown over perf's, of the medians: top {top:.2}, serve {serve:.2}, top -F 997 {same_rate:.2}"
    );
}

pub fn start_to_report() {
    let scratch = Scratch::default();
    let data = scratch.path("perf.data");
    let timer = format!("{PERF_AT_SAME_RATE} -o {data} -- true && perf report --stdio -i {data}");
    let faults = format!("{PERF_FAULTS} -o {data} -- true && perf report --stdio --mem-mode -i {data}");
    show(["start to report, over perf's record and report", "  with page faults"], 21, || {
        [("", &timer), ("--source faults", &faults)]
            .map(|(flag, perf)| seconds(&format!("$0 top {flag} -- true")) / seconds(perf))
    });
}

fn time_added_to_allocations() {
    const PAIRS: f64 = 100_000.0;
    show(["time added to one malloc and free by --allocations, in µs"], 5, || {
        let profilers = ["", &format!("{QUIET_TOP} --allocations --")];
        let [bare, traced] =
            under_each(profilers, &format!("allocate {PAIRS}"), "nanoseconds").map(|ns| ns[0]);
        [(traced - bare) / PAIRS / 1e3]
    });
    show(["time added to an empty run by --allocations with jemalloc, in s"], 5, || {
        let time = |flag: &str| seconds(&format!("LD_PRELOAD=libjemalloc.so.2 {QUIET_TOP} {flag} -- true"));
        [time("--allocations") - time("")]
    });
}

fn bytes_sent(data: &str) {
    show(["bytes that leave the kernel, over perf's"], 5, || {
        seconds(&format!("{PERF_TIMER} -F 10000 -o {data} -- {} segment 8 1500", probe()));
        let ours = number(
            &top_probe("--source timer -F 10000", &["segment", "8", "1500"]).0["capture"]["kernel_bytes"],
        );
        [ours as f64 / std::fs::metadata(data).unwrap().len() as f64]
    });
}

fn bpf_time() {
    let probe = probe();
    const NODE: &str = "exec node --logfile=+ --no-logfile-per-isolate $0 -e \
        'for (const all = new Map(); ;) for (let key = 0; key < 1e6; key++) all.set(key, [key])'";
    let workloads: [(&str, &[&str]); 4] = [
        ("a contended line", &[&probe, "segment", "8", "1500"]),
        ("sqlite3", &["sqlite3", ":memory:", FILL_TABLE]),
        ("Node", &["sh", "-c", NODE, "--no-perf-basic-prof"]),
        ("Node with a perf map", &["sh", "-c", NODE, "--perf-basic-prof"]),
    ];
    for (name, command) in workloads {
        show([&format!("BPF time for each timer sample of {name}, in µs"), "  at 10 kHz"], 5, || {
            [397, 10_000].map(|rate| {
                let report = top(&format!("--source timer -d 1500ms -F {rate}"), command).0;
                number(&report["capture"]["bpf_ns"]) as f64 / number(&report["samples"]["total"]) as f64 / 1e3
            })
        });
    }
}

fn reading_perf_data(data: &str) {
    seconds(&format!("{PERF_FAULTS} -m 4096 -o {data} -- {} storm 1000000", probe()));
    show(["time to report a million samples, over perf's", "  peak memory"], 3, || {
        let [ours, perf] = [format!("$0 report {data}"), format!("perf report --stdio --mem-mode -i {data}")]
            .map(|reader| {
                let started = Instant::now();
                (peak_memory(&reader), started.elapsed().as_secs_f64())
            });
        [ours.1 / perf.1, ours.0 / perf.0]
    });
}

fn promote_advice() {
    show(["random reads after the promote advice, over those before"], 3, || {
        let [before, after] =
            [["scatter", "1000"].as_slice(), &["scatter", "1000", "huge"]].map(|arguments| {
                let mut workload = Background::probe(arguments);
                workload.go();
                facts(&workload.finish().stdout, "operations")[0][0] as f64
            });
        [after / before]
    });
}

pub fn run() {
    let scratch = Scratch::default();
    let data = scratch.path("perf.data");
    time_added_to_faults(&data);
    time_added_to_allocations();
    bytes_sent(&data);
    bpf_time();
    reading_perf_data(&data);
    promote_advice();
}
