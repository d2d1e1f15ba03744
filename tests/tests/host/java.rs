//! A running JVM, with no agent and no flag of physaddr's.

use std::collections::{BTreeMap, BTreeSet};

use physaddr_tests::build::{Scratch, compile, project, text};
use physaddr_tests::evidence::{LONG_MS, LONG_S, Profiling, top_for};
use physaddr_tests::process::{physaddr, report, shell};
use physaddr_tests::toolchains::toolchain;
use physaddr_tests::{accesses, hot_fields, number};
use serde_json::Value;

/// Makes a test of the function on Debian's Java 17 and on Java 25, and long ones on Java 11 and 21.
macro_rules! on_each_jvm {
    ($check:ident $(, $attribute:meta)?) => {
        mod $check {
            #[test]
            fn on_17() {
                super::$check("java");
            }

            #[test]
            $(#[$attribute])?
            fn on_25() {
                super::toolchain("java-25").inspect(|java| super::$check(java));
            }

            #[test]
            #[ignore = "repeats a test on older JVMs"]
            fn on_11_and_21() {
                ["java-11", "java-21"].into_iter().filter_map(super::toolchain).for_each(|java| super::$check(&java));
            }
        }
    };
}

/// Classes that each of those can run.
fn classes_of(source: &str) -> String {
    compile(&format!("tests/workloads/{source}"), &["--release", "11"])
}

fn shapes(java: &str, scenario: &str, flags: &str) -> Value {
    let classes = classes_of("names/Shapes.java");
    top_for(
        2400,
        &format!("--all-user {flags}"),
        &[java, "-Xmx256m", "-cp", &classes, "Shapes", scenario, LONG_MS],
    )
    .0
}

on_each_jvm!(fields_and_methods_are_named_in_a_recording_with_any_size_of_pointer);
fn fields_and_methods_are_named_in_a_recording_with_any_size_of_pointer(java: &str) {
    let (classes, scratch) = (classes_of("cases/Meters.java"), Scratch::default());
    for pointers in ["+", "-"] {
        let [oops, class_pointers] =
            ["Oops", "ClassPointers"].map(|kind| format!("-XX:{pointers}UseCompressed{kind}"));
        let (file, command) =
            (scratch.path(pointers), [java, &oops, &class_pointers, "-cp", &classes, "Meters", LONG_S]);
        top_for(2000, &format!("--all-user --record {file}"), &command);
        let lines = report("", &file);
        assert!(!lines["hints"].to_string().contains("jcmd"));
        for (field, method) in
            [("Meters.received", "Meters.lambda$main$0"), ("Meters.sent", "Meters.lambda$main$1")]
        {
            let methods: Vec<&str> = accesses(&lines)
                .filter(|(_, access)| access["data"] == field)
                .filter_map(|(_, access)| access["function"].as_str())
                .collect();
            assert!(
                methods.contains(&method)
                    && methods.iter().all(|own| *own == method || !own.contains("lambda")),
                "{oops}: {methods:?}"
            );
        }
    }
}

#[test]
fn the_interpreter_is_seen_to_write_only_the_fields() {
    let classes = classes_of("cases/Meters.java");
    let command = ["java", "-Xint", "-XX:ObjectAlignmentInBytes=64", "-cp", &classes, "Meters", LONG_S];
    let (report, _) = top_for(2000, "--all-user -F 4000", &command);
    let written: BTreeSet<&str> = accesses(&report)
        .filter(|(_, access)| access["op"] == "write")
        .filter_map(|(_, access)| access["data"].as_str().filter(|name| name.starts_with("Meters.")))
        .filter(|name| *name != "Meters.stop")
        .collect();
    assert_eq!(Vec::from_iter(written), ["Meters.received", "Meters.sent"]);
}

on_each_jvm!(statics_and_arrays, ignore = "repeats a test on another JVM");
fn statics_and_arrays(java: &str) {
    for (scenario, name) in [("statics", "Shapes.total"), ("array", "long[]")] {
        let report = shapes(java, scenario, "--by field");
        assert!(hot_fields(&report).contains(&name), "{:?}", hot_fields(&report));
    }
}

on_each_jvm!(
    an_object_that_moves_keeps_its_fields_and_gets_no_others,
    ignore = "repeats a test on another JVM"
);
fn an_object_that_moves_keeps_its_fields_and_gets_no_others(java: &str) {
    let report = shapes(java, "moving", "--by field -n 0");
    // By name, not by address: on a fast CPU, no one object lives through three samples.
    let mut samples = BTreeMap::<&str, u64>::new();
    for (_, access) in accesses(&report).filter(|(_, access)| access["function"] == "Shapes.moving") {
        if let Some(name) = access["data"].as_str() {
            *samples.entry(name).or_default() += number(&access["samples"]);
        }
    }
    let is_garbage = |name: &str| name.starts_with("byte[]") || name == "Shapes.garbage";
    samples.retain(|name, samples| *samples > 2 && !is_garbage(name));
    let names = Vec::from_iter(samples.into_keys());
    assert_eq!(names, ["Shapes$Base.inherited", "Shapes$Derived.own"]);
}

#[test]
fn code_that_has_used_one_field_does_not_lend_its_name_to_another() {
    let classes = classes_of("names/Updaters.java");
    let command = ["java", "-Xmn16m", "-XX:+UseSerialGC", "-cp", &classes, "Updaters", LONG_MS];
    let mut top = physaddr("top --format json --all-user -n 0 --", &command);
    let report = Profiling::start(&mut top).once_ready().for_cpu_ms(1000).succeeded().json();
    let samples = |thread: &str, data: Option<&str>| -> u64 {
        let own = accesses(&report).map(|(_, access)| access).filter(|access| access["comm"] == thread);
        own.filter(|access| data.is_none_or(|data| access["data"] == data))
            .map(|access| number(&access["samples"]))
            .sum()
    };
    let (loads, orders) = (Some("Updaters$Warm.loads"), Some("Updaters$Busy.orders"));
    assert!(samples("loads", loads) > 20 && samples("orders", None) > 20, "{}", report["samples"]);
    assert_eq!([samples("orders", loads), samples("loads", orders)], [0, 0]);
}

fn assert_only_methods_are_named(jvm: &[&str]) {
    let classes = classes_of("names/Shapes.java");
    let command = [jvm, &["-cp", &classes, "Shapes", "statics", LONG_MS]].concat();
    let (report, _) = top_for(2400, "--all-user", &command);
    let own = accesses(&report).filter(|(_, access)| access["function"] == "Shapes.statics");
    let names: BTreeSet<Option<&str>> = own.map(|(_, access)| access["data"].as_str()).collect();
    assert_eq!(Vec::from_iter(names), [None]);
}

#[test]
fn a_collector_that_moves_objects_at_any_time_leaves_only_the_methods_named() {
    assert_only_methods_are_named(&["java", "-Xmx256m", "-XX:+UseShenandoahGC"]);
}

#[test]
fn the_secondary_super_cache_is_found() {
    let report = shapes("java", "interfaces", "");
    // On some CPUs the scan that follows each miss of the cache takes longer than the cache's own line.
    let is_cache =
        |(_, access): &(&Value, &Value)| access["data"] == "Klass<Shapes$Stream>._secondary_super_cache";
    assert!(accesses(&report).any(|access| is_cache(&access)), "{}", report["rows"]);
}

#[test]
fn compact_headers_leave_only_the_methods_named() {
    let Some(java) = toolchain("java-25") else { return };
    assert_only_methods_are_named(&[&java, "-XX:+UseCompactObjectHeaders"]);
}

on_each_jvm!(the_proposal_compiles_and_pads_with_the_flags_in_its_advice);
fn the_proposal_compiles_and_pads_with_the_flags_in_its_advice(java: &str) {
    let diagnosis = &report("", &text(project("tests/corpus/cases/meters.physaddr")))["diagnoses"][0];
    let advice: Vec<&str> = diagnosis["advice"].as_str().unwrap().split(' ').collect();
    let flag = |start: &str| advice.iter().position(|word| word.starts_with(start)).unwrap();
    let (to_compile, to_run) =
        (advice[flag("--add-exports")..][..2].join(" "), advice[flag("-XX:")].trim_matches('.'));
    let check = r#"public class Check {
        public static void main(String[] arguments) throws Exception {
            var field = sun.misc.Unsafe.class.getDeclaredField("theUnsafe");
            field.setAccessible(true);
            var unsafe = (sun.misc.Unsafe) field.get(null);
            System.out.println(Math.abs(unsafe.objectFieldOffset(Meters.class.getDeclaredField("sent"))
                - unsafe.objectFieldOffset(Meters.class.getDeclaredField("received"))));
        }
    }"#;
    let scratch = Scratch::default();
    std::fs::write(
        scratch.path("Check.java"),
        format!("{}{check}", diagnosis["proposal"]["source"].as_str().unwrap()),
    )
    .unwrap();
    let script =
        format!("cd {} && {java}c {to_compile} Check.java && {java} {to_run} Check", scratch.path(""));
    let distance: u64 = shell(&script).succeeded().stdout.trim().parse().unwrap();
    assert!(distance >= 64, "{distance}");
}
