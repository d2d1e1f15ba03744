//! Tells user space when a CPU's events need its attention.

use aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;

use physaddr_common::abi::filter;

use crate::config::config;
use crate::helpers::{current_cpu, current_task, on_demand};
use crate::maps::{ARRIVALS, control, cpu_state};
use crate::targets::as_target;

/// The kernel stops a CPU's events for good when it goes offline, and that CPU may be back before anyone looks.
#[raw_tracepoint(tracepoint = "cpuhp_exit")]
pub fn on_hotplug(context: RawTracePointContext) -> i32 {
    if let Some(state) = cpu_state(context.arg::<u64>(0) as u32) {
        state.hotplugs += 1;
    }
    0
}

#[inline(always)]
fn is_target(task: u64) -> bool {
    control().and_then(|control| as_target(control, task)).is_some()
}

on_demand! {
    /// User space runs this on a CPU before it stops that CPU's timer. Returns 1 if it may.
    fn rest(_) -> u32 {
        let Some(state) = cpu_state(current_cpu()) else { return 0 };
        state.is_resting = u64::from(!is_target(current_task()));
        state.is_resting as u32
    }
}

#[raw_tracepoint(tracepoint = "sched_switch")]
pub fn on_switch(context: RawTracePointContext) -> i32 {
    let cpu = current_cpu();
    let Some(state) = cpu_state(cpu) else { return 0 };
    state.switches += 1;
    // The task that leaves may have been moved into a cgroup while it ran.
    if state.is_resting != 0
        && (is_target(context.arg(2)) || (config!(filter) == filter::CGROUP && is_target(context.arg(1))))
    {
        state.is_resting = u64::from(ARRIVALS.output::<u32>(&cpu, BPF_RB_FORCE_WAKEUP.into()).is_err());
    }
    0
}
