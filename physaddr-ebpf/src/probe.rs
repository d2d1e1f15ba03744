//! Chooses one of a sample's accesses, and probes its line.

use physaddr_common::abi::{Op, RED_ZONE_BYTES, Translation, flag};
use physaddr_common::probe::{Bus, LINE_BYTES, Line, MAX_ROUNDS, byte_mask};
use physaddr_common::recipe::Access;

use crate::config::{arch, enabled};
use crate::helpers::{copy_from_kernel, loop_body, now_ns, repeat, words};
use crate::maps::{control, current_probe, silent_line};
use crate::sample::Sample;
use crate::{stacks, table};

/// An access this near to the stack pointer is to the function's own frame.
const FRAME_BYTES: u64 = 256;
/// A plain store seldom stalls where it stands, so one sample in this many probes a write beside the stall.
const WITNESS_TURNS: u64 = 4;

struct Kernel;

impl Bus for Kernel {
    #[inline(always)]
    fn now_ns(&mut self) -> u64 {
        now_ns()
    }

    #[inline(always)]
    fn read(&mut self, address: u64, into: &mut Line) {
        words(into, address);
    }
}

/// Keeps the located count back until the probe, or else counts it now.
#[inline(always)]
pub fn offer(sample: &mut Sample, access: &Access, page: Translation) {
    let (key, held) = (&sample.count.key, &sample.held);
    let bytes = byte_mask(key.virt, key.size);
    let pointer = sample.machine.registers[arch().stack_pointer() as usize];
    let is_in_frame =
        key.virt.wrapping_sub(pointer).wrapping_add(RED_ZONE_BYTES) < RED_ZONE_BYTES + FRAME_BYTES;
    if held.times_seen != 0 && (held.key.phys ^ key.phys) < LINE_BYTES {
        sample.held.probes.used_bytes |= bytes;
        return table::add_current();
    }
    let takes_turn =
        held.samples != 0 && access.is_write() && sample.machine.turn.is_multiple_of(WITNESS_TURNS);
    if !page.is_ram() || bytes == 0 || is_in_frame || (held.times_seen != 0 && !takes_turn) {
        return table::add_current();
    }
    if held.times_seen != 0 {
        table::add_held();
    }
    sample.held = sample.count;
    sample.held.probes.used_bytes = bytes;
}

/// Probes the line of the count that was kept back, if any, and counts it.
#[inline(always)]
pub fn finish(sample: &mut Sample) {
    if sample.held.times_seen != 0 {
        look(sample);
        table::add_held();
        if enabled(flag::SHORT_STACKS) && sample.is_user && sample.held.key.stack == 0 {
            let is_contended = sample.held.probes.changed != 0 || sample.held.key.op == Op::Atomic as u8;
            stacks::send_if_due(&sample.held, sample.registers, is_contended);
        }
    }
}

/// Through the direct map, at a frame that the walk showed to be RAM. Secret memory is missing from that map.
#[inline(never)]
fn look(sample: &mut Sample) -> bool {
    let (Some(probe), Some(control)) = (current_probe(), control()) else { return false };
    let line = control.user.direct_map.wrapping_add(sample.held.key.phys & !(LINE_BYTES - 1));
    probe.begin(line, sample.registers & !(LINE_BYTES - 1));
    // A load that faults reads as zero, which would pass for an unchanged line. This one says whether it
    // failed, and warms the page's TLB entry from a line that no prefetcher pairs with ours.
    if !copy_from_kernel(&mut sample.fetched, 8, line ^ 2048) {
        return false;
    }
    repeat(MAX_ROUNDS as u16, probe_round, 0);
    let own = byte_mask(sample.held.key.virt, sample.held.key.size);
    let seen = &mut sample.held.probes;
    let is_taken = probe.finish(own, &mut Kernel, seen);
    if is_taken
        && seen.silent != 0
        && let Some(earlier) = silent_line(line)
    {
        seen.differing_bytes = probe.differences_from(earlier);
    }
    is_taken
}

loop_body! {
    fn probe_round(index, _) {
        let goes_on = current_probe().is_some_and(|probe| probe.round(index as u32, &mut Kernel));
        u64::from(!goes_on)
    }
}
