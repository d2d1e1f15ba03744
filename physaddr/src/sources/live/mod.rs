//! A running machine as a source: it answers the capture's requests, and makes a chunk of each window's records.

mod allocations;
pub mod convert;
mod decode;
mod health;
mod objects;
mod patterns;
mod perf_maps;
mod setups;
pub mod tracker;
mod unwind;

use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use self::allocations::Allocations;
use self::convert::Converter;
use self::decode::Decoder;
use self::health::Health;
use self::objects::Objects;
use self::patterns::Patterns;
use self::perf_maps::PerfMaps;
use self::setups::Setups;
use self::tracker::Tracker;
use super::attribute::Attributor;
use super::binaries::{Binaries, Origin};
use crate::capture::plan::{Plan, Target};
use crate::capture::{Capture, watch};
use crate::machine::Root;
use crate::model::address::VirtAddr;
use crate::model::chunk::{Chunk, Watched};
use crate::model::facts::{Run, Source};
use crate::model::suspect::Suspect;

const MAX_PROCESSES_READ_AT_START: usize = 1024;
/// How long `--confirm` keeps each set of watchpoints armed.
const WATCH_ROUND: Duration = Duration::from_millis(5);

pub struct Live {
    pub run: Run,
    capture: Capture,
    tracker: Tracker,
    converter: Converter,
    decoder: Option<Decoder>,
    objects: Option<Objects>,
    perf_maps: Option<PerfMaps>,
    allocations: Option<Allocations>,
    patterns: Patterns,
    setups: Setups,
    health: Health,
    watched: Vec<Watched>,
}

fn run_of(Capture { plan, chosen, .. }: &Capture) -> Run {
    let machine = Root::host().facts();
    Run {
        format_version: super::recording::VERSION,
        source: chosen.source,
        address_space: machine.address_space(),
        frequency: chosen.frequency(),
        window_ns: plan.window_ns(),
        slot_ns: 0,
        beside: chosen.beside.map(|(source, _)| source),
        timer_period_ns: chosen.timer_period_ns(),
        confirms: plan.confirm,
        times_waits: plan.waits,
        charges_paging: chosen.source == Source::Timer && plan.kernel,
        aggregated: plan.is_aggregated(),
        machine,
    }
}

impl Live {
    /// Sampling has begun, and any command has started, on return.
    pub fn start(plan: Plan) -> Result<Self> {
        let is_command = plan.target == Target::Command;
        // This runs `ldd`, which the capture's hooks would take for the command.
        let traced_files = match plan.command.first() {
            Some(program) if plan.allocations && is_command => allocations::files_of_command(program),
            _ => Vec::new(),
        };
        let (mut capture, sideband, pids) = Capture::open(plan)?;
        let mut attributor = Attributor::new(Binaries::new(Origin::Live, &capture.plan.debug_dirs));
        attributor.spaces.known_only = !matches!(capture.plan.target, Target::Machine | Target::Cgroups(_));
        let mut tracker = Tracker::new(sideband, attributor);
        // A process that dies within the first window keeps its names only if they are read now.
        tracker.refresh(pids.iter().take(MAX_PROCESSES_READ_AT_START).map(|pid| (*pid, Vec::new())), 0);
        let mut allocations = None;
        if capture.plan.allocations {
            let allocations = allocations.insert(Allocations::new(&mut capture.programs)?);
            if !is_command {
                log::warn!(
                    "--allocations adds 10 to 40 µs to each malloc and free of the target, until physaddr ends"
                );
            }
            allocations.trace(pids.into_iter(), &mut tracker.attributor)?;
        }
        let decoder = capture.recipes.take().map(Decoder::new);
        let (run, objects) =
            (run_of(&capture), capture.plan.wants_names.then(|| Objects::new(&capture.programs)));
        let wants_stacks: bool = !matches!(run.source, Source::Faults | Source::Watch);
        let perf_maps = capture.plan.wants_names.then(|| PerfMaps::new(wants_stacks));
        capture.begin(|pid| {
            if is_command {
                tracker.introduce(pid);
            }
            let binaries = &mut tracker.attributor.catalog.binaries;
            allocations.iter_mut().try_for_each(|own| own.trace_command(pid, &traced_files, binaries))
        })?;
        if is_command && let Some(command) = &capture.command {
            tracker.adopt(command.pid());
        }
        let (start_ns, has_skid) = (capture.clock.start_ns, capture.events.has_skid);
        let converter = Converter::new(run.source, start_ns, has_skid, capture.plan.stacks);
        let (setups, health, watched) = Default::default();
        Ok(Self {
            run,
            capture,
            tracker,
            converter,
            decoder,
            objects,
            perf_maps,
            allocations,
            patterns: Patterns::new(),
            setups,
            health,
            watched,
        })
    }

    pub fn binaries(&mut self) -> &mut Binaries {
        &mut self.tracker.attributor.catalog.binaries
    }

    pub fn has_target_ended(&mut self) -> bool {
        self.capture.has_target_ended()
    }

    /// Ends a command that is still running. Gives the processes that it leaves behind, with their names.
    pub fn end_command(&mut self) -> Vec<(u32, Arc<str>)> {
        match self.capture.command.take() {
            Some(command) if self.capture.plan.target == Target::Command => {
                command.end(self.tracker.attributor.spaces.living().collect())
            }
            Some(command) => command.end(Default::default()),
            None => Vec::new(),
        }
    }

    /// Later chunks stand alone, for a new profile.
    pub fn restart_definitions(&mut self) {
        self.tracker.attributor.restart();
        (self.patterns, self.setups) = (Patterns::new(), Setups::default());
    }

    /// Answers the kernel until `deadline`, or until a storm has brought a chunk's worth of counts. It answers at least
    /// once, in case the consumer has fallen behind.
    async fn serve_until(&mut self, deadline: Instant) {
        loop {
            self.capture.poll(&mut self.tracker.sideband, deadline).await;
            self.take_records(self.capture.clock.drained_ns);
            if Instant::now() >= deadline || self.capture.ring.is_crowded() {
                return;
            }
        }
    }

    /// Hands the ring's misses, stacks and heap changes to their readers. None of them is from before `since_ns`.
    fn take_records(&mut self, since_ns: u64) {
        let (Capture { ring, programs, .. }, tracker) = (&mut self.capture, &mut self.tracker);
        let misses = take(&mut ring.misses);
        let needs = misses.iter().map(|miss| (&miss.count.key, miss.count.first_ns, VirtAddr(miss.ip)));
        tracker.prepare(needs, since_ns);
        if let Some(perf_maps) = &mut self.perf_maps {
            perf_maps.notice(misses.iter().map(|miss| &miss.count), &mut tracker.attributor, programs);
        }
        if let Some(decoder) = &mut self.decoder {
            ring.counts.extend(decoder.answer(misses, programs, &mut tracker.attributor));
        }
        let stacks = take(&mut ring.stacks);
        if !stacks.is_empty() {
            let heads = stacks.iter().map(|record| &record.head);
            tracker.prepare(heads.map(|head| (&head.key, head.time_ns, VirtAddr(head.top.ip))), since_ns);
            for record in &stacks {
                self.converter.stacks.add(record, &mut tracker.attributor);
                if self.run.source == Source::Timer {
                    self.patterns.add(record, &mut tracker.attributor, programs);
                }
            }
        }
        if let Some(allocations) = &mut self.allocations {
            allocations.follow(take(&mut ring.heap_changes), &ring.counts, programs, &mut tracker.attributor);
        }
    }

    /// Counts every access to the suspect's words, a few words at a time.
    pub async fn confirm(&mut self, suspect: &Suspect) -> Result<()> {
        let Some(&(mapping, virt)) = suspect.addresses.first() else { return Ok(()) };
        let mut armed = Duration::ZERO;
        for watchpoints in watch::rounds(suspect) {
            let (events, started) = (self.capture.arm(suspect, &watchpoints)?, Instant::now());
            self.serve_until(started + WATCH_ROUND).await;
            events.disable();
            armed += started.elapsed();
        }
        self.watched.push(Watched { mapping, virt, phys: suspect.phys, armed_ns: armed.as_nanos() as u64 });
        Ok(())
    }

    /// Dropping the future loses nothing.
    pub async fn next_chunk(&mut self) -> Chunk {
        self.serve_until(self.capture.chunk_deadline()).await;
        for cpu in self.capture.take_new_cpus() {
            let reopened = self.tracker.reopen_sideband(cpu, self.capture.clock.drained_ns);
            if let Err(error) = reopened.and_then(|()| self.capture.reopen(cpu, &self.tracker.sideband)) {
                log::info!("CPU {cpu} came online: {error}");
            }
        }
        self.capture.review();
        // Give signals and timers their turn, however far behind we are.
        tokio::task::yield_now().await;
        self.take_chunk(false)
    }

    /// Stops sampling. Whatever the kernel still holds is in the chunk.
    pub fn finish(&mut self) -> Chunk {
        self.take_chunk(true)
    }

    fn take_chunk(&mut self, is_last: bool) -> Chunk {
        let previous_ns = self.capture.clock.drained_ns;
        let has_drained = self.capture.end_chunk(is_last, self.converter.stacks.has_whole());
        if has_drained {
            self.take_records(previous_ns);
        }
        let Capture { ring, programs, clock, command, plan, .. } = &mut self.capture;
        let mut events = self.converter.convert_all(&ring.counts, &mut self.tracker, previous_ns);
        if let Some(objects) = &mut self.objects {
            objects.describe(&ring.counts, &mut events, &mut self.tracker.attributor, programs);
        }
        if let Some(perf_maps) = &mut self.perf_maps {
            let attributor = &mut self.tracker.attributor;
            perf_maps.describe(&ring.counts, &mut events, &mut self.converter.stacks, attributor, programs);
        }
        if let Some(allocations) = &mut self.allocations {
            allocations.finish_chunk(&ring.counts, &mut events, &mut self.tracker.attributor, is_last);
        }
        self.setups.note(&ring.counts, &mut self.tracker.attributor);
        ring.counts.clear();
        if has_drained {
            self.converter.stacks.note_drain();
        }
        self.tracker.review_jit_code(programs);
        let mut chunk = Chunk {
            events,
            stacks: take(&mut self.converter.stacks.samples),
            patterns: take(&mut self.patterns.found),
            end_ns: clock.drained_ns - clock.start_ns,
            watched: take(&mut self.watched),
            command: if is_last { command.as_mut().map(|command| command.outcome(plan)) } else { None },
            is_last,
            ..self.tracker.attributor.take_chunk(previous_ns)
        };
        self.setups.add_faults(&mut chunk, &self.tracker.attributor);
        if plan.wants_names {
            self.setups.add_setups(&mut chunk, &mut self.tracker.attributor, programs);
        }
        self.assess(&mut chunk);
        chunk
    }
}
