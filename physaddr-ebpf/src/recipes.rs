//! Finds the recipe for the interrupted instruction, checks that its code is unchanged, and runs its steps.

use physaddr_common::abi::ABSENT;
use physaddr_common::arch::Arch;
use physaddr_common::recipe::{Access, Step, Ways};
use physaddr_common::recipe_store::{CODE_BYTES, HEAD_WORDS, Header, LineCheck, find_record};
use physaddr_common::skip::Skip;

use crate::config::{arch, config};
use crate::helpers::{current_cpu, loop_body, member, repeat, words};
use crate::maps::{control, cpu_state, current_sample, recipe_word};
use crate::memory::TaskMemory;
use crate::sample::Sample;

/// What [`find_header`] gives when there is no recipe.
const NO_RECIPE: u64 = u64::MAX;

/// Readies the machine, and gives the number of steps to run. `None` if user space must make a recipe.
#[inline(always)]
pub fn prepare(sample: &mut Sample) -> Option<u16> {
    let header = header()?;
    sample.machine.outcome = header.reason;
    if header.steps != 0 {
        load_machine(header.ways, header.needs_call_site != 0);
    }
    Some(header.steps.into())
}

/// Of the recipe for the sample in hand.
#[inline(always)]
pub fn header() -> Option<Header> {
    Some(find_header(0, 0)).filter(|word| *word != NO_RECIPE).map(|word| zerocopy::transmute!(word))
}

loop_body! {
    fn find_header(_, _) {
        current_sample().map_or(NO_RECIPE, header_word)
    }
}

#[inline(always)]
fn header_word(sample: &mut Sample) -> u64 {
    let code = sample.translate_code(sample.ip);
    if sample.compat || !code.is_ram() {
        let reason = if sample.compat { Skip::Compat } else { Skip::Unreadable } as u8;
        return zerocopy::transmute!(Header { reason, ..Header::default() });
    }
    (sample.code_phys, sample.count.key.code_frame) = (code.phys(), (code.phys() >> 12) as u32);
    current_recipe(sample).map_or(NO_RECIPE, |header| zerocopy::transmute!(header))
}

#[inline(always)]
fn current_recipe(sample: &mut Sample) -> Option<Header> {
    let position = find_record(sample.code_phys, config!(recipe_sets), recipe_word)?;
    let header: Header = zerocopy::transmute!(recipe_word(position.wrapping_add(1))?);
    sample.recipe_position = position.wrapping_add(HEAD_WORDS);
    let has_changed = repeat(header.checks.into(), check_line, 0) != 0;
    sample.recipe_position = sample.recipe_position.wrapping_add(header.checks.into());
    (!has_changed).then_some(header)
}

loop_body! {
    fn check_line(index, _) {
        let is_same = || {
            let sample = current_sample()?;
            let check = LineCheck(recipe_word(sample.recipe_position.wrapping_add(index as u32))?);
            // Code that this process has not even mapped in has not just run.
            Some(!read_code(sample, check.offset()) || check.matches(&sample.code))
        };
        u64::from(is_same() != Some(true))
    }
}

/// Fills `sample.code` with the line at `offset` from the interrupted page. False if that is not present.
#[inline(never)]
pub fn read_code(sample: &mut Sample, offset: i64) -> bool {
    let Some(control) = control() else { return false };
    let virt = (sample.ip & !0xfff).wrapping_add(offset as u64);
    let mut phys = (sample.code_phys & !0xfff).wrapping_add(offset as u64);
    if offset as u64 >= CODE_BYTES as u64 {
        let other = sample.translate_code(virt);
        if !other.is_ram() {
            return false;
        }
        phys = other.phys();
    }
    // The direct map need not hold kernel code, and user code need not be readable where it runs.
    words(&mut sample.code, if sample.is_user { control.user.direct_map.wrapping_add(phys) } else { virt });
    true
}

/// Of the sample in hand.
#[inline(always)]
pub fn load_machine(ways: Ways, needs_call_site: bool) {
    load_current_machine(ways.into(), needs_call_site.into());
}

loop_body! {
    fn load_current_machine(ways, needs_call_site) {
        let Some(sample) = current_sample() else { return 1 };
        load_from(sample, ways as Ways, needs_call_site != 0);
        0
    }
}

#[inline(always)]
fn load_from(sample: &mut Sample, ways: Ways, needs_call_site: bool) {
    let thread_pointer: u64 = match config!(offsets.task_fs_base) {
        ABSENT => 0,
        _ if !sample.is_user => per_cpu_base(sample.task),
        offset => member(sample.task, offset),
    };
    let machine = &mut sample.machine;
    load_registers(&mut machine.registers, sample.registers);
    machine.begin(ways, arch().flags(&machine.registers), thread_pointer);
    if needs_call_site && arch() == Arch::X86_64 {
        machine.find_call_site(&TaskMemory);
    }
}

/// What `gs` holds in x86's kernel code, or 0.
#[inline(always)]
fn per_cpu_base(task: u64) -> u64 {
    if config!(offsets.task_cfs_rq) == ABSENT {
        return 0;
    }
    let run_queue = member(member(task, config!(offsets.task_cfs_rq)), config!(offsets.cfs_rq_rq));
    let variables = run_queue.wrapping_sub(config!(offsets.per_cpu_run_queue).into());
    let base = member(variables, config!(offsets.per_cpu_base));
    if let Some(cpu) = cpu_state(current_cpu())
        && base != 0
    {
        cpu.variables = variables;
    }
    base
}

#[inline(always)]
pub fn load_registers(into: &mut [u64], saved: u64) -> Option<()> {
    match arch() {
        Arch::X86_64 => words(into.first_chunk_mut::<{ Arch::X86_64.saved_words() }>()?, saved),
        Arch::Arm64 => words(into.first_chunk_mut::<{ Arch::Arm64.saved_words() }>()?, saved),
    }
    Some(())
}

#[inline(always)]
pub fn run_step(sample: &mut Sample, index: u64) -> Option<Access> {
    let step: Step = zerocopy::transmute!(recipe_word(sample.recipe_position.wrapping_add(index as u32))?);
    sample.machine.run(index as u8, step, &TaskMemory)
}
