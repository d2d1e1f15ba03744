//! physaddr's developer commands. Each installs, or names, what it needs.

mod arm64_root;
mod bench;
mod bpf;
mod build;
mod corpus;
mod dist;
mod environment;
mod fuzz;
mod shell;
mod tally;
mod test;
mod tools;
mod vm;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::build::Arch;
use crate::shell::{Run, as_root, root};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build and run physaddr, through sudo unless root. With no arguments, profile the demos
    Run { arguments: Vec<OsString> },
    /// Run the tests, kernel tests included, in a few minutes
    Test(test::Args),
    /// Record the corpus in tests/corpus again, on an idle machine
    Corpus {
        /// Only the recordings whose names contain one of these
        filters: Vec<String>,
    },
    /// Run the kernel tests in QEMU guests
    Vm(vm::Args),
    /// Rebuild the BPF object
    Bpf {
        /// Fail if the committed object differs, and leave it alone
        #[arg(long)]
        check: bool,
    },
    /// Run rustfmt, clippy and cargo check on every crate
    Lint,
    /// Measure verdict accuracy, and cost beside perf
    Bench {
        /// Which: accuracy, stalls, diagnoses, advice, try, cost, slowdown, start, system-calls, servers, footprint, named, names, programs, screens, tree, memory or replay, and its own arguments. All by default
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Fuzz the parsers
    Fuzz(fuzz::Args),
    /// Write the static binary and its OCI image to target/dist
    Dist {
        #[arg(long, value_enum, default_value_t = Arch::HOST)]
        arch: Arch,
    },
}

fn run(arguments: Vec<OsString>) -> Result<ExitCode> {
    let physaddr = build::physaddr(Arch::HOST)?;
    let mut runs: Vec<Vec<OsString>> = Vec::new();
    for name in if arguments.is_empty() { ["frames", "counters"].as_slice() } else { &[] } {
        let demo = root().join("target").join(name);
        build::c_compiler(Arch::HOST)?
            .args(["-O2", "-g", "-pthread", &format!("demo/{name}.c"), "-o"])
            .arg(&demo)
            .run()?;
        runs.push(vec!["top".into(), "--".into(), demo.into()]);
    }
    runs.extend((!arguments.is_empty()).then_some(arguments));
    for arguments in runs {
        let status = as_root(&physaddr).args(arguments).current_dir(std::env::current_dir()?).status()?;
        if !status.success() {
            return Ok(ExitCode::from(status.code().unwrap_or(1) as u8));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// `--release` shares build scripts and macros with the tests' build, and leaves them unoptimised.
fn lint() -> Result<()> {
    shell::cargo().args(["fmt", "--all", "--check"]).run()?;
    shell::cargo()
        .args(["clippy", "--locked", "--release", "--workspace", "--all-targets", "--", "-D", "warnings"])
        .run()?;
    bpf::cargo("clippy")?.args(["--", "-D", "warnings"]).run()?;
    shell::cargo().args(["check", "--locked", "--release", "--workspace"]).run()
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Run { arguments } => run(arguments),
        Task::Test(args) => test::run(&args),
        Task::Corpus { filters } => corpus::record(&filters).map(|()| ExitCode::SUCCESS),
        Task::Vm(args) => vm::run(&args).map(|()| ExitCode::SUCCESS),
        Task::Bpf { check } => bpf::rebuild(check).map(|()| ExitCode::SUCCESS),
        Task::Lint => lint().map(|()| ExitCode::SUCCESS),
        Task::Bench { arguments } => bench::run(&arguments).map(|()| ExitCode::SUCCESS),
        Task::Fuzz(args) => fuzz::run(&args).map(|()| ExitCode::SUCCESS),
        Task::Dist { arch } => dist::write(arch).map(|_| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        ExitCode::FAILURE
    })
}
