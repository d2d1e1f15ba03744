//! `--waits`: times each `futex` call that sleeps, and counts it at the word's physical address.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use physaddr_common::abi::{Op, flag, origin};
use physaddr_common::arch::is_kernel;

use crate::config::{arch, config, enabled};
use crate::helpers::{current_cpu, current_task, member, now_ns};
use crate::maps::{CALLS, control, cpu_state, current_wait};
use crate::targets::as_target;
use crate::translate::{space_of, translate};
use crate::{stacks, table};

/// A bit for each of `FUTEX_WAIT`, `LOCK_PI`, `WAIT_BITSET`, `WAIT_REQUEUE_PI` and `LOCK_PI2`.
const WAITING_OPERATIONS: u64 = 1 | 1 << 6 | 1 << 9 | 1 << 11 | 1 << 13;
const OPERATION_MASK: u64 = 0x3f;
/// The word had changed, so the call did not sleep.
const EAGAIN: i64 = -11;
/// A stack is sent for each such stretch of sleep, so that callers are found in proportion to their time.
const STACK_INTERVAL_NS: u64 = 10_000_000;
/// In place of a stack pointer, in the key of a call.
const FUTEX_CALL: u64 = 0;

#[raw_tracepoint(tracepoint = "sys_enter")]
pub fn on_wait(context: RawTracePointContext) -> i32 {
    if context.arg::<u64>(1) as u32 == arch().futex_call() {
        begin(context.arg(0));
    }
    0
}

#[raw_tracepoint(tracepoint = "sys_exit")]
pub fn on_woken(context: RawTracePointContext) -> i32 {
    let registers: u64 = context.arg(0);
    if arch().system_call(|index| member(registers, index * 8)) == arch().futex_call() {
        end(registers, context.arg::<u64>(1) as i64);
    }
    0
}

#[inline(always)]
fn is_waiting(registers: u64) -> bool {
    let (saved, [_, operation, _]) = (|index: u32| member(registers, index * 8), arch().arguments());
    WAITING_OPERATIONS >> (saved(operation) & OPERATION_MASK) & 1 != 0 && !arch().context(saved).compat
}

#[inline(always)]
fn begin(registers: u64) -> Option<()> {
    let (task, [address, ..]) = (current_task(), arch().arguments());
    as_target(control().filter(|_| is_waiting(registers))?, task)?;
    CALLS.insert([task, FUTEX_CALL], [now_ns(), member(registers, address * 8), 0], 0).ok()
}

#[inline(always)]
fn end(registers: u64, result: i64) -> Option<()> {
    let (control, task, end_ns) = (control()?, current_task(), now_ns());
    // SAFETY: only this task uses the entry.
    let [start_ns, address, _] = *unsafe { CALLS.get([task, FUTEX_CALL]) }?;
    CALLS.remove([task, FUTEX_CALL]).ok()?;
    // If the kernel skipped this program at the end of a wait, that wait's entry is still there.
    let ids =
        as_target(control, task).filter(|ids| ids.tid != 0 && result != EAGAIN && is_waiting(registers))?;
    let (elapsed_ns, space) = (end_ns.checked_sub(control.start_ns)?, space_of(task));
    let virt = Some(arch().untag(address, space.untag_mask)).filter(|virt| !is_kernel(*virt))?;
    let page = Some(translate(space.root, virt)).filter(|page| page.skip() == 0)?;

    let count = current_wait()?;
    zerocopy::FromZeros::zero(count);
    let key = &mut count.key;
    (key.virt, key.phys, key.page_shift) = (virt, page.phys(), page.page_shift());
    (key.pid, key.tid, key.cpu) = (ids.pid, ids.tid, current_cpu() as u16);
    key.set_tables(space.root);
    (key.size, key.op, key.origin) = (4, Op::Read as u8, origin::WAIT);
    key.ip = arch().context(|index| member(registers, index * 8)).ip;
    key.window = (elapsed_ns / config!(window_ns).max(1)) as u32;
    (count.first_ns, count.times_seen, count.weight) =
        (end_ns, 1, end_ns.wrapping_sub(start_ns).min(elapsed_ns));
    table::add(count);

    let unexplained_ns = &mut cpu_state(count.key.cpu.into())?.unexplained_wait_ns;
    let whole_ns = unexplained_ns.wrapping_add(count.weight);
    *unexplained_ns = whole_ns % STACK_INTERVAL_NS;
    if whole_ns >= STACK_INTERVAL_NS && enabled(flag::STACKS | flag::SHORT_STACKS) {
        stacks::send_short(count, whole_ns - whole_ns % STACK_INTERVAL_NS, registers);
    }
    Some(())
}
