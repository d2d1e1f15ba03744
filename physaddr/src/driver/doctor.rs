//! Tries each thing that physaddr needs, and gives the fix for what fails.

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

/// Every error here reads "cause; fix".
fn check(name: &'static str, severity: Status, outcome: Result<String, impl ToString>) -> Check {
    match outcome.map_err(|error| error.to_string()) {
        Ok(detail) => Check { name, status: Status::Ok, detail, fix: None },
        Err(text) => {
            let (detail, fix) = text
                .split_once("; ")
                .map_or((text.as_str(), None), |(cause, fix)| (cause, Some(fix.to_owned())));
            Check { name, status: severity, detail: detail.to_owned(), fix }
        }
    }
}

fn either(is_good: bool, good: &str, bad: &str) -> Result<String, String> {
    if is_good { Ok(good.to_owned()) } else { Err(bad.to_owned()) }
}

/// Samples this thread while it touches memory.
async fn try_source(source: SourceChoice, is_watch: bool) -> Result<String> {
    let watched = SharedWords::anonymous(0, 4096)?;
    let watchpoint =
        is_watch.then_some(Watchpoint { address: VirtAddr(watched.address()), bytes: 8, writes_only: true });
    let window = Duration::from_millis(10);
    let mut capture = Live::start(Plan {
        target: Target::Threads(vec![std::process::id()]),
        source,
        watchpoint,
        window,
        ..Plan::default()
    })?;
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
            }
            .to_owned());
        }
    }
    bail!("it opened and gave no addresses; use another --source")
}

pub async fn examine() -> Vec<Check> {
    let root = Root::host();
    let machine = root.facts();
    let has = capabilities::has;
    let kernel = btf::host_types();
    let is_unified = cgroups::hierarchies(&root).first().map(|top| cgroups::is_unified(top));
    let mut checks = vec![
        check(
            "btf",
            Status::Failed,
            kernel.map(|_| {
                format!(
                    "Linux {} on {}{}",
                    machine.kernel,
                    machine.arch,
                    if machine.is_guest { ", in a VM" } else { "" }
                )
            }),
        ),
        check(
            "capabilities",
            Status::Failed,
            capabilities::sampling_obstacle().map_or_else(|| Ok("CAP_BPF and CAP_PERFMON".to_owned()), Err),
        ),
        check(
            "lockdown",
            Status::Failed,
            either(
                !capabilities::is_locked_down(&root),
                "allows reading kernel memory",
                "confidentiality mode keeps BPF from kernel memory; boot with lockdown=integrity",
            ),
        ),
    ];
    let can_load = checks.iter().all(|check| check.status == Status::Ok);
    let skipped = |name: &'static str| Check {
        name,
        status: Status::Skipped,
        detail: "not tried".to_owned(),
        fix: None,
    };
    let self_check = can_load
        .then(Programs::without_sampling)
        .map(|loaded| loaded.map(|_| "the walk agrees with the kernel's".to_owned()));
    let can_sample = matches!(self_check, Some(Ok(_)));
    let is_filtered = matches!(&self_check, Some(Err(error)) if error.to_string().contains("seccomp"));
    checks.push(check(
        "seccomp",
        Status::Limited,
        either(
            !is_filtered,
            if capabilities::has_seccomp_filter(&root) {
                "a filter is in force, and has refused nothing"
            } else {
                "no filter"
            },
            "a filter is in force; allow bpf and perf_event_open in its profile",
        ),
    ));
    checks.push(
        self_check
            .map_or_else(|| skipped("self-check"), |outcome| check("self-check", Status::Failed, outcome)),
    );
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
    let naming_obstacle = capabilities::naming_obstacle(&root);
    let optional = [
        (
            "names",
            naming_obstacle.is_none(),
            "can read any process's mappings",
            naming_obstacle.as_deref().unwrap_or_default(),
        ),
        (
            "kernel names",
            has(CapabilitySet::SYSLOG),
            "can read kallsyms",
            "kernel functions get no names; add CAP_SYSLOG",
        ),
        (
            "memory kind",
            !machine.memory_ranges.is_empty(),
            "can read /proc/iomem",
            "/proc/iomem hides its addresses; add CAP_SYS_ADMIN",
        ),
        (
            "cgroups",
            is_unified.is_some(),
            if is_unified == Some(true) { "version 2" } else { "version 1" },
            "--cgroup and --container cannot work; mount /sys/fs/cgroup",
        ),
    ];
    checks.extend(
        optional.map(|(name, is_good, good, bad)| check(name, Status::Limited, either(is_good, good, bad))),
    );
    checks
}
