use std::collections::BTreeMap;

use physaddr_tests::build::{Scratch, probe};
use physaddr_tests::process::{physaddr, report, run, shell, sleep_ms};
use physaddr_tests::{accesses, assert_adds_up, has_warning, items, number};

const RECORD: &str = "perf record -q -N -e minor-faults -c 1 -d -m 1024";

fn hex_columns(listing: &str) -> impl Iterator<Item = Vec<u64>> {
    listing
        .lines()
        .map(|line| line.split_whitespace().map_while(|word| u64::from_str_radix(word, 16).ok()).collect())
}

#[test]
fn counts_by_line_equal_perf_scripts_in_each_form() {
    let scratch = Scratch::default();
    let (file, workload) = (scratch.path("perf.data"), format!("sh -c '{} storm 9000 >/dev/null'", probe()));
    for (form, reading) in [
        (format!("-o {file} -- {workload}"), format!("$0 report -n 0 --format json {file}")),
        (format!("-z -g -o {file} -- {workload}"), format!("cat {file} | $0 report -n 0 --format json -")),
        (format!("-o - -- {workload} > {file}"), format!("cat {file} | $0 report -n 0 --format json -")),
    ] {
        shell(&format!("rm -f {file}; {RECORD} --phys-data --data-page-size {form}")).succeeded();
        let mut expected = BTreeMap::new();
        for columns in
            hex_columns(&shell(&format!("perf script -G -F phys_addr -i {file}")).succeeded().stdout)
        {
            *expected.entry(columns[0] & !63).or_insert(0) += 1;
        }
        let ours = shell(&reading).succeeded().json();
        assert_adds_up(&ours);
        assert_eq!(
            (&ours["input"], ours["samples"]["skipped"]["no_physical_address"].as_u64()),
            (&"perf-data".into(), expected.remove(&0))
        );
        // A page that is freed and faulted again has a new frame, which a row hides and `script` shows.
        let mut counted = BTreeMap::new();
        for line in run(&mut physaddr("script -i", &[&file]))
            .succeeded()
            .json_lines()
            .iter()
            .filter(|line| !line["phys"].is_null())
        {
            *counted.entry(number(&line["phys"]) & !63).or_insert(0) += number(&line["samples"]);
        }
        assert!(counted == expected, "{form}: the counts differ from perf script's");
        // perf leaves the end of a large last batch inside its compressor, and never writes it.
        let is_cut = has_warning(&ours, "recording-incomplete");
        let total = counted.values().sum::<u64>();
        assert!(if is_cut { form.contains("-z") && total > 0 } else { total >= 9000 }, "{form}: {total}");
        let mut in_rows = BTreeMap::new();
        items(&ours["rows"])
            .iter()
            .for_each(|row| *in_rows.entry(number(&row["phys"])).or_insert(0) += number(&row["samples"]));
        assert!(in_rows == expected || items(&ours["rows"]).iter().any(|row| row["moved"] == true));
    }
}

#[test]
fn without_physical_addresses_lines_go_by_backing_and_local_binaries_name_them() {
    let scratch = Scratch::default();
    let file = scratch.path("perf.data");
    shell(&format!("{RECORD} -o {file} -- {} storm 100", probe())).succeeded();
    let ours = report("-n 0", &file);
    assert!(
        ours["address_space"] == "virtual" && items(&ours["rows"]).iter().all(|row| row["phys"].is_null())
    );
    assert_eq!(
        accesses(&ours).filter(|(_, access)| access["function"] == "storm" && access["size"] == 1).count(),
        100
    );
    shell(&format!("truncate -s 6000 {file}")).succeeded();
    assert!(has_warning(&report("", &file), "recording-incomplete"));
}

#[test]
#[ignore = "runs perf four times, a second apart"]
fn a_folder_and_files_without_build_ids_are_named_beside_their_binary_until_it_changes() {
    let scratch = Scratch::default();
    let program = scratch.copy(&probe(), "probe");
    // A time of change is known only to the second, and perf's clock is not quite the one that it is held against.
    sleep_ms(1100);
    let workload =
        format!("sh -c 'for cpu in 0 1 0; do taskset -c $cpu {program} storm 50; done > /dev/null'");
    let forms = [
        ("folder", "--threads -o"),
        ("packed-folder", "-z --threads -o"),
        ("packed", "-z -o"),
        ("piped", "-o - >"),
    ];
    let named = |name: &str| {
        let ours = report("-n 0", &scratch.path(name));
        assert_adds_up(&ours);
        accesses(&ours).filter(|(_, access)| access["function"] == "storm" && access["size"] == 1).count()
    };
    for (name, flags) in forms {
        shell(&format!("{RECORD} {flags} {} -- {workload}", scratch.path(name))).succeeded();
        assert_eq!(named(name), 150, "{name}");
    }
    run(&mut physaddr("report", &[&scratch.path("folder/data")])).assert_refusal(1, "whole folder");
    std::fs::write(&program, std::fs::read(&program).unwrap()).unwrap();
    assert_eq!([named("packed"), named("piped")], [0, 0]);
}

/// With -F, fault samples go through the same reads of `perf_sample_data` as PEBS and IBS samples.
#[test]
fn bpf_reads_the_same_data_src_and_weight_as_perf() {
    let scratch = Scratch::default();
    let file = scratch.path("perf.data");
    shell(&format!("{RECORD} -W -o {file} -- {} storm 10", probe())).succeeded();
    let listing = shell(&format!("perf script -F data_src,weight -i {file}")).succeeded().stdout;
    let words: Vec<&str> = listing.lines().next().unwrap().split_whitespace().collect();
    let lines =
        run(&mut physaddr("script --source faults -F 20000 --window 0 --", &[&probe(), "storm", "50000"]))
            .succeeded()
            .json_lines();
    assert!(lines.len() > 20 && lines.iter().any(|line| number(&line["weight"]) > 1));
    for line in lines.iter().filter(|line| line["skipped"].is_null()) {
        assert_eq!(
            (&line["data_src"], line["latency_total_cycles"].to_string()),
            (&format!("0x{}", words[0]).into(), words[words.len() - 1].to_owned())
        );
    }
}
