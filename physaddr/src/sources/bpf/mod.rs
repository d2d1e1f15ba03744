//! Samples a live machine, and yields a chunk for each window.

mod allocations;
mod arena;
mod calibration;
mod code;
mod command;
pub mod counts;
pub mod events;
mod health;
mod hook;
mod hotplug;
mod late;
mod object;
mod objects;
pub mod plan;
pub mod programs;
mod recipes;
mod rest;
mod ring;
pub mod sideband;
pub mod source;
mod stacks;
mod start;
pub mod targets;
pub mod tracker;
mod unmaps;
mod unwind;
mod watch;

use std::mem::offset_of;
use std::sync::Arc;
use std::time::{Duration, Instant};

use physaddr_common::abi::Control;

use self::allocations::Allocations;
use self::command::Launched;
use self::counts::Converter;
use self::events::Events;
use self::hotplug::Hotplugs;
use self::objects::Objects;
use self::plan::{Plan, Rate, Target};
use self::programs::Programs;
use self::recipes::Recipes;
use self::rest::Rest;
use self::ring::{Ring, next_poll_interval};
use self::source::Chosen;
use self::targets::Targets;
use self::tracker::Tracker;
use crate::model::address::VirtAddr;
use crate::model::chunk::{Chunk, Watched};
use crate::model::facts::Run;
use crate::sources::binaries::Binaries;
use crate::sys::monotonic_ns;

/// A long window still yields a chunk this often, with whatever has left the kernel.
const MAX_CHUNK_NS: u64 = 1_000_000_000;
/// Memory can be added and removed during a run.
const RAM_REVIEW_NS: u64 = 5_000_000_000;

pub struct Capture {
    pub run: Run,
    // Events are dropped first: nothing samples while the rest is taken down.
    rest: Option<Rest>,
    events: Events,
    pub command: Option<Launched>,
    plan: Plan,
    chosen: Chosen,
    cpus: Vec<u32>,
    hotplugs: Hotplugs,
    programs: Programs,
    ring: Ring,
    recipes: Option<Recipes>,
    targets: Targets,
    tracker: Tracker,
    converter: Converter,
    objects: Option<Objects>,
    allocations: Option<Allocations>,
    health: health::Health,
    watched: Vec<Watched>,
    poll_interval: Option<Duration>,
    /// When the tables were last drained, and when the last chunk was made.
    drained_ns: u64,
    chunk_ns: u64,
    ram_due_ns: u64,
}

impl Capture {
    pub fn binaries(&mut self) -> &mut Binaries {
        &mut self.tracker.attributor.catalog.binaries
    }

    /// Every process or thread that was asked for has exited, with its descendants.
    pub fn has_outlived_targets(&self) -> bool {
        matches!(self.plan.target, Target::Processes(_) | Target::Threads(_)) && self.targets.are_gone()
    }

    /// Ends a command that is still running. Gives the processes that it leaves behind, with their names.
    pub fn end_command(&mut self) -> Vec<(u32, Arc<str>)> {
        let known = self.tracker.attributor.spaces.living().filter(|_| self.plan.target == Target::Command);
        self.command.take().map(|command| command.end(known.collect())).unwrap_or_default()
    }

    /// Later chunks stand alone, for a new profile.
    pub fn restart_definitions(&mut self) {
        self.tracker.attributor.restart();
    }

    /// Answers the kernel until `deadline`, or until a storm has brought a chunk's worth of counts.
    async fn serve_until(&mut self, deadline: Instant) {
        // At least once, so that a consumer that has fallen behind still answers.
        let mut is_due = false;
        while !is_due {
            if !self.ring.is_crowded() {
                self.programs
                    .control
                    .write(offset_of!(Control, wake_on_miss), &u64::from(self.poll_interval.is_none()));
                let due =
                    self.poll_interval.map_or(deadline, |interval| deadline.min(Instant::now() + interval));
                tokio::select! {
                    () = self.ring.woken() => {}
                    () = self.tracker.sideband.woken() => {}
                    () = tokio::time::sleep_until(due.into()) => {}
                }
            }
            self.ring.read();
            self.poll_interval = next_poll_interval(self.poll_interval, &self.ring.misses);
            self.answer_misses();
            is_due = Instant::now() >= deadline || self.ring.is_crowded();
        }
    }

    fn answer_misses(&mut self) {
        let misses = std::mem::take(&mut self.ring.misses);
        let samples = misses.iter().map(|miss| (&miss.count.key, miss.count.first_ns, VirtAddr(miss.ip)));
        self.tracker.prepare(samples, self.drained_ns);
        if let Some(recipes) = &mut self.recipes {
            self.ring.counts.extend(recipes.answer(misses, &self.programs, &mut self.tracker.attributor));
        }
        let stacks = std::mem::take(&mut self.ring.stacks);
        if !stacks.is_empty() {
            let heads = stacks.iter().map(|record| &record.head);
            let needs = heads.map(|head| (&head.key, head.time_ns, VirtAddr(head.top.ip)));
            self.tracker.prepare(needs, self.drained_ns);
            stacks.iter().for_each(|record| self.converter.stacks.add(record, &mut self.tracker.attributor));
        }
        if let Some(allocations) = &mut self.allocations {
            let changes = std::mem::take(&mut self.ring.heap_changes);
            allocations.follow(changes, &self.ring.counts, &self.programs, &mut self.tracker.attributor);
        }
    }

    /// Dropping the future loses nothing.
    pub async fn next_chunk(&mut self) -> Chunk {
        let (start_ns, window_ns) = (self.converter.start_ns, self.run.window_ns);
        let window_end = start_ns + ((self.drained_ns - start_ns) / window_ns + 1) * window_ns;
        let due_ns = window_end.min(self.chunk_ns + MAX_CHUNK_NS);
        self.serve_until(Instant::now() + Duration::from_nanos(due_ns.saturating_sub(monotonic_ns()))).await;
        self.reopen_changed_cpus();
        self.targets.catch_up(&self.plan);
        if monotonic_ns() >= self.ram_due_ns {
            calibration::note_ram(&self.programs);
            self.ram_due_ns = monotonic_ns() + RAM_REVIEW_NS;
        }
        if let Some(rest) = &mut self.rest {
            rest.stop_idle_timers(&self.events, &mut self.programs, monotonic_ns());
        }
        // Give signals and timers their turn, however far behind we are.
        tokio::task::yield_now().await;
        // With `-g` no samples merge, and only a drain frees their stacks.
        self.take_chunk(monotonic_ns() >= window_end || self.ring.is_crowded() || self.plan.stacks, false)
    }

    /// Stops sampling. Whatever the kernel still holds is in the chunk.
    pub fn finish(&mut self) -> Chunk {
        self.rest = None;
        self.events.disable();
        self.take_chunk(true, true)
    }

    fn take_chunk(&mut self, should_drain: bool, is_last: bool) -> Chunk {
        let previous_ns = self.drained_ns;
        self.chunk_ns = monotonic_ns().max(previous_ns);
        if should_drain {
            self.ring.drain(&self.programs, &self.cpus);
            self.answer_misses();
            self.drained_ns = self.chunk_ns;
        }
        self.programs.flush_log();
        let mut events = self.converter.convert_all(&self.ring.counts, &mut self.tracker, previous_ns);
        if let Some(objects) = &mut self.objects {
            objects.describe(
                &self.ring.counts,
                &mut events,
                &mut self.tracker.attributor,
                &mut self.programs,
            );
        }
        if let Some(allocations) = &mut self.allocations {
            for (event, owner) in events.iter_mut().zip(allocations.owners.drain(..)) {
                if let Some(access) = event.access_mut() {
                    access.allocation = owner;
                }
            }
            if is_last {
                self.chosen.warnings.extend(allocations.warnings());
            } else if let Err(error) = allocations
                .trace(self.ring.counts.iter().map(|count| count.key.pid), &mut self.tracker.attributor)
            {
                allocations.failure = Some(error);
            }
        }
        self.ring.counts.clear();
        if should_drain {
            self.converter.stacks.note_drain();
        }
        self.chosen.warnings.extend(is_last.then(|| self.converter.stacks.warnings()).into_iter().flatten());
        self.tracker.review_jit_code(&self.programs);
        let counts_all = self.chosen.is_inherited
            && self.plan.inherit
            && self.plan.delay.is_zero()
            && self.chosen.rate == Rate::Period(1);
        let mut chunk = Chunk {
            events,
            stacks: std::mem::take(&mut self.converter.stacks.samples),
            end_ns: self.drained_ns - self.converter.start_ns,
            watched: std::mem::take(&mut self.watched),
            command: self.command.as_mut().filter(|_| is_last).map(Launched::outcome),
            event_count: (is_last && counts_all).then(|| self.events.count()).flatten(),
            ring_records: std::mem::take(&mut self.ring.records),
            kernel_bytes: std::mem::take(&mut self.ring.bytes)
                + std::mem::take(&mut self.tracker.sideband.bytes)
                + self.programs.peeked_bytes.take(),
            is_last,
            ..self.tracker.attributor.take_chunk(previous_ns)
        };
        self.assess(&mut chunk);
        chunk
    }
}
