//! Sets a capture up: sizes the maps, loads the programs, opens the events, and starts any command.

use std::mem::offset_of;

use anyhow::{Result, bail};
use physaddr_common::abi::{Config, Control, flag};
use physaddr_common::recipe_store::directory_sets;
use zerocopy::FromZeros;

use super::allocations::{self, Allocations};
use super::command::Launched;
use super::counts::Converter;
use super::events::Events;
use super::hotplug::Hotplugs;
use super::objects::Objects;
use super::plan::{Plan, Rate, StandIn, Target, default_recipe_bytes};
use super::programs::{Programs, Sizes};
use super::recipes::Recipes;
use super::rest::Rest;
use super::ring::{MIN_POLL_INTERVAL, Ring};
use super::sideband::Sideband;
use super::source::{self, Chosen};
use super::targets::{self, Targets};
use super::tracker::Tracker;
use super::unmaps::Unmaps;
use super::{Capture, health};
use crate::machine::{Root, capabilities};
use crate::model::facts::{Run, Source};
use crate::sources::attribute::Attributor;
use crate::sources::binaries::{Binaries, Origin};
use crate::sys::monotonic_ns;
use crate::tasks::procfs;

/// The lowest nice value. Beside a thousand busy threads on one CPU, it still gives a twelfth of the time.
const NICE: i32 = -20;
/// With more threads asleep at once, the longest waits are forgotten.
const MAX_SLEEPERS: u32 = 32_768;
const MAX_PROCESSES_READ_AT_START: usize = 1024;
/// Room for the threads that are inside an allocator at one time.
const MIN_ALLOCATOR_CALLS: u32 = 4096;
const ALLOCATOR_CALLS_PER_CPU: u32 = 256;

fn config_for(plan: &Plan, chosen: &Chosen, run: &Run, ring_bytes: u32, recipe_words: u32) -> Config {
    let flags = [
        (plan.inherit, flag::INHERIT),
        (plan.stacks, flag::STACKS),
        (plan.wants_names && !plan.stacks, flag::SHORT_STACKS),
        (!run.aggregated, flag::UNAGGREGATED),
        (chosen.reads_pmu_fields(), flag::HARDWARE_FIELDS),
        (chosen.source != Source::Timer && chosen.beside.is_some(), flag::TIMER_IS_BESIDE),
        (chosen.source == Source::Timer && chosen.beside.is_some(), flag::PMU_IS_BESIDE),
        (plan.stand_in == Some(StandIn::Nonsense), flag::GARBLED_PMU),
        (!plan.user, flag::EXCLUDE_USER),
        (!plan.kernel, flag::EXCLUDE_KERNEL),
    ];
    Config {
        window_ns: run.window_ns,
        period: chosen.timer_period_ns().unwrap_or(if let Rate::Period(period) = chosen.rate {
            period
        } else {
            1
        }),
        wake_bytes: u64::from(ring_bytes / 4),
        recipe_sets: directory_sets(recipe_words),
        filter: targets::filter_for(plan, chosen.is_inherited),
        flags: flags.iter().filter(|(is_set, _)| *is_set).fold(0, |flags, (_, flag)| flags | flag),
        ..Config::new_zeroed()
    }
}

fn default_ring_bytes(plan: &Plan, chosen: &Chosen, cpus: usize) -> u32 {
    const MAX_BYTES: usize = 512 << 20;
    // A fault, a watchpoint or an allocator can fire a thousand times as often as a timer.
    let is_quiet = chosen.source == Source::Timer && !plan.allocations && !plan.stacks;
    let for_each_cpu: usize = if plan.stacks { 1 << 20 } else { 64 << 10 };
    (cpus * for_each_cpu).clamp(if is_quiet { 1 << 20 } else { 8 << 20 }, MAX_BYTES) as u32
}

fn chosen_cpus(plan: &Plan, online: &[u32], present: &[u32]) -> Result<Vec<u32>> {
    match plan.cpus.iter().find(|cpu| !online.contains(cpu)) {
        _ if online.is_empty() => bail!("cannot read /sys/devices/system/cpu/online; mount /sys"),
        Some(cpu) => bail!("CPU {cpu} is not online; choose from /sys/devices/system/cpu/online"),
        None => Ok(if plan.cpus.is_empty() { present } else { &plan.cpus }.to_vec()),
    }
}

impl Capture {
    /// Sampling has begun, and any command has started, on return.
    pub fn start(plan: Plan) -> Result<Self> {
        if let Target::Processes(ids) | Target::Threads(ids) = &plan.target {
            targets::processes_of(ids)?;
        }
        if let Some(obstacle) = capabilities::sampling_obstacle() {
            bail!(obstacle);
        }
        // Before any hook, which would take `ldd` for the command.
        let traced_files = match plan.command.first() {
            Some(program) if plan.allocations && plan.target == Target::Command => {
                allocations::files_of_command(program)
            }
            _ => Vec::new(),
        };
        let root = Root::host();
        let mut chosen = source::choose(&root, &plan, source::try_on_self)?;
        let machine = root.facts();
        let mut run = Run {
            format_version: crate::sources::recording::VERSION,
            source: chosen.source,
            address_space: machine.address_space(),
            frequency: chosen.frequency(),
            window_ns: plan.window_ns(),
            slot_ns: 0,
            beside: chosen.beside.map(|(source, _)| source),
            timer_period_ns: chosen.timer_period_ns(),
            confirms: plan.confirm,
            times_waits: plan.waits,
            aggregated: !plan.window.is_zero() && !plan.allocations,
            machine,
        };
        let present = root.present_cpus();
        let cpus = chosen_cpus(&plan, &root.online_cpus(), &present)?;
        let ring_bytes =
            plan.ring_bytes.unwrap_or(default_ring_bytes(&plan, &chosen, cpus.len())).next_power_of_two();
        let recipe_words = plan.recipe_bytes.unwrap_or(default_recipe_bytes(cpus.len())) / 8;
        let config = config_for(&plan, &chosen, &run, ring_bytes, recipe_words);
        let needs_recipes = matches!(chosen.source, Source::Timer | Source::Watch)
            || plan.confirm
            || chosen.reads_pmu_fields();
        let sizes = Sizes {
            cpus: present.last().map_or(1, |last| last + 1),
            ring_bytes,
            recipe_words: if needs_recipes { recipe_words } else { 1 },
            target_words: Targets::words_for(config.filter),
            calls: 1
                + u32::from(plan.allocations)
                    * (MIN_ALLOCATOR_CALLS + ALLOCATOR_CALLS_PER_CPU * present.len() as u32)
                + u32::from(plan.waits) * MAX_SLEEPERS,
        };
        let mut programs = Programs::load(config, &sizes)?;
        let recipes = needs_recipes
            .then(|| programs.share("RECIPES", sizes.recipe_words as usize * 8))
            .transpose()?
            .map(Recipes::new);

        crate::sys::worker::prepare();
        let mut attributor = Attributor::new(Binaries::new(Origin::Live, &plan.debug_dirs));
        attributor.spaces.known_only =
            matches!(plan.target, Target::Processes(_) | Target::Threads(_) | Target::Command);

        let hotplugs = Hotplugs::follow(&mut programs, &present)?;
        let mut tracker = Tracker::new(Sideband::open(&present, plan.target == Target::Command)?, attributor);
        tracker.sideband.unmaps = Some(Unmaps::follow(&mut programs)?);
        let events = Events::open(&plan, &mut chosen, &cpus, &mut programs)?;
        run.beside = chosen.beside.map(|(source, _)| source);
        tracker.sideband.hear_throttling(&events);
        let mut targets = Targets::new(config.filter, &programs)?;
        // A process that dies within the first window keeps its names only if they are read now.
        let pids = targets.install(&plan, &mut programs)?;
        tracker.refresh(pids.iter().take(MAX_PROCESSES_READ_AT_START).map(|pid| (*pid, Vec::new())), 0);
        let mut allocations = plan.allocations.then(|| Allocations::new(&mut programs)).transpose()?;
        if let Some(allocations) = &mut allocations {
            if plan.target != Target::Command {
                log::warn!(
                    "--allocations adds 10 to 40 µs to each malloc and free of the target, until physaddr ends"
                );
            }
            allocations.trace(pids.into_iter(), &mut tracker.attributor)?;
        }
        if plan.waits {
            programs.hook("on_woken", "sys_exit")?;
            programs.hook("on_wait", "sys_enter")?;
        }
        let period_ns = run.timer_period_ns.filter(|_| plan.target != Target::Machine);
        let rest = period_ns.map(|period_ns| Rest::new(&mut programs, period_ns)).transpose()?;
        let ring = Ring::new(&mut programs, ring_bytes)?;

        let objects = plan.wants_names.then(|| Objects::new(&programs));
        let start_ns = monotonic_ns() + plan.delay.as_nanos() as u64;
        programs.control.write(offset_of!(Control, start_ns), &start_ns);
        programs.control.write(
            offset_of!(Control, watch_bytes),
            &plan.watchpoint.map_or(8, |watchpoint| u64::from(watchpoint.bytes)),
        );
        if !chosen.is_inherited {
            events.enable()?;
        }
        log::info!("sampling has begun");
        let command = Launched::start(&plan, |pid| {
            targets.end_launch(&plan, pid);
            allocations.iter_mut().try_for_each(|allocations| {
                allocations.trace_command(pid, &traced_files, &mut tracker.attributor.catalog.binaries)
            })
        })?;
        // Among hundreds of busy threads, recipes would come too late. Without CAP_SYS_NICE this fails, harmlessly.
        // Each thread has its own priority, and workers get that of the one that starts them.
        // Threads that are targets, as `doctor`'s are, keep theirs.
        let is_target = |tid: &u32| matches!(&plan.target, Target::Threads(tids) if tids.contains(tid));
        for tid in procfs::threads(std::process::id()).into_iter().filter(|tid| !is_target(tid)) {
            let _ = rustix::process::setpriority_process(rustix::process::Pid::from_raw(tid as i32), NICE);
        }
        if let Some(command) = command.as_ref().filter(|_| plan.target == Target::Command) {
            // Its records begin at `exec`, with no fork to introduce it.
            tracker.adopt(command.pid());
        }
        Ok(Self {
            command,
            converter: Converter {
                source: chosen.source,
                start_ns,
                has_skid: events.has_skid,
                stacks: Default::default(),
            },
            objects,
            allocations,
            health: health::Health::default(),
            watched: Vec::new(),
            poll_interval: Some(MIN_POLL_INTERVAL),
            drained_ns: start_ns,
            chunk_ns: start_ns,
            ram_due_ns: start_ns + super::RAM_REVIEW_NS,
            hotplugs,
            run,
            rest,
            events,
            plan,
            chosen,
            cpus,
            programs,
            ring,
            recipes,
            targets,
            tracker,
        })
    }
}
