//! Finds the direct map and the shape of the page tables, and checks the walk against the kernel's own.
//!
//! Nothing here reads at a guessed address. In a TDX or SEV-SNP guest, a read of a frame that nobody has used yet can
//! be fatal, and a read of a device can change it.

mod kernel_table;
mod marker;

use std::cell::Cell;
use std::mem::offset_of;

use anyhow::{Context, Result, anyhow, ensure};
use perf_event_open_sys::bindings::PERF_COUNT_SW_DUMMY;
use physaddr_common::abi::Control;
use physaddr_common::arch::Arch;
use physaddr_common::ram::{MAX_RANGES, RamRange};
use physaddr_common::walk::{Paging, format, walk};

use self::marker::{KernelCopy, Marker};
use super::events::software_attr;
use super::programs::Programs;
use crate::machine::{Root, btf, ram};
use crate::sys::perf::{Event, Scope};

/// The bits by which kernels may mark a page that is present but inaccessible.
const PROTECTED_BITS: [u64; 3] = [0, 3 << 58, 1 << 11];

/// The first event on a task waits for an RCU grace period. This gets that over with while there is other work.
pub fn prepare() {
    let _ = Event::open(software_attr(PERF_COUNT_SW_DUMMY), Scope::ThisThread, None);
}

pub fn calibrate(programs: &Programs) -> Result<()> {
    let ram = note_ram(programs);
    ensure!(!ram.is_empty(), "cannot tell which memory is RAM; mount /proc and /sys");
    let attempt = || Ok(try_calibrate(programs, &ram, &KernelCopy::observe()?, &Marker::place(1 << 51)?));
    // The kernel may move a marker's page at any moment, but hardly three times running.
    let mut outcome: Result<Result<()>> = attempt();
    for _ in 0..2 {
        if !matches!(outcome, Ok(Ok(()))) {
            outcome = attempt();
        }
    }
    outcome?.map_err(|cause| {
        anyhow!("the self-check failed ({cause}), so addresses would be wrong on this kernel; report it with the output of `physaddr doctor -vv`")
    })
}

/// Tells the programs which frames they may read.
pub fn note_ram(programs: &Programs) -> Vec<RamRange> {
    let ranges = ram::ranges(&Root::host());
    if !ranges.is_empty() {
        let mut padded = ranges.clone();
        padded.resize(MAX_RANGES, RamRange::default());
        programs.control.write(offset_of!(Control, ram), padded.as_slice());
    }
    ranges
}

fn try_calibrate(programs: &Programs, ram: &[RamRange], copy: &KernelCopy, high: &Marker) -> Result<()> {
    let offsets = &programs.offsets;
    let pointer = |object: u64, offset: u32| programs.peek::<u64>(object.wrapping_add(offset.into()));
    let task = programs.own_task().context("BPF programs do not run")?;
    let root = pointer(task, offsets.task_mm)
        .and_then(|mm| pointer(mm, offsets.mm_pgd))
        .context("kernel memory is unreadable")?;
    find_pid_namespace(programs, task).context("our own pid was not where BTF says")?;
    find_user_registers(programs, task, copy.stack_pointer)
        .context("our own registers were not on our kernel stack")?;
    let KernelCopy { phys: own_frame, value, .. } = *copy;
    let direct_map = (copy.direct_map)
        .filter(|direct_map| programs.peek(direct_map.wrapping_add(own_frame)) == Some(value))
        .context("the direct map was not found")?;

    let set_user = |paging: &Paging| programs.control.write(offset_of!(Control, user), paging);
    let set_kernel_root = |root: u64| programs.control.write(offset_of!(Control, kernel_root), &root);
    let is_reached = |paging: &Paging, address: u64, phys: u64| {
        set_user(paging);
        programs.walk_from(root, address).is_ok_and(|leaf| leaf.phys == phys)
    };
    // x86 has one top table for both halves.
    set_kernel_root(if crate::isa::host_arch() == Arch::X86_64 { root } else { 0 });
    let mut user = shapes(programs, ram, direct_map, root, high.page.address())
        .find(|paging| is_reached(paging, high.page.address(), high.phys))
        .context("no known page-table shape fits")?;

    // A second page, in another part of the tables, and inaccessible as NUMA balancing leaves pages.
    let Marker { mut page, phys } = Marker::place(0)?;
    let address = page.address();
    let reaches_second = |bits: &u64| is_reached(&Paging { protected_bits: *bits, ..user }, address, phys);
    ensure!(reaches_second(&0), "a second page translated wrongly");
    user.protected_bits =
        page.while_inaccessible(|| PROTECTED_BITS.into_iter().find(reaches_second))?.unwrap_or(0);
    set_user(&user);

    let (kernel, kernel_root) = match crate::isa::host_arch() {
        Arch::X86_64 => (user, root),
        // The table lies between the image's code and its data.
        Arch::Arm64 => (programs.init_task())
            .and_then(|init_task| kernel_table::find(programs, ram, &user, copy.ip..init_task, own_frame))
            .unwrap_or((user, 0)),
    };
    programs.control.write(offset_of!(Control, kernel), &kernel);
    set_kernel_root(kernel_root);
    let through_kernel = programs.walk_from(0, direct_map.wrapping_add(own_frame));
    ensure!(
        kernel_root == 0 || through_kernel.is_ok_and(|leaf| leaf.phys == own_frame),
        "a kernel address translated wrongly"
    );
    log::info!(
        "self-check passed: {}-bit addresses, {}K pages, direct map at {direct_map:#x}",
        user.virtual_bits,
        1 << (user.page_shift - 10)
    );
    Ok(())
}

fn find_pid_namespace(programs: &Programs, task: u64) -> Option<()> {
    let offsets = &programs.offsets;
    let pid: u64 = programs.peek(task.wrapping_add(offsets.task_thread_pid.into()))?;
    let level = u64::from(programs.peek::<u64>(pid.wrapping_add(offsets.pid_level.into()))? as u32);
    let [number, namespace]: [u64; 2] =
        programs.peek(pid.wrapping_add(u64::from(offsets.pid_numbers) + level * 16))?;
    programs.control.write(offset_of!(Control, pid_level), &[level, namespace]);
    (number as i32 == rustix::thread::gettid().as_raw_nonzero().get()).then_some(())
}

/// They lie at the top of the kernel stack, and say that this thread is in the call by which it peeks. The stack's size
/// is a power of two, and `stack_pointer` is from a shallow call on it.
fn find_user_registers(programs: &Programs, task: u64, stack_pointer: u64) -> Option<()> {
    /// x86 leaves room above them if it is built for FRED.
    const PADDINGS: [u64; 2] = [0, 16];
    const MAX_STACK_BYTES: u64 = 256 << 10;
    let (arch, bytes) = (crate::isa::host_arch(), btf::host_types().ok()?.registers_bytes);
    let stack: u64 = programs.peek(task.wrapping_add(programs.offsets.task_stack.into()))?;
    let depth = arch.untag(stack_pointer, u64::MAX).wrapping_sub(arch.untag(stack, u64::MAX));
    let size = depth.checked_next_power_of_two().filter(|size| *size <= MAX_STACK_BYTES)?;
    let is_ours = |offset: &u64| {
        let saved =
            |index: u32| programs.peek(stack.wrapping_add(offset + u64::from(index) * 8)).unwrap_or(0);
        i64::from(arch.system_call(saved)) == libc::SYS_bpf && arch.context(saved).user
    };
    let offset = PADDINGS
        .into_iter()
        .filter_map(|padding| size.checked_sub(padding + u64::from(bytes)))
        .find(is_ours)?;
    programs.control.write(offset_of!(Control, user_registers), &offset);
    Some(())
}

/// The shapes that our tables at `root` can have. They differ only in how they read a leaf, so a walk by any of them
/// stays within those tables. `high` is as high an address as the kernel would give us.
fn shapes(
    programs: &Programs,
    ram: &[RamRange],
    direct_map: u64,
    root: u64,
    high: u64,
) -> impl Iterator<Item = Paging> {
    let page_shift = rustix::param::page_size().ilog2();
    // The first stack is at the top of the addresses that a process gets without asking.
    let user_bits = high.max(rustix::param::linux_execfn().as_ptr() as u64).ilog2() + 1;
    // A wider format comes first, since the narrower also fits a marker that happens to be low.
    let (formats, virtual_bits): (&[u32], u32) = match (crate::isa::host_arch(), page_shift) {
        (Arch::X86_64, _) => (&[format::X86_64], if user_bits > 47 { 57 } else { 48 }),
        (Arch::Arm64, 16) => (&[format::ARM64_LPA], user_bits),
        (Arch::Arm64, _) => (&[format::ARM64_LPA2, format::ARM64], user_bits),
    };
    let plain = Paging { direct_map, format: formats[0], page_shift, virtual_bits, ..Paging::default() };
    let top_entry: Cell<u64> = Cell::new(0);
    let _ = walk(&plain, root, high, |address: u64| {
        top_entry.set(programs.peek(address)?);
        None
    });
    // The next table is in RAM, so any higher bit of its address marks encryption.
    let ram_end = ram.iter().map(|range| range.end()).max().unwrap_or(0).next_power_of_two();
    let encryption_bits = top_entry.get() & ((1 << 52) - 1) & !(ram_end - 1);
    formats.iter().map(move |&format| Paging { format, encryption_bits, ..plain })
}
