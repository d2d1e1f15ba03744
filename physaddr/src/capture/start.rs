//! Sets a capture up: sizes the maps, loads the programs, opens the events, and starts any command.

use std::mem::offset_of;

use anyhow::{Result, bail};
use physaddr_common::abi::{Config, Control, filter, flag};
use physaddr_common::recipe_store::directory_sets;
use zerocopy::FromZeros;

use super::command::Launched;
use super::events::Events;
use super::hotplug::Hotplugs;
use super::plan::{Plan, Rate, StandIn, Target, default_recipe_bytes};
use super::programs::{Programs, Sizes};
use super::rest::Rest;
use super::ring::Ring;
use super::sideband::Sideband;
use super::source::{self, Chosen};
use super::storms::Storms;
use super::targets::{self, Targets};
use super::unmaps::Unmaps;
use super::{Capture, Clock};
use crate::machine::{Root, capabilities};
use crate::model::facts::Source;
use crate::sys::monotonic_ns;
use crate::tasks::procfs;

/// The lowest nice value. Beside a thousand busy threads on one CPU, it still gives a twelfth of the time.
const NICE: i32 = -20;
/// With more threads asleep at once, the longest waits are forgotten.
const MAX_SLEEPERS: u32 = 32_768;
/// Room for the threads that are inside an allocator at one time.
const MIN_ALLOCATOR_CALLS: u32 = 4096;
const ALLOCATOR_CALLS_PER_CPU: u32 = 256;

fn config_for(plan: &Plan, chosen: &Chosen, ring_bytes: u32, recipe_words: u32) -> Config {
    let flags = [
        (plan.inherit, flag::INHERIT),
        (plan.stacks, flag::STACKS),
        (plan.wants_names && !plan.stacks, flag::SHORT_STACKS),
        (!plan.is_aggregated(), flag::UNAGGREGATED),
        (chosen.reads_pmu_fields(), flag::HARDWARE_FIELDS),
        (chosen.source != Source::Timer && chosen.beside.is_some(), flag::TIMER_IS_BESIDE),
        (chosen.source == Source::Timer && chosen.beside.is_some(), flag::PMU_IS_BESIDE),
        (plan.stand_in == Some(StandIn::Nonsense), flag::GARBLED_PMU),
        (!plan.user, flag::EXCLUDE_USER),
        (!plan.kernel, flag::EXCLUDE_KERNEL),
    ];
    Config {
        window_ns: plan.window_ns(),
        period: match (chosen.timer_period_ns(), chosen.rate) {
            (Some(period), _) | (None, Rate::Period(period)) => period,
            _ => 1,
        },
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

fn expected_programs(source: Source, filter: u32) -> Vec<&'static str> {
    let of_source: &[&str] = match source {
        Source::Timer => &["on_timer", "find_mapping", "rest"],
        Source::Watch => &["on_watch"],
        _ => &["on_address"],
    };
    let of_targets: &[&str] = if filter == filter::PROCESSES { &["on_fork", "on_exit"] } else { &[] };
    [of_source, of_targets, &["on_mmap_lock", "on_room_found"]].concat()
}

fn chosen_cpus(plan: &Plan, online: &[u32], present: &[u32]) -> Result<Vec<u32>> {
    match plan.cpus.iter().find(|cpu| !online.contains(cpu)) {
        _ if online.is_empty() => bail!("cannot read /sys/devices/system/cpu/online; mount /sys"),
        Some(cpu) => bail!("CPU {cpu} is not online; choose from /sys/devices/system/cpu/online"),
        None => Ok(if plan.cpus.is_empty() { present } else { &plan.cpus }.to_vec()),
    }
}

impl Capture {
    /// Nothing is sampled until [`Self::begin`]. Also gives the pids that are known to be targets.
    pub fn open(plan: Plan) -> Result<(Self, Sideband, Vec<u32>)> {
        if let Target::Processes(ids) | Target::Threads(ids) = &plan.target {
            targets::processes_of(ids)?;
        }
        if let Some(obstacle) = capabilities::sampling_obstacle() {
            bail!(obstacle);
        }
        let root = Root::host();
        let mut chosen = source::choose(&root, &plan, source::try_on_self)?;
        let present = root.present_cpus();
        let cpus = chosen_cpus(&plan, &root.online_cpus(), &present)?;
        let ring_bytes =
            plan.ring_bytes.unwrap_or(default_ring_bytes(&plan, &chosen, cpus.len())).next_power_of_two();
        let recipe_words = plan.recipe_bytes.unwrap_or(default_recipe_bytes(cpus.len())) / 8;
        let config = config_for(&plan, &chosen, ring_bytes, recipe_words);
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
        let mut programs = Programs::load(config, &sizes, &expected_programs(chosen.source, config.filter))?;
        let recipes =
            needs_recipes.then(|| programs.share("RECIPES", recipe_words as usize * 8)).transpose()?;
        crate::sys::worker::prepare();
        let hotplugs = Hotplugs::follow(&mut programs, &present)?;
        // Only the timer's samples find their mappings, and those of a PMU beside it.
        let can_pause: bool = chosen.source == Source::Timer && !plan.waits && !plan.allocations;
        let storms = if can_pause { Storms::new(&mut programs) } else { None };
        // Events that follow tasks slow each of their context switches. CPU-wide ones slow every process's `mmap`.
        let mut sideband = Sideband::open(&present, plan.target == Target::Command && storms.is_none())?;
        sideband.unmaps = Some(Unmaps::follow(&mut programs)?);
        let events = Events::open(&plan, &mut chosen, &cpus, &mut programs)?;
        sideband.hear_throttling(&events);
        let mut targets = Targets::new(config.filter, &programs)?;
        let pids = targets.install(&plan, &mut programs)?;
        let rest = match chosen.timer_period_ns() {
            Some(period_ns) if plan.target != Target::Machine => Some(Rest::new(&mut programs, period_ns)?),
            _ => None,
        };
        let capture = Self {
            rest,
            events,
            storms,
            command: None,
            plan,
            chosen,
            cpus,
            hotplugs,
            ring: Ring::new(&programs, ring_bytes)?,
            programs,
            recipes,
            targets,
            health: Default::default(),
            clock: Clock::default(),
        };
        Ok((capture, sideband, pids))
    }

    /// Begins to sample, and starts any command. `prepare` gets the command's pid before it runs.
    pub fn begin(&mut self, prepare: impl FnOnce(u32) -> Result<()>) -> Result<()> {
        if self.plan.waits {
            self.programs.hook("on_woken", "sys_exit")?;
            self.programs.hook("on_wait", "sys_enter")?;
        }
        let (plan, control) = (&self.plan, &self.programs.control);
        let start_ns = monotonic_ns() + plan.delay.as_nanos() as u64;
        self.clock = Clock { start_ns, drained_ns: start_ns, chunk_ns: start_ns, ram_reviewed_ns: start_ns };
        control.write(offset_of!(Control, start_ns), &start_ns);
        let watch_bytes: u64 = plan.watchpoint.map_or(8, |watchpoint| watchpoint.bytes.into());
        control.write(offset_of!(Control, watch_bytes), &watch_bytes);
        if !self.chosen.is_inherited {
            self.events.enable()?;
        }
        log::info!("sampling has begun");
        self.command = Launched::start(plan, |pid| {
            self.targets.end_launch(plan, pid);
            prepare(pid)
        })?;
        // Among hundreds of busy threads, recipes would come too late. Without CAP_SYS_NICE this fails, harmlessly.
        // Each thread has its own priority, and workers get that of the one that starts them.
        // Threads that are targets, as `doctor`'s are, keep theirs.
        let is_target = |tid: &u32| matches!(&plan.target, Target::Threads(tids) if tids.contains(tid));
        for tid in procfs::threads(std::process::id()).into_iter().filter(|tid| !is_target(tid)) {
            let _ = rustix::process::setpriority_process(rustix::process::Pid::from_raw(tid as i32), NICE);
        }
        Ok(())
    }
}
