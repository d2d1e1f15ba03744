//! Tries each thing that physaddr needs, and gives the fix for what fails.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::thread::CapabilitySet;
use serde::Serialize;

use crate::capture::plan::{Plan, SourceChoice, Target, Watchpoint};
use crate::capture::programs::Programs;
use crate::machine::{Root, btf, capabilities, cgroups};
use crate::model::address::VirtAddr;
use crate::sources::live::Live;
use crate::sys::memory::SharedWords;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Something is missing that physaddr can do without.
    Limited,
    Failed,
    /// An earlier failure kept it from being tried.
    Skipped,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub detail: String,
    pub fix: Option<String>,
}

impl Check {
    pub fn new(name: &'static str, status: Status, detail: impl Into<String>) -> Self {
        Self { name, status, detail: detail.into(), fix: None }
    }
}

/// Every error here reads "cause; fix".
fn check(name: &'static str, severity: Status, outcome: Result<&str, impl ToString>) -> Check {
    match outcome.map_err(|error| error.to_string()) {
        Ok(detail) => Check::new(name, Status::Ok, detail),
        Err(text) => match text.split_once("; ") {
            Some((cause, fix)) => Check { fix: Some(fix.to_owned()), ..Check::new(name, severity, cause) },
            None => Check::new(name, severity, text),
        },
    }
}

/// Samples this thread while it touches memory.
async fn try_source(source: SourceChoice, is_watch: bool) -> Result<&'static str> {
    let watched = SharedWords::anonymous(0, 4096)?;
    let watchpoint =
        is_watch.then_some(Watchpoint { address: VirtAddr(watched.address()), bytes: 8, writes_only: true });
    let (target, window) = (Target::Threads(vec![std::process::id()]), Duration::from_millis(10));
    let mut capture = Live::start(Plan { target, source, watchpoint, window, ..Plan::default() })?;
    for _ in 0..50 {
        for _ in 0..8 {
            let fresh = SharedWords::anonymous(0, 1 << 20)?;
            for word in fresh.words().iter().step_by(8).chain(&watched.words()[..1]) {
                word.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
            }
        }
        if capture.next_chunk().await.events.iter().any(|event| event.access().is_some()) {
            return Ok(if capture.run.source.is_hardware() {
                "gives addresses, but is not yet verified on hardware"
            } else {
                "gives addresses"
            });
        }
    }
    bail!("it opened and gave no addresses; use another --source")
}

pub async fn examine() -> Vec<Check> {
    let root = Root::host();
    let machine = root.facts();
    let guest = if machine.is_guest { ", in a VM" } else { "" };
    let kernel = format!("Linux {} on {}{guest}", machine.kernel, machine.arch);
    let lockdown = if capabilities::is_locked_down(&root) {
        Err("confidentiality mode keeps BPF from kernel memory; boot with lockdown=integrity")
    } else {
        Ok("allows reading kernel memory")
    };
    let allowed = capabilities::sampling_obstacle().map_or(Ok("CAP_BPF and CAP_PERFMON"), Err);
    let mut checks = vec![
        check("btf", Status::Failed, btf::host_types().and(Ok(&kernel))),
        check("capabilities", Status::Failed, allowed),
        check("lockdown", Status::Failed, lockdown),
    ];
    let can_load = checks.iter().all(|check| check.status == Status::Ok);
    let skipped = |name: &'static str| Check::new(name, Status::Skipped, "not tried");
    let self_check =
        can_load.then(|| Programs::without_sampling().and(Ok("the walk agrees with the kernel's")));
    let can_sample = matches!(self_check, Some(Ok(_)));
    let seccomp = match &self_check {
        Some(Err(error)) if error.to_string().contains("seccomp") => {
            Err("a filter is in force; allow bpf and perf_event_open in its profile")
        }
        _ if capabilities::has_seccomp_filter(&root) => Ok("a filter is in force, and has refused nothing"),
        _ => Ok("no filter"),
    };
    checks.push(check("seccomp", Status::Limited, seccomp));
    checks.push(match self_check {
        Some(outcome) => check("self-check", Status::Failed, outcome),
        None => skipped("self-check"),
    });
    for (name, source, severity) in [
        ("timer", SourceChoice::Timer, Status::Failed),
        ("faults", SourceChoice::Faults, Status::Limited),
        ("pebs", SourceChoice::Pebs, Status::Limited),
        ("ibs", SourceChoice::Ibs, Status::Limited),
        ("watchpoints", SourceChoice::Auto, Status::Limited),
    ] {
        checks.push(if can_sample {
            check(name, severity, try_source(source, source == SourceChoice::Auto).await)
        } else {
            skipped(name)
        });
    }
    let names = capabilities::naming_obstacle(&root).map_or(Ok("can read any process's mappings"), Err);
    checks.push(check("names", Status::Limited, names));
    let kernel_names = capabilities::has(CapabilitySet::SYSLOG).then_some("can read kallsyms");
    let memory_kind = (!machine.memory_ranges.is_empty()).then_some("can read /proc/iomem");
    let version = |top: &PathBuf| if cgroups::is_unified(top) { "version 2" } else { "version 1" };
    let cgroups = cgroups::hierarchies(&root).first().map(version);
    for (name, found, lack) in [
        ("kernel names", kernel_names, "kernel functions get no names; add CAP_SYSLOG"),
        ("memory kind", memory_kind, "/proc/iomem hides its addresses; add CAP_SYS_ADMIN"),
        ("cgroups", cgroups, "--cgroup and --container cannot work; mount /sys/fs/cgroup"),
    ] {
        checks.push(check(name, Status::Limited, found.ok_or(lack)));
    }
    checks
}
