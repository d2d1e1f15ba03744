//! The timer source: finds the recipe for the interrupted instruction and follows it.

use aya_ebpf::bindings::{BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use physaddr_common::abi::{ABSENT, Miss, unpack_answer};
use physaddr_common::arch::{Arch, is_kernel};
use physaddr_common::recipe::{Access, CODE_PAGE, Effect, Registers, Step, THREAD_POINTER};
use physaddr_common::recipe_store::{Header, find_page, find_recipe, first_checked_word};
use physaddr_common::skip::Skip;

use crate::config::{arch, config};
use crate::helpers::{current_cpu, member, now_ns, read_task_memory, repeat, words};
use crate::maps::{RING, control, cpu_state, current_sample, recipe_word};
use crate::sample::{self, Sample};
use crate::translate::translate;

#[perf_event]
pub fn on_timer(context: PerfEventContext) -> u32 {
    let started_ns = now_ns();
    if let Some(sample) = sample::begin(&context, started_ns) {
        repeat(prepare_recipe(sample), count_step, 0);
        if sample.outcome != 0 {
            sample.skip(sample.outcome);
        }
    }
    if let Some(state) = cpu_state(current_cpu()) {
        state.timer_ns += now_ns().wrapping_sub(started_ns);
    }
    0
}

extern "C" fn count_step(index: u64, _: &mut u64) -> i64 {
    let Some(sample) = current_sample() else { return 1 };
    if let Some(access) = run_step(sample, index) {
        let skip = sample.locate(access.address);
        if access.timed {
            sample.outcome = skip;
        }
        if skip == 0 {
            let key = &mut sample.count.key;
            (key.ip, key.size, key.op) = (access.ip, access.size, access.op);
            sample.commit(access.timed);
        }
    }
    0
}

#[inline(always)]
pub fn run_step(sample: &mut Sample, index: u64) -> Option<Access> {
    let step = Step(recipe_word(sample.first_step.wrapping_add(index as u32))?);
    match sample.machine.run(step, read_task_memory) {
        Effect::Access(access) => return Some(access),
        Effect::Caller(caller) => sample.count.key.caller = caller,
        Effect::None => {}
    }
    None
}

/// Readies the machine for the sample's recipe, sets its outcome so far, and gives the number of steps.
#[inline(never)]
pub fn prepare_recipe(sample: &mut Sample) -> u32 {
    if sample.compat {
        sample.outcome = Skip::Compat as u8;
        return 0;
    }
    let (phys, _, skip) = unpack_answer(translate(sample.space.root, sample.ip));
    if skip != 0 {
        sample.outcome = Skip::Unreadable as u8;
        return 0;
    }
    let Some((position, header)) = current_recipe(sample, phys) else {
        ask_for_recipes(sample, phys);
        sample.outcome = Skip::NotDecoded as u8;
        return 0;
    };
    let thread_pointer: Option<u64> = match config!(offsets.task_fs_base) {
        ABSENT => None,
        offset => Some(member(sample.task, offset)),
    };
    let machine = &mut sample.machine;
    load_registers(&mut machine.registers, sample.registers);
    machine.registers[CODE_PAGE as usize] = sample.ip & !0xfff;
    machine.registers[THREAD_POINTER as usize] = thread_pointer.unwrap_or(0);
    machine.unknown = u64::from(thread_pointer.is_none()) << THREAD_POINTER;
    sample.first_step = position + 1;
    sample.outcome = header.reason;
    u32::from(header.steps)
}

#[inline(always)]
fn load_registers(into: &mut Registers, saved: u64) -> Option<()> {
    match arch() {
        Arch::X86_64 => words(into.first_chunk_mut::<{ Arch::X86_64.saved_words() }>()?, saved),
        Arch::Arm64 => words(into.first_chunk_mut::<{ Arch::Arm64.saved_words() }>()?, saved),
    }
    Some(())
}

#[inline(always)]
fn ask_for_recipes(sample: &Sample, phys: u64) -> Option<()> {
    let pid = u64::from(sample.count.key.pid);
    let miss = Miss { time_ns: sample.count.first_ns, ip: sample.ip, phys, root: sample.space.root, pid };
    // A wake-up costs many times as much as a sample. Kernel code is seldom hot, and can wait for the window's end.
    let wakes = !is_kernel(sample.ip) && core::mem::take(&mut control()?.wake_on_miss) != 0;
    // If the ring is full, the next sample here asks again.
    RING.output::<Miss>(&miss, u64::from(if wakes { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP })).ok()
}

/// Frames are reused and JITs rewrite code, so a recipe holds only while the code equals its copy.
#[inline(always)]
fn current_recipe(sample: &mut Sample, phys: u64) -> Option<(u32, Header)> {
    let page = find_page(phys >> 12, recipe_word)?;
    let offset = phys as u32 & 0xfff;
    let position = find_recipe(page, offset, recipe_word)?;
    let first = first_checked_word(offset);
    // The direct map need not hold kernel code, and user code need not be readable where it runs.
    let code = if is_kernel(sample.ip) { sample.ip } else { control()?.user.direct_map.wrapping_add(phys) };
    words(&mut sample.code, (code & !0xfff) + u64::from(first) * 8);
    // Comparing all at once would spill every word, and the stack has no room for that.
    let is_same =
        (0..).zip(&sample.code).all(|(index, word)| recipe_word(page + first + index) == Some(*word));
    is_same.then_some((position, Header::unpack(recipe_word(position)?)))
}
