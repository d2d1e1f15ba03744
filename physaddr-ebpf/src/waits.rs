//! `--waits`: times each system call that sleeps on a futex, and counts it at the word's physical address.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use physaddr_common::abi::{Op, flag, origin};
use physaddr_common::arch::{FutexCall, is_kernel};

use crate::config::{arch, config, enabled};
use crate::helpers::{current_cpu, current_task, member, now_ns};
use crate::maps::{CALLS, control, cpu_state, current_wait};
use crate::memory::user_word;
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
/// The size of a `struct futex_waitv`, and the offset of its `uaddr`.
const WAITER_BYTES: u64 = 24;
const WAITER_ADDRESS: u64 = 8;

#[raw_tracepoint(tracepoint = "sys_enter")]
pub fn on_wait(context: RawTracePointContext) -> i32 {
    if let Some(call) = arch().futex_call_numbered(context.arg::<u64>(1) as u32) {
        begin(call, context.arg(0));
    }
    0
}

#[raw_tracepoint(tracepoint = "sys_exit")]
pub fn on_woken(context: RawTracePointContext) -> i32 {
    let registers: u64 = context.arg(0);
    if let Some(call) = arch().futex_call_numbered(arch().system_call(|index| member(registers, index * 8))) {
        end(call, registers, context.arg::<u64>(1) as i64);
    }
    0
}

#[inline(always)]
fn is_waiting(call: FutexCall, registers: u64) -> bool {
    let (saved, [_, operation, _]) = (|index: u32| member(registers, index * 8), arch().arguments());
    (call != FutexCall::Futex || WAITING_OPERATIONS >> (saved(operation) & OPERATION_MASK) & 1 != 0)
        && !arch().context(saved).compat
}

/// `futex_waitv` returns the index of the futex that woke it. A wait that none ended counts for the first.
#[inline(always)]
fn word_waited_on(call: FutexCall, first_argument: u64, result: i64) -> Option<u64> {
    if call != FutexCall::WaitOnAny {
        return Some(first_argument);
    }
    user_word(first_argument.wrapping_add((result.max(0) as u64).wrapping_mul(WAITER_BYTES) + WAITER_ADDRESS))
}

#[inline(always)]
fn begin(call: FutexCall, registers: u64) -> Option<()> {
    let (task, [address, ..]) = (current_task(), arch().arguments());
    as_target(control().filter(|_| is_waiting(call, registers))?, task)?;
    CALLS.insert([task, FUTEX_CALL], [now_ns(), member(registers, address * 8), 0], 0).ok()
}

#[inline(always)]
fn end(call: FutexCall, registers: u64, result: i64) -> Option<()> {
    let (control, task, end_ns) = (control()?, current_task(), now_ns());
    // SAFETY: only this task uses the entry.
    let [start_ns, argument, _] = *unsafe { CALLS.get([task, FUTEX_CALL]) }?;
    CALLS.remove([task, FUTEX_CALL]).ok()?;
    // If the kernel skipped this program at the end of a wait, that wait's entry is still there.
    let ids = as_target(control, task)
        .filter(|ids| ids.tid != 0 && result != EAGAIN && is_waiting(call, registers))?;
    let address: u64 = word_waited_on(call, argument, result)?;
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
