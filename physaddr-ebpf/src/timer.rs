//! The timer source: finds the recipe for the interrupted instruction and follows it.

use aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use physaddr_common::abi::{ABSENT, Miss, unpack_answer};
use physaddr_common::arch::is_kernel;
use physaddr_common::recipe::{Access, CODE_PAGE, Effect, Step, THREAD_POINTER};
use physaddr_common::recipe_store::{CHECKED_WORDS, Header, find_page, find_recipe, first_checked_word};
use physaddr_common::skip::Skip;

use crate::helpers::{member, read_into, read_task_memory, repeat};
use crate::maps::{RING, config, control, current_sample, recipe_word};
use crate::sample::{self, Sample};
use crate::translate::translate;

#[perf_event]
pub fn on_timer(context: PerfEventContext) -> u32 {
    if let Some(sample) = sample::begin(&context) {
        repeat(prepare_recipe(sample), count_step, 0);
        if sample.outcome != 0 {
            sample.skip(sample.outcome);
        }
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
        let pid = u64::from(sample.count.key.pid);
        let miss = Miss { time_ns: sample.count.first_ns, ip: sample.ip, phys, root: sample.space.root, pid };
        // If the ring is full, the next sample here asks again.
        let _ = RING.output::<Miss>(&miss, u64::from(BPF_RB_FORCE_WAKEUP));
        sample.outcome = Skip::NotDecoded as u8;
        return 0;
    };
    let thread_pointer: Option<u64> = match config!(offsets.task_fs_base) {
        ABSENT => None,
        offset => member(sample.task, offset),
    };
    let machine = &mut sample.machine;
    machine.registers[CODE_PAGE as usize] = sample.ip & !0xfff;
    machine.registers[THREAD_POINTER as usize] = thread_pointer.unwrap_or(0);
    machine.unknown = u64::from(thread_pointer.is_none()) << THREAD_POINTER;
    sample.first_step = position + 1;
    sample.outcome = header.reason;
    u32::from(header.steps)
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
    if !read_into(&mut sample.code, CHECKED_WORDS as u32 * 8, (code & !0xfff) + u64::from(first) * 8) {
        return None;
    }
    let mut difference = 0;
    for (index, word) in sample.code.iter().enumerate() {
        difference |= word ^ recipe_word(page + first + index as u32)?;
    }
    (difference == 0).then_some((position, Header::unpack(recipe_word(position)?)))
}
