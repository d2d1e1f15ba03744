//! What physaddr finds in programs that its authors did not write.

use std::os::unix::fs::PermissionsExt;

use physaddr_tests::build::{Scratch, project, text};
use physaddr_tests::process::{shell, top};
use physaddr_tests::{FILL_TABLE, items, number};

fn show(title: &str, script: &str) {
    println!("== {title}\n{}", shell(script).succeeded().stdout);
}

fn resolved(title: &str, script: &str) {
    let report = top("--all-user", &["sh", "-c", script]).0;
    let (samples, total) = (&report["samples"], number(&report["samples"]["total"]) as f64);
    let percent = |count: &serde_json::Value| format!("{:.0}%", number(count) as f64 / total * 100.0);
    let reasons: Vec<String> = samples["skipped"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(reason, count)| format!("{reason} {}", percent(count)))
        .collect();
    println!(
        "== {title}: {} resolved; {}; {} findings",
        percent(&samples["translated"]),
        reasons.join(", "),
        items(&report["findings"]).len()
    );
}

fn crossbeam(scratch: &Scratch, version: &str) {
    let (folder, source) = (scratch.path(version), text(project("tests/workloads/atomic_cells.rs")));
    std::fs::create_dir(&folder).unwrap();
    let manifest = format!(
        "package = {{ name = 'cells', edition = '2024' }}\nbin = [{{ name = 'cells', path = '{source}' }}]\n\
         dependencies.crossbeam-utils = '={version}'\nprofile.release.debug = true\n"
    );
    std::fs::write(format!("{folder}/Cargo.toml"), manifest).unwrap();
    show(
        &format!("crossbeam-utils {version}"),
        &format!("cd {folder} && cargo build -q --release && $0 top -n 3 -- target/release/cells"),
    );
}

/// A server of our own, reached only through a socket in the scratch folder.
fn postgres(scratch: &Scratch) {
    let folder = scratch.path("postgres");
    std::fs::create_dir(&folder).unwrap();
    std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o777)).unwrap();
    let script = format!(
        "cd {folder}; cp -a $(dirname $(command -v initdb))/../../../../../usr .
         run() {{ program=$1; shift; setpriv --reuid=65534 --regid=65534 --clear-groups {folder}/usr/lib/postgresql/15/bin/$program \"$@\" >/dev/null; }}
         run initdb -U test data && run pg_ctl -D data -l log -o \"-k {folder} -h ''\" start && run pgbench -U test -h {folder} -i -s 5 postgres
         run pgbench -U test -h {folder} -S -M prepared -c 16 -j 2 -T 7 postgres & sleep 1
         $0 top -p $(head -1 data/postmaster.pid) -n 0 --all-user | grep -E 'samples:|SHARE|shared anonymous.*processes' | head -8
         wait; run pg_ctl -D data stop"
    );
    show("PostgreSQL under pgbench", &script);
}

pub fn run() {
    let scratch = Scratch::default();
    let input = scratch.path("input");
    shell(&format!("cat $0 $0 > {input}")).succeeded();
    resolved("sqlite3", &format!("sqlite3 :memory: '{FILL_TABLE}'"));
    resolved("xz -T2", &format!("xz -T2 --block-size=2MiB -c {input} > /dev/null"));
    resolved("python3", "/usr/bin/python3 -c 'd = {}\nfor i in range(4000000): d[str(i % 1000003)] = i'");
    show("stress-ng", "$0 top -n 2 -- stress-ng -q --cacheline 2 --cacheline-method atomicinc -t 3");
    ["0.8.17", "0.8.18"].iter().for_each(|version| crossbeam(&scratch, version));
    postgres(&scratch);
}
