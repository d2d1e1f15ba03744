//! Names in the user's own terms, in each compiled language.

use std::collections::BTreeSet;

use physaddr_tests::build::{compile, compile_with};
use physaddr_tests::evidence::{LONG_MS, LONG_S, top_for};
use physaddr_tests::process::top;
use physaddr_tests::toolchains::toolchain;
use physaddr_tests::{accesses, items, number};
use serde_json::Value;

#[track_caller]
fn assert_fields(command: &[&str], expected: &[&str]) {
    let (report, _) = top_for(400, "--all-user --by field -F 1999", command);
    let named: Vec<&str> = items(&report["rows"]).iter().filter_map(|row| row["data"].as_str()).collect();
    assert!(expected.iter().all(|name| named.contains(name)), "{command:?}: {named:?}");
}

#[test]
fn rusts_counts_and_locks() {
    let service = compile("tests/workloads/cases/service.rs", &["-O"]);
    assert_fields(&[&service, LONG_S, "arc"], &["Arc<Config>.strong"]);
    assert_fields(&[&service, LONG_S, "mutex"], &["State.sessions.lock"]);
}

#[test]
fn cpps_counts_locks_and_containers() {
    for compiler in ["g++", "clang++"] {
        let objects = compile_with(Some(compiler), "tests/workloads/names/cpp", &["-O2"]);
        for (scenario, expected) in [
            ("shared_ptr", &["shared_ptr<Schema>.use_count"][..]),
            ("mutex", &["Index.lock"]),
            ("containers", &["Index.order[]", "Index.weights[]"]),
        ] {
            assert_fields(&[&objects, scenario, LONG_MS], expected);
        }
    }
}

#[test]
fn a_block_that_holds_two_classes_in_turn_is_never_named_as_the_other() {
    let reused = compile("tests/workloads/names/reused.cpp", &["-O2"]);
    let (report, _) = top_for(1500, "--all-user -n 0", &[&reused, LONG_MS]);
    for (function, field) in [("upload", "Upload.sent"), ("download", "Download.received")] {
        let mut samples: u64 = 0;
        for (_, access) in
            accesses(&report).filter(|(_, access)| access["function"] == function && access["op"] == "atomic")
        {
            assert!(access["data"].is_null() || access["data"] == field, "{access}");
            samples += number(&access["samples"]);
        }
        assert!(samples > 20, "{function} has {samples} samples");
    }
}

#[test]
fn cs_unions_locals_and_optimised_pointers() {
    let places = compile("tests/workloads/names/places.c", &["-O2"]);
    assert_fields(&[&places, "unions", LONG_MS], &["slot.bits|ratio", "slot.hits"]);
    assert_fields(&[&places, "stack", LONG_MS], &["on_stack::first", "on_stack::second"]);
    assert_fields(&[&places, "expression", LONG_MS], &["cell.high"]);
    let (jobs, _) =
        top_for(1000, "--all-user", &[&compile("tests/workloads/cases/jobs.c", &["-O2"]), "plain", LONG_S]);
    for (_, access) in
        accesses(&jobs).filter(|(_, access)| access["function"] == "work" && access["data"] != "stop")
    {
        let fields = ["step", "", "", "count", "sum", "min", "max", "last"];
        let field = fields[(access["line_offset"].as_u64().unwrap() as usize + 16) % 64 / 8];
        assert_eq!(access["data"], format!("job.{field}"));
    }
    assert!(accesses(&jobs).any(|(_, access)| access["data"] == "job.count"));
}

#[test]
fn a_librarys_thread_locals_in_each_model() {
    let places = compile("tests/workloads/names/places.c", &["-O2"]);
    let descriptors = if cfg!(target_arch = "x86_64") { "-mtls-dialect=gnu2" } else { "-mtls-dialect=desc" };
    for model in ["-ftls-model=global-dynamic", "-ftls-model=initial-exec", descriptors] {
        let library =
            compile("tests/workloads/names/places.c", &["-O2", "-DLIBRARY", "-shared", "-fPIC", model]);
        assert_fields(
            &["env", &format!("LD_PRELOAD={library}"), &places, "library", LONG_MS],
            &["exported_calls", "trace.entries"],
        );
    }
}

#[test]
fn fortrans_arrays() {
    let partial = compile("tests/workloads/cases/partial.f90", &["-O2"]);
    assert_fields(&[&partial], &["partial()"]);
    assert_fields(&[&partial, "fixed"], &["fixed()"]);
}

#[test]
fn stripped_go_has_each_function_beside_its_own_file() {
    let (report, _) =
        top("--all-user -n 0", &[&compile("tests/workloads/names/inlined.go", &["-ldflags=-s -w"])]);
    let in_list: Vec<&str> = accesses(&report)
        .filter(|(_, access)| {
            access["file"].as_str().is_some_and(|file| file.ends_with("container/list/list.go"))
        })
        .map(|(_, access)| access["function"].as_str().unwrap())
        .collect();
    assert!(in_list.contains(&"container/list.(*Element).Next"), "{in_list:?}");
    assert!(in_list.iter().all(|function| function.starts_with("container/list.")), "{in_list:?}");
}

#[test]
fn the_newest_go_has_its_functions_when_stripped_and_its_locks_are_charged_to_the_user() {
    let Some(go) = toolchain("go") else { return };
    // The system's linker puts C code before Go's.
    let builds: [&[&str]; 4] =
        [&[], &["-trimpath"], &["-trimpath", "-ldflags=-s -w"], &["-ldflags=-s -w -linkmode=external"]];
    for flags in builds {
        let program = compile_with(Some(&go), "tests/workloads/names/maps.go", flags);
        let (report, _) = top_for(800, "--all-user -F 1999 -n 0", &[&program]);
        let is_own =
            |access: &&Value| access["op"] == "atomic" && access["code"].to_string().contains("deposit+");
        let own: Vec<&Value> = accesses(&report).map(|(_, access)| access).filter(is_own).collect();
        assert!(!own.is_empty(), "{flags:?}");
        for access in own {
            assert_eq!(access["function"], "main.(*ledger).deposit", "{flags:?} {access}");
            assert!(access["file"].as_str().unwrap().ends_with("maps.go"), "{flags:?} {access}");
            assert!(access["inlined"].to_string().contains("internal/sync."), "{flags:?} {access}");
        }
    }
}

#[test]
fn a_function_that_rustc_merged_is_told_from_the_one_that_was_kept() {
    let (report, _) =
        top_for(600, "--all-user -n 1", &[&compile("tests/workloads/names/merged.rs", &["-O"])]);
    let access = &report["rows"][0]["accesses"][0];
    assert_eq!(access["data"], "Misses.reads");
    assert_eq!(access["function"], "a function merged with merged::Hits::count");
    assert!(access["file"].is_null() && access["stack"].to_string().contains("merged::main"), "{access}");
}

#[test]
fn no_name_is_mangled_or_of_the_compilers_making() {
    for (compiler, level) in [("g++", "-O2"), ("g++", "-O0"), ("clang++", "-O2")] {
        let program = compile_with(Some(compiler), "tests/workloads/names/ranges.cpp", &[level]);
        let (report, _) = top_for(800, "--all-user -F 3999 -n 0", &[&program]);
        let names = accesses(&report).flat_map(|(_, access)| [&access["function"], &access["data"]]);
        let names: BTreeSet<&str> = names.filter_map(Value::as_str).collect();
        let made = [
            "_Z",
            "__for_",
            "__range",
            "__begin",
            "__end",
            "__closure",
            "_vptr",
            "<vector>",
            ".isra",
            ".constprop",
        ];
        assert_eq!(
            names.iter().find(|name| made.iter().any(|part| name.contains(part))),
            None,
            "{compiler} {level}"
        );
        assert!(names.contains("Shape.<vtable>"), "{compiler} {level}: {names:?}");
    }
}
