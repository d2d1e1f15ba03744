//! The uprobes of `--allocations`. They report each block that an allocator gives out or takes back.
//!
//! None is a return probe, which would replace the return address that the target's own unwinder needs. A call is
//! noted where its function starts, and its result is taken at the instruction that leaves the function.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_RB_AVAIL_DATA;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use physaddr_common::abi::{Allocation, HeapEvent, tag};
use physaddr_common::arch::{Arch, RETURN_ADDRESS_MASK};

use crate::config::{arch, config};
use crate::helpers::{current_task, member, now_ns};
use crate::maps::{CALLS, RING, control};
use crate::memory::user_word;
use crate::outbox::wake_flag;
use crate::stacks::{self, LINK_REGISTER};
use crate::targets::ids_of;

#[inline(always)]
fn saved(context: &ProbeContext, index: u32) -> u64 {
    member(context.as_ptr() as u64, index * 8)
}

#[inline(always)]
fn argument<const INDEX: usize>(context: &ProbeContext) -> u64 {
    saved(context, arch().arguments()[INDEX])
}

#[uprobe]
pub fn on_malloc(context: ProbeContext) -> u32 {
    note_call(&context, argument::<0>(&context), 0)
}

#[uprobe]
pub fn on_calloc(context: ProbeContext) -> u32 {
    note_call(&context, argument::<0>(&context).wrapping_mul(argument::<1>(&context)), 0)
}

#[uprobe]
pub fn on_memalign(context: ProbeContext) -> u32 {
    note_call(&context, argument::<1>(&context), 0)
}

#[uprobe]
pub fn on_posix_memalign(context: ProbeContext) -> u32 {
    note_call(&context, argument::<2>(&context), argument::<0>(&context))
}

#[uprobe]
pub fn on_realloc(context: ProbeContext) -> u32 {
    report_free(argument::<0>(&context));
    note_call(&context, argument::<1>(&context), 0)
}

#[uprobe]
pub fn on_free(context: ProbeContext) -> u32 {
    report_free(argument::<0>(&context));
    0
}

#[uprobe]
pub fn on_return(context: ProbeContext) -> u32 {
    let [result, _] = arch().result_and_frame_pointer();
    report_allocation(&context, saved(&context, result));
    0
}

/// At a tail call of a function that returns its first argument, as `memset` does.
#[uprobe]
pub fn on_fill(context: ProbeContext) -> u32 {
    report_allocation(&context, argument::<0>(&context));
    0
}

/// The key of the call that is starting or ending, and its return address. One allocator can call another, so the key
/// has the stack pointer.
#[inline(always)]
fn call_of(context: &ProbeContext) -> Option<([u64; 2], u64)> {
    let stack_pointer = saved(context, arch().stack_pointer().into());
    let return_address = match arch() {
        Arch::X86_64 => user_word(stack_pointer)?,
        Arch::Arm64 => saved(context, LINK_REGISTER) & RETURN_ADDRESS_MASK,
    };
    Some(([current_task(), stack_pointer], return_address))
}

#[inline(always)]
fn note_call(context: &ProbeContext, bytes: u64, result_address: u64) -> u32 {
    if let Some((call, return_address)) = call_of(context) {
        // A call that is not noted gives a block with no owner.
        let _ = CALLS.insert(call, [bytes, result_address, return_address], 0);
    }
    0
}

/// `None` for a null pointer, or if the ring is so full that the rest is kept for counts.
#[inline(always)]
fn event(tag: u64, address: u64) -> Option<HeapEvent> {
    let control = control().filter(|_| address != 0)?;
    if RING.query(u64::from(BPF_RB_AVAIL_DATA)) >= 3 * config!(wake_bytes) {
        note_loss();
        return None;
    }
    let pid = ids_of(control, current_task())?.pid;
    let address = arch().untag(address, u64::MAX);
    Some(HeapEvent { tag, time_ns: now_ns(), address, pid, losses: control.lost_heap_events as u32 })
}

#[inline(always)]
fn note_loss() -> Option<()> {
    control()?.lost_heap_events += 1;
    Some(())
}

#[inline(always)]
fn report_free(address: u64) -> Option<()> {
    RING.output::<HeapEvent>(&event(tag::FREE, address)?, wake_flag()).ok().or_else(note_loss)
}

#[inline(always)]
fn report_allocation(context: &ProbeContext, result: u64) -> Option<()> {
    let (call, return_address) = call_of(context)?;
    // SAFETY: only this task uses the entry.
    let [bytes, result_address, expected] = *unsafe { CALLS.get(call) }?;
    CALLS.remove(call).ok()?;
    // A call that threw, or left by a way with no probe, leaves its entry behind.
    if return_address != expected {
        return None;
    }
    let address = match result_address {
        0 => result,
        // `posix_memalign` returns an error code.
        _ if result as u32 != 0 => return None,
        _ => user_word(result_address)?,
    };
    let event = event(tag::ALLOCATION, address)?;
    let Some(mut record) = RING.reserve::<Allocation>(0) else { return note_loss() };
    // SAFETY: any bytes are a valid `Allocation`, and the ring's are all initialised.
    let allocation = unsafe { record.assume_init_mut() };
    (allocation.event, allocation.bytes) = (event, bytes);
    let popped_bytes = if arch() == Arch::X86_64 { 8 } else { 0 };
    stacks::copy(&mut allocation.top, &mut allocation.stack, context.as_ptr() as u64, popped_bytes);
    allocation.top.ip = return_address;
    record.submit(wake_flag());
    Some(())
}
