//! Profiles a workload until there is enough evidence, which on a busy or emulated machine takes longer.
//!
//! A test gives its workload [`LONG_S`] or [`LONG_MS`] to run, and says how much evidence it needs. It then checks
//! the answer once.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;

use crate::build::Scratch;
use crate::process::{Outcome, PATIENCE, cpu_ms, physaddr, run};

/// Longer than [`PATIENCE`].
pub const LONG_S: &str = "150";
pub const LONG_MS: &str = "150000";

/// physaddr and its command, in a process group of their own.
pub struct Profiling {
    child: Child,
    scratch: Scratch,
    /// The CPU time that gave no evidence.
    set_up_ms: u64,
}

impl Profiling {
    /// `physaddr` may also be a script that ends by replacing itself with physaddr.
    pub fn start(physaddr: &mut Command) -> Self {
        let scratch = Scratch::default();
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| File::create(scratch.path(name)).unwrap());
        let child = physaddr.process_group(0).stdout(stdout).stderr(stderr).spawn().unwrap();
        Self { child, scratch, set_up_ms: 0 }
    }

    fn text(&self, stream: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.scratch.path(stream)).unwrap()).into_owned()
    }

    fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Returns once `look` gives `Ok`. Its `Err` describes what there is so far.
    #[track_caller]
    fn wait(&mut self, mut look: impl FnMut(&mut Self) -> Result<(), String>) {
        let started = Instant::now();
        loop {
            let (has_ended, looked) = (self.has_ended(), Instant::now());
            let Err(so_far) = look(self) else { return };
            assert!(
                !has_ended && started.elapsed() < PATIENCE,
                "too little evidence after {:.1?}: {so_far}\n{}",
                started.elapsed(),
                self.text("stderr")
            );
            // Looking must leave the CPUs to the workload for most of the time.
            std::thread::sleep(
                Duration::from_millis(40).max(4 * looked.elapsed()).min(Duration::from_secs(1)),
            );
        }
    }

    /// Returns once the command has printed "ready" on stderr, as some do after a long set-up.
    #[track_caller]
    pub fn once_ready(mut self) -> Self {
        self.wait(|profiling| {
            profiling.text("stderr").contains("ready").then_some(()).ok_or("not ready".into())
        });
        self.set_up_ms = command_cpu_ms(self.child.id());
        self
    }

    /// Until the command's processes have run for this long in all, which gives as many samples on any machine, or
    /// have done their work.
    #[track_caller]
    pub fn for_cpu_ms(mut self, milliseconds: u64) -> Outcome {
        self.wait(|profiling| match command_cpu_ms(profiling.child.id()) {
            used if used >= profiling.set_up_ms + milliseconds || profiling.has_ended() => Ok(()),
            used => Err(format!("{used} ms of CPU time")),
        });
        self.stop()
    }

    /// Until the recording that physaddr is writing has enough. `is_enough` gets its report by line, with every
    /// row, and what the command has printed. A recording's names come a little after its samples.
    #[track_caller]
    pub fn until(mut self, recording: &str, is_enough: impl Fn(&Value, &str) -> bool) -> Outcome {
        self.wait(|profiling| {
            let outcome = run(&mut physaddr("report --format json -n 0", &[recording]));
            if outcome.status != Some(0) {
                return Err(outcome.stderr);
            }
            let report = outcome.json();
            if is_enough(&report, &(profiling.text("stdout") + &profiling.text("stderr"))) {
                return Ok(());
            }
            Err(format!("{} {:.2000}", report["samples"], report["rows"][0].to_string()))
        });
        self.stop()
    }

    fn stop(mut self) -> Outcome {
        if !self.has_ended() {
            kill_process(Pid::from_child(&self.child), Signal::INT).unwrap();
        }
        let status = self.child.wait().unwrap().code();
        Outcome { status, stdout: self.text("stdout"), stderr: self.text("stderr") }
    }
}

impl Drop for Profiling {
    /// physaddr ends its command, but not that command's children.
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}

/// Of the processes in the group, but for physaddr and its workers.
fn command_cpu_ms(group: u32) -> u64 {
    let statuses = (std::fs::read_dir("/proc").unwrap().flatten())
        .filter(|entry| entry.file_name().to_string_lossy().parse::<u32>().is_ok())
        .filter_map(|entry| std::fs::read(entry.path().join("stat")).ok());
    let mut total: u64 = 0;
    for status in statuses {
        let status = String::from_utf8_lossy(&status);
        let Some((name, fields)) = status.rsplit_once(") ") else { continue };
        if fields.split(' ').nth(2) == Some(&group.to_string()) && !name.contains("(physaddr") {
            total += cpu_ms(&status);
        }
    }
    total
}

/// `physaddr top` on a command, until that has run for `cpu_ms`. Gives the report, and what the command printed.
#[track_caller]
pub fn top_for(cpu_ms: u64, flags: &str, command: &[&str]) -> (Value, String) {
    let mut top = physaddr(&format!("top --format json {flags} --"), command);
    let outcome = Profiling::start(&mut top).for_cpu_ms(cpu_ms).succeeded();
    (outcome.json(), outcome.stderr)
}

/// The same, until `is_enough`, as in [`Profiling::until`].
#[track_caller]
pub fn top_until(flags: &str, command: &[&str], is_enough: impl Fn(&Value, &str) -> bool) -> (Value, String) {
    record_until(&Scratch::default().path("run"), flags, command, is_enough)
}

/// The same, and keeps the recording in `file`, which must be new.
#[track_caller]
pub fn record_until(
    file: &str,
    flags: &str,
    command: &[&str],
    is_enough: impl Fn(&Value, &str) -> bool,
) -> (Value, String) {
    let mut top = physaddr(&format!("top --format json -d {LONG_S} --record {file} {flags} --"), command);
    let outcome = Profiling::start(&mut top).until(file, is_enough).succeeded();
    (outcome.json(), outcome.stderr)
}

/// The usual evidence: the hottest line has this many samples.
pub fn on_first_line(samples: u64) -> impl Fn(&Value, &str) -> bool {
    move |report, _| report["rows"][0]["samples"].as_u64() >= Some(samples)
}
