//! Targets that change while they are sampled. Counts still add up, and no address or name is wrong.

use std::collections::BTreeSet;
use std::os::unix::fs::FileExt;

use physaddr_tests::build::{Scratch, compile, probe, project, text};
use physaddr_tests::evidence::{LONG_MS, Profiling, top_for};
use physaddr_tests::process::{Background, await_cpu_ms, binary, command, facts, shell, top};
use physaddr_tests::{accesses, assert_adds_up, items, lacks, note, number};
use rustix::process::Signal;
use serde_json::Value;

#[test]
fn storms_of_execs_and_threads_add_up_under_a_low_file_limit() {
    for kind in ["exec", "threads"] {
        let script =
            format!("ulimit -n 1024; exec $0 top -n 0 --format json -- {} churn {kind} {LONG_MS}", probe());
        let report = Profiling::start(&mut command(&["sh", "-c", &script, &binary()]))
            .for_cpu_ms(1500)
            .succeeded()
            .json();
        assert_adds_up(&report);
        assert!(number(&report["samples"]["translated"]) > 100 && report["samples"]["lost"] == 0, "{kind}");
    }
}

#[test]
fn files_that_take_turns_at_one_address_keep_their_own_names() {
    let (report, _) = top_for(100, "--source faults -n 0 --window 0", &[&probe(), "churn", "maps", LONG_MS]);
    let mut named: Vec<_> = items(&report["rows"])
        .iter()
        .filter(|row| row["backing"]["kind"] == "shared")
        .map(|row| (row["backing"]["path"].as_str().unwrap(), number(&row["backing"]["offset"])))
        .collect();
    named.sort_unstable();
    assert_eq!(named, [("/memfd:even", 0), ("/memfd:odd", 64)]);
}

#[test]
fn a_target_that_is_killed_in_mid_run_keeps_its_names() {
    let scratch = Scratch::default();
    let target = Background::probe(&["file_pair", &scratch.path("ring"), "0", "60000"]);
    let top = Background::physaddr(&format!("top -d 60 -n 0 --format json -p {}", target.pid()), &[]);
    await_cpu_ms(&[target.pid()], 500);
    target.signal(Signal::KILL);
    let report = top.finish().succeeded().json();
    assert_adds_up(&report);
    assert!(report["duration_s"].as_f64().unwrap() < 59.0 && report["samples"]["lost"] == 0);
    assert_eq!(report["rows"][0]["accesses"][0]["data"], "ring.head");
}

/// In both JIT workloads, the function with `prefix` and N in its name uses one word, at offset
/// `N * 64 + N % 16 * 4`, of the mapping that `is_theirs`. Gives the functions that were named.
fn check_rewrites(
    report: &Value,
    said: &str,
    prefix: &str,
    is_theirs: impl Fn(&Value) -> bool,
) -> BTreeSet<u64> {
    std::fs::remove_file(format!("/tmp/perf-{}.map", facts(said, "pid")[0][0])).unwrap();
    assert_adds_up(report);
    let (mut lines, mut named) = (BTreeSet::new(), BTreeSet::new());
    for (_, access) in accesses(report).filter(|(row, access)| is_theirs(row) && access["size"] == 4) {
        let line = number(&access["virt"]) % 4096 / 64;
        assert_eq!(number(&access["line_offset"]), line % 16 * 4, "{access}");
        lines.insert(line);
        if let Some((_, rest)) = access["function"].as_str().and_then(|name| name.split_once(prefix)) {
            let digits = rest.split(|letter: char| !letter.is_ascii_digit()).next().unwrap();
            assert_eq!(digits.parse(), Ok(line), "{access}");
            named.insert(line);
        }
    }
    note(&format!("{} functions sampled, {} named", lines.len(), named.len()));
    assert!(lines.len() >= 12);
    named
}

#[test]
#[ignore = "waits for Node to replace its code"]
fn code_that_node_replaces_gives_no_wrong_address_or_name() {
    let (scratch, script) = (Scratch::default(), text(project("tests/workloads/rewrites.js")));
    let node = format!("cd {} && exec node --expose-gc --perf-basic-prof {script}", scratch.path(""));
    let (report, said) = top("--all-user -n 0 --source timer", &["sh", "-c", &node]);
    let is_bump = |access: &Value| access["function"].as_str().is_some_and(|name| name.contains("bump_"));
    let (_, hottest) = accesses(&report)
        .find(|(_, access)| is_bump(access) && access["op"] == "write" && access["size"] == 4)
        .unwrap();
    let is_theirs =
        |row: &Value| number(&row["accesses"][0]["virt"]) / 4096 == number(&hottest["virt"]) / 4096;
    assert!(!check_rewrites(&report, &said, "bump_", is_theirs).is_empty());
}

#[test]
#[ignore = "compiles 24 classes"]
fn code_that_java_replaces_gives_no_wrong_address_or_name() {
    const CLASSES: u64 = 24;
    let scratch = Scratch::default();
    let (here, file) = (scratch.path(""), scratch.path("words"));
    for class in 0..CLASSES {
        let offset = class * 64 + class % 16 * 4;
        let source = format!(
            "import java.lang.invoke.*;
             import java.nio.*;
             public class Bump{class} implements java.util.function.Consumer<ByteBuffer> {{
                 static final VarHandle WORD = MethodHandles.byteBufferViewVarHandle(int[].class, ByteOrder.nativeOrder());
                 public void accept(ByteBuffer words) {{
                     for (int round = 0; round < 200; round++) WORD.getAndAdd(words, {offset}, 1);
                 }}
             }}"
        );
        std::fs::write(scratch.path(&format!("Bump{class}.java")), source).unwrap();
    }
    let main = text(project("tests/workloads/Rewrites.java"));
    shell(&format!("cd {here} && javac -d . {main} Bump*.java && mkdir bumps && mv Bump*.class bumps"))
        .succeeded();
    let options = "-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -Xbatch -XX:-TieredCompilation -XX:+UseSerialGC -XX:SweeperThreshold=0.001 -XX:ReservedCodeCacheSize=4m -XX:CompileCommand=quiet -XX:CompileCommand=exclude,Rewrites::main";
    let java = format!("exec java {options} -cp {here} Rewrites {file} {here}/bumps {CLASSES}");
    let (report, said) = top("--all-user -n 0 --source timer", &["sh", "-c", &java]);
    let named = check_rewrites(&report, &said, "Bump", |row| row["backing"]["path"] == file);
    assert!(named.contains(&0), "{named:?}");
}

#[test]
fn a_32_bit_target_has_its_faults_and_no_timer_addresses() {
    if lacks("32-bit", cfg!(target_arch = "x86_64")) {
        return;
    }
    let program = compile("tests/workloads/narrow.c", &["-m32", "-O1", "-nostdlib", "-static", "-fno-pie"]);
    if lacks("32-bit", shell(&program).status == Some(0)) {
        return;
    }
    let mut target = Background::workload(&mut command(&[&program]));
    let (word, flags) =
        (target.fact("ready")[0], format!("top -d 60 -n 0 --all-user --format json -p {}", target.pid()));
    let [faults, timer] =
        ["faults", "timer"].map(|source| Background::physaddr(&format!("{flags} --source {source}"), &[]));
    target.go();
    target.await_text("fact written");
    let mut entry = [0; 8];
    std::fs::File::open(format!("/proc/{}/pagemap", target.pid()))
        .unwrap()
        .read_exact_at(&mut entry, word / 4096 * 8)
        .unwrap();
    target.go();
    let [faults, timer] = [faults, timer].map(|top| top.finish().succeeded().json());
    let (row, _) = accesses(&faults).find(|(_, access)| number(&access["virt"]) == word).unwrap();
    assert_eq!(number(&row["phys"]), u64::from_le_bytes(entry) << 12 & (u64::MAX >> 12) | word & 4032);
    let samples = &timer["samples"];
    assert!(
        number(&samples["total"]) > 10 && samples["skipped"]["32_bit_task"] == samples["total"],
        "{samples}"
    );
}
