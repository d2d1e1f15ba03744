//! The structures that cross between the kernel and user space. None has padding.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::arch::MAX_SAVED_WORDS;
use crate::probe::Probes;
use crate::ram::{self, RamRange};
use crate::recipe::FIRST_RESULT;
use crate::recipe_store::HASHED_LINES;
use crate::skip::Skip;
use crate::walk::{Leaf, Paging};

macro_rules! shared {
    ($($item:item)*) => {
        $(
            #[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
            #[repr(C)]
            $item
        )*
    };
}

pub const TABLE_SETS: u32 = 128;
pub const TABLE_WAYS: usize = 4;
pub const UNMAP_RING_BYTES: u32 = 512 << 10;
pub const MAILBOX_WORDS: usize = 512;
pub const MAX_CGROUPS: u32 = 8;
pub const RECENT_TASKS: usize = 256;
/// In [`Offsets`], a member that this kernel lacks.
pub const ABSENT: u32 = u32::MAX;
/// Each CPU's [`CpuState`] starts a block of this size. The rest is the sampler's own.
pub const CPU_BYTES: usize = 7808;
/// A [`Miss`] has this much of the stack, of which the red zone lies below the stack pointer.
pub const MISS_STACK_WORDS: usize = 64;
pub const RED_ZONE_BYTES: u64 = 128;
/// Enough for the frames of an unoptimised `std::vector` above `malloc`.
pub const ALLOCATION_STACK_WORDS: usize = 64;
/// What is copied of each sample's stack, with `-g` or in a process that runs a script.
pub const WHOLE_STACK_WORDS: usize = 2048;
/// Enough to reach from an unoptimised library to its user's code.
pub const SHORT_STACK_WORDS: usize = 128;
/// The length of [`Control::scripts`].
pub const SCRIPT_WORDS: usize = 256;
/// The kernel's `PID_MAX_LIMIT`. The map of targets has a byte for each id.
pub const MAX_TASK_IDS: u32 = 1 << 22;

/// Instructions that the loader fills in.
pub mod placeholder {
    /// A call to this helper, which no kernel has, becomes one to `bpf_rdonly_cast`.
    pub const CAST: u32 = 0x7ca5_7ca5;
    /// A 64-bit constant with this upper half becomes a member of [`super::Config`]. Its lower half is the
    /// member's size times 65536, plus its offset.
    pub const CONFIG: u32 = 0x7c0f_7c0f;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Op {
    Unknown = 0,
    Read = 1,
    Write = 2,
    Atomic = 3,
}

/// The values of [`Config::filter`].
pub mod filter {
    pub const NONE: u32 = 0;
    pub const PROCESSES: u32 = 1;
    pub const THREADS: u32 = 2;
    pub const CGROUP: u32 = 3;
}

/// The bits of [`Config::flags`].
pub mod flag {
    pub const INHERIT: u32 = 1;
    /// Send the stack of every sample.
    pub const STACKS: u32 = 1 << 1;
    /// Send every sample by itself.
    pub const UNAGGREGATED: u32 = 1 << 2;
    /// Read `data_src`, the weight and the period.
    pub const HARDWARE_FIELDS: u32 = 1 << 3;
    pub const EXCLUDE_USER: u32 = 1 << 4;
    pub const EXCLUDE_KERNEL: u32 = 1 << 5;
    /// Which of two sources only adds evidence to the other's samples.
    pub const TIMER_IS_BESIDE: u32 = 1 << 6;
    pub const PMU_IS_BESIDE: u32 = 1 << 7;
    /// Send the top of a stack now and then.
    pub const SHORT_STACKS: u32 = 1 << 8;
    /// For tests: put random values in place of what the PMU says.
    pub const GARBLED_PMU: u32 = 1 << 9;
}

/// The values of [`Key::origin`].
pub mod origin {
    pub const SOURCE: u8 = 0;
    pub const WATCHPOINT: u8 = 1;
    /// From the source that runs beside the run's own.
    pub const BESIDE: u8 = 2;
    /// Waits on a futex. `times_seen` is their number, and `weight` their time.
    pub const WAIT: u8 = 3;
    /// Stall probes. `times_seen` is their number, and `data_src` holds a [`crate::stall::StallProbe`].
    pub const STALL: u8 = 4;
    /// Samples in the kernel once more, at the user code that led there. `times_seen` is their number, and `data_src`
    /// holds a [`crate::paging::Work`]. A fault has a virtual address and no physical one.
    pub const PAGING: u8 = 5;
}

/// The first word of each record in the ring.
pub mod tag {
    /// One [`super::Count`] or more follow.
    pub const COUNTS: u64 = 1;
    pub const MISS: u64 = 2;
    /// A [`super::HeapEvent`] alone.
    pub const FREE: u64 = 3;
    pub const ALLOCATION: u64 = 4;
    /// A [`super::StackHead`], and then the stack's words.
    pub const STACK: u64 = 5;
}

/// The values in the map of targets.
pub mod target {
    pub const NONE: u8 = 0;
    pub const SAMPLED: u8 = 1;
    /// physaddr itself: the command that it starts is a target, and it is not.
    pub const LAUNCHER: u8 = 2;
}

/// What the drain program returns.
pub mod drained {
    pub const ALL: u32 = 0;
    /// It interrupted the sampler, or the ring is full.
    pub const TRY_AGAIN: u32 = 1;
}

shared! {
    /// Byte offsets in the running kernel's structures, from its BTF.
    pub struct Offsets {
        pub task_mm: u32,
        pub task_flags: u32,
        pub task_pid: u32,
        pub task_tgid: u32,
        pub task_thread_pid: u32,
        pub task_group_leader: u32,
        pub task_real_parent: u32,
        pub task_signal: u32,
        pub task_fs_base: u32,
        pub signal_live: u32,
        pub mm_pgd: u32,
        pub mm_untag_mask: u32,
        pub pid_level: u32,
        pub pid_numbers: u32,
        pub sample_flags: u32,
        pub sample_addr: u32,
        pub sample_period: u32,
        pub sample_weight: u32,
        pub sample_data_src: u32,
        pub task_stack: u32,
        pub task_cgroups: u32,
        pub css_set_cgroup: u32,
        pub cgroup_node: u32,
        pub cgroup_parent: u32,
        pub kernfs_id: u32,
        pub task_cfs_rq: u32,
        pub cfs_rq_rq: u32,
        /// In each CPU's own variables: its run queue, and the word that holds its `gs` base.
        pub per_cpu_run_queue: u32,
        pub per_cpu_base: u32,
        /// The way from an address to its mapping and its file. The first is [`ABSENT`] unless the kernel has them all.
        pub mm_tree_root: u32,
        pub mm_tree_flags: u32,
        pub node_slots: u32,
        pub gap_node_slots: u32,
        pub vma_start: u32,
        pub vma_end: u32,
        pub vma_mm: u32,
        pub vma_flags: u32,
        pub vma_page_offset: u32,
        pub vma_file: u32,
        pub file_inode: u32,
        pub file_dentry: u32,
        pub inode_number: u32,
        pub inode_generation: u32,
        pub inode_super_block: u32,
        pub block_device: u32,
        pub dentry_name: u32,
        pub dentry_name_length: u32,
        pub reserved: u32,
    }

    /// Written into the instructions before loading, so the verifier removes the code that a run does not use.
    pub struct Config {
        pub window_ns: u64,
        /// The weight of each sample, unless the hardware gives its own.
        pub period: u64,
        /// The consumer is woken once the ring holds this much.
        pub wake_bytes: u64,
        pub arch: u32,
        pub filter: u32,
        pub flags: u32,
        /// The BTF id of a struct that starts with a plain word, or 0 where programs cannot cast.
        pub word_type: u32,
        /// See [`crate::recipe_store::directory_sets`].
        pub recipe_sets: u32,
        pub reserved: u32,
        pub offsets: Offsets,
    }

    /// What user space learns or changes after loading.
    pub struct Control {
        pub user: Paging,
        pub kernel: Paging,
        /// The top table for kernel addresses; 0 if calibration found none.
        pub kernel_root: u64,
        /// Samples before this time are dropped.
        pub start_ns: u64,
        /// The depth of physaddr's pid namespace, and the kernel's pointer to it.
        pub pid_level: u64,
        pub pid_namespace: u64,
        /// The consumer is asleep until its window ends, and the next miss should wake it.
        pub wake_on_miss: u64,
        pub watch_bytes: u64,
        /// Watchpoint hits count only if `phys & watch_mask == watch_phys`.
        pub watch_mask: u64,
        pub watch_phys: u64,
        /// The latest hit on any CPU, and a lock for it. Per-CPU counts alone would lose the order of hits.
        pub last_hit: u64,
        /// Goes up when there is no room for an [`Unmap`] or a [`FoundMapping`].
        pub lost_unmaps: u64,
        /// The same for a [`HeapEvent`].
        pub lost_heap_events: u64,
        /// Each of the timer's samples sends a [`FoundMapping`] for each mapping that it uses.
        pub finds_mappings: u64,
        /// Where in its kernel stack a task's user registers are.
        pub user_registers: u64,
        /// The inode numbers of the cgroups to sample. Spare entries repeat the first.
        pub cgroup_ids: [u64; MAX_CGROUPS as usize],
        /// The processes that run a script, whose every sample needs its stack. See [`script_bit`].
        pub scripts: [u64; SCRIPT_WORDS],
        /// The kernel's pointers to the threads that were last sampled in its code, each at its tid modulo the length.
        pub tasks: [u64; RECENT_TASKS],
        /// The largest first.
        pub ram: [RamRange; ram::MAX_RANGES],
    }

    /// Written only by its own CPU, but for `hotplugs`.
    pub struct CpuState {
        /// Samples of the target that reached the program.
        pub taken: u64,
        /// Samples for which neither the table nor the ring had room.
        pub lost: u64,
        /// The table holds something.
        pub pending: u64,
        /// The sampler and the drain can each interrupt the other.
        pub busy: u64,
        /// The time that the timer's program has taken, and the part of that in stall probes.
        pub timer_ns: u64,
        pub stall_probe_ns: u64,
        /// Goes up as the CPU goes offline or comes online.
        pub hotplugs: u64,
        /// Its timer is off, since no target was running. The next that does must wake user space.
        pub is_resting: u64,
        /// The context switches that the hook has seen.
        pub switches: u64,
        /// The runs of the hooks that follow mappings, for any task.
        pub mapping_hook_runs: u64,
        /// How many more samples a PMU beside the timer may take.
        pub pmu_allowance: u64,
        /// The last `mmap` that was reported only for its address space: its pid and tables, and its time.
        pub last_mapper: [u64; 3],
        /// Where the kernel's variables for this CPU start, once a sample has needed them.
        pub variables: u64,
        /// When the next short stack is due, for a common access and for one whose callers matter most.
        pub stack_due_ns: [u64; 2],
        /// The time asleep that no stack stands for yet.
        pub unexplained_wait_ns: u64,
    }

    pub struct Key {
        pub phys: u64,
        pub virt: u64,
        /// Of the access, or where none is known, of the interrupt.
        pub ip: u64,
        /// Of the interrupt, where the access was the call that led to it. Else 0.
        pub callee_ip: u64,
        pub caller: u64,
        pub data_src: u64,
        pub pid: u32,
        pub tid: u32,
        pub window: u32,
        /// Which of its CPU's whole stacks goes with it, or 0.
        pub stack: u32,
        /// With `root_slot`, where the task's top table is. See [`Key::tables`].
        pub root_frame: u32,
        /// The frame of the interrupted code, where known. Another library may take its address within one window.
        pub code_frame: u32,
        pub cpu: u16,
        pub size: u8,
        pub op: u8,
        pub page_shift: u8,
        /// A [`Skip`] code, or 0 if the address is good. With both, the address is the access's successor's.
        pub skip: u8,
        /// One of [`origin`].
        pub origin: u8,
        pub root_slot: u8,
    }

    /// An entry of a CPU's table.
    pub struct Count {
        pub key: Key,
        pub first_ns: u64,
        pub probes: Probes,
        pub weight: u64,
        pub latency: u64,
        pub samples: u32,
        /// Samples, plus the times seen as a witness. 0 marks a free entry.
        pub times_seen: u32,
        /// Watchpoint hits that took the line from another CPU, which had used other bytes, or these.
        pub disjoint_handoffs: u32,
        pub overlapping_handoffs: u32,
    }

    /// A record in the ring that asks for a recipe, with what it takes to run the recipe on this sample.
    pub struct Miss {
        /// [`tag::MISS`].
        pub tag: u64,
        /// Its task and time. Its `samples` is 0 if the kernel has counted the sample itself.
        pub count: Count,
        pub ip: u64,
        pub phys: u64,
        /// The task's top table, through which the neighbouring code can be found.
        pub root: u64,
        /// Of the lines of code from [`crate::recipe_store::first_hashed_line`] on.
        pub line_hashes: [u64; HASHED_LINES],
        pub registers: [u64; FIRST_RESULT as usize],
        /// Of the address in each register.
        pub translations: [Translation; FIRST_RESULT as usize],
        /// The words of `stack` that could be read.
        pub first_stack_word: u32,
        pub stack_words: u32,
        pub stack: [u64; MISS_STACK_WORDS],
    }

    /// Memory that a system call takes from its address, of which perf has no record.
    pub struct Unmap {
        pub time_ns: u64,
        pub pid: u32,
        pub reserved: u32,
        /// As from [`Key::tables`].
        pub tables: u64,
        pub start: u64,
        pub bytes: u64,
        /// Where `mremap` puts it, with its new length and the call's flags. Else all 0.
        pub new_start: u64,
        pub new_bytes: u64,
        pub flags: u64,
    }

    /// The mapping in which a sample found one of its addresses. Its size tells it from an [`Unmap`].
    pub struct FoundMapping {
        pub time_ns: u64,
        pub pid: u32,
        /// The kernel's `dev_t`, or 0 if it has no file.
        pub device: u32,
        pub start: u64,
        pub end: u64,
        pub page_offset: u64,
        /// Its `vm_flags`.
        pub flags: u64,
        pub inode: u64,
        pub generation: u32,
        /// The end of the file's name.
        pub name_bytes: u32,
        pub name: [u64; 4],
    }

    /// A block that is about to be freed, or has just been allocated.
    pub struct HeapEvent {
        pub tag: u64,
        pub time_ns: u64,
        pub address: u64,
        pub pid: u32,
        /// [`Control::lost_heap_events`] at the time.
        pub losses: u32,
    }

    /// The user registers from which to unwind, and how many words of the stack could be read.
    pub struct StackTop {
        pub ip: u64,
        pub stack_pointer: u64,
        pub frame_pointer: u64,
        /// arm64's link register.
        pub link: u64,
        pub words: u64,
    }

    pub struct StackHead {
        pub tag: u64,
        pub key: Key,
        pub time_ns: u64,
        /// The time that a short stack stands for.
        pub weight: u64,
        pub top: StackTop,
        /// The first [`crate::arch::Arch::saved_words`] are the user code's `pt_regs`.
        pub registers: [u64; MAX_SAVED_WORDS],
    }

    /// With the state to which the allocator returns.
    pub struct Allocation {
        pub event: HeapEvent,
        pub bytes: u64,
        pub top: StackTop,
        pub stack: [u64; ALLOCATION_STACK_WORDS],
    }

    /// The arguments and results of the programs that user space runs on demand.
    pub struct Mailbox {
        pub pid: u64,
        /// The number of addresses to translate. Each is followed in `words` by room for its answer.
        pub addresses: u64,
        /// The task that the program ran for.
        pub task: u64,
        pub words: [u64; MAILBOX_WORDS],
    }
}

/// A translation's result in one word.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct Translation(pub u64);

impl Translation {
    const IS_RAM: u64 = 1 << 5;

    #[inline(always)]
    pub const fn found(leaf: Leaf) -> Self {
        Self(leaf.phys << 12 | (leaf.page_shift as u64) << 6 | (leaf.is_ram as u64 * Self::IS_RAM))
    }

    #[inline(always)]
    pub const fn failed(reason: Skip) -> Self {
        Self(reason as u64)
    }

    #[inline(always)]
    pub const fn phys(self) -> u64 {
        self.0 >> 12
    }

    #[inline(always)]
    pub const fn page_shift(self) -> u8 {
        (self.0 >> 6) as u8 & 63
    }

    /// A [`Skip`] code, or 0.
    #[inline(always)]
    pub const fn skip(self) -> u8 {
        self.0 as u8 & 31
    }

    /// False too if it failed.
    #[inline(always)]
    pub const fn is_ram(self) -> bool {
        self.0 & Self::IS_RAM != 0
    }
}

/// The bits of the pointer to a top table that a [`Key`] keeps. On arm64 that table can be as small as 16 bytes, and
/// several processes' then lie in one frame.
pub const TABLES_MASK: u64 = (1 << 44) - 16;

impl Key {
    /// The same for tasks with one address space, and for no others that live at once. 0 in kernel mode.
    #[inline(always)]
    pub fn tables(&self) -> u64 {
        u64::from(self.root_frame) << 12 | u64::from(self.root_slot) << 4
    }

    #[inline(always)]
    pub fn set_tables(&mut self, root: u64) {
        (self.root_frame, self.root_slot) = ((root >> 12) as u32, (root >> 4) as u8);
    }
}

/// A pid's word and mask in [`Control::scripts`]. Another pid with the same bit sends whole stacks, which
/// nobody reads, in place of its short ones.
#[inline(always)]
pub const fn script_bit(pid: u32) -> (usize, u64) {
    (pid as usize / 64 % SCRIPT_WORDS, 1 << (pid % 64))
}

/// The pointer that `tables` was cut from, which is into the direct map.
pub fn root_of(tables: u64, direct_map: u64) -> u64 {
    direct_map.wrapping_add(tables.wrapping_sub(direct_map) & TABLES_MASK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_keeps_top_tables_apart_within_one_frame() {
        for direct_map in [0xffef_ffff_c000_0000, 0xffff_903e_0000_0000] {
            for phys in [0x4201_8000, 0x4201_8010, 0x4201_8100, 0x4201_8ff0, 0xfff_ffff_fff0] {
                let mut key: Key = zerocopy::FromZeros::new_zeroed();
                key.set_tables(direct_map + phys);
                assert_eq!(key.tables(), (direct_map + phys) & TABLES_MASK);
                assert_eq!(root_of(key.tables(), direct_map), direct_map + phys);
            }
        }
    }
}
