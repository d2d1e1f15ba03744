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
    match rate {
        Rate::Period(period) => attr.sample_period = period,
        Rate::Frequency(frequency) => {
            attr.sample_freq = frequency;
            attr.set_freq(1);
        }
    }
}

fn narrow(mut attr: perf_event_attr, plan: &Plan) -> perf_event_attr {
    attr.set_exclude_user((!plan.user).into());
    attr.set_exclude_kernel((!plan.kernel).into());
    attr
}

/// The attributes of a PEBS or IBS event, at its highest precision.
pub fn hardware_attr(event: &MemoryEvent, rate: Rate, plan: &Plan) -> perf_event_attr {
    let mut attr = base_attr(event.pmu_type, event.config);
    attr.sample_type =
        (perf::PERF_SAMPLE_ADDR | perf::PERF_SAMPLE_DATA_SRC | perf::PERF_SAMPLE_WEIGHT).into();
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
    let refusal =
        error.raw_os_error().filter(|errno| [libc::EACCES, libc::EPERM, libc::ENOSYS].contains(errno));
    let has_sys_admin = capabilities::has(CapabilitySet::SYS_ADMIN);
    if let Some(cause) =
        refusal.and_then(|errno| capabilities::perf_refusal_cause(&Root::host(), errno, has_sys_admin))
    {
        return anyhow!("cannot open {what}: {cause}");
    }
    let fix = match error.raw_os_error() {
        Some(libc::EMFILE) => "raise `ulimit -n`, or choose fewer CPUs with -C",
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

#[derive(Default)]
pub struct Events {
    /// With their CPUs. Group leaders come after their members, and so are enabled last.
    opened: Vec<(u32, Event)>,
    /// Those of a PMU beside the timer. The run goes on whatever becomes of them.
    optional: Vec<(u32, Event)>,
    /// Some event's instruction addresses are one past the access.
    pub has_skid: bool,
    /// The timers, and the time over which to start them.
    timers: Vec<(u32, Arc<Event>)>,
    spread: Duration,
}

impl Events {
    /// A PMU beside the timer that does not open is taken out of `chosen`, with a warning.
    pub fn open(plan: &Plan, chosen: &mut Chosen, cpus: &[u32], programs: &mut Programs) -> Result<Self> {
        if let Some(watchpoint) = plan.watchpoint {
            return Self::watch(&[watchpoint], plan, cpus, &programs.sampler("on_watch")?);
        }
        let mut open = |(source, rate): (Source, Rate)| {
            let mut events = Self::default();
            match source.is_hardware() {
                true => events.open_hardware(&chosen.hardware, rate, plan, cpus, programs),
                false => events.open_software((source, rate), chosen.is_inherited, plan, cpus, programs),
            }
            .map(|()| events)
        };
        let mut events = open((chosen.source, chosen.rate))?;
        match chosen.beside.map(open) {
            Some(timers) if chosen.source != Source::Timer => events.extend(timers?),
            Some(Ok(pmu)) => events.optional = pmu.opened,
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

    fn open_hardware(
        &mut self,
        hardware: &[MemoryEvent],
        rate: Rate,
        plan: &Plan,
        cpus: &[u32],
        programs: &mut Programs,
    ) -> Result<()> {
        let online = Root::host().online_cpus();
        for event in hardware {
            let name = if event.accesses == Accesses::Stores { "on_store" } else { "on_address" };
            let program = programs.sampler(name)?;
            let has_event =
                |cpu: &&u32| online.contains(cpu) && event.cpus.as_ref().is_none_or(|own| own.contains(cpu));
            for cpu in cpus.iter().filter(has_event) {
                self.add_hardware(event, rate, plan, *cpu, &program)
                    .map_err(|error| describe_failure(&event.pmu, &error))?;
            }
        }
        Ok(())
    }

    fn open_software(
        &mut self,
        (source, rate): (Source, Rate),
        is_inherited: bool,
        plan: &Plan,
        cpus: &[u32],
        programs: &mut Programs,
    ) -> Result<()> {
        let (program, kinds): (&str, &[u32]) = match source {
            Source::Timer => ("on_timer", &[perf::PERF_COUNT_SW_CPU_CLOCK]),
            // These two fire once a fault is handled. A retried fault counts as major.
            _ => ("on_address", &[perf::PERF_COUNT_SW_PAGE_FAULTS_MIN, perf::PERF_COUNT_SW_PAGE_FAULTS_MAJ]),
        };
        let (program, first) = (programs.sampler(program)?, self.opened.len());
        for kind in kinds {
            let mut attr = narrow(software_attr(*kind), plan);
            set_rate(&mut attr, rate);
            attr.set_exclude_idle((source == Source::Timer).into());
            attr.sample_type = match rate {
                _ if source == Source::Timer => 0,
                Rate::Period(_) => perf::PERF_SAMPLE_ADDR,
                Rate::Frequency(_) => {
                    perf::PERF_SAMPLE_ADDR | perf::PERF_SAMPLE_DATA_SRC | perf::PERF_SAMPLE_WEIGHT
                }
            }
            .into();
            match plan.stand_in {
                _ if source == Source::Timer => {}
                Some(StandIn::Refusing) => attr.config = u64::MAX,
                Some(StandIn::Nonsense) => {
                    attr.set_freq(0);
                    attr.sample_period = 1;
                }
                Some(StandIn::Sound) | None => {}
            }
            self.add_on_each(attr, cpus, is_inherited, &program)
                .map_err(|error| describe_failure("the sampling event", &error))?;
        }
        if let (Source::Timer, Rate::Period(period_ns)) = (source, rate) {
            self.timers = self.opened.drain(first..).map(|(cpu, timer)| (cpu, Arc::new(timer))).collect();
            self.spread = Duration::from_nanos(period_ns).min(MAX_SPREAD);
        }
        Ok(())
    }

    /// CPU-wide, so that threads need no events of their own, whenever they start.
    pub fn watch(watchpoints: &[Watchpoint], plan: &Plan, cpus: &[u32], program: &OwnedFd) -> Result<Self> {
        let mut events = Self::default();
        for watchpoint in watchpoints {
            let mut attr = narrow(
                base_attr(perf::PERF_TYPE_BREAKPOINT, [0, watchpoint.address.0, watchpoint.bytes.into()]),
                plan,
            );
            attr.bp_type =
                if watchpoint.writes_only { perf::HW_BREAKPOINT_W } else { perf::HW_BREAKPOINT_RW };
            (attr.sample_period, attr.sample_type) = (1, perf::PERF_SAMPLE_ADDR.into());
            events
                .add_on_each(attr, cpus, false, program)
                .map_err(|error| describe_failure("a watchpoint", &error))?;
        }
        Ok(events)
    }

    fn add_on_each(
        &mut self,
        attr: perf_event_attr,
        cpus: &[u32],
        is_inherited: bool,
        program: &OwnedFd,
    ) -> io::Result<()> {
        for (cpu, event) in open_on_each(attr, cpus, is_inherited)? {
            event.attach(program.as_fd())?;
            self.opened.push((cpu, event));
        }
        Ok(())
    }

    fn add_hardware(
        &mut self,
        event: &MemoryEvent,
        rate: Rate,
        plan: &Plan,
        cpu: u32,
        program: &OwnedFd,
    ) -> io::Result<()> {
        let leader =
            leader_attr(event, plan).map(|attr| Event::open(attr, Scope::Cpu(cpu), None)).transpose()?;
        let (opened, precision) = open_stepping_down(hardware_attr(event, rate, plan), |attr| {
            Event::open(attr, Scope::Cpu(cpu), leader.as_ref())
        })?;
        opened.attach(program.as_fd())?;
        self.has_skid |= precision == 1;
        self.opened.extend([opened].into_iter().chain(leader).map(|event| (cpu, event)));
        Ok(())
    }

    pub fn enable(&self) -> io::Result<()> {
        self.opened.iter().try_for_each(|(_, event)| event.enable())?;
        self.optional.iter().for_each(|(_, event)| drop(event.enable()));
        let mut first_timer: Option<Instant> = None;
        for (position, (_, timer)) in (0..).zip(&self.timers) {
            if let Some(first) = first_timer {
                let phase = self.spread * position / self.timers.len() as u32;
                // A phase that has passed, as when we were preempted, comes again a period later.
                let is_due = || {
                    let late = first.elapsed().checked_sub(phase);
                    late.is_some_and(|late| {
                        late.as_nanos() % self.spread.as_nanos() < self.spread.as_nanos() / 4
                    })
                };
                while !is_due() {}
            }
            timer.enable()?;
            first_timer.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    pub fn close(&mut self, cpu: u32) {
        self.opened.retain(|(own, _)| *own != cpu);
        self.optional.retain(|(own, _)| *own != cpu);
        self.timers.retain(|(own, _)| *own != cpu);
    }

    pub fn extend(&mut self, more: Self) {
        self.opened.extend(more.opened);
        self.optional.extend(more.optional);
        self.timers.extend(more.timers);
        self.spread = self.spread.max(more.spread);
    }

    /// With their CPUs, and without the optional ones.
    pub fn all(&self) -> impl Iterator<Item = (&u32, &Event)> {
        let timers = self.timers.iter().map(|(cpu, timer)| (cpu, &**timer));
        self.opened.iter().map(|(cpu, event)| (cpu, event)).chain(timers)
    }

    pub fn timers(&self) -> &[(u32, Arc<Event>)] {
        &self.timers
    }

    pub fn disable(&self) {
        // This fails only for an event that is already dead.
        self.all().for_each(|(_, event)| drop(event.disable()));
        self.optional.iter().for_each(|(_, event)| drop(event.disable()));
    }

    pub fn count(&self) -> Option<u64> {
        self.opened.iter().map(|(_, event)| event.count().ok()).sum()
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
