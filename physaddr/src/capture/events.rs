//! The perf events of each source.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use perf_event_open_sys::bindings::{self as perf, perf_event_attr};

use rustix::thread::CapabilitySet;

use super::plan::{Plan, Rate, StandIn, Watchpoint};
use super::programs::Programs;
use super::source::Chosen;
use crate::machine::pmu::{Accesses, ConfigWords, MemoryEvent};
use crate::machine::{Root, capabilities};
use crate::model::chunk::Warning;
use crate::model::facts::Source;
use crate::sys::perf::{Event, RecordBuffer, Scope};

/// Timers that fire together would each find the other CPUs stopped, so their starts are spread over the
/// period. Past this, a wider spread gains nothing and delays the start.
const MAX_SPREAD: Duration = Duration::from_millis(4);
const PMU_FIELDS: u32 = perf::PERF_SAMPLE_ADDR | perf::PERF_SAMPLE_DATA_SRC | perf::PERF_SAMPLE_WEIGHT;

fn base_attr(kind: u32, [config, config1, config2]: ConfigWords) -> perf_event_attr {
    let mut attr = perf_event_attr::default();
    (attr.type_, attr.config, attr.config1, attr.config2) = (kind, config, config1, config2);
    attr.set_disabled(1);
    attr.set_use_clockid(1);
    attr.clockid = libc::CLOCK_MONOTONIC;
    attr
}

pub fn software_attr(event: u32) -> perf_event_attr {
    base_attr(perf::PERF_TYPE_SOFTWARE, [event.into(), 0, 0])
}

fn set_rate(attr: &mut perf_event_attr, rate: Rate) {
    // The two share one field.
    let (Rate::Period(number) | Rate::Frequency(number)) = rate;
    attr.sample_period = number;
    attr.set_freq(matches!(rate, Rate::Frequency(_)).into());
}

fn narrow(mut attr: perf_event_attr, plan: &Plan) -> perf_event_attr {
    attr.set_exclude_user((!plan.user).into());
    attr.set_exclude_kernel((!plan.kernel).into());
    attr
}

/// The attributes of a PEBS or IBS event, at its highest precision.
pub fn hardware_attr(event: &MemoryEvent, rate: Rate, plan: &Plan) -> perf_event_attr {
    let mut attr = base_attr(event.pmu_type, event.config);
    attr.sample_type = PMU_FIELDS.into();
    attr.set_precise_ip(event.max_precise.into());
    if event.accesses == Accesses::Both {
        // IBS counts in sixteens, and refuses every exclude bit. BPF does its filtering.
        let rate = if let Rate::Period(period) = rate { Rate::Period((period & !15).max(144)) } else { rate };
        set_rate(&mut attr, rate);
        return attr;
    }
    set_rate(&mut attr, rate);
    // One interrupt for each record. BPF sees only the last record of a batch.
    attr.wakeup_events = 1;
    narrow(attr, plan)
}

pub fn leader_attr(event: &MemoryEvent, plan: &Plan) -> Option<perf_event_attr> {
    event.leader.map(|config| narrow(base_attr(event.pmu_type, config), plan))
}

/// Tries each precision from the attributes' own down. Too high a one is EINVAL on some CPUs.
pub fn open_stepping_down<T>(
    mut attr: perf_event_attr,
    mut open: impl FnMut(perf_event_attr) -> io::Result<T>,
) -> io::Result<(T, u64)> {
    loop {
        match open(attr) {
            Err(error)
                if attr.precise_ip() > 1
                    && matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EOPNOTSUPP)) =>
            {
                attr.set_precise_ip(attr.precise_ip() - 1);
            }
            result => return result.map(|opened| (opened, attr.precise_ip())),
        }
    }
}

pub fn describe_failure(what: &str, error: &io::Error) -> anyhow::Error {
    let has_sys_admin = capabilities::has(CapabilitySet::SYS_ADMIN);
    if let Some(errno @ (libc::EACCES | libc::EPERM | libc::ENOSYS)) = error.raw_os_error()
        && let Some(cause) = capabilities::perf_refusal_cause(&Root::host(), errno, has_sys_admin)
    {
        return anyhow!("cannot open {what}: {cause}");
    }
    let fix = match error.raw_os_error() {
        Some(libc::EMFILE) => "raise `ulimit -n`, or choose fewer CPUs with -C",
        Some(libc::ENOMEM) => "raise `ulimit -v`",
        Some(libc::ENOSPC) => "a debugger or another profiler holds the CPU's watchpoints; stop it first",
        _ => "run `physaddr doctor` to see what this machine offers",
    };
    anyhow!("cannot open {what} ({error}); {fix}")
}

pub fn buffer_for(event: Event, bytes: usize) -> Result<RecordBuffer> {
    RecordBuffer::new(event, bytes).map_err(|error| match error.raw_os_error() {
        Some(libc::EPERM) => anyhow!(
            "perf's buffers are over the limit on locked memory; add CAP_IPC_LOCK, or raise `ulimit -l`"
        ),
        _ => describe_failure("a perf buffer", &error),
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Plain,
    /// Of a PMU beside the timer. The run goes on whatever becomes of it.
    Optional,
    Timer,
}

#[derive(Default)]
pub struct Events {
    /// With their CPUs. Group leaders come after their members, and so are enabled last.
    opened: Vec<(u32, Role, Arc<Event>)>,
    /// Some event's instruction addresses are one past the access.
    pub has_skid: bool,
    /// The time over which to start the timers.
    spread: Duration,
}

impl Events {
    /// A PMU beside the timer that does not open is taken out of `chosen`, with a warning.
    pub fn open(plan: &Plan, chosen: &mut Chosen, cpus: &[u32], programs: &mut Programs) -> Result<Self> {
        if let Some(watchpoint) = plan.watchpoint {
            return Self::watch(&[watchpoint], plan, cpus, &programs.sampler("on_watch")?);
        }
        let mut open = |(source, rate): (Source, Rate)| match source {
            Source::Pebs | Source::Ibs => Self::hardware(&chosen.hardware, rate, plan, cpus, programs),
            Source::Timer => Self::timer(rate, plan, cpus, &programs.sampler("on_timer")?),
            _ => Self::faults(rate, chosen.is_inherited, plan, cpus, &programs.sampler("on_address")?),
        };
        let mut events = open((chosen.source, chosen.rate))?;
        match chosen.beside.map(open) {
            Some(timers) if chosen.source != Source::Timer => events.extend(timers?),
            Some(Ok(pmu)) => events.extend(pmu.in_role(Role::Optional)),
            Some(Err(error)) => {
                log::info!("{error:#}");
                let message = "using the timer alone, since the PMU's events did not open; -v says why";
                chosen.warnings.push(Warning::new("source-fallback", message));
                chosen.beside = None;
            }
            None => {}
        }
        Ok(events)
    }

    fn hardware(
        hardware: &[MemoryEvent],
        rate: Rate,
        plan: &Plan,
        cpus: &[u32],
        programs: &mut Programs,
    ) -> Result<Self> {
        let (mut events, online) = (Self::default(), Root::host().online_cpus());
        for event in hardware {
            let name = if event.accesses == Accesses::Stores { "on_store" } else { "on_address" };
            let program = programs.sampler(name)?;
            let mut add = |cpu: u32| {
                let open = |attr, leader: Option<&Event>| Event::open(attr, Scope::Cpu(cpu), leader);
                let leader = leader_attr(event, plan).map(|attr| open(attr, None)).transpose()?;
                let attr = hardware_attr(event, rate, plan);
                let (opened, precision) = open_stepping_down(attr, |attr| open(attr, leader.as_ref()))?;
                opened.attach(program.as_fd())?;
                events.has_skid |= precision == 1;
                events
                    .opened
                    .extend([opened].into_iter().chain(leader).map(|own| (cpu, Role::Plain, own.into())));
                Ok(())
            };
            let has_event =
                |cpu: &&u32| online.contains(cpu) && event.cpus.as_ref().is_none_or(|own| own.contains(cpu));
            for cpu in cpus.iter().filter(has_event) {
                add(*cpu).map_err(|error| describe_failure(&event.pmu, &error))?;
            }
        }
        Ok(events)
    }

    fn timer(rate: Rate, plan: &Plan, cpus: &[u32], program: &OwnedFd) -> Result<Self> {
        let mut attr = narrow(software_attr(perf::PERF_COUNT_SW_CPU_CLOCK), plan);
        set_rate(&mut attr, rate);
        attr.set_exclude_idle(1);
        let timers = Self::on_each(&[attr], cpus, false, program)
            .map_err(|error| describe_failure("the sampling event", &error))?;
        let spread = Duration::from_nanos(attr.sample_period).min(MAX_SPREAD);
        Ok(Self { spread, ..timers.in_role(Role::Timer) })
    }

    fn faults(rate: Rate, is_inherited: bool, plan: &Plan, cpus: &[u32], program: &OwnedFd) -> Result<Self> {
        // These two fire once a fault is handled. A retried fault counts as major.
        let attrs = [perf::PERF_COUNT_SW_PAGE_FAULTS_MIN, perf::PERF_COUNT_SW_PAGE_FAULTS_MAJ].map(|kind| {
            let mut attr = narrow(software_attr(kind), plan);
            set_rate(&mut attr, rate);
            attr.sample_type =
                if let Rate::Period(_) = rate { perf::PERF_SAMPLE_ADDR } else { PMU_FIELDS }.into();
            match plan.stand_in {
                Some(StandIn::Refusing) => attr.config = u64::MAX,
                Some(StandIn::Nonsense) => set_rate(&mut attr, Rate::Period(1)),
                Some(StandIn::Sound) | None => {}
            }
            attr
        });
        Self::on_each(&attrs, cpus, is_inherited, program)
            .map_err(|error| describe_failure("the sampling event", &error))
    }

    /// CPU-wide, so that threads need no events of their own, whenever they start.
    pub fn watch(watchpoints: &[Watchpoint], plan: &Plan, cpus: &[u32], program: &OwnedFd) -> Result<Self> {
        let attr_for = |&Watchpoint { address, bytes, writes_only }: &Watchpoint| {
            let mut attr = narrow(base_attr(perf::PERF_TYPE_BREAKPOINT, [0, address.0, bytes.into()]), plan);
            attr.bp_type = if writes_only { perf::HW_BREAKPOINT_W } else { perf::HW_BREAKPOINT_RW };
            (attr.sample_period, attr.sample_type) = (1, perf::PERF_SAMPLE_ADDR.into());
            attr
        };
        let attrs: Vec<perf_event_attr> = watchpoints.iter().map(attr_for).collect();
        Self::on_each(&attrs, cpus, false, program).map_err(|error| describe_failure("a watchpoint", &error))
    }

    fn on_each(
        attrs: &[perf_event_attr],
        cpus: &[u32],
        is_inherited: bool,
        program: &OwnedFd,
    ) -> io::Result<Self> {
        let mut events = Self::default();
        for attr in attrs {
            for (cpu, event) in open_on_each(*attr, cpus, is_inherited)? {
                event.attach(program.as_fd())?;
                events.opened.push((cpu, Role::Plain, event.into()));
            }
        }
        Ok(events)
    }

    fn in_role(mut self, role: Role) -> Self {
        self.opened.iter_mut().for_each(|(_, own, _)| *own = role);
        self
    }

    fn having(&self, role: Role) -> impl Iterator<Item = (&u32, &Arc<Event>)> {
        self.opened.iter().filter(move |(_, own, _)| *own == role).map(|(cpu, _, event)| (cpu, event))
    }

    pub fn enable(&self) -> io::Result<()> {
        self.having(Role::Plain).try_for_each(|(_, event)| event.enable())?;
        self.having(Role::Optional).for_each(|(_, event)| drop(event.enable()));
        let (timers, spread_ns) = (self.timers().count() as u32, self.spread.as_nanos());
        let mut first_timer: Option<Instant> = None;
        for (position, (_, timer)) in (0..).zip(self.timers()) {
            if let Some(first) = first_timer {
                let phase = self.spread * position / timers;
                // A phase that has passed, as when we were preempted, comes again a period later.
                let is_due = |late: Duration| late.as_nanos() % spread_ns < spread_ns / 4;
                while !first.elapsed().checked_sub(phase).is_some_and(is_due) {}
            }
            timer.enable()?;
            first_timer.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    pub fn close(&mut self, cpu: u32) {
        self.opened.retain(|(own, ..)| *own != cpu);
    }

    pub fn extend(&mut self, more: Self) {
        self.opened.extend(more.opened);
        self.spread = self.spread.max(more.spread);
    }

    /// With their CPUs, and without the optional ones.
    pub fn all(&self) -> impl Iterator<Item = (&u32, &Arc<Event>)> {
        self.having(Role::Plain).chain(self.timers())
    }

    pub fn timers(&self) -> impl Iterator<Item = (&u32, &Arc<Event>)> {
        self.having(Role::Timer)
    }

    pub fn disable(&self) {
        // This fails only for an event that is already dead.
        self.opened.iter().for_each(|(.., event)| drop(event.disable()));
    }

    pub fn count(&self) -> Option<u64> {
        self.having(Role::Plain).map(|(_, event)| event.count().ok()).sum()
    }
}

/// A timer that starts again has any phase. With periods up to 0.4% apart, two never stay in step.
fn with_drift(mut attr: perf_event_attr, cpu: u32) -> perf_event_attr {
    if (attr.type_, attr.config) == (perf::PERF_TYPE_SOFTWARE, perf::PERF_COUNT_SW_CPU_CLOCK.into()) {
        let period: u64 = attr.sample_period;
        attr.sample_period = period + period / 8192 * u64::from(cpu % 32);
    }
    attr
}

/// Inherited events are opened on this thread, which never calls `exec`, and start in the child that does.
pub fn open_on_each(
    mut attr: perf_event_attr,
    cpus: &[u32],
    is_inherited: bool,
) -> io::Result<Vec<(u32, Event)>> {
    attr.set_inherit(is_inherited.into());
    attr.set_enable_on_exec(is_inherited.into());
    let mut events: Vec<(u32, Event)> = Vec::new();
    for &cpu in cpus {
        let scope = if is_inherited { Scope::ThisThreadOn(cpu) } else { Scope::Cpu(cpu) };
        let is_offline = || !Root::host().online_cpus().contains(&cpu);
        match Event::open(with_drift(attr, cpu), scope, None) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) && is_offline() => {}
            opened => events.push((cpu, opened?)),
        }
    }
    Ok(events)
}
