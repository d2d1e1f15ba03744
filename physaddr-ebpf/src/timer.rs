//! The timer source: follows the recipe for the interrupted instruction, and counts what it names.

use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use physaddr_common::abi::{flag, origin};

use crate::config::enabled;
use crate::helpers::{current_cpu, loop_body, now_ns, repeat};
use crate::maps::{cpu_state, current_sample};
use crate::sample::{self, Sample};
use crate::{mappings, miss, paging, probe, recipes, stall};

/// PEBS has an event for loads and one for stores, each at the timer's rate but not in step with it.
const PMU_SAMPLES_PER_TICK: u64 = 4;

#[perf_event]
pub fn on_timer(context: PerfEventContext) -> u32 {
    let started_ns = now_ns();
    let origin = if enabled(flag::TIMER_IS_BESIDE) { origin::BESIDE } else { origin::SOURCE };
    if let Some(sample) = sample::begin(&context, started_ns, origin) {
        count(sample);
        if origin == origin::SOURCE {
            paging::note(sample);
            mappings::report(sample);
        }
    }
    if let Some(state) = cpu_state(current_cpu()) {
        state.pmu_allowance = PMU_SAMPLES_PER_TICK;
        state.timer_ns += now_ns().wrapping_sub(started_ns);
    }
    0
}

#[inline(always)]
fn count(sample: &mut Sample) {
    match recipes::prepare(sample) {
        Some(steps) => _ = repeat(steps, count_step, 0),
        None if miss::report(sample, true) => return,
        None => {}
    }
    // The sharing probe reads the lines around the sampled one, which may set a prefetcher going.
    stall::finish(sample);
    probe::finish(sample);
    if sample.machine.outcome != 0 {
        sample.machine.describe(sample.machine.stalled, sample.ip, &mut sample.count.key);
        sample.skip(sample.machine.outcome);
    }
}

loop_body! {
    fn count_step(index, _) {
        let Some(sample) = current_sample() else { return 1 };
        let Some(access) = recipes::run_step(sample, index) else { return 0 };
        let page = sample.locate(access.address);
        if let Some(charge) = sample.machine.charge(&access, page.skip()) {
            sample.machine.describe(access.shape, sample.ip, &mut sample.count.key);
            sample.count.key.skip = charge.skip;
            sample.weigh(charge.is_timed);
            if charge.is_timed || (access.is_write() && stall::wants_store(sample)) {
                stall::offer(sample, page);
            }
            probe::offer(sample, &access, page);
        }
        0
    }
}
