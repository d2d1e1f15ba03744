//! The oracle for names: seeded programs reuse their blocks among many types, and know the right name for each sample.

use std::collections::{BTreeMap, BTreeSet};

use physaddr_tests::build::{Scratch, compile_with, project};
use physaddr_tests::evidence::top_for;
use physaddr_tests::toolchains::{JAVAS, toolchain};
use physaddr_tests::{accesses, note, number};
use serde_json::Value;

const WAYS: [&str; 13] = [
    "TYPED",
    "UNTYPED",
    "INLINE",
    "HELPER",
    "TWIN",
    "TWIN_OF_UNTYPED",
    "ALIAS",
    "ALIAS_INLINE",
    "ALIAS_BESIDE",
    "IN_TURN",
    "BRANCHES",
    "INDIRECT",
    "HELD",
];
/// The allocator and a constructor write the words before these.
const TYPES: std::ops::Range<u64> = 4..32;
const FLAGS: &str = "--all-user -n 0 -F 3999";

/// For each type: the way to it, its number, and another's. Every way is among them.
fn plan(seed: u64) -> Vec<(&'static str, u64, u64)> {
    let (mut random, mut ways) =
        (fastrand::Rng::with_seed(seed), Vec::from_iter(TYPES.zip(WAYS.iter().cycle())));
    let mut numbers = Vec::from_iter(TYPES);
    random.shuffle(&mut numbers);
    random.shuffle(&mut ways);
    let others = numbers.iter().cycle().skip(1);
    ways.iter().zip(&numbers).zip(others).map(|(((_, way), own), other)| (**way, *own, *other)).collect()
}

/// `truth` gives the number of the type that an access is to, if it knows one. At least this share of those samples,
/// and this many types, must have their name.
#[track_caller]
fn judge(
    what: &str,
    report: &Value,
    least_types: usize,
    least: f64,
    truth: impl Fn(&Value, &Value) -> Option<u64>,
) {
    let (mut wrong, mut named) = (BTreeMap::<String, u64>::new(), BTreeSet::<u64>::new());
    let (mut all, mut right) = (0, 0);
    for (row, access) in accesses(report) {
        let Some(own) = truth(row, access) else { continue };
        let (samples, function) =
            (number(&access["samples"]), access["function"].as_str().unwrap_or_default());
        // Java's nested classes have their outer one's name too.
        let name = access["data"].as_str().map(|name| name.trim_start_matches("Reuse$"));
        let is_right = name == Some(&format!("T{own}.f{own}"));
        let is_pointers = name.is_some_and(|name| name == "*word");
        let is_of_twin = function.to_lowercase().contains("cold")
            && !function.contains(" or ")
            && !function.contains("merged");
        if (name.is_some() && !is_right && !is_pointers) || is_of_twin {
            *wrong.entry(format!("{name:?} in {function}, for T{own}")).or_default() += samples;
        }
        all += samples;
        right += if is_right { samples } else { 0 };
        named.extend(is_right.then_some(own));
    }
    let wrong_samples: u64 = wrong.values().sum();
    note(&format!("{what}: {all} samples, {right} named in {} types, {wrong_samples} wrong", named.len()));
    assert!(wrong.is_empty(), "{what}: {wrong:#?}");
    assert!(
        all >= 1000 && right as f64 >= least * all as f64 && named.len() >= least_types,
        "{what}: {named:?}"
    );
}

fn check_compiled(compiler: &str, flags: &[&str], seed: u64) {
    let (scratch, plan) = (Scratch::default(), plan(seed));
    let template =
        |name: &str| std::fs::read_to_string(project("tests/workloads/oracle").join(name)).unwrap();
    let (file, source) = if compiler == "rustc" {
        let lines = plan.iter().map(|(way, own, other)| format!("{way} T{own} Cold{own} f{own} T{other};\n"));
        ("reuse.rs", format!("{}plan! {{\n{}}}\n", template("reuse.rs"), String::from_iter(lines)))
    } else {
        let lines = plan.iter().map(|(way, own, other)| format!(" TYPE({way}, {own}, {other})"));
        let file = if compiler.ends_with("++") { "reuse.cpp" } else { "reuse.c" };
        (file, format!("#define PLAN{}\n{}", String::from_iter(lines), template("reuse.c")))
    };
    std::fs::write(scratch.path(file), source).unwrap();
    let program = compile_with(Some(compiler), &scratch.path(file), flags);
    let (report, _) = top_for(1200, FLAGS, &[&program, &seed.to_string()]);
    // Nothing else in these programs is both atomic and on the heap.
    let truth = |row: &Value, access: &Value| {
        let own: u64 = number(&access["virt"]) % 256 / 8;
        (access["op"] == "atomic" && row["backing"]["kind"] == "heap" && TYPES.contains(&own)).then_some(own)
    };
    println!("{plan:?}");
    judge(&format!("{compiler} {flags:?} {seed}"), &report, TYPES.count().div_ceil(3), 0.3, truth);
}

fn check_java(java: &str, collector: &str, seed: u64) {
    let classes = compile_with(None, "tests/workloads/oracle/Reuse.java", &["--release", "11"]);
    let command = [java, collector, "-Xmx128m", "-Xmn24m", "-cp", &classes, "Reuse", &seed.to_string()];
    let (report, _) = top_for(5000, FLAGS, &command);
    let truth = |_: &Value, access: &Value| {
        let own: u64 = access["comm"].as_str()?.strip_prefix('t')?.parse().ok()?;
        let name: &str = access["data"].as_str().unwrap_or_default();
        // A thread also locks its object and fills it with zeros, and the JVM has atomics of its own.
        let is_counting = access["op"] == "atomic" && access["function"].as_str().is_some_and(is_counting);
        let is_others = name.starts_with("Reuse$T") && !name.starts_with(&format!("Reuse$T{own}."));
        (is_others || (is_counting && !name.ends_with("<header>"))).then_some(own)
    };
    judge(&format!("{java} {collector} {seed}"), &report, 3, 0.1, truth);
}

fn is_counting(method: &str) -> bool {
    method == "Reuse.add" || method.ends_with("getAndAdd") || method.ends_with("getAndAddLong")
}

#[test]
fn in_c() {
    check_compiled("gcc", &["-O2"], 1);
    check_compiled("clang", &["-O2"], 2);
}

#[test]
fn in_cpp() {
    check_compiled("g++", &["-O2"], 3);
    check_compiled("clang++", &["-O2", "-ffunction-sections", "-fuse-ld=gold", "-Wl,--icf=all"], 4);
}

#[test]
fn in_rust() {
    check_compiled("rustc", &["-O"], 5);
}

#[test]
fn in_java() {
    check_java("java", "-XX:+UseG1GC", 6);
}

#[test]
#[ignore = "tries every level of optimisation"]
fn with_other_seeds_and_flags() {
    let levels = ["gcc", "clang", "g++", "clang++"]
        .into_iter()
        .flat_map(|compiler| ["-O0", "-O1", "-Os", "-O3"].map(|level| (compiler, level)));
    let rust = ["-Copt-level=1", "-Copt-level=s", "-Copt-level=3"].map(|level| ("rustc", level));
    for (seed, (compiler, level)) in (10..).zip(levels.chain(rust)) {
        check_compiled(compiler, &[level], seed);
    }
}

#[test]
#[ignore = "tries each collector of each JVM"]
fn with_other_jvms() {
    for (seed, java) in (10..).zip(JAVAS.into_iter().filter_map(toolchain)) {
        for collector in ["-XX:+UseSerialGC", "-XX:+UseParallelGC", "-XX:+UseG1GC"] {
            check_java(&java, collector, seed);
        }
    }
}
