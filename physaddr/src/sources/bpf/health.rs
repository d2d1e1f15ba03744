//! Warnings about a run: what was lost or cannot be known, and what to change.

use physaddr_common::abi::Control;

use super::Capture;
use super::hook::Hook;

use crate::machine::{Root, capabilities};
use crate::model::chunk::{Chunk, MappingId, Warning};
use crate::model::event::Kind;

/// Mappings are read again after records were lost, so only this many samples without one are worth a warning.
const MIN_UNPLACED: u64 = 20;
const MAX_SAMPLES_PER_UNPLACED: u64 = 100;

#[derive(Default)]
pub struct Health {
    reported_lost: u64,
    reported_bpf_ns: u64,
    samples: u64,
    /// Hits of the watchpoints that `--confirm` arms, which the kernel counts with the samples.
    confirming: u64,
    /// Those whose mapping is not known.
    unplaced: u64,
    said: Vec<&'static str>,
}

impl Capture {
    /// Adds the chunk's losses and cost, and each warning the first time that it applies.
    pub(super) fn assess(&mut self, chunk: &mut Chunk) {
        let states: Vec<_> = self.cpus.iter().map(|cpu| self.programs.cpu_state(*cpu)).collect();
        let taken: u64 = states.iter().map(|state| state.taken).sum();
        // Once the events have stopped, whatever was taken and has not arrived is lost.
        let dropped = if chunk.is_last {
            taken.saturating_sub(self.ring.delivered)
        } else {
            states.iter().map(|state| state.lost).sum()
        };
        let unseen = chunk.event_count.map_or(0, |count| count.saturating_sub(taken));
        let throttled = self.tracker.sideband.throttled_ns / self.chosen.period_ns().max(1);
        let health = &mut self.health;
        chunk.lost = (dropped + unseen + throttled).saturating_sub(health.reported_lost);
        health.reported_lost += chunk.lost;
        chunk.bpf_ns = states.iter().map(|state| state.timer_ns).sum::<u64>() - health.reported_bpf_ns;
        health.reported_bpf_ns += chunk.bpf_ns;
        for event in &chunk.events {
            match &event.kind {
                Kind::Sample(sample) => {
                    health.samples += u64::from(sample.samples);
                    if event.access().is_some_and(|access| access.mapping == MappingId(0)) {
                        health.unplaced += u64::from(sample.samples);
                    }
                }
                Kind::Confirmation { hits, .. } => health.confirming += u64::from(*hits),
                _ => {}
            }
        }
        chunk.kernel_samples = chunk.is_last.then(|| taken.saturating_sub(health.confirming));
        let has_lost_names = self.tracker.has_lost_records
            && health.unplaced >= MIN_UNPLACED.max(health.samples / MAX_SAMPLES_PER_UNPLACED);
        let is_thrashing = self.recipes.as_ref().is_some_and(|recipes| recipes.is_thrashing(taken));
        let confinement = self.tracker.was_denied.then(|| capabilities::confinement(&Root::host())).flatten();
        let denial = format!(
            "some processes' mappings or binaries could not be read; {}",
            confinement.as_deref().unwrap_or("CAP_SYS_PTRACE gives their names")
        );
        // Only a tick resets the kernel's count of samples, so without one it throttles at any rate, until the next.
        let is_tickless =
            |cpus: Vec<u32>| self.tracker.sideband.throttled_cpus.iter().all(|cpu| cpus.contains(cpu));
        let throttling_cause = if throttled > 0
            && Root::host().list("sys/devices/system/cpu/nohz_full").is_some_and(is_tickless)
        {
            "the kernel pauses sampling on a nohz_full CPU for a tick now and then; to lose less, raise kernel.perf_event_max_sample_rate"
        } else {
            "the kernel throttled sampling; lower the rate, or raise kernel.perf_event_max_sample_rate"
        };
        let hooks = self.programs.hooks.iter().filter(|_| chunk.is_last);
        let missed_events: u64 = hooks.map(Hook::misses).sum();
        let skipping = format!(
            "the kernel skipped physaddr's hooks for {missed_events} events of the machine, so a short-lived process, mapping or wait may be missing"
        );
        let conditions = [
            (missed_events > 0, "events-lost", &*skipping),
            (
                self.programs.control.read::<Control>(0).kernel_root == 0,
                "kernel-table-unknown",
                "the kernel's own page tables were not found, so its samples are unreadable; use --all-user",
            ),
            (
                dropped > 0,
                "samples-lost",
                "the ring buffer filled and samples were lost; lower the rate, or raise --ring-size",
            ),
            (
                unseen > 0,
                "samples-unseen",
                "the kernel dropped samples while another BPF tool was using its maps; stop that tool",
            ),
            (throttled > 0, "throttled", throttling_cause),
            (
                is_thrashing,
                "recipes-full",
                "more code ran than the recipe table holds; raise --recipe-memory, or narrow the target",
            ),
            (
                has_lost_names,
                "mappings-lost",
                "mappings changed faster than they could be followed, so some lines have no name; narrow the target",
            ),
            (self.tracker.was_denied, "maps-denied", &denial),
            (
                self.run.machine.memory_ranges.is_empty(),
                "memory-kind-unknown",
                "the kind of memory is unknown: /proc/iomem shows addresses only with CAP_SYS_ADMIN",
            ),
            (
                self.hotplugs.has_seen_any(),
                "cpus-changed",
                "a CPU went offline or came online; it is sampled from the next window after it comes online",
            ),
        ];
        for (applies, code, message) in conditions {
            if applies && !health.said.contains(&code) {
                health.said.push(code);
                chunk.warnings.push(Warning::new(code, message));
            }
        }
        chunk.warnings.append(&mut self.chosen.warnings);
    }
}
