//! Boots guests with no network and a deadline, runs the kernel tests in each, and prints its verdict.

pub mod debian;
mod guests;
mod qemu;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use self::guests::Guest;
use self::qemu::Qemu;
use crate::build::{self, Arch};
use crate::shell::{Run, command, root};
use crate::tally::{Finished, Tally};
use crate::tools;

const DEADLINE: Duration = Duration::from_secs(3600);
/// What some guests lack.
const EXPECTED_SKIPS: &str = "real-interrupts,persistent-memory,many-cpus,preemptible-hooks";

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum, default_value_t = Arch::HOST)]
    arch: Arch,
    /// Only the guests whose names contain one of these
    #[arg(long)]
    guest: Vec<String>,
    /// Only the tests whose names contain one of these
    filters: Vec<String>,
}

/// Everything but the kernel's own modules.
fn stage(arch: Arch) -> Result<PathBuf> {
    let tree = root().join(format!("target/vm/{}", arch.name()));
    let _ = fs::remove_dir_all(&tree);
    fs::create_dir_all(tree.join("bin"))?;
    let tests = build::executables(arch, &["test", "--no-run", "--test", "kernel", "-p", "physaddr-tests"])?;
    fs::copy(build::pick(&tests, "kernel tests")?, tree.join("bin/kernel-tests"))?;
    fs::copy(build::physaddr(arch)?, tree.join("bin/physaddr"))?;
    fs::copy(debian::busybox(arch)?, tree.join("bin/busybox"))?;
    fs::copy(root().join("tests/guest/init"), tree.join("init"))?;
    let sources = fs::read_dir(root().join("tests/workloads/probe"))?.flatten().map(|entry| entry.path());
    let mut compiler = build::c_compiler(arch)?;
    compiler.args(["-O2", "-g", "-static", "-pthread", "-o"]).arg(tree.join("bin/probe"));
    compiler.args(sources.filter(|path| path.extension() == Some("c".as_ref()))).run()?;
    Ok(tree)
}

/// Gives what its console showed.
fn boot(guest: &Guest, qemu: &Qemu, tree: &Path, filters: &[String]) -> Result<String> {
    let kernel = debian::kernel(guest.arch, guest.series, guest.flavour)?;
    let _ = fs::remove_dir_all(tree.join("modules"));
    command("cp").arg("-r").arg(kernel.join("modules")).arg(tree).run()?;
    let (initramfs, log_path) =
        (tree.with_extension("cpio"), tree.with_file_name(format!("{}.log", guest.name)));
    command("sh")
        .args(["-c", "find . | cpio --quiet -o -H newc -R 0:0"])
        .current_dir(tree)
        .stdout(File::create(&initramfs)?)
        .run()?;
    let mut running = qemu
        .command()
        .args(guest.options(filters))
        .arg("-kernel")
        .arg(kernel.join("vmlinuz"))
        .arg("-initrd")
        .arg(initramfs)
        .stdin(Stdio::null())
        .stdout(File::create(&log_path)?)
        .spawn()?;
    let started = Instant::now();
    while running.try_wait()?.is_none() {
        if started.elapsed() > DEADLINE {
            running.kill()?;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(String::from_utf8_lossy(&fs::read(&log_path)?).replace('\r', ""))
}

/// `text` is what `tests/guest/init` printed from a test's name on. A test that never ended has failed.
fn read_test(text: &str) -> Finished {
    let (name, rest) = text.split_once('\n').unwrap_or((text, ""));
    let (output, end) = rest.split_once("guest status: ").unwrap_or((rest, ""));
    let numbers: Vec<f64> = end.split_whitespace().take(3).map_while(|word| word.parse().ok()).collect();
    let (has_succeeded, time) = match numbers[..] {
        [status, start_s, end_s] => (status == 0.0, Duration::from_secs_f64(end_s - start_s)),
        _ => (false, Duration::ZERO),
    };
    Finished { name: name.to_owned(), has_succeeded, time, output: output.to_owned() }
}

/// Prints the tests that failed, and one line for the guest. Gives whether it passed.
fn judge(guest: &Guest, log: &str, time: Duration) -> bool {
    let mut tally = Tally::expecting_skips(EXPECTED_SKIPS);
    for text in log.split("guest test: ").skip(1) {
        let lines: String = tally.add(read_test(text));
        if lines.starts_with("FAILED") {
            println!("{lines}");
        }
    }
    let has_ended = log.contains("guest done");
    if !has_ended {
        let lines: Vec<&str> = log.lines().collect();
        println!("The guest stopped early, after:\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
    }
    let has_passed = has_ended && tally.has_passed();
    let facts: Vec<&str> = log.lines().filter_map(|line| line.strip_prefix("guest fact: ")).collect();
    let word = if has_passed { "passed" } else { "FAILED" };
    println!("{word} {}: {}; {tally} in {} s", guest.name, facts.join("; "), time.as_secs());
    has_passed
}

pub fn run(args: &Args) -> Result<()> {
    let mut chosen = guests::all(args.arch);
    let names: Vec<String> = chosen.iter().map(|guest| guest.name.clone()).collect();
    chosen.retain(|guest| args.guest.is_empty() || args.guest.iter().any(|part| guest.name.contains(part)));
    ensure!(!chosen.is_empty(), "no guest matches; they are {}", names.join(", "));
    tools::packages(&["cpio", "xz-utils"])?;
    let (qemu, tree) = (Qemu::fetch(args.arch)?, stage(args.arch)?);
    let mut failures: usize = 0;
    for guest in &chosen {
        let started = Instant::now();
        let log = boot(guest, &qemu, &tree, &args.filters)?;
        failures += usize::from(!judge(guest, &log, started.elapsed()));
    }
    ensure!(failures == 0, "{failures} of {} guests failed; their logs are in target/vm", chosen.len());
    Ok(())
}
