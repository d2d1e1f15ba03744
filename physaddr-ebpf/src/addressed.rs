//! The sources whose samples carry a data address: page faults, PEBS and IBS.

use aya_ebpf::bindings::BPF_RB_AVAIL_DATA;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use physaddr_common::abi::{Op, flag, origin};
use physaddr_common::data_src::DataSrc;
use physaddr_common::skip::Skip;
use physaddr_common::task::doubt_of_pmu_sample;

use crate::config::{config, enabled};
use crate::helpers::{current_cpu, member, now_ns, random, small_member};
use crate::maps::{RING, cpu_state};
use crate::sample::{self, Sample};
use crate::{mappings, miss, recipes};

const PERF_SAMPLE_DATA_SRC: u64 = 1 << 15;
const PERF_SAMPLE_WEIGHT_TYPE: u64 = 1 << 14 | 1 << 24;

#[perf_event]
pub fn on_address(context: PerfEventContext) -> u32 {
    count(&context, false);
    0
}

/// For PEBS store events: on some cores their `data_src` says "load".
#[perf_event]
pub fn on_store(context: PerfEventContext) -> u32 {
    count(&context, true);
    0
}

#[inline(always)]
fn count(context: &PerfEventContext, is_store: bool) -> Option<()> {
    let origin = if enabled(flag::PMU_IS_BESIDE) { origin::BESIDE } else { origin::SOURCE };
    let sample = sample::begin(context, now_ns(), origin)?;
    let (mut skip, mut address) = (0, sample.data_address());
    if enabled(flag::HARDWARE_FIELDS) {
        read_hardware_fields(sample, is_store);
        if let Some(reason) = doubt_of_pmu_sample(small_member(sample.task, config!(offsets.task_flags))) {
            (sample.count.key.ip, skip) = (0, reason as u8);
        }
    }
    if enabled(flag::GARBLED_PMU) {
        address = garble(sample, address);
    }
    if skip == 0 {
        skip = if address == 0 { Skip::NoAddress as u8 } else { sample.locate(address).skip() };
    }
    if origin == origin::BESIDE {
        // It only adds levels to the timer's lines.
        if skip == 0 && spend_allowance()? {
            sample.commit();
            mappings::report(sample);
        }
    } else if skip == 0 {
        if enabled(flag::HARDWARE_FIELDS) {
            read_width(sample);
        }
        sample.commit();
    } else {
        sample.skip(skip);
    }
    Some(())
}

/// However fast a PMU beside the timer fires, it must leave the tables and the ring to the timer.
#[inline(always)]
fn spend_allowance() -> Option<bool> {
    let state = cpu_state(current_cpu())?;
    state.pmu_allowance = state.pmu_allowance.checked_sub(1)?;
    Some(RING.query(u64::from(BPF_RB_AVAIL_DATA)) < config!(wake_bytes))
}

/// Gives the true address for half of the samples, so that some nonsense lands on the timer's lines.
#[inline(always)]
fn garble(sample: &mut Sample, address: u64) -> u64 {
    let noise = || u64::from(random()) << 32 | u64::from(random());
    (sample.count.key.ip, sample.count.key.data_src) = (noise(), noise());
    (sample.count.latency, sample.period) = (noise(), noise());
    address ^ noise() >> (random() % 128).min(63)
}

#[inline(always)]
fn read_hardware_fields(sample: &mut Sample, is_store: bool) {
    let data_src = sample.field(config!(offsets.sample_data_src), PERF_SAMPLE_DATA_SRC);
    let op = match DataSrc(data_src).op() {
        Op::Read | Op::Unknown if is_store => Op::Write,
        op => op,
    };
    (sample.count.key.data_src, sample.count.key.op) = (data_src, op as u8);
    // The upper half holds other latencies, which are stale on some CPUs.
    sample.count.latency =
        sample.field(config!(offsets.sample_weight), PERF_SAMPLE_WEIGHT_TYPE) & 0xffff_ffff;
    sample.period = member(sample.data, config!(offsets.sample_period));
}

/// A PMU gives no width, and the code of a JIT or of the kernel is in no file to look it up in afterwards.
#[inline(always)]
fn read_width(sample: &mut Sample) {
    match recipes::header() {
        Some(header) if header.own_op != Op::Unknown as u8 => {
            (sample.count.key.size, sample.count.key.op) = (header.own_size, header.own_op);
        }
        Some(_) => {}
        None => _ = miss::report(sample, false),
    }
}
