//! Peak memory over a long run on millions of lines.

use physaddr_tests::build::Scratch;
use physaddr_tests::number;
use physaddr_tests::process::Background;

use crate::cost::PERF_TIMER;
use crate::rounds::peak_memory;

/// The argument is the length in seconds. Both profilers sample one process at the same time.
pub fn run(arguments: &[String]) {
    let seconds: u64 = arguments.first().map_or(600, |seconds| seconds.parse().expect("give whole seconds"));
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
