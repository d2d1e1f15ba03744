//! Each CPU's table of counts, and the program that drains it into the ring.

use aya_log_ebpf::debug;
use physaddr_common::abi::{Count, Key, TABLE_SETS, TABLE_WAYS, drained, flag, origin};

use crate::config::enabled;
use crate::helpers::{loop_body, on_demand, repeat, set_flag};
use crate::maps::{Set, cpu_state, current_sample, outbox, table_set};
use crate::outbox::send;

type KeyWords = [u64; size_of::<Key>() / 8];

/// The result of draining a set when the ring had no room.
const RING_FULL: u64 = 2;

#[inline(always)]
fn words(key: &Key) -> &KeyWords {
    zerocopy::transmute_ref!(key)
}

#[inline(always)]
pub fn add(count: &Count) {
    add_beside(count, &count.key)
}

/// Adds the count of the sample in hand.
#[inline(always)]
pub fn add_current() {
    add_of_sample(0, 0);
}

/// Adds the count that it has held back.
#[inline(always)]
pub fn add_held() {
    add_of_sample(1, 0);
}

loop_body! {
    /// It is called from many places, and the verifier would go through the table's code for each.
    fn add_of_sample(is_held, _) {
        let Some(sample) = current_sample() else { return 1 };
        add(if is_held == 0 { &sample.count } else { &sample.held });
        0
    }
}

/// Into the set of another key. A set that the sample needs anyway costs no further cache misses.
#[inline(never)]
pub fn add_beside(count: &Count, other: &Key) {
    let Some(state) = cpu_state(u32::from(count.key.cpu)) else { return };
    let kept = if enabled(flag::UNAGGREGATED) || state.busy != 0 {
        send(count)
    } else {
        set_flag(&mut state.busy, 1);
        let kept = set_for(other).is_some_and(|set| merge(set, count));
        state.pending = 1;
        set_flag(&mut state.busy, 0);
        kept
    };
    if !kept && count.samples != 0 && count.key.origin != origin::BESIDE {
        state.lost += 1;
    }
}

#[inline(always)]
fn set_for(key: &Key) -> Option<&'static mut Set> {
    let mixed = key.phys ^ key.ip.rotate_left(20) ^ key.caller.rotate_left(34) ^ u64::from(key.tid) << 7;
    let hash = (mixed ^ u64::from(key.skip)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
    table_set(u32::from(key.cpu) * TABLE_SETS + hash as u32 % TABLE_SETS)
}

#[inline(always)]
fn merge(set: &mut Set, count: &Count) -> bool {
    // Each entry's worth, with its way in the low bits: finding the least needs no pointer choice.
    let mut cheapest = u64::MAX;
    for (way, entry) in set.iter_mut().enumerate() {
        if entry.key.ip == count.key.ip && entry.times_seen != 0 && same_key(&entry.key, &count.key) {
            entry.probes.add(&count.probes);
            entry.weight += count.weight;
            entry.latency += count.latency;
            entry.samples += count.samples;
            entry.times_seen += 1;
            entry.disjoint_handoffs += count.disjoint_handoffs;
            entry.overlapping_handoffs += count.overlapping_handoffs;
            return true;
        }
        let worth = if entry.key.window == count.key.window { entry.times_seen + 1 } else { 1 };
        let worth = if entry.times_seen == 0 { 0 } else { u64::from(worth) };
        cheapest = cheapest.min(worth << 8 | way as u64);
    }
    let victim = &mut set[cheapest as usize % TABLE_WAYS];
    if victim.times_seen != 0 && !outbox(count.key.cpu.into()).is_some_and(|outbox| outbox.push(victim)) {
        return false;
    }
    *victim = *count;
    true
}

#[inline(always)]
fn same_key(a: &Key, b: &Key) -> bool {
    words(a).iter().zip(words(b)).fold(0, |difference, (a, b)| difference | (a ^ b)) == 0
}

on_demand! {
    /// Empties the table of the CPU in its argument. It must run on that CPU, unless that is offline.
    fn drain(context) -> u32 {
        let cpu: u32 = context.arg::<u64>(0) as u32;
        let Some(state) = cpu_state(cpu) else { return drained::ALL };
        if state.busy != 0 {
            return drained::TRY_AGAIN;
        }
        set_flag(&mut state.busy, 1);
        let ring_full = repeat(TABLE_SETS as u16, drain_set, u64::from(cpu)) == RING_FULL
            || !outbox(cpu).is_some_and(|outbox| outbox.flush());
        state.pending = u64::from(ring_full);
        set_flag(&mut state.busy, 0);
        debug!(&context, "drained CPU {}: {} samples so far, {} lost", cpu, state.taken, state.lost);
        if ring_full { drained::TRY_AGAIN } else { drained::ALL }
    }
}

loop_body! {
    fn drain_set(index, cpu) {
        let Some(set) = table_set((cpu as u32).wrapping_mul(TABLE_SETS).wrapping_add(index as u32)) else {
            return 1;
        };
        let Some(outbox) = outbox(cpu as u32) else { return 1 };
        for entry in set {
            if entry.times_seen != 0 && !outbox.push(entry) {
                return RING_FULL;
            }
            entry.times_seen = 0;
        }
        0
    }
}
