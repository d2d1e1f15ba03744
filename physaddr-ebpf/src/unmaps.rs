//! Reports `munmap`, `mremap` and an `mmap` over other memory. They end what perf's records began.
//!
//! A tracepoint on system calls would slow every call on the machine, and not every kernel lets a function be
//! hooked. But each of these calls takes its address space's lock for writing, once, before it changes anything.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use physaddr_common::abi::{TABLES_MASK, UNMAP_RING_BYTES, Unmap, filter};
use physaddr_common::arch::MemoryCall;

use crate::config::{arch, config};
use crate::helpers::{current_cpu, current_task, member, now_ns};
use crate::maps::{UNMAPS, control, cpu_state};
use crate::stacks::user_registers;
use crate::targets::{as_target, ids_of};
use crate::translate::space_of;

const MAP_FIXED: u64 = 0x10;
const MAP_FIXED_NOREPLACE: u64 = 0x10_0000;
const MREMAP_FIXED: u64 = 2;
/// How long a report of whose address space a task has stands for its next ones.
const REPEAT_NS: u64 = 1_000_000;

#[inline(always)]
fn count_run() {
    if let Some(state) = cpu_state(current_cpu()) {
        state.mapping_hook_runs += 1;
    }
}

/// The pid of the current task and the call that it is in, if its mappings are followed.
#[inline(always)]
fn current_call() -> Option<(u32, MemoryCall, [u64; 5])> {
    let (control, task) = (control()?, current_task());
    // A thread that is no target changes the mappings of those that are.
    let ids =
        if config!(filter) == filter::THREADS { ids_of(control, task) } else { as_target(control, task) }?;
    let registers = user_registers()?;
    let (call, arguments) = arch().memory_call(|index| member(registers, index * 8))?;
    Some((ids.pid, call, arguments))
}

#[raw_tracepoint(tracepoint = "mmap_lock_acquire_returned")]
pub fn on_mmap_lock(context: RawTracePointContext) -> i32 {
    count_run();
    // Older kernels have a cgroup's path before the flag.
    let [second, third]: [u64; 2] = [context.arg(1), context.arg(2)];
    let is_for_writing = if second > 1 { third } else { second } != 0;
    if is_for_writing {
        report_call();
    }
    0
}

/// Stands in where the kernel has no tracepoint on the lock.
#[raw_tracepoint(tracepoint = "sys_enter")]
pub fn on_system_call(context: RawTracePointContext) -> i32 {
    if arch().memory_call_numbered(context.arg::<u64>(1) as u32).is_some() {
        report_call();
    }
    0
}

#[inline(always)]
fn report_call() -> Option<()> {
    let (pid, call, [start, bytes, new_bytes, flags, new_start]) = current_call()?;
    report(
        pid,
        match call {
            MemoryCall::Unmap => [start, bytes, 0, 0, 0],
            MemoryCall::Map if flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) == MAP_FIXED => {
                [start, bytes, 0, 0, 0]
            }
            MemoryCall::Remap if flags & MREMAP_FIXED != 0 => [start, bytes, new_start, new_bytes, flags],
            MemoryCall::Remap if new_bytes < bytes => [start, bytes, start, new_bytes, flags],
            // This still says whose address space the record that follows is of.
            _ => [0; 5],
        },
    )
}

/// `mremap` looks for room only when it must move the mapping.
#[raw_tracepoint(tracepoint = "vm_unmapped_area")]
pub fn on_room_found(context: RawTracePointContext) -> i32 {
    count_run();
    let found: u64 = context.arg(0);
    if found as i64 > 0
        && let Some((pid, MemoryCall::Remap, [start, bytes, new_bytes, flags, _])) = current_call()
    {
        report(pid, [start, bytes, found, new_bytes, flags]);
    }
    0
}

#[inline(always)]
fn report(pid: u32, [start, bytes, new_start, new_bytes, flags]: [u64; 5]) -> Option<()> {
    let (tables, time_ns) = (space_of(current_task()).root & TABLES_MASK, now_ns());
    if start | bytes == 0 {
        let [last_pid, last_tables, last_ns] = &mut cpu_state(current_cpu())?.last_mapper;
        if (*last_pid, *last_tables) == (pid.into(), tables) && time_ns.wrapping_sub(*last_ns) < REPEAT_NS {
            return None;
        }
        (*last_pid, *last_tables, *last_ns) = (pid.into(), tables, time_ns);
    }
    send(&Unmap { time_ns, pid, reserved: 0, tables, start, bytes, new_start, new_bytes, flags })
}

#[inline(always)]
pub fn send<T>(record: &T) -> Option<()> {
    let is_filling = UNMAPS.query(u64::from(BPF_RB_AVAIL_DATA)) >= u64::from(UNMAP_RING_BYTES / 8);
    let wake = if is_filling { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    if UNMAPS.output::<T>(record, u64::from(wake)).is_err() {
        control()?.lost_unmaps += 1;
    }
    Some(())
}
