//! Asks user space for a recipe, and sends the sample along so that it is not lost for want of one.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use physaddr_common::abi::{MISS_STACK_WORDS, Miss, RED_ZONE_BYTES, Translation, tag};
use physaddr_common::recipe::FIRST_RESULT;
use physaddr_common::recipe_store::{HASHED_LINES, LINE_BYTES, LineCheck, first_hashed_line};
use physaddr_common::skip::Skip;

use crate::config::{arch, config};
use crate::helpers::{loop_body, repeat};
use crate::maps::{RING, control, current_miss, current_sample};
use crate::memory::{Half, read_ram};
use crate::recipes::{load_machine, read_code};
use crate::sample::Sample;

const RED_ZONE_WORDS: usize = RED_ZONE_BYTES as usize / 8;

/// Says whether the ring took it. If so and it `carries_sample`, user space will count the sample.
#[inline(always)]
pub fn report(sample: &mut Sample, carries_sample: bool) -> bool {
    let (Some(miss), Some(control)) = (current_miss(), control()) else { return false };
    // Half of the ring is kept for counts. The next sample here asks again.
    let backlog = RING.query(u64::from(BPF_RB_AVAIL_DATA));
    if backlog >= 2 * config!(wake_bytes) {
        return false;
    }
    miss.tag = tag::MISS;
    // Not in a tuple, whose copy on the stack would not fit beside the probe's frame.
    miss.count = sample.count;
    (miss.count.samples, miss.count.weight) = (carries_sample.into(), sample.period);
    (miss.ip, miss.phys, miss.root) = (sample.ip, sample.code_phys, sample.space.root);
    if carries_sample {
        repeat(HASHED_LINES as u16, note_line, 0);
        load_machine(0, true);
        repeat(FIRST_RESULT.into(), note_register, 0);
        note_stack(miss, sample.is_user, sample.machine.registers[arch().stack_pointer() as usize]);
    }
    // A wake-up costs many times as much as a sample. Kernel code is seldom hot, and can wait for the window's end.
    let is_wanted = sample.is_user && core::mem::take(&mut control.wake_on_miss) != 0;
    let wake =
        if is_wanted || backlog >= config!(wake_bytes) { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    RING.output::<Miss>(&*miss, u64::from(wake)).is_ok()
}

loop_body! {
    fn note_line(index, _) {
        let (Some(sample), Some(miss)) = (current_sample(), current_miss()) else { return 1 };
        read_code(sample, first_hashed_line(sample.ip).wrapping_add(index.wrapping_mul(LINE_BYTES)) as i64);
        miss.line_hashes[index as usize % HASHED_LINES] = LineCheck::hash(&sample.code);
        0
    }
}

loop_body! {
    /// Most addresses lie on the page that some register points at.
    fn note_register(index, _) {
        let (Some(sample), Some(miss)) = (current_sample(), current_miss()) else { return 1 };
        let register = usize::from(index as u8);
        let value = sample.machine.registers[register];
        let virt = arch().untag(value, sample.space.untag_mask);
        let page = if virt < 4096 { Translation::failed(Skip::NotPresent) } else { sample.translate_page(virt) };
        // The compiler would check one copy of the index and use another, which the verifier cannot follow.
        let register = core::hint::black_box(register);
        let (Some(saved), Some(translation)) =
            (miss.registers.get_mut(register), miss.translations.get_mut(register))
        else {
            return 1;
        };
        (*saved, *translation) = (value, page);
        0
    }
}

#[inline(always)]
fn note_stack(miss: &mut Miss, is_user: bool, pointer: u64) -> Option<()> {
    const UPPER_WORDS: usize = MISS_STACK_WORDS - RED_ZONE_WORDS;
    let (lower, upper) = miss.stack.split_first_chunk_mut::<RED_ZONE_WORDS>()?;
    let upper = upper.first_chunk_mut::<UPPER_WORDS>()?;
    let has_lower = is_user
        && read_ram(Half::User, lower, RED_ZONE_BYTES, pointer.wrapping_sub(RED_ZONE_BYTES))
            == RED_ZONE_BYTES;
    // The stack may end with this page, and anything may follow it.
    let bytes = (4096 - (pointer & 0xfff)).min(UPPER_WORDS as u64 * 8);
    let upper_words =
        (read_ram(if is_user { Half::User } else { Half::Kernel }, upper, bytes, pointer) / 8) as u32;
    miss.first_stack_word = if has_lower { 0 } else { RED_ZONE_WORDS as u32 };
    miss.stack_words = RED_ZONE_WORDS as u32 + upper_words - miss.first_stack_word;
    Some(())
}
