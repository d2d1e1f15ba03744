//! Loads BPF, opens perf events and drains the kernel's rings. It yields raw records, and knows no language.

mod calibration;
pub mod command;
pub mod events;
mod gauge;
mod health;
mod hook;
mod hotplug;
mod object;
pub mod plan;
pub mod programs;
mod rest;
pub mod ring;
pub mod sideband;
pub mod source;
mod start;
mod storms;
pub mod targets;
mod unmaps;
pub mod watch;

use std::mem::offset_of;
use std::time::{Duration, Instant};

use physaddr_common::abi::Control;

use self::command::Launched;
use self::events::Events;
use self::health::Health;
use self::hotplug::Hotplugs;
use self::plan::{Plan, Target};
use self::programs::Programs;
use self::rest::Rest;
use self::ring::{Ring, next_poll_interval};
use self::sideband::Sideband;
use self::source::Chosen;
use self::storms::Storms;
use self::targets::Targets;
use crate::sys::memory::SharedWords;
use crate::sys::monotonic_ns;

/// A long window still yields a chunk this often, with whatever has left the kernel.
const MAX_CHUNK_NS: u64 = 1_000_000_000;
/// Memory can be added and removed during a run.
const RAM_REVIEW_NS: u64 = 5_000_000_000;

pub struct Capture {
    // Events are dropped first: nothing samples while the rest is taken down.
    rest: Option<Rest>,
    pub events: Events,
    storms: Option<Storms>,
    pub command: Option<Launched>,
    pub plan: Plan,
    pub chosen: Chosen,
    cpus: Vec<u32>,
    hotplugs: Hotplugs,
    pub programs: Programs,
    /// The kernel's table of recipes, if the source needs one, until a decoder takes it.
    pub recipes: Option<SharedWords>,
    pub ring: Ring,
    targets: Targets,
    health: Health,
    pub clock: Clock,
}

/// Times on the monotonic clock.
#[derive(Default)]
pub struct Clock {
    pub start_ns: u64,
    /// When the CPUs' tables were last drained, and when the last chunk ended.
    pub drained_ns: u64,
    chunk_ns: u64,
    ram_reviewed_ns: u64,
}

impl Capture {
    /// The command has exited, or every process or thread that was asked for has, with its descendants.
    pub fn has_target_ended(&mut self) -> bool {
        self.command.as_mut().is_some_and(|command| command.exit_status().is_some())
            || (matches!(self.plan.target, Target::Processes(_) | Target::Threads(_))
                && self.targets.are_gone())
    }

    fn window_end_ns(&self) -> u64 {
        let (Clock { start_ns, drained_ns, .. }, window_ns) = (&self.clock, self.plan.window_ns());
        start_ns + ((drained_ns - start_ns) / window_ns + 1) * window_ns
    }

    pub fn chunk_deadline(&self) -> Instant {
        let due_ns = self.window_end_ns().min(self.clock.chunk_ns + MAX_CHUNK_NS);
        Instant::now() + Duration::from_nanos(due_ns.saturating_sub(monotonic_ns()))
    }

    /// Waits until the kernel has something to say, or until `deadline`, and then reads the ring.
    pub async fn poll(&mut self, sideband: &mut Sideband, deadline: Instant) {
        let interval: Option<Duration> = self.ring.poll_interval;
        if !self.ring.is_crowded() {
            self.programs.control.write(offset_of!(Control, wake_on_miss), &u64::from(interval.is_none()));
            let due = interval.map_or(deadline, |interval| deadline.min(Instant::now() + interval));
            tokio::select! {
                () = self.ring.woken() => {}
                () = sideband.woken() => {}
                () = tokio::time::sleep_until(due.into()) => {}
            }
        }
        if let Some(storms) = &mut self.storms {
            storms.review(sideband, &mut self.programs);
        }
        self.ring.read();
        self.ring.poll_interval = next_poll_interval(interval, &self.ring.misses);
    }

    /// Catches up with new targets, new memory and idle CPUs. It is called once for each chunk.
    pub fn review(&mut self) {
        self.targets.catch_up(&self.plan);
        if monotonic_ns() >= self.clock.ram_reviewed_ns + RAM_REVIEW_NS {
            calibration::note_ram(&self.programs);
            self.clock.ram_reviewed_ns = monotonic_ns();
        }
        if let Some(rest) = &mut self.rest {
            rest.stop_idle_timers(&self.events, &mut self.programs, monotonic_ns());
        }
    }

    /// Ends a chunk. If the window is over too, or sampling is, it drains the CPUs' tables and returns true.
    pub fn end_chunk(&mut self, is_last: bool, has_whole_stacks: bool) -> bool {
        if is_last {
            self.rest = None;
            self.events.disable();
        }
        self.clock.chunk_ns = monotonic_ns().max(self.clock.drained_ns);
        // Samples with whole stacks do not merge, and only a drain frees their stacks.
        let is_due = is_last
            || self.clock.chunk_ns >= self.window_end_ns()
            || self.ring.is_crowded()
            || has_whole_stacks;
        if is_due {
            self.ring.drain(&self.programs, &self.cpus);
            self.clock.drained_ns = self.clock.chunk_ns;
        }
        self.programs.flush_log();
        is_due
    }
}
