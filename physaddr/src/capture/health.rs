//! What a capture has lost and cost, and what to change if it has lost too much.

use std::mem::take;

use physaddr_common::abi::Control;

use super::Capture;
use super::hook::Hook;
use super::plan::Rate;
use super::sideband::Sideband;
use crate::machine::Root;
use crate::model::chunk::{Chunk, Warning};
use crate::model::event::Kind;

#[derive(Default)]
pub struct Health {
    reported_lost: u64,
    reported_bpf_ns: u64,
    reported_stall_probe_ns: u64,
    /// Hits of the watchpoints that `--confirm` arms, which the kernel counts with the samples.
    confirming: u64,
}

impl Capture {
    /// Adds the chunk's losses and cost, and every warning that applies. Gives the kernel's count of samples so far.
    pub fn assess(&mut self, chunk: &mut Chunk, sideband: &mut Sideband) -> u64 {
        let (plan, chosen) = (&self.plan, &self.chosen);
        if chunk.is_last
            && chosen.is_inherited
            && plan.inherit
            && plan.delay.is_zero()
            && chosen.rate == Rate::Period(1)
        {
            chunk.event_count = self.events.count();
        }
        chunk.ring_records = take(&mut self.ring.records);
        chunk.kernel_bytes =
            take(&mut self.ring.bytes) + take(&mut sideband.bytes) + self.programs.peeked_bytes.take();
        let states: Vec<_> = self.cpus.iter().map(|cpu| self.programs.cpu_state(*cpu)).collect();
        let taken: u64 = states.iter().map(|state| state.taken).sum();
        // Once the events have stopped, whatever was taken and has not arrived is lost.
        let dropped = if chunk.is_last {
            taken.saturating_sub(self.ring.delivered)
        } else {
            states.iter().map(|state| state.lost).sum()
        };
        let unseen = chunk.event_count.map_or(0, |count| count.saturating_sub(taken));
        let throttled = sideband.throttled_ns / self.chosen.period_ns().max(1);
        let health = &mut self.health;
        chunk.lost = (dropped + unseen + throttled).saturating_sub(health.reported_lost);
        health.reported_lost += chunk.lost;
        chunk.bpf_ns = states.iter().map(|state| state.timer_ns).sum::<u64>() - health.reported_bpf_ns;
        health.reported_bpf_ns += chunk.bpf_ns;
        chunk.stall_probe_ns =
            states.iter().map(|state| state.stall_probe_ns).sum::<u64>() - health.reported_stall_probe_ns;
        health.reported_stall_probe_ns += chunk.stall_probe_ns;
        for event in &chunk.events {
            if let Kind::Confirmation { hits, .. } = event.kind {
                health.confirming += u64::from(hits);
            }
        }
        chunk.kernel_samples = chunk.is_last.then(|| taken.saturating_sub(health.confirming));
        // Only a tick resets the kernel's count of samples, so without one it throttles at any rate, until the next.
        let is_tickless = |cpus: Vec<u32>| sideband.throttled_cpus.iter().all(|cpu| cpus.contains(cpu));
        let nohz_full = || Root::host().list("sys/devices/system/cpu/nohz_full");
        let throttling_cause = if throttled > 0 && nohz_full().is_some_and(is_tickless) {
            "the kernel pauses sampling on a nohz_full CPU for a tick now and then; to lose less, raise kernel.perf_event_max_sample_rate"
        } else {
            "the kernel throttled sampling; lower the rate, or raise kernel.perf_event_max_sample_rate"
        };
        let missed_events: u64 =
            if chunk.is_last { self.programs.hooks.iter().map(Hook::misses).sum() } else { 0 };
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
                self.hotplugs.has_seen_any(),
                "cpus-changed",
                "a CPU went offline or came online; it is sampled from the next window after it comes online",
            ),
        ];
        chunk.warnings.extend(Warning::those_that_apply(&conditions));
        chunk.warnings.append(&mut self.chosen.warnings);
        taken
    }
}
