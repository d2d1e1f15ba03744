//! Builds the tests as the user, and runs each in a process of its own, as root only if it needs the kernel.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::sync::{Mutex, mpsc};
use std::time::Instant;

use anyhow::Result;

use crate::build::{self, Arch};
use crate::environment::Environment;
use crate::shell::{self, Run, root};
use crate::tally::{Finished, Tally};
use crate::{arm64_root, tools};

/// Oracles, peers, and programs to profile.
pub const PACKAGES: &[&str] = &[
    "skopeo",
    "gfortran",
    "dwz",
    "debuginfod",
    "iproute2",
    "libjemalloc2",
    "libtcmalloc-minimal4",
    "libmimalloc2.0",
    "clang",
    "g++",
    "binutils",
    "linux-perf",
    "sqlite3",
    "xz-utils",
    "bzip2",
    "python3",
    "golang-go",
    "nodejs",
    "default-jdk-headless",
    "tmux",
    "runc",
    "chromium",
    "qemu-user",
];

const ROOT_SUITES: [&str; 2] = ["host", "kernel"];

#[derive(clap::Args)]
pub struct Args {
    /// Run the slow and exhaustive tests instead, a soak of 30 minutes among them
    #[arg(long)]
    long: bool,
    /// Only the tests whose names contain one of these. A name starts with its suite, such as corpus::
    filters: Vec<String>,
}

/// Installs the tools, and builds physaddr.
fn prepare(args: &Args) -> Result<Environment> {
    tools::packages(PACKAGES)?;
    build::c_compiler(Arch::Arm64)?;
    let tool_folders = ["prometheus", "promtool"]
        .map(|name| tools::unpacked(Arch::HOST, name).map(|folder| folder.join("usr/bin")));
    // Debian 12 has both programs in the first package.
    let tool_folders: Vec<PathBuf> = tool_folders.into_iter().flatten().collect();
    let mut environment = Environment::new(&tool_folders)?;
    for toolchain in tools::TOOLCHAINS.iter().filter(|own| args.long || !own.is_only_for_long_tests) {
        if let Some(program) = toolchain.install() {
            environment.set(toolchain.variable, program);
        }
    }
    if args.long {
        // Debian's own engine, which installing would start. It must come before any other client.
        tools::packages(&["libdevmapper1.02.1", "iptables"])?;
        let [engine, containerd] = ["docker.io", "containerd"].map(|name| tools::unpacked(Arch::HOST, name));
        let (engine, containerd) = (engine?, containerd?);
        let folders = [engine.join("usr/bin"), engine.join("usr/sbin"), containerd.join("usr/bin")];
        environment.set("PHYSADDR_DOCKER_PATH", std::env::join_paths(folders)?);
    }
    if args.long && Arch::HOST == Arch::X86_64 {
        tools::packages(&["g++-aarch64-linux-gnu"])?;
        environment.set("PHYSADDR_ARM64_ROOT", arm64_root::unpacked()?);
    }
    Ok(environment)
}

/// Each suite's name and executable.
fn build_suites() -> Result<Vec<(String, PathBuf)>> {
    let product = ["test", "--no-run", "-p", "physaddr", "-p", "physaddr-common"];
    // Unit tests compile the whole crate again, which without optimising takes a fifth of the time.
    let unit_tests = ["--lib", "--config", "profile.release.package.physaddr.opt-level=0"];
    let built = [
        build::executables_of(shell::cargo().args(["test", "--no-run", "-p", "xtask"]))?,
        build::executables(Arch::HOST, &[product.as_slice(), &unit_tests].concat())?,
        build::executables(Arch::HOST, &[product.as_slice(), &["--test", "*"]].concat())?,
        build::executables(Arch::HOST, &["test", "--no-run", "--test", "*", "-p", "physaddr-tests"])?,
    ];
    let mut suites: Vec<(String, PathBuf)> = (built.into_iter().flatten())
        .filter_map(|(name, path)| Some((name.strip_suffix(" tests")?.to_owned(), path)))
        .collect();
    suites.sort();
    Ok(suites)
}

/// The long tests are those that are marked `#[ignore]`.
fn list(suite: impl Fn() -> Command, is_long: bool) -> Result<Vec<String>> {
    let names = |flags: &[&str]| -> Result<Vec<String>> {
        let listing = suite().args(["--list", "--format=terse"]).args(flags).read()?;
        Ok(listing.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect())
    };
    let long = names(&["--ignored"])?;
    Ok(names(&[])?.into_iter().filter(|name| long.contains(name) == is_long).collect())
}

struct Test {
    name: String,
    command: Command,
}

/// Its output goes to files, since a process that it leaves behind would keep a pipe open.
fn run_one(Test { name, mut command }: Test, worker: usize) -> Result<Finished> {
    let [report, notes] =
        ["stdout", "stderr"].map(|stream| root().join(format!("target/test-{worker}.{stream}")));
    command.stdin(Stdio::null()).stdout(File::create(&report)?).stderr(File::create(&notes)?);
    let started = Instant::now();
    let has_succeeded = command.status()?.success();
    let (time, mut output) = (started.elapsed(), std::fs::read(notes)?);
    if !has_succeeded {
        output.extend(std::fs::read(report)?);
    }
    Ok(Finished { name, has_succeeded, time, output: String::from_utf8_lossy(&output).into_owned() })
}

fn run_all(tests: Vec<Test>, workers: usize, tally: &mut Tally) -> Result<()> {
    let (queue, (sender, results)) = (Mutex::new(tests.into_iter()), mpsc::channel());
    let next = || queue.lock().ok()?.next();
    std::thread::scope(|scope| {
        for (worker, sender) in std::iter::repeat_n(sender, workers).enumerate() {
            let mut own = std::iter::from_fn(next);
            scope.spawn(move || own.try_for_each(|test| sender.send(run_one(test, worker))));
        }
        for finished in results {
            println!("{}", tally.add(finished?));
        }
        Ok(())
    })
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (environment, suites) = (prepare(args)?, build_suites()?);
    let (mut unprivileged, mut live): (Vec<Test>, Vec<Test>) = (Vec::new(), Vec::new());
    for (suite, path) in &suites {
        for test in list(|| environment.as_user(path), args.long)? {
            let name = format!("{suite}::{test}");
            if !args.filters.is_empty() && !args.filters.iter().any(|part| name.contains(part)) {
                continue;
            }
            let (tests, mut command) = if ROOT_SUITES.contains(&suite.as_str()) {
                (&mut live, environment.as_root(path))
            } else {
                (&mut unprivileged, environment.as_user(path))
            };
            command.args(["--include-ignored", "--exact", &test]);
            tests.push(Test { name, command });
        }
    }
    let mut tally = match std::env::var_os("CI") {
        Some(_) => Tally::expecting_skips(&std::env::var("PHYSADDR_EXPECTED_SKIPS").unwrap_or_default()),
        None => Tally::default(),
    };
    let started = Instant::now();
    run_all(unprivileged, std::thread::available_parallelism()?.get(), &mut tally)?;
    // Sharing shows only while a workload's threads have CPUs at the same time.
    run_all(live, 1, &mut tally)?;
    tally.print_slowest_and_failed();
    println!("{tally} in {} s", started.elapsed().as_secs());
    Ok(if tally.has_passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
