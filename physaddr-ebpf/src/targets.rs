//! Which tasks are sampled, and their ids in physaddr's pid namespace.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use physaddr_common::abi::{Control, MOST_CGROUPS, filter, flag, target};

use crate::helpers::{current_cpu, current_ids, member, read};
use crate::maps::{CGROUP, TARGETS, config, control, cpu_state, enabled};

#[derive(Clone, Copy)]
pub struct Ids {
    pub pid: u32,
    pub tid: u32,
}

/// `bpf_get_ns_current_pid_tgid` fails for a task in a nested namespace, so read `struct pid`.
#[inline(always)]
fn number_in_namespace(control: &Control, task: u64) -> Option<u32> {
    let pid: u64 = member(task, config!(offsets.task_thread_pid))?;
    if u64::from(member::<u32>(pid, config!(offsets.pid_level))?) < control.pid_level {
        return None;
    }
    let numbers = pid.wrapping_add(u64::from(config!(offsets.pid_numbers)));
    let [number, namespace]: [u64; 2] = read(numbers.wrapping_add(control.pid_level.wrapping_mul(16)))?;
    (namespace == control.pid_namespace).then_some(number as u32)
}

#[inline(always)]
pub fn ids_of(control: &Control, task: u64) -> Option<Ids> {
    if control.pid_level == 0 {
        let pid = member(task, config!(offsets.task_tgid))?;
        return Some(Ids { pid, tid: member(task, config!(offsets.task_pid))? });
    }
    let leader = member(task, config!(offsets.task_group_leader))?;
    Some(Ids { pid: number_in_namespace(control, leader)?, tid: number_in_namespace(control, task)? })
}

#[inline(always)]
fn role_of(id: u32) -> Option<u32> {
    // SAFETY: the map is preallocated, so the value stays readable even if it is removed meanwhile.
    unsafe { TARGETS.get(id) }.copied()
}

/// The current task's ids if it is a target. They are 0 for a task that physaddr's namespace cannot see.
#[inline(always)]
pub fn current_target(control: &Control, task: u64) -> Option<Ids> {
    let global = current_ids();
    if global == 0 {
        return None; // The idle task.
    }
    let ids = if control.pid_level == 0 {
        Ids { pid: (global >> 32) as u32, tid: global as u32 }
    } else {
        ids_of(control, task).unwrap_or(Ids { pid: 0, tid: 0 })
    };
    let wanted = match config!(filter) {
        filter::PROCESSES => role_of(ids.pid) == Some(target::SAMPLED),
        filter::THREADS => role_of(ids.tid) == Some(target::SAMPLED),
        filter::CGROUP => (0..MOST_CGROUPS).any(|index| CGROUP.current_task_under_cgroup(index) == Ok(true)),
        _ => true,
    };
    wanted.then_some(ids)
}

#[raw_tracepoint(tracepoint = "sched_process_fork")]
pub fn on_fork(context: RawTracePointContext) -> i32 {
    follow_child(context.arg(0), context.arg(1));
    0
}

#[inline(always)]
fn follow_child(parent: u64, child: u64) -> Option<()> {
    let control = control()?;
    if role_of(ids_of(control, parent)?.pid)? == target::LAUNCHER || enabled(flag::INHERIT) {
        let child = ids_of(control, child)?;
        if child.pid == child.tid && TARGETS.insert(child.pid, target::SAMPLED, 0).is_err() {
            cpu_state(current_cpu())?.unfollowed += 1;
        }
    }
    Some(())
}

/// Forgets a dead target, so that the next owner of its pid is not sampled.
#[raw_tracepoint(tracepoint = "sched_process_exit")]
pub fn on_exit(context: RawTracePointContext) -> i32 {
    forget(context.arg(0));
    0
}

#[inline(always)]
fn forget(task: u64) -> Option<()> {
    let ids = ids_of(control()?, task)?;
    if config!(filter) == filter::THREADS {
        return TARGETS.remove(ids.tid).ok();
    }
    let signal = member(task, config!(offsets.task_signal))?;
    if member::<u32>(signal, config!(offsets.signal_live))? == 0 {
        TARGETS.remove(ids.pid).ok()?;
    }
    Some(())
}
