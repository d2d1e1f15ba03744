//! Prometheus metrics for each workload. Labels are bounded, and hold no addresses.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::grid::short_container;
use super::text::plain;
use crate::analysis::diagnoses::{Cause, Kind};
use crate::analysis::sharing::{Lines, Verdict};
use crate::analysis::stalls::{Level, Wait};
use crate::model::chunk::{Process, ProcessId};
use crate::model::facts::json_name;
use crate::profile::Profile;
use crate::profile::line::Use;

const MAX_WORKLOADS: usize = 200;
const OTHER: &str = "[other]";

/// Each family's name, its own label, and its help. No two have the same label.
const FAMILIES: [(&str, &str, &str); 7] = [
    ("physaddr_sampled_seconds_total", "", "Sampled CPU time."),
    ("physaddr_page_size_seconds_total", "page_size", "Sampled time at data, by the size of its page."),
    (
        "physaddr_locality_seconds_total",
        "locality",
        "Sampled time at data, by whether it is on the CPU's node.",
    ),
    ("physaddr_memory_seconds_total", "memory", "Sampled time at data, by the kind of memory."),
    ("physaddr_verdict_seconds_total", "verdict", "Sampled time at data, by the verdict on its cache line."),
    ("physaddr_diagnosis_seconds_total", "kind", "Sampled time at data that has a diagnosis, by its kind."),
    (
        "physaddr_memory_stall_seconds_total",
        "level",
        "Estimated time that waits for memory, by where the data comes from.",
    ),
];

#[derive(Default)]
struct Workload {
    /// By the family's label, and its value.
    seconds: BTreeMap<(&'static str, String), f64>,
    seen_ns: u64,
}

impl Workload {
    fn add(&mut self, label: &'static str, value: String, seconds: f64) {
        *self.seconds.entry((label, value)).or_default() += seconds;
    }
}

/// What physaddr itself has used.
pub struct Cost {
    pub cpu_seconds: f64,
    pub resident_bytes: u64,
    pub open_files: usize,
}

#[derive(Default)]
pub struct Metrics {
    /// By command name, container and pod.
    workloads: BTreeMap<(String, String, String), Workload>,
    samples: u64,
    lost: u64,
    bpf_ns: u64,
    skipped: BTreeMap<&'static str, u64>,
    source: String,
}

impl Metrics {
    fn workload(&mut self, process: &Process, now_ns: u64) -> &mut Workload {
        // Kernel workers are named like `kworker/3:1`.
        let name = if process.comm.starts_with("kworker/") { "kworker" } else { &process.comm };
        let mut key = (
            name.to_owned(),
            process.container.as_deref().map(short_container).unwrap_or_default().to_owned(),
            process.pod.as_deref().unwrap_or_default().to_owned(),
        );
        if self.workloads.len() >= MAX_WORKLOADS && !self.workloads.contains_key(&key) {
            key = (OTHER.to_owned(), String::new(), String::new());
        }
        let workload = self.workloads.entry(key).or_default();
        workload.seen_ns = now_ns;
        workload
    }

    /// Adds one interval's profile, and drops the workloads that have not run for `expiry_ns`.
    pub fn add(
        &mut self,
        profile: &Profile,
        lines: &Lines<'_>,
        causes: &[Cause],
        waits: &BTreeMap<ProcessId, Wait>,
        now_ns: u64,
        expiry_ns: u64,
    ) {
        self.workloads.retain(|_, workload| now_ns.saturating_sub(workload.seen_ns) < expiry_ns);
        let (totals, tables) = (&profile.totals, &profile.tables);
        self.source = json_name(profile.run.source);
        self.samples += totals.samples();
        self.lost += totals.lost;
        self.bpf_ns += totals.capture.bpf_ns.map_or(0, u64::from);
        for (reason, samples) in &totals.skipped {
            *self.skipped.entry(reason.name()).or_default() += samples;
        }
        let seconds = |samples: u64| samples as f64 / profile.run.frequency.unwrap_or(1).max(1) as f64;
        let mut processes: Vec<_> = totals.by_process.iter().filter(|(_, samples)| **samples > 0).collect();
        processes.sort_unstable_by_key(|(id, samples)| (std::cmp::Reverse(**samples), **id));
        for (process, samples) in processes {
            let workload = self.workload(&tables.processes[*process], now_ns);
            workload.add("", String::new(), seconds(*samples));
            // An alert's rate needs the series to exist before it first grows.
            workload.add("verdict", json_name(Verdict::FalseSharing), 0.0);
            for kind in <Kind as clap::ValueEnum>::value_variants() {
                workload.add("kind", json_name(kind), 0.0);
            }
        }
        for cause in causes {
            for (process, samples) in &cause.hotspot.samples_by_process {
                let workload = self.workload(&tables.processes[*process], now_ns);
                workload.add("kind", json_name(cause.kind), seconds(*samples));
            }
        }
        let seconds_per_weight: f64 = seconds(totals.samples()) / totals.weight.max(1) as f64;
        for (process, wait) in waits {
            let workload = self.workload(&tables.processes[*process], now_ns);
            for (level, weight) in [(Level::L3, wait.waited - wait.from_dram), (Level::Dram, wait.from_dram)]
            {
                workload.add("level", json_name(level), weight.max(0.0) * seconds_per_weight);
            }
        }
        let judged = lines.judged.iter().map(|line| (lines.uses_of(line), line.verdict));
        for (uses, verdict) in judged.chain([(lines.folded(), Verdict::Unknown)]) {
            for (key, tally) in uses.iter().filter(|(_, tally)| tally.samples > 0) {
                let workload = self.workload(tables.process_of(key.thread), now_ns);
                for (label, value) in labels_of(key, verdict) {
                    workload.add(label, value.unwrap_or("unknown".into()), seconds(tally.samples));
                }
            }
        }
    }

    pub fn render(&self, cost: &Cost) -> String {
        let mut text = String::new();
        for (name, label, help) in FAMILIES {
            let mut series: Vec<(String, f64)> = Vec::new();
            for ((workload, container, pod), own) in &self.workloads {
                for ((_, value), seconds) in own.seconds.iter().filter(|((own, _), _)| *own == label) {
                    let pairs = [
                        ("workload", &**workload),
                        ("container_id", container),
                        ("uid", pod),
                        (label, value),
                    ];
                    series.push((labels(&pairs), *seconds));
                }
            }
            family(&mut text, name, help, series);
        }
        let skipped =
            self.skipped.iter().map(|(reason, samples)| (labels(&[("reason", reason)]), *samples as f64));
        family(&mut text, "physaddr_skipped_samples_total", "Samples with no address, by reason.", skipped);
        let build = labels(&[("version", env!("CARGO_PKG_VERSION")), ("source", &self.source)]);
        family(&mut text, "physaddr_build_info", "The version, and the source of samples.", [(build, 1.0)]);
        for (name, help, value) in [
            ("physaddr_samples_total", "Samples counted.", self.samples as f64),
            ("physaddr_lost_samples_total", "Samples taken and never counted.", self.lost as f64),
            ("physaddr_bpf_seconds_total", "Time in the timer's BPF program.", self.bpf_ns as f64 / 1e9),
            ("process_cpu_seconds_total", "CPU time of physaddr's own process.", cost.cpu_seconds),
            (
                "process_resident_memory_bytes",
                "Resident memory of physaddr's own process.",
                cost.resident_bytes as f64,
            ),
            ("process_open_fds", "Files that physaddr has open.", cost.open_files as f64),
        ] {
            family(&mut text, name, help, [(String::new(), value)]);
        }
        text
    }
}

fn labels_of(key: &Use, verdict: Verdict) -> [(&'static str, Option<String>); 4] {
    let locality = |(cpu, memory)| if cpu == memory { "local" } else { "remote" }.to_owned();
    [
        ("page_size", key.page_size.map(|size| size.to_string())),
        ("locality", key.cpu_node.zip(key.place.node).map(locality)),
        ("memory", key.place.memory.map(json_name)),
        ("verdict", Some(json_name(verdict))),
    ]
}

fn labels(pairs: &[(&str, &str)]) -> String {
    // Backslashes are doubled first as well, so that two different names never become one label.
    let quote = |value: &str| plain(&value.replace('\\', "\\\\")).replace('\\', "\\\\").replace('"', "\\\"");
    let given = pairs.iter().filter(|(_, value)| !value.is_empty());
    let present: Vec<String> = given.map(|(name, value)| format!("{name}=\"{}\"", quote(value))).collect();
    if present.is_empty() { String::new() } else { format!("{{{}}}", present.join(",")) }
}

fn family(text: &mut String, name: &str, help: &str, series: impl IntoIterator<Item = (String, f64)>) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    // Writing to a string cannot fail.
    let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
    series.into_iter().for_each(|(labels, value)| text.push_str(&format!("{name}{labels} {value}\n")));
}
