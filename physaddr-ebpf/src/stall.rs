//! Takes a sample's stall probe: times its neighbour, and revisits an earlier sample's address.

use physaddr_common::abi::{Count, Key, Translation, origin};
use physaddr_common::probe::LINE_BYTES;
use physaddr_common::skip::Skip;
use physaddr_common::stall::{
    Load, NEIGHBOUR_BIT, NEIGHBOUR_ROUND, Pending, REVISIT_ROUND, ROUND_SLOTS, StallProbe, TLB_FILLER_BIT,
    kind, spacing_ns,
};

use crate::config::config;
use crate::helpers::{copy_from_kernel, copy_from_user, loop_body, now_ns, opaque, repeat, word};
use crate::maps::{control, cpu_state, current_timing, stall_queue};
use crate::sample::Sample;
use crate::table;
use crate::translate::translate;

/// One probe in this many includes the TLB.
const PROBES_PER_TLB_PROBE: u64 = 3;
/// Each takes about three cycles.
const DELAY_STEPS: u32 = 12;

/// One CPU's probe.
#[repr(C)]
pub struct Timing {
    probes: u64,
    next_probe_ns: u64,
    sampled: Pending,
    /// What the revisit is counted as.
    count: Count,
    /// The address that each round loads.
    addresses: [u64; ROUND_SLOTS],
    ends_ns: [u64; ROUND_SLOTS],
    /// The addresses are in the direct map, and not the task's own.
    is_direct: bool,
    /// The rounds reach it through its map while their caller holds a reference.
    is_aliased: core::marker::PhantomPinned,
}

/// Makes the located address the one that the sample's probe is about, if user code has it and it is in RAM.
#[inline(always)]
pub fn offer(sample: &mut Sample, page: Translation) {
    let key: &Key = &sample.count.key;
    if sample.is_user && page.is_ram() && key.origin == origin::SOURCE {
        sample.stalled_at = [key.virt, key.phys];
    }
}

/// When a CPU's store buffer is full, the time lands on any instruction. So a sample with no access of its own is probed
/// at the nearest store. Its count keeps the interrupted address, and has no op.
#[inline(always)]
pub fn wants_store(sample: &Sample) -> bool {
    sample.machine.outcome == Skip::NoMemoryAccess as u8 && sample.stalled_at[0] == 0
}

#[inline(always)]
pub fn finish(sample: &mut Sample) {
    let Some(timing) = current_timing() else { return };
    if sample.count.first_ns < timing.next_probe_ns {
        return;
    }
    if sample.machine.stand_in != 0 && sample.stalled_at[0] == 0 {
        let page = sample.locate(sample.machine.stand_in);
        offer(sample, page);
    }
    if sample.stalled_at[0] != 0 {
        let started_ns: u64 = now_ns();
        timing.probes += 1;
        if probe(sample) {
            table::add_beside(
                &timing.count,
                if sample.held.times_seen == 0 { &timing.count.key } else { &sample.held.key },
            );
        }
        let cost_ns: u64 = now_ns().wrapping_sub(started_ns);
        timing.next_probe_ns = started_ns.wrapping_add(spacing_ns(cost_ns));
        if let Some(state) = cpu_state(sample.count.key.cpu.into()) {
            state.stall_probe_ns += cost_ns;
        }
    }
}

/// Says whether there was a revisit to count.
#[inline(never)]
fn probe(sample: &mut Sample) -> bool {
    let (key, time_ns) = (&sample.count.key, sample.count.first_ns);
    let (Some(queue), Some(timing), Some(control)) = (stall_queue(key.tid), current_timing(), control())
    else {
        return false;
    };
    let has_tlb: bool = timing.probes.is_multiple_of(PROBES_PER_TLB_PROBE);
    // The helper that reads user memory can take 20 ns to return, which would hide a hit in L3. A direct load does not.
    timing.is_direct = !has_tlb && config!(word_type) != 0;
    let (is_direct, direct_map) = (timing.is_direct, control.user.direct_map);
    let line_of = |virt: u64, phys: u64| {
        (if is_direct { direct_map.wrapping_add(phys) } else { virt }) & !(LINE_BYTES - 1)
    };
    let line: u64 = line_of(sample.stalled_at[0], sample.stalled_at[1]);
    if !timing.fill_tlb(line) {
        return false;
    }
    let control_line: u64 = if is_direct { sample.registers } else { line ^ TLB_FILLER_BIT };
    timing.addresses = [control_line; ROUND_SLOTS];
    timing.addresses[NEIGHBOUR_ROUND] = line ^ NEIGHBOUR_BIT;

    let mut has_revisit = false;
    if let Some(old) = queue.pop_due(time_ns)
        && (old.tid, old.root_frame) == (key.tid, key.root_frame)
        && describe(&mut timing.count, old, sample)
    {
        let Key { virt, phys, .. } = timing.count.key;
        // A line that is sampled twice is hot. Reading it now would also hide from the sharing probe who had it.
        let is_hot: bool = (phys ^ sample.held.key.phys) < LINE_BYTES && sample.held.times_seen != 0;
        has_revisit = has_tlb || timing.fill_tlb(line_of(virt, phys));
        if has_revisit && !is_hot {
            timing.addresses[REVISIT_ROUND] = line_of(virt, phys);
        }
    }
    if repeat(REVISIT_ROUND as u16 + 1, stall_round, 0) != 0 {
        return false;
    }
    let kind: u16 = if has_tlb { kind::WITH_TLB } else { kind::DATA };
    let mut result: StallProbe = zerocopy::transmute!(timing.count.key.data_src);
    result.revisit = Load::of_round(REVISIT_ROUND, &timing.ends_ns, kind);
    timing.count.key.data_src = zerocopy::transmute!(result);

    let (new, stalled) = (&mut timing.sampled, sample.machine.stalled);
    (new.virt, new.ip, new.time_ns) = (sample.stalled_at[0], stalled.ip, time_ns);
    new.caller = if stalled.is_call { 0 } else { sample.machine.caller };
    (new.tid, new.root_frame, new.size, new.op) =
        (key.tid, key.root_frame, stalled.size.into(), stalled.op.into());
    new.neighbour = Load::of_round(NEIGHBOUR_ROUND, &timing.ends_ns, kind);
    queue.push(new);
    has_revisit
}

/// Fills in the count for the earlier access. False unless its address is in RAM now.
#[inline(always)]
fn describe(count: &mut Count, old: &Pending, sample: &Sample) -> bool {
    count.key = sample.count.key;
    (count.first_ns, count.times_seen) = (sample.count.first_ns, 1);
    let key: &mut Key = &mut count.key;
    (key.virt, key.ip, key.caller, key.size, key.op) =
        (old.virt, old.ip, old.caller, old.size as u8, old.op as u8);
    (key.callee_ip, key.stack, key.code_frame, key.skip, key.origin) = (0, 0, 0, 0, origin::STALL);
    key.data_src = zerocopy::transmute!(StallProbe { neighbour: old.neighbour, revisit: Load::default() });
    let page = translate(sample.space.root, key.virt);
    (key.phys, key.page_shift) = (page.phys(), page.page_shift());
    page.is_ram()
}

impl Timing {
    /// Reads another line of the page. False if it cannot be read, as secret memory cannot through the direct map.
    #[inline(always)]
    fn fill_tlb(&self, line: u64) -> bool {
        if self.is_direct {
            copy_from_kernel(&mut [0], 8, line ^ TLB_FILLER_BIT)
        } else {
            copy_from_user(&mut [0], 8, line ^ TLB_FILLER_BIT)
        }
    }
}

/// The address, once a chain of multiplications on the last reading of the clock has ended. The CPU meanwhile gets
/// through the calls that lead to the next reading. Beside those, half of the time of a hit in L3 would go unseen.
#[inline(always)]
fn after_delay(address: u64, last_ns: u64) -> u64 {
    let product: u64 = (0..DELAY_STEPS).fold(last_ns, |product, _| opaque(product.wrapping_mul(product)));
    address | (product & opaque(0))
}

loop_body! {
    /// Every round runs the same instructions, so that only the load can make one slower.
    fn stall_round(index, _) {
        let Some(timing) = current_timing() else { return 1 };
        let (round, mut has_failed) = (index as usize % ROUND_SLOTS, false);
        if timing.is_direct {
            word(after_delay(timing.addresses[round], timing.ends_ns[round.wrapping_sub(1) % ROUND_SLOTS]));
        } else {
            has_failed = !copy_from_user(&mut [0], 8, timing.addresses[round]);
        }
        timing.ends_ns[round] = now_ns();
        u64::from(has_failed)
    }
}
