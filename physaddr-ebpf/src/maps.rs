//! Every map. Where a size depends on the machine or the run, user space sets it before loading.

use core::mem::offset_of;

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap, PerCpuArray, RingBuf};
use physaddr_common::abi::{
    CPU_BYTES, Control, Count, CpuState, Mailbox, Miss, TABLE_WAYS, UNMAP_RING_BYTES,
};
use physaddr_common::probe::{LINE_BYTES, Probe, SilentLine};
use physaddr_common::stall::{QUEUES, Queue};

use crate::helpers::current_cpu;
use crate::outbox::Outbox;
use crate::sample::Sample;
use crate::stall::Timing;

const SILENT_LINE_SLOTS: u32 = 251;

pub type Set = [Count; TABLE_WAYS];

/// In a plain array, since user space reads the state, and another CPU may drain the outbox.
#[repr(C, align(8))]
struct Cpu {
    state: CpuState,
    timing: Timing,
    sample: Sample,
    outbox: Outbox,
    miss: Miss,
    padding: [u8; CPU_BYTES - USED_CPU_BYTES],
}

const USED_CPU_BYTES: usize = size_of::<CpuState>()
    + size_of::<Timing>()
    + size_of::<Sample>()
    + size_of::<Outbox>()
    + size_of::<Miss>();

// User space maps these into its memory: a map system call would make the kernel drop samples on its CPU.
#[map]
static CONTROL: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static MAILBOX: Array<Mailbox> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static CPUS: Array<Cpu> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static RECIPES: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// The role of each task, by its id. An array's elements are whole words.
#[map]
static TARGETS: Array<[u8; 8]> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Each CPU owns a run of sets. In a plain array, another CPU can drain them once it is offline.
#[map]
static TABLE: Array<Set> = Array::with_max_entries(1, 0);

/// These two hold the target's data, so user space does not map them.
#[map]
static PROBES: PerCpuArray<Probe> = PerCpuArray::with_max_entries(1, 0);

#[map]
static SILENT_LINES: Array<SilentLine> = Array::with_max_entries(SILENT_LINE_SLOTS, 0);

#[map]
static STALL_QUEUES: Array<Queue> = Array::with_max_entries(QUEUES, 0);

/// The count of a wait that has just ended. It is too large for the stack, and a timer can interrupt the program that
/// fills it, so it is no part of the sample.
#[map]
static WAITS: PerCpuArray<Count> = PerCpuArray::with_max_entries(1, 0);
#[map]
pub static RING: RingBuf = RingBuf::with_byte_size(1 << 16, 0);

#[map]
pub static UNMAPS: RingBuf = RingBuf::with_byte_size(UNMAP_RING_BYTES, 0);

/// Each record is a resting CPU on which a target has begun to run. There is room for all that Linux can have.
#[map]
pub static ARRIVALS: RingBuf = RingBuf::with_byte_size(1 << 17, 0);

/// The calls of an allocator that have yet to return, by task and stack pointer. Each has the size that it asks for,
/// where `posix_memalign` will put its result, and its return address. A wait on a futex has its start and its address.
#[map]
pub static CALLS: LruHashMap<[u64; 2], [u64; 3]> = LruHashMap::with_max_entries(1, 0);

/// What lies `offset` bytes into a map's value.
#[inline(always)]
fn part_of<V, T>(value: Option<*mut V>, offset: usize) -> Option<&'static mut T> {
    let mut value = value?;
    // SAFETY: it changes nothing. It keeps the compiler from adding to the pointer before the test for null, which the
    // verifier of Linux 6.12 refuses.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(nostack)) };
    // SAFETY: array values live as long as the program. Neither samplers nor the runs of one hook nest on a CPU,
    // the drain takes `CpuState::busy`, and the shared words of `Control`, the roles and the queues tolerate a lost update.
    Some(unsafe { &mut *value.byte_add(offset).cast() })
}

#[inline(always)]
fn borrow<T>(value: Option<*mut T>) -> Option<&'static mut T> {
    part_of(value, 0)
}

#[inline(always)]
pub fn control() -> Option<&'static mut Control> {
    borrow(CONTROL.get_ptr_mut(0))
}

#[inline(always)]
pub fn mailbox() -> Option<&'static mut Mailbox> {
    borrow(MAILBOX.get_ptr_mut(0))
}

#[inline(always)]
fn part_of_cpu<T>(cpu: u32, offset: usize) -> Option<&'static mut T> {
    part_of(CPUS.get_ptr_mut(cpu), offset)
}

#[inline(always)]
pub fn cpu_state(cpu: u32) -> Option<&'static mut CpuState> {
    part_of_cpu(cpu, offset_of!(Cpu, state))
}

#[inline(always)]
pub fn outbox(cpu: u32) -> Option<&'static mut Outbox> {
    part_of_cpu(cpu, offset_of!(Cpu, outbox))
}

#[inline(always)]
pub fn table_set(index: u32) -> Option<&'static mut Set> {
    borrow(TABLE.get_ptr_mut(index))
}

#[inline(always)]
pub fn current_sample() -> Option<&'static mut Sample> {
    part_of_cpu(current_cpu(), offset_of!(Cpu, sample))
}

#[inline(always)]
pub fn current_miss() -> Option<&'static mut Miss> {
    part_of_cpu(current_cpu(), offset_of!(Cpu, miss))
}

#[inline(always)]
pub fn current_probe() -> Option<&'static mut Probe> {
    borrow(PROBES.get_ptr_mut(0))
}

#[inline(always)]
pub fn current_timing() -> Option<&'static mut Timing> {
    part_of_cpu(current_cpu(), offset_of!(Cpu, timing))
}

#[inline(always)]
pub fn stall_queue(tid: u32) -> Option<&'static mut Queue> {
    borrow(STALL_QUEUES.get_ptr_mut(tid % QUEUES))
}

#[inline(always)]
pub fn current_wait() -> Option<&'static mut Count> {
    borrow(WAITS.get_ptr_mut(0))
}

#[inline(always)]
pub fn silent_line(address: u64) -> Option<&'static mut SilentLine> {
    borrow(SILENT_LINES.get_ptr_mut((address / LINE_BYTES) as u32 % SILENT_LINE_SLOTS))
}

#[inline(always)]
pub fn role_of(id: u32) -> Option<&'static mut u8> {
    part_of(TARGETS.get_ptr_mut(id / 8), id as usize % 8)
}

#[inline(always)]
pub fn recipe_word(index: u32) -> Option<u64> {
    RECIPES.get(index).copied()
}
