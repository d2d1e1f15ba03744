//! Cost beside perf. The contenders take turns, and each figure is a median with its range.

use std::time::Instant;

use physaddr_tests::build::{Scratch, probe};
use physaddr_tests::number;
use physaddr_tests::process::{Background, facts, shell, top_probe};

use crate::median;

const PERF_FAULTS: &str = "perf record -q -e minor-faults -c 1 -d --phys-data --data-page-size";

fn show(title: &str, rounds: usize, mut ratio: impl FnMut() -> f64) {
    let mut ratios: Vec<f64> = (0..rounds).map(|_| ratio()).collect();
    ratios.sort_by(f64::total_cmp);
    println!("{title}: {:.4} ({:.4} to {:.4})", median(ratios.clone()), ratios[0], ratios[rounds - 1]);
}

fn seconds(script: &str) -> f64 {
    let started = Instant::now();
    shell(script).succeeded();
    started.elapsed().as_secs_f64()
}

/// The nanoseconds that a fixed amount of work took, by its own clock.
fn work_ns(script: &str) -> f64 {
    let outcome = shell(script).succeeded();
    facts(&(outcome.stdout + &outcome.stderr), "nanoseconds")[0][0] as f64
}

/// The seconds and peak KiB of a command.
fn usage(command: &str) -> [f64; 2] {
    let measure = "import os, subprocess, sys; print(os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)[2].ru_maxrss)";
    let started = Instant::now();
    let peak = shell(&format!("python3 -c '{measure}' {command}")).succeeded().stdout.trim().parse().unwrap();
    [started.elapsed().as_secs_f64(), peak]
}

pub fn run() {
    let (scratch, probe) = (Scratch::default(), probe());
    let data = scratch.path("perf.data");
    show("time added for each fault, over perf's", 7, || {
        let [bare, perf, ours] = [
            String::new(),
            format!("{PERF_FAULTS} -o {data} --"),
            "$0 top --source faults -o /dev/null --".to_owned(),
        ]
        .map(|prefix| work_ns(&format!("{prefix} {probe} storm 300000")));
        (ours - bare) / (perf - bare)
    });
    show("slowdown of a CPU-bound target", 7, || {
        work_ns(&format!("$0 top -o /dev/null -- {probe} spin")) / work_ns(&format!("{probe} spin")) - 1.0
    });
    show("start to report, over perf's record and report", 5, || {
        seconds("$0 top -- true")
            / seconds(&format!("{PERF_FAULTS} -o {data} -- true && perf report --stdio --mem-mode -i {data}"))
    });
    show("bytes that leave the kernel, over perf's", 3, || {
        seconds(&format!("perf record -q -e cpu-clock -F 10000 --user-regs -o {data} -- {probe} segment 8"));
        number(&top_probe("-F 10000", &["segment", "8"]).0["capture"]["kernel_bytes"]) as f64
            / std::fs::metadata(&data).unwrap().len() as f64
    });
    seconds(&format!("{PERF_FAULTS} -m 4096 -o {data} -- {probe} storm 1000000"));
    let readings: Vec<_> = (0..3)
        .map(|_| {
            [format!("$0 report {data}"), format!("perf report --stdio --mem-mode -i {data}")]
                .map(|reader| usage(&reader))
        })
        .collect();
    for (index, what) in ["time", "peak memory"].into_iter().enumerate() {
        let mut ratios = readings.iter().map(|[ours, perf]| ours[index] / perf[index]);
        show(&format!("{what} to report a million samples, over perf's"), readings.len(), || {
            ratios.next().unwrap()
        });
    }
    show("random reads after the promote advice, over those before", 3, || {
        let [before, after] =
            [["scatter", "1000"].as_slice(), &["scatter", "1000", "huge"]].map(|arguments| {
                let mut workload = Background::probe(arguments);
                workload.go();
                facts(&workload.finish().stdout, "operations")[0][0] as f64
            });
        after / before
    });
}
