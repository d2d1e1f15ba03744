//! The time to name the top rows of a binary with 200 MB of DWARF.

use physaddr_tests::build::{Scratch, compile, project, text};
use physaddr_tests::process::shell;

use crate::rounds::{seconds, show};

const DWARF_BYTES: u64 = 200_000_000;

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
    shell(&format!("cd {here} && {variants} && strip -g plain -o stripped")).succeeded();
}

pub fn run() {
    let scratch = Scratch::default();
    build(&scratch);
    let (plain, data) = (scratch.path("plain"), scratch.path("perf.data"));
    seconds(&format!("perf record -q -N -e cpu-clock -F 997 -o {data} -- {plain}"));
    let titles = [
        "time that its DWARF adds to `top`, in s",
        "  without .debug_aranges, as clang builds",
        "  compressed with zlib",
        "  that source lines add to `perf report`",
    ];
    show(titles, 5, || {
        let [stripped, plain, unindexed, compressed] =
            ["stripped", "plain", "unindexed", "compressed"].map(|name| {
                let check = if name == "stripped" { "false sharing" } else { "stats.requests" };
                seconds(&format!("$0 top -d 600ms -- {} | grep -F '{check}'", scratch.path(name)))
            });
        let [symbols, lines] = ["symbol", "symbol,srcline"]
            .map(|keys| seconds(&format!("perf report --stdio -s {keys} -i {data}")));
        [plain - stripped, unindexed - stripped, compressed - stripped, lines - symbols]
    });
}
