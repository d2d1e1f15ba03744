//! Chooses the source of addresses, and its rate.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;
use physaddr_common::arch::Arch;

use super::events::{hardware_attr, leader_attr, open_stepping_down};
use super::plan::{Plan, Rate, SourceChoice, Target, default_frequency};
use crate::Usage;
use crate::machine::Root;
use crate::machine::pmu::{self, MemoryEvent};
use crate::model::chunk::Warning;
use crate::model::facts::Source;
use crate::sys::perf::{Event, RecordBuffer, Scope};
use crate::tasks::records::Record;

const DEFAULT_MIN_LATENCY: u16 = 30;
const MIN_TIMER_NS: u64 = 10_000;

pub struct Chosen {
    pub source: Source,
    pub rate: Rate,
    /// A second source, which only adds evidence: a PMU's levels to the timer's rows, or the timer's probes to a PMU's.
    pub beside: Option<(Source, Rate)>,
    pub hardware: Vec<MemoryEvent>,
    /// The events follow the command, and are not CPU-wide.
    pub is_inherited: bool,
    pub warnings: Vec<Warning>,
}

impl Chosen {
    pub fn frequency(&self) -> Option<u64> {
        match self.rate {
            Rate::Frequency(frequency) => Some(frequency),
            Rate::Period(period) => {
                (self.source == Source::Timer).then(|| (1_000_000_000 + period / 2) / period)
            }
        }
    }

    pub fn sources(&self) -> impl Iterator<Item = (Source, Rate)> {
        [(self.source, self.rate)].into_iter().chain(self.beside)
    }

    pub fn reads_pmu_fields(&self) -> bool {
        self.sources().any(|(source, rate)| source.is_hardware() || matches!(rate, Rate::Frequency(_)))
    }

    pub fn timer_period_ns(&self) -> Option<u64> {
        self.sources().find_map(|running| {
            if let (Source::Timer, Rate::Period(period)) = running { Some(period) } else { None }
        })
    }

    /// The time between a CPU's samples, where that is steady.
    pub fn period_ns(&self) -> u64 {
        match self.rate {
            Rate::Frequency(frequency) => 1_000_000_000 / frequency,
            Rate::Period(period) if self.source == Source::Timer => period,
            Rate::Period(_) => 1_000_000,
        }
    }
}

/// `trial` says why a source's events do not work, if they do not.
pub fn choose(
    root: &Root,
    plan: &Plan,
    trial: impl Fn(&[MemoryEvent]) -> Result<(), String>,
) -> Result<Chosen> {
    let mut warnings = Vec::new();
    let (mut source, mut hardware) = (Source::Timer, Vec::new());
    let candidates: &[Source] = match plan.source {
        _ if plan.watchpoint.is_some() => &[Source::Watch],
        SourceChoice::Auto => &[Source::Pebs, Source::Ibs],
        SourceChoice::Pebs => &[Source::Pebs],
        SourceChoice::Ibs => &[Source::Ibs],
        SourceChoice::Timer => &[Source::Timer],
        SourceChoice::Faults => &[Source::Faults],
    };
    for candidate in candidates {
        let name = crate::model::facts::json_name(candidate).to_uppercase();
        let events = match candidate {
            Source::Pebs => pmu::pebs_events(root, plan.min_latency.unwrap_or(DEFAULT_MIN_LATENCY)),
            Source::Ibs => pmu::ibs_events(root, plan.min_latency),
            _ => Vec::new(),
        };
        let outcome = match (candidate.is_hardware(), events.is_empty()) {
            (false, _) => Ok(()),
            (true, true) => Err("this machine's PMU does not offer it, as is usual in a VM".to_owned()),
            (true, false) => trial(&events),
        };
        match outcome {
            Ok(()) => (source, hardware) = (*candidate, events),
            Err(cause) if plan.source != SourceChoice::Auto => {
                bail!("{name} is not available: {cause}; use --source timer")
            }
            Err(cause) if !events.is_empty() => warnings
                .push(Warning::new("source-fallback", format!("using the timer, not {name}: {cause}"))),
            Err(_) => {}
        }
    }
    // `-c` and `--ldlat` are in a PMU's own terms, so with those it stays the source.
    let asks_for_pmu = plan.min_latency.is_some() || matches!(plan.rate, Some(Rate::Period(_)));
    let mut beside = None;
    if source.is_hardware() && plan.source == SourceChoice::Auto && !asks_for_pmu {
        (source, beside) = (Source::Timer, Some((source, rate_for(root, source, plan.rate)?)));
    } else if source.is_hardware() {
        beside = Some((Source::Timer, rate_for(root, Source::Timer, None)?));
        let message = "this source is not yet verified on hardware; --source timer is";
        warnings.push(Warning::new("source-unverified", message));
    } else if plan.stand_in.is_some() && source == Source::Timer {
        beside = Some((Source::Faults, Rate::Frequency(default_frequency(1))));
    }
    let can_filter = || source == Source::Pebs || (source == Source::Ibs && pmu::ibs_filters_latency(root));
    if plan.min_latency.is_some() && !can_filter() {
        let message = "--ldlat has no effect: this source cannot filter by latency";
        warnings.push(Warning::new("ldlat-ignored", message));
    }
    if source == Source::Watch || plan.confirm {
        check_watchpoints(root, crate::isa::host_arch())?;
    }
    let is_inherited = source == Source::Faults && plan.target == Target::Command;
    Ok(Chosen { source, rate: rate_for(root, source, plan.rate)?, beside, hardware, is_inherited, warnings })
}

fn rate_for(root: &Root, source: Source, asked: Option<Rate>) -> Result<Rate> {
    let limit = root.number("proc/sys/kernel/perf_event_max_sample_rate").unwrap_or(100_000);
    let frequency = default_frequency(root.online_cpus().len());
    Ok(match (source, asked) {
        (Source::Watch, _) | (Source::Faults, None) => Rate::Period(1),
        (Source::Timer, Some(Rate::Period(period))) if period < MIN_TIMER_NS => bail!(Usage(format!(
            "for the timer, -c is nanoseconds and at least {MIN_TIMER_NS}; use -F HZ, or --source faults to sample every nth fault"
        ))),
        (_, Some(Rate::Frequency(frequency))) if frequency > limit => {
            bail!(Usage(format!(
                "-F {frequency} is over this machine's kernel.perf_event_max_sample_rate; use -F {limit} or less"
            )))
        }
        (Source::Timer, Some(Rate::Frequency(frequency))) => {
            Rate::Period((1_000_000_000 / frequency).max(MIN_TIMER_NS))
        }
        (_, Some(rate)) => rate,
        (Source::Timer, None) => Rate::Period(1_000_000_000 / frequency),
        (_, None) => Rate::Frequency(frequency.min(limit)),
    })
}

/// arm64 traps before the access, and the kernel must step over it. Before 6.6 a BPF handler stopped that.
pub fn check_watchpoints(root: &Root, arch: Arch) -> Result<()> {
    let release = root.text("proc/sys/kernel/osrelease").unwrap_or_default();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    if arch == Arch::Arm64 && version.as_slice() < [6, 6].as_slice() {
        bail!(
            "on arm64 before Linux 6.6, a BPF watchpoint can trap its target in a loop; use a newer kernel for `watch` and --confirm"
        );
    }
    Ok(())
}

/// Some hypervisors let an event open and then give it no addresses, so sample ourselves for a moment.
pub fn try_on_self(events: &[MemoryEvent]) -> Result<(), String> {
    let plan = Plan::default();
    let open = |event: &MemoryEvent| {
        let leader =
            leader_attr(event, &plan).map(|attr| Event::open(attr, Scope::ThisThread, None)).transpose()?;
        let attr = hardware_attr(event, Rate::Period(2000), &plan);
        let on_thread = |attr| Event::open(attr, Scope::ThisThread, leader.as_ref());
        // IBS had only CPU-wide events before Linux 6.2.
        let on_cpu = |attr| Event::open(attr, Scope::Cpu(rustix::thread::sched_getcpu() as u32), None);
        let (opened, _) =
            open_stepping_down(attr, on_thread).or_else(|_| open_stepping_down(attr, on_cpu))?;
        let buffer = RecordBuffer::new(opened, 1 << 14)?;
        [&buffer.event].into_iter().chain(&leader).try_for_each(Event::enable)?;
        Ok((buffer, leader))
    };
    let opened: std::io::Result<Vec<(RecordBuffer, Option<Event>)>> = events.iter().map(open).collect();
    let mut opened = opened.map_err(|error| format!("its event does not open ({error})"))?;
    let mut memory = vec![1u8; 8 << 20];
    let started = Instant::now();
    while started.elapsed() < Duration::from_millis(50) {
        for byte in std::hint::black_box(&mut memory).iter_mut().step_by(4160) {
            *byte = byte.wrapping_add(1);
        }
        for (buffer, _) in &mut opened {
            let has_address = |record: Record<'_>| {
                record.kind == PERF_RECORD_SAMPLE
                    && record.body.first_chunk().is_some_and(|address| *address != [0; 8])
            };
            if Record::all(&buffer.take()).any(has_address) {
                return Ok(());
            }
        }
    }
    Err("its event opens but gives no addresses, as under some hypervisors".to_owned())
}
