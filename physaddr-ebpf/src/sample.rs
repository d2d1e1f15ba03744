//! What every source does with a sample: filter it, note its context, and translate its addresses.

use aya_ebpf::EbpfContext;
use aya_ebpf::programs::PerfEventContext;
use physaddr_common::abi::{
    ABSENT, Count, FoundMapping, RECENT_TASKS, Translation, flag, origin, script_bit,
};
use physaddr_common::arch::is_kernel;
use physaddr_common::recipe::Machine;
use physaddr_common::recipe_store::CodeLine;
use physaddr_common::skip::Skip;
use physaddr_common::task::is_kernel_thread;

use crate::config::{arch, config, enabled};
use crate::helpers::{copy_from_user, current_cpu, current_task, member, small_member};
use crate::maps::{control, cpu_state, current_sample};
use crate::targets::as_target;
use crate::translate::{Space, space_of, translate};
use crate::{stacks, table};

const NO_PAGE: u64 = u64::MAX;
/// Enough for every register of a sample that has no recipe yet.
pub const MAX_PAGES: usize = 32;

/// The sample in hand on this CPU.
#[repr(C)]
pub struct Sample {
    /// What is counted next.
    pub count: Count,
    /// The count that waits for its probe, unless its `times_seen` is 0.
    pub held: Count,
    /// The virtual and the physical address for its stall probe, or zeros.
    pub stalled_at: [u64; 2],
    turns: u64,
    pub code: CodeLine,
    /// The physical address of the interrupted instruction.
    pub code_phys: u64,
    /// Where [`crate::memory`] puts what it reads.
    pub fetched: [u64; 1],
    pub space: Space,
    pub task: u64,
    /// The kernel's `pt_regs` and `perf_sample_data`.
    pub registers: u64,
    pub data: u64,
    pub ip: u64,
    pub period: u64,
    /// The latest translation: a 4K page number, and the answer for its first byte.
    cached_page: u64,
    cached_translation: Translation,
    /// An address in each page of user memory that it has used, and the latest mapping that was found for one.
    pub pages: [u64; MAX_PAGES],
    pub page_count: u64,
    pub found: FoundMapping,
    /// Where the recipe's checks start, and later its steps.
    pub recipe_position: u32,
    /// The skip code for user addresses, or 0 if they can be translated.
    user_skip: u8,
    /// It interrupted user code.
    pub is_user: bool,
    pub compat: bool,
    pub machine: Machine,
    /// Loop bodies reach the sample through its map while their caller holds a reference. This tells the
    /// compiler not to take that reference for the only one.
    is_aliased: core::marker::PhantomPinned,
}

/// Starts on a sample. `None` means that there is no more to do for it.
#[inline(always)]
pub fn begin(context: &PerfEventContext, time_ns: u64, origin: u8) -> Option<&'static mut Sample> {
    let control = control()?;
    let task = current_task();
    let ids = as_target(control, task)?;

    let elapsed_ns = time_ns.checked_sub(control.start_ns)?;
    let sample = current_sample()?;
    // The kernel's own context starts with pointers to the registers and to the sample's data.
    let [registers, data] = [0, 8].map(|offset| member(context.as_ptr() as u64, offset));
    let interrupted = arch().context(|index| member(registers, index * 8));
    // IBS cannot filter by privilege level.
    if enabled(if interrupted.user { flag::EXCLUDE_USER } else { flag::EXCLUDE_KERNEL }) {
        return None;
    }
    let cpu = current_cpu();
    let state = cpu_state(cpu)?;
    state.taken += u64::from(origin != origin::BESIDE);
    (sample.turns, sample.held.times_seen) = (sample.turns.wrapping_add(1), 0);
    sample.machine.reset(interrupted.ip, sample.turns, Skip::NotDecoded as u8);
    sample.stalled_at = [0; 2];
    sample.task = task;
    sample.registers = registers;
    sample.data = data;
    sample.ip = interrupted.ip;
    sample.is_user = interrupted.user;
    sample.compat = interrupted.compat;
    sample.period = config!(period);
    (sample.cached_page, sample.page_count) = (NO_PAGE, 0);
    sample.space = space_of(task);
    sample.user_skip =
        if interrupted.user { 0 } else { doubt_of_user_addresses(task, interrupted.interrupts_on) };

    let count = &mut sample.count;
    *count = zerocopy::FromZeros::new_zeroed();
    (count.key.pid, count.key.tid, count.key.cpu) = (ids.pid, ids.tid, cpu as u16);
    count.key.ip = interrupted.ip;
    // Within `exec`, the task's tables are already the next program's.
    count.key.set_tables(if interrupted.user { sample.space.root } else { 0 });
    (count.key.window, count.key.origin) = ((elapsed_ns / config!(window_ns).max(1)) as u32, origin);
    (count.first_ns, count.times_seen) = (time_ns, 1);
    if ids.tid == 0 {
        sample.skip(Skip::OutsidePidNamespace as u8);
        return None;
    }
    // All CPUs read the line, so it is written only when it changes.
    if !interrupted.user && control.tasks[ids.tid as usize % RECENT_TASKS] != task {
        control.tasks[ids.tid as usize % RECENT_TASKS] = task;
    }
    let (word, mask) = script_bit(ids.pid);
    let needs_stack =
        enabled(flag::STACKS) || (enabled(flag::SHORT_STACKS) && control.scripts[word] & mask != 0);
    if needs_stack && origin == origin::SOURCE && sample.user_skip == 0 {
        sample.count.key.stack = sample.turns as u32 | 1 << 31;
        stacks::send_whole(
            &sample.count,
            if interrupted.user { registers } else { stacks::user_registers()? },
        );
    }
    Some(sample)
}

/// In kernel mode, the tables in use may not be the current task's.
#[inline(always)]
fn doubt_of_user_addresses(task: u64, interrupts_on: bool) -> u8 {
    if is_kernel_thread(small_member(task, config!(offsets.task_flags))) {
        return Skip::NoAddressSpace as u8;
    }
    // Switches and temporary address spaces run with interrupts off. Newer kernels also refuse even an
    // empty read of user memory while the loaded tables are another's.
    if !interrupts_on || !copy_from_user(&mut [0], 0, 0) {
        return Skip::AddressSpaceSwitch as u8;
    }
    0
}

impl Sample {
    /// False in a kernel thread, and while the loaded tables may be another task's.
    #[inline(always)]
    pub fn has_user_addresses(&self) -> bool {
        self.user_skip == 0 && self.space.root != 0
    }

    /// Of code, which lies in the half of the address space that the sample's mode has.
    #[inline(always)]
    pub fn translate_code(&self, virt: u64) -> Translation {
        if is_kernel(virt) == self.is_user {
            return Translation::failed(Skip::BadAddress);
        }
        translate(self.space.root, virt)
    }

    /// Of the untagged `virt`'s 4K page. User code can hold a kernel address, but cannot have used it.
    #[inline(always)]
    pub fn translate_page(&mut self, virt: u64) -> Translation {
        if is_kernel(virt) && self.is_user {
            return Translation::failed(Skip::BadAddress);
        }
        if !is_kernel(virt) && self.user_skip != 0 {
            return Translation(self.user_skip.into());
        }
        if virt >> 12 != self.cached_page {
            self.cached_translation = translate(self.space.root, virt & !0xfff);
            self.cached_page = virt >> 12;
            if !is_kernel(virt) && self.cached_translation.skip() == 0 {
                self.note_page(virt);
            }
        }
        self.cached_translation
    }

    #[inline(always)]
    pub fn note_page(&mut self, virt: u64) {
        self.pages[self.page_count as usize % MAX_PAGES] = virt;
        self.page_count += 1;
    }

    /// Puts `address` and its translation in the key.
    #[inline(always)]
    pub fn locate(&mut self, address: u64) -> Translation {
        let virt = arch().untag(address, self.space.untag_mask);
        let page = self.translate_page(virt);
        let key = &mut self.count.key;
        (key.virt, key.phys, key.page_shift) = (virt, page.phys() | (virt & 0xfff), page.page_shift());
        page
    }

    /// Gives the count the sample's time, or makes it a witness.
    #[inline(always)]
    pub fn weigh(&mut self, timed: bool) {
        self.count.samples = u32::from(timed);
        self.count.weight = self.period * u64::from(timed);
    }

    /// Counts the located access, with the sample's time.
    #[inline(always)]
    pub fn commit(&mut self) {
        self.weigh(true);
        table::add_current();
    }

    /// Counts the sample under a reason, for the code that the key has.
    #[inline(always)]
    pub fn skip(&mut self, reason: u8) {
        let key = &mut self.count.key;
        (key.phys, key.virt, key.data_src, key.page_shift, key.skip) = (0, 0, 0, 0, reason);
        self.count.latency = 0;
        self.commit();
    }

    /// A member of `perf_sample_data`. A kernel that has its flags leaves garbage in those that they do not list.
    #[inline(always)]
    pub fn field(&self, offset: u32, validity: u64) -> u64 {
        let flags = match config!(offsets.sample_flags) {
            ABSENT => u64::MAX,
            flags_offset => member(self.data, flags_offset),
        };
        if flags & validity == 0 { 0 } else { member(self.data, offset) }
    }

    #[inline(always)]
    pub fn data_address(&self) -> u64 {
        const PERF_SAMPLE_ADDR: u64 = 1 << 3;
        self.field(config!(offsets.sample_addr), PERF_SAMPLE_ADDR)
    }
}
