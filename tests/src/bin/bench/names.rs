//! The time to name the top rows of a binary with 200 MB of DWARF.

use physaddr_tests::build::{Scratch, compile, project, text};
use physaddr_tests::process::shell;

use crate::rounds::{seconds, show};

const DWARF_BYTES: u64 = 200_000_000;
const SAMPLED_SECONDS: f64 = 0.6;

/// The demo, after enough copies of another unit.
fn build(scratch: &Scratch) {
    let (unit, here) = (compile("tests/workloads/bulky.cpp", &["-O2", "-c"]), scratch.path(""));
    let demo = text(project("demo/counters.c"));
    let dwarf_with = |copies: u64| {
        let units = vec![unit.as_str(); copies as usize].join(" ");
        let sizes = shell(&format!(
            "cd {here} && cc -O2 -g -pthread {units} {demo} -lstdc++ -lm -o plain && size -A plain"
        ));
        let sizes = sizes.succeeded().stdout;
        let debug = sizes.lines().filter(|line| line.starts_with(".debug_"));
        debug.map(|line| line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()).sum::<u64>()
    };
    let each = dwarf_with(3) - dwarf_with(2);
    println!("DWARF, in MB: {}", dwarf_with(DWARF_BYTES.div_ceil(each)) / 1_000_000);
    let variants =
        "objcopy -R .debug_aranges plain unindexed && objcopy --compress-debug-sections plain compressed";
    shell(&format!("cd {here} && {variants}")).succeeded();
}

pub fn run() {
    let scratch = Scratch::default();
    build(&scratch);
    let (plain, data) = (scratch.path("plain"), scratch.path("perf.data"));
    seconds(&format!("perf record -q -N -e cpu-clock -F 997 -o {data} -- {plain}"));
    let titles = [
        "all of `top` but the sampling, in s",
        "  without .debug_aranges, as clang builds",
        "  compressed with zlib",
        "  `perf report` with source lines",
    ];
    show(titles, 3, || {
        let [plain, unindexed, compressed] = ["plain", "unindexed", "compressed"].map(|name| {
            let program = scratch.path(name);
            seconds(&format!("$0 top -d {SAMPLED_SECONDS} -- {program} | grep -F stats.requests"))
                - SAMPLED_SECONDS
        });
        [plain, unindexed, compressed, seconds(&format!("perf report --stdio -s symbol,srcline -i {data}"))]
    });
}
