//! Views and formats.

use physaddr_tests::build::Scratch;
use physaddr_tests::chromium::in_chromium;
use physaddr_tests::corpus::recording;
use physaddr_tests::hostile::{THREAD_NAMES, assert_plain};
use physaddr_tests::process::{physaddr, report, run, shell};
use physaddr_tests::{accesses, assert_adds_up, has_warning, items, number};

#[test]
fn hostile_names_stay_text_in_every_format() {
    let scratch = Scratch::default();
    let file = recording("hostile-names");
    let show = |flags: &str| run(&mut physaddr(&format!("report {flags}"), &[&file])).succeeded().stdout;
    for view in ["line", "field", "type", "lock", "function", "process", "mapping"] {
        ["table", "csv", "json", "html"]
            .iter()
            .for_each(|format| assert_plain(&show(&format!("--by {view} --format {format}"))));
    }
    assert_plain(&run(&mut physaddr("script -i", &[&file])).stdout);
    let table = show("");
    assert!(
        table.contains("\\x1b[2J<b>\"\\n") && table.lines().all(|line| line.chars().count() <= 100),
        "{table}"
    );
    let json = report("-n 1", &file);
    assert!(THREAD_NAMES.iter().all(|name| accesses(&json).any(|(_, access)| access["comm"] == *name)));
    let csv = show("-n 1 --format csv");
    assert!(
        csv.contains(",\"'=1+1,")
            && csv.contains(",'@<script>")
            && csv.lines().count() == 1 + accesses(&json).count(),
        "{csv}"
    );
    show(&format!("--format html -o {}", scratch.path("page.html")));
    let page = in_chromium(&scratch, &scratch.path("page.html"));
    assert!(
        page.contains("&lt;img src=x&gt;")
            && page.contains("&lt;b&gt;")
            && !["<script", "<img", "<b>"].iter().any(|tag| page.contains(tag))
    );
}

#[test]
fn each_view_of_a_list_walk_has_its_time_or_says_that_it_has_not() {
    let scratch = Scratch::default();
    let (file, profile) = (recording("misses/list"), scratch.path("pprof"));
    let lines = report("-n 0", &file);
    assert_adds_up(&lines);
    let omission =
        items(&lines["warnings"]).iter().find(|warning| warning["code"] == "samples-omitted").unwrap();
    assert!(omission["message"].as_str().unwrap().contains("such as those in walk"), "{omission}");

    let functions = report("-n 0 --by function", &file);
    let sum = |key: &str| items(&functions["rows"]).iter().map(|row| number(&row[key])).sum::<u64>();
    let samples = &functions["samples"];
    assert_eq!(
        ["cpu_samples", "samples", "unaddressed"].map(sum),
        ["total", "translated", "unaddressed"].map(|key| number(&samples[key]))
    );
    let mappings = report("--by mapping", &file);
    assert!(
        mappings["rows"][0]["share"].as_f64().unwrap() > 0.5 && !has_warning(&mappings, "samples-omitted")
    );

    let page = shell(&format!("$0 report {file} --format html")).succeeded().stdout;
    assert!(page.split(">By function<").nth(1).unwrap().split("<tr>").nth(2).unwrap().contains("walk"));
    for index in ["time", "cpu"] {
        let script = format!(
            "$0 report {file} --format pprof -o {profile}; go tool pprof -top -sample_index={index} {profile}"
        );
        let listing = shell(&script).succeeded().stdout;
        assert!(listing.split("cum%").nth(1).unwrap().lines().nth(1).unwrap().ends_with("walk"), "{listing}");
    }
}
