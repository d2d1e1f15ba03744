//! Stops the timer of each CPU that runs no target, and starts it again when one arrives.
//!
//! Events that follow tasks would do that too. But their timers are set at every context switch, which in a VM is
//! slow, and they never sample a task that lives for less than a period.
//!
//! Seeing a target arrive takes a hook on every context switch of the machine. So that is attached only while some CPU
//! rests, and only while it costs each CPU less than its timer would.

use std::collections::BTreeMap;
use std::io::{PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use aya::maps::{MapData, RingBuf};
use aya::programs::raw_trace_point::RawTracePointLink;
use rustix::event::{PollFd, PollFlags, poll};
use zerocopy::FromBytes;

use super::events::Events;
use super::gauge::Gauge;
use super::programs::Programs;
use crate::sys::perf::Event;

/// Each start of a timer misses the target's first moments, so one that has had a sample stays on for this long.
const LINGER_NS: u64 = 1_000_000_000;
/// A timer's interrupt costs at least as much as this many runs of the hook.
const SWITCHES_PER_TICK: u64 = 50;
const BURST: u64 = 1_000;
/// How long all timers stay on once the hook has proved dearer.
const RETRY_NS: u64 = 5_000_000_000;

/// The hook on `sched_switch`. That runs with interrupts off, so the kernel never skips it.
struct Watch {
    _link: RawTracePointLink,
    gauge: Gauge,
}

/// The timers that are stopped, by CPU.
#[derive(Clone, Default)]
struct Stopped(Arc<Mutex<BTreeMap<u32, Arc<Event>>>>);

impl Stopped {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<u32, Arc<Event>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Rest {
    period_ns: u64,
    watch: Option<Watch>,
    retry_ns: u64,
    stopped: Stopped,
    /// For each CPU that has had a target: its count of samples, and until when its timer stays on.
    activity: BTreeMap<u32, (u64, u64)>,
    /// Closing the pipe ends the thread.
    starter: Option<(PipeWriter, JoinHandle<()>)>,
}

/// On a thread of its own, since draining can be held up for far longer than a period.
fn start_timers(mut arrivals: RingBuf<MapData>, end: &PipeReader, stopped: &Stopped) {
    loop {
        let mut sources =
            [arrivals.as_fd(), end.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        if poll(&mut sources, None).is_ok() && !sources[1].revents().is_empty() {
            return;
        }
        while let Some(record) = arrivals.next() {
            let mut stopped = stopped.lock();
            if let Some(timer) = u32::read_from_bytes(&record).ok().and_then(|cpu| stopped.remove(&cpu)) {
                // This fails only if the CPU has gone offline.
                let _ = timer.enable();
            }
        }
    }
}

impl Rest {
    pub fn new(programs: &mut Programs, period_ns: u64) -> Result<Self> {
        programs.load_raw("rest")?;
        let arrivals = programs.ring("ARRIVALS")?;
        let ((reader, writer), stopped) = (std::io::pipe()?, Stopped::default());
        let shared = stopped.clone();
        let thread = std::thread::Builder::new()
            .name("timers".into())
            .stack_size(64 << 10)
            .spawn(move || start_timers(arrivals, &reader, &shared))
            .context("cannot start a thread; raise `ulimit -u` and `ulimit -v`")?;
        Ok(Self {
            period_ns,
            watch: None,
            retry_ns: 0,
            stopped,
            activity: BTreeMap::new(),
            starter: Some((writer, thread)),
        })
    }

    pub fn stop_idle_timers(&mut self, events: &Events, programs: &mut Programs, now_ns: u64) {
        self.weigh_watch(programs, now_ns);
        for (cpu, timer) in events.timers() {
            let (state, (taken, until_ns)) =
                (programs.cpu_state(*cpu), self.activity.entry(*cpu).or_default());
            if std::mem::replace(taken, state.taken) != state.taken || state.is_resting != 0 {
                *until_ns = now_ns + LINGER_NS;
            } else if now_ns >= (*until_ns).max(self.retry_ns) {
                self.watch = self.watch.take().or_else(|| Watch::attach(programs, self.period_ns, now_ns));
                // Held throughout, so that a target that arrives meanwhile finds the timer there.
                let mut stopped = self.stopped.lock();
                if self.watch.is_some()
                    && programs.run("rest", [0, 0], Some(*cpu)) == Some(1)
                    && timer.disable().is_ok()
                {
                    stopped.insert(*cpu, timer.clone());
                }
                *until_ns = now_ns + LINGER_NS;
            }
        }
    }

    fn weigh_watch(&mut self, programs: &Programs, now_ns: u64) {
        let Some(watch) = &mut self.watch else { return };
        let mut stopped = self.stopped.lock();
        if !stopped.is_empty() && !watch.gauge.is_exceeded(switches(programs), now_ns) {
            return;
        }
        self.watch = None;
        self.retry_ns = if stopped.is_empty() { 0 } else { now_ns + RETRY_NS };
        for (cpu, timer) in std::mem::take(&mut *stopped) {
            programs.end_rest(cpu);
            // This fails only if the CPU has gone offline.
            let _ = timer.enable();
        }
    }
}

fn switches(programs: &Programs) -> impl Iterator<Item = u64> {
    programs.cpu_states().map(|state| state.switches)
}

impl Watch {
    fn attach(programs: &mut Programs, period_ns: u64, now_ns: u64) -> Option<Self> {
        let runs_per_s: u64 = SWITCHES_PER_TICK * 1_000_000_000 / period_ns;
        let gauge = Gauge::new(runs_per_s, BURST, switches(programs), now_ns);
        Some(Self { _link: programs.link("on_switch", "sched_switch").ok()?, gauge })
    }
}

impl Drop for Rest {
    fn drop(&mut self) {
        if let Some((writer, thread)) = self.starter.take() {
            drop(writer);
            let _ = thread.join();
        }
    }
}
