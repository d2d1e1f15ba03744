//! Every map. User space sets the sizes that are 1 here.

use aya_ebpf::Global;
use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, CgroupArray, HashMap, PerCpuArray, RingBuf, StackTrace};
use physaddr_common::abi::{Config, Control, Count, CpuState, MOST_CGROUPS, Mailbox, TABLE_WAYS};
use physaddr_common::arch::Arch;

use crate::sample::Sample;

pub type Set = [Count; TABLE_WAYS];

#[unsafe(no_mangle)]
static CONFIG: Global<Config> = Global::new(zerocopy::transmute!([0u8; size_of::<Config>()]));

// User space maps these into its memory: a map system call would make the kernel drop samples on its CPU.
#[map]
static CONTROL: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static MAILBOX: Array<Mailbox> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static CPUS: Array<CpuState> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static RECIPES: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Each CPU owns a run of sets. In a plain array, another CPU can drain them once it is offline.
#[map]
static TABLE: Array<Set> = Array::with_max_entries(1, 0);
#[map]
static SAMPLE: PerCpuArray<Sample> = PerCpuArray::with_max_entries(1, 0);
#[map]
pub static RING: RingBuf = RingBuf::with_byte_size(1 << 16, 0);
#[map]
pub static TARGETS: HashMap<u32, u32> = HashMap::with_max_entries(1, 0);
#[map]
pub static CGROUP: CgroupArray = CgroupArray::with_max_entries(MOST_CGROUPS, 0);
#[map]
pub static STACKS: StackTrace = StackTrace::with_max_entries(1, 0);

/// One member of the configuration, read so that the compiler cannot take it for zero.
macro_rules! config {
    ($($member:ident).+) => {{
        let member = &$crate::maps::unloaded_config().$($member).+;
        // SAFETY: a reference is valid for reads.
        unsafe { core::ptr::read_volatile(member) }
    }};
}
pub(crate) use config;

#[inline(always)]
pub fn unloaded_config() -> &'static Config {
    // SAFETY: `Global` is a transparent wrapper, and it was initialised.
    unsafe { &*(&raw const CONFIG).cast() }
}

#[inline(always)]
pub fn enabled(flag: u32) -> bool {
    config!(flags) & flag != 0
}

#[inline(always)]
pub fn arch() -> Arch {
    Arch::from_code(config!(arch))
}

#[inline(always)]
fn borrow<T>(value: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: array values live as long as the program. Samplers never nest on a CPU, the drain takes
    // `CpuState::busy`, and the shared words of `Control` tolerate a lost update.
    value.map(|value| unsafe { &mut *value })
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
pub fn cpu_state(cpu: u32) -> Option<&'static mut CpuState> {
    borrow(CPUS.get_ptr_mut(cpu))
}

#[inline(always)]
pub fn table_set(index: u32) -> Option<&'static mut Set> {
    borrow(TABLE.get_ptr_mut(index))
}

#[inline(always)]
pub fn current_sample() -> Option<&'static mut Sample> {
    borrow(SAMPLE.get_ptr_mut(0))
}

#[inline(always)]
pub fn recipe_word(index: u32) -> Option<u64> {
    RECIPES.get(index).copied()
}
