//! One program, with its debug information in each form in which it is shipped.

use physaddr_tests::build::{Scratch, project, text};
use physaddr_tests::evidence::{LONG_MS, top_for};
use physaddr_tests::process::{binary, command, run, shell};
use physaddr_tests::{hot_fields, items};
use serde_json::Value;

/// `$BUILD` compiles the program, and `script` leaves it as `objects`.
fn build(script: &str) -> Scratch {
    let (scratch, sources) = (Scratch::default(), text(project("tests/workloads/names/cpp")));
    let flags = format!("-std=c++17 -O2 -g -pthread {sources}/channel.cpp {sources}/objects.cpp -o objects");
    shell(&format!("set -e; cd {}; BUILD='{flags}'; {script}", scratch.path(""))).succeeded();
    scratch
}

fn profile(scratch: &Scratch) -> Value {
    top_for(400, "--by field", &[&scratch.path("objects"), "other_unit", LONG_MS]).0
}

#[track_caller]
fn assert_named(report: &Value, form: &str) {
    let access = &report["rows"][0]["accesses"][0];
    assert_eq!(hot_fields(report).first(), Some(&"Channel.posted"), "{form}");
    assert!(
        access["file"].as_str().unwrap().ends_with("objects.cpp") && access["function"] == "post",
        "{form}: {access}"
    );
}

#[test]
fn a_class_that_clang_describes_in_another_unit() {
    assert_named(&profile(&build("clang++ -Xclang -fuse-ctor-homing $BUILD")), "clang");
}

#[test]
fn split_dwarf() {
    assert_named(&profile(&build("g++ -gsplit-dwarf $BUILD")), "split");
}

#[test]
#[ignore = "compiles the program three more times"]
fn packages_of_split_dwarf_and_type_units() {
    for script in [
        "g++ -gdwarf-4 -gsplit-dwarf -fdebug-types-section $BUILD; dwp -e objects; rm *.dwo",
        "g++ -fdebug-types-section $BUILD",
        "g++ -gdwarf-4 -fdebug-types-section $BUILD",
    ] {
        assert_named(&profile(&build(script)), script);
    }
}

#[test]
fn a_dwz_supplement() {
    let scratch = build("g++ $BUILD; cp objects twin; dwz -m common.debug objects twin");
    assert_named(&profile(&scratch), "dwz");
    std::fs::remove_file(scratch.path("common.debug")).unwrap();
    let without = profile(&scratch);
    assert_eq!(without["rows"][0]["accesses"][0]["op"], "atomic");
    assert!(!hot_fields(&without).contains(&"Channel.posted"));
}

#[test]
fn mini_debug_info_gives_functions_and_a_hint() {
    let scratch = build(
        "g++ $BUILD; objcopy --only-keep-debug objects mini; strip --strip-debug mini; xz mini; strip objects
         objcopy --add-section .gnu_debugdata=mini.xz objects",
    );
    let report = profile(&scratch);
    assert_eq!(report["rows"][0]["accesses"][0]["function"], "post");
    assert!(report["hints"][0].as_str().unwrap().contains("objects has no debug information"));
}

#[test]
#[ignore = "starts a server"]
fn debuginfod_is_asked_only_when_its_servers_are_set() {
    let scratch =
        build("g++ $BUILD; mkdir served; objcopy --only-keep-debug objects served/any.debug; strip objects");
    // The server listens on every interface, so it and its clients have a network of their own.
    let script = "ip link set lo up; export DEBUGINFOD_URLS= no_proxy=127.0.0.1 DEBUGINFOD_CACHE_PATH=$PWD/cache
        debuginfod -p 8002 -d :memory: -F served 2> log & trap \"kill $!\" EXIT
        top() { $0 top --format json --by field -- sh -c 'ulimit -t 1; ./objects other_unit 150000; true' | tr -d '\\n'; echo; }
        top; test ! -e cache || exit 9
        export DEBUGINFOD_URLS=http://127.0.0.1:8002
        for try in $(seq 300); do rm -rf cache; debuginfod-find debuginfo ./objects >&2 && break; sleep 0.1; done
        rm -rf cache; top";
    let mut isolated = command(&["unshare", "--net", "sh", "-c", script, &binary()]);
    let reports = run(isolated.current_dir(scratch.path(""))).succeeded().json_lines();
    assert!(reports[0]["rows"][0]["data"].is_null() && !items(&reports[0]["hints"]).is_empty());
    assert_named(&reports[1], "debuginfod");
}
