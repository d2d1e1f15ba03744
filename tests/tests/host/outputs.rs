use physaddr_tests::build::Scratch;
use physaddr_tests::chromium::in_chromium;
use physaddr_tests::evidence::{LONG_MS, record_until, top_for};
use physaddr_tests::hostile::{self, THREAD_NAMES};
use physaddr_tests::process::{report, shell};
use physaddr_tests::{accesses, number};

use crate::contention::{has_seen_both_run, neighbours};

/// The corpus shows that they stay text in every format.
#[test]
fn hostile_names_are_captured_whole() {
    let scratch = Scratch::default();
    let workload = hostile::workload(&scratch, LONG_MS);
    let (report, _) = top_for(600, "-n 1", &workload.iter().map(String::as_str).collect::<Vec<_>>());
    let row = &report["rows"][0];
    assert!(
        THREAD_NAMES.iter().all(|name| accesses(&report).any(|(_, access)| access["comm"] == *name)),
        "{row}"
    );
    assert!(row["backing"]["path"].as_str().unwrap().contains("<img src=x>\x1b[31m"), "{row}");
    assert_eq!(row["accesses"][0]["function"], "@<script>\x1b]0;x\x07");
}

/// The page quotes the source, which is found only where the program was built.
#[test]
fn html_and_pprof_open_in_their_readers() {
    let scratch = Scratch::default();
    let (file, page, profile) =
        (scratch.path("run"), scratch.path("page.html"), scratch.path("profile.pb.gz"));
    record_until(&file, "", &neighbours().each_ref().map(String::as_str), has_seen_both_run);
    shell(&format!("$0 report {file} --format html -o {page}")).succeeded();
    shell(&format!("$0 report {file} --format pprof -o {profile}")).succeeded();
    let page = in_chromium(&scratch, &page);
    let headings = ["Diagnoses", "Contended lines", "Physical memory over time", "Page sizes", "NUMA nodes"];
    assert!(headings.map(|heading| page.find(heading).unwrap()).is_sorted());
    assert!(
        ["sharing.c:", "_Alignas(64) volatile long int right", "ADD(both-&gt;right)"]
            .iter()
            .all(|text| page.contains(text))
    );
    assert!(
        page.matches("class=\"word\"").count() >= 8
            && !["src=", "href=", "url("].iter().any(|fetch| page.contains(fetch))
    );
    let pprof = |flags: &str| {
        shell(&format!("HOME={} go tool pprof -sample_index=samples {flags} {profile}", scratch.path("")))
            .succeeded()
            .stdout
    };
    let (functions, samples) = (pprof("-top"), report("", &file)["samples"].clone());
    assert!(
        functions.contains("atomics")
            && functions.contains(&format!(
                "{} total",
                number(&samples["translated"]) + number(&samples["unaddressed"])
            )),
        "{functions}"
    );
    assert!(["pair.right", "false-sharing"].iter().all(|label| pprof("-tags").contains(label)));
}
