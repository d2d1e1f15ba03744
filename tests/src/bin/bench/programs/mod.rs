//! What physaddr finds in programs that its authors did not write: `bench programs [NAME...]`.
//!
//! Each program is recorded once, by physaddr and by perf together. One table says what became of its user
//! samples, and another how far the two tools' shares of its hottest functions lie apart.

mod perf;
pub mod screens;
pub mod servers;
mod tables;

use physaddr_tests::FILL_TABLE;
use physaddr_tests::build::{Scratch, project, text};
use physaddr_tests::process::{Background, physaddr, report, shell, sleep_ms};
use rustix::process::Signal;

use perf::Perf;
use servers::Service;
use tables::Measurement;

const FILL_DICTIONARY: &str = "d = {}\nfor i in range(4000000): d[str(i % 1000003)] = i";
const WARM_UP_MS: u64 = 1000;
const LOAD_MS: u64 = 5000;

enum Program {
    /// A shell command, which runs in the scratch folder.
    Command(fn(&Scratch) -> String),
    Server(fn(&Scratch) -> Service),
    /// Has known false sharing, so physaddr's own table is shown.
    Example(fn(&Scratch)),
}

const PROGRAMS: [(&str, Program); 8] = [
    ("stress-ng", Program::Example(stress_ng)),
    ("crossbeam", Program::Example(crossbeam)),
    ("sqlite3", Program::Command(|_| format!("sqlite3 :memory: '{FILL_TABLE}'"))),
    ("xz", Program::Command(xz)),
    ("python3", Program::Command(python)),
    ("postgres", Program::Server(servers::postgres)),
    ("redis", Program::Server(servers::redis)),
    ("memcached", Program::Server(servers::memcached)),
];

fn show(title: &str, script: &str) {
    println!("== {title}\n{}", shell(script).succeeded().stdout);
}

fn stress_ng(_: &Scratch) {
    show("stress-ng", "$0 top -n 2 -- stress-ng -q --cacheline 2 --cacheline-method atomicinc -t 3");
}

fn crossbeam(scratch: &Scratch) {
    for version in ["0.8.17", "0.8.18"] {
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
}

/// A copy that leads to no debug file. With one, physaddr names inlined functions, and perf does not.
fn python(scratch: &Scratch) -> String {
    let copy = scratch.path("python3");
    shell(&format!("objcopy -R .note.gnu.build-id -R .gnu_debuglink /usr/bin/python3 {copy}")).succeeded();
    format!("{copy} -c '{FILL_DICTIONARY}'")
}

fn xz(scratch: &Scratch) -> String {
    shell(&format!("cat $0 $0 > {}", scratch.path("input"))).succeeded();
    "xz -T2 --block-size=2MiB -c input".to_owned()
}

/// The command waits until perf has attached too, so both tools see all of it, start-up included.
fn record_command(scratch: &Scratch, command: &str, file: &str) -> Perf {
    let script = format!("printf 'fact ready %x\\n' $$; read go; exec {command} > /dev/null");
    let mut record = physaddr("record --all-user -o", &[file, "--", "sh", "-c", &script]);
    let mut recorder = Background::workload(record.current_dir(scratch.path("")));
    let perf = Perf::attach(scratch, recorder.fact("ready")[0] as u32);
    recorder.go();
    recorder.finish().succeeded();
    perf
}

/// The load is paused while the tools attach and detach, so both see the same requests.
fn record_server(scratch: &Scratch, service: &Service, file: &str) -> Perf {
    sleep_ms(WARM_UP_MS);
    service.load.signal(Signal::STOP);
    let pid = service.server.pid();
    let perf = Perf::attach(scratch, pid);
    let recorder = Background::physaddr(&format!("record --all-user -p {pid} -o"), &[file]);
    service.load.signal(Signal::CONT);
    sleep_ms(LOAD_MS);
    service.load.signal(Signal::STOP);
    recorder.signal(Signal::INT);
    recorder.finish().succeeded();
    perf
}

pub fn run(chosen: &[String]) {
    let names = PROGRAMS.map(|(name, _)| name);
    if let Some(unknown) = chosen.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("no program is called {unknown}; they are {}", names.join(", "));
        std::process::exit(2);
    }
    let mut measurements = Vec::new();
    for (name, program) in PROGRAMS {
        if !chosen.is_empty() && !chosen.iter().any(|wanted| wanted == name) {
            continue;
        }
        let scratch = Scratch::default();
        let file = scratch.path("recording");
        let perf = match program {
            Program::Command(prepare) => record_command(&scratch, &prepare(&scratch), &file).finish(),
            Program::Server(start) => {
                let service = start(&scratch);
                let profile = record_server(&scratch, &service, &file).finish();
                service.stop();
                profile
            }
            Program::Example(show) => {
                show(&scratch);
                continue;
            }
        };
        let (lines, functions) = (report("", &file), report("--by function -n 0", &file));
        measurements.push(Measurement::new(name, &lines, &functions, &perf));
    }
    if !measurements.is_empty() {
        tables::print(&measurements);
    }
}
