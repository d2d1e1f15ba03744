//! Finds the direct map and the shape of the page tables, and checks the walk against the kernel's own.
//!
//! perf gives the physical address of a page of ours that holds a marker. The direct map is where that
//! marker shows, and the tables have the shape with which the walk reaches that page.

use std::mem::offset_of;

use anyhow::{Context, Result, anyhow};
use perf_event_open_sys::bindings as perf;
use physaddr_common::abi::Control;
use physaddr_common::arch::Arch;
use physaddr_common::walk::{Paging, format, walk};

use super::events::{buffer_for, describe_failure, software_attr};
use super::programs::Programs;
use crate::machine::btf;
use crate::sys::memory::SharedWords;
use crate::sys::perf::{Event, Scope};
use crate::tasks::records::Record;

/// The direct map's offset is a multiple of this on both architectures.
const DIRECT_MAP_ALIGN: u64 = 512 << 20;
/// Far enough for 128 TiB of physical address space on either side.
const MAX_STEPS: u64 = 1 << 18;
/// The bits by which kernels may mark a page that is present but inaccessible.
const PROTECTED_BITS: [u64; 3] = [0, 3 << 58, 1 << 11];

struct Marker {
    page: SharedWords,
    phys: u64,
    value: u64,
}

impl Marker {
    /// With a `hint` past the usual limit, the page is as high as the tables reach, which shows their width.
    fn place(hint: usize) -> Result<Self> {
        let page = SharedWords::anonymous(hint, rustix::param::page_size())?;
        let mut attr = software_attr(perf::PERF_COUNT_SW_PAGE_FAULTS_MIN);
        attr.sample_period = 1;
        attr.sample_type = (perf::PERF_SAMPLE_ADDR | perf::PERF_SAMPLE_PHYS_ADDR).into();
        let event = Event::open(attr, Scope::ThisThread, None)
            .map_err(|error| describe_failure("a page-fault event", &error))?;
        let mut buffer = buffer_for(event, 0)?;
        let value = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), page.address());
        buffer.event.enable()?;
        page.write(0, &value);
        buffer.event.disable()?;
        let records = buffer.take();
        let mut samples =
            Record::all(&records).filter_map(|record| zerocopy::FromBytes::read_from_bytes(record.body).ok());
        let [_, phys] = samples
            .find(|[virt, phys]: &[u64; 2]| *virt == page.address() && *phys != 0)
            .context("perf gave no physical address")?;
        Ok(Self { page, phys, value })
    }

    fn is_reached(&self, programs: &Programs, root: u64) -> bool {
        programs.walk_from(root, self.page.address()).is_ok_and(|leaf| leaf.phys == self.phys)
    }
}

pub fn calibrate(programs: &Programs) -> Result<()> {
    // The kernel may move a marker's page at any moment, but hardly three times running.
    let mut outcome = try_calibrate(programs, &Marker::place(1 << 51)?);
    for _ in 0..2 {
        outcome = outcome.or_else(|_| try_calibrate(programs, &Marker::place(1 << 51)?));
    }
    outcome.map_err(|cause| {
        anyhow!("the self-check failed ({cause}), so addresses would be wrong on this kernel; report it with the output of `physaddr doctor -vv`")
    })
}

fn try_calibrate(programs: &Programs, marker: &Marker) -> Result<()> {
    let offsets = &programs.offsets;
    let pointer = |object: u64, offset: u32| programs.peek::<u64>(object.wrapping_add(offset.into()));
    let task = programs.own_task().context("BPF programs do not run")?;
    let root = pointer(task, offsets.task_mm)
        .and_then(|mm| pointer(mm, offsets.mm_pgd))
        .context("kernel memory is unreadable")?;
    find_pid_namespace(programs, task).context("our own pid was not where BTF says")?;

    find_user_registers(programs, task).context("our own registers were not on our kernel stack")?;
    let direct_map = find_direct_map(programs, marker, root).context("the direct map was not found")?;
    let set_user = |paging: &Paging| programs.control.write(offset_of!(Control, user), paging);
    let fits = |paging: &Paging| {
        set_user(paging);
        marker.is_reached(programs, root)
    };
    let mut user = shapes(direct_map).find(fits).context("no known page-table shape fits")?;

    // A second page, in another part of the tables, and inaccessible as NUMA balancing leaves pages.
    let Marker { mut page, phys, .. } = Marker::place(0)?;
    let address = page.address();
    let reaches_second = |protected_bits: &u64| {
        set_user(&Paging { protected_bits: *protected_bits, ..user });
        programs.walk_from(root, address).is_ok_and(|leaf| leaf.phys == phys)
    };
    anyhow::ensure!(reaches_second(&0), "a second page translated wrongly");
    user.protected_bits =
        page.while_inaccessible(|| PROTECTED_BITS.into_iter().find(reaches_second))?.unwrap_or(0);
    set_user(&user);

    let (kernel, kernel_root) = match crate::isa::host_arch() {
        Arch::X86_64 => (user, root),
        Arch::Arm64 => find_kernel_table(programs, &user, marker).unwrap_or((user, 0)),
    };
    programs.control.write(offset_of!(Control, kernel), &kernel);
    programs.control.write(offset_of!(Control, kernel_root), &kernel_root);
    let through_kernel = programs.walk_from(0, direct_map.wrapping_add(marker.phys));
    anyhow::ensure!(
        kernel_root == 0 || through_kernel.is_ok_and(|leaf| leaf.phys == marker.phys),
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

/// They lie at the top of the kernel stack, and say that this thread is in the call by which it peeks.
fn find_user_registers(programs: &Programs, task: u64) -> Option<()> {
    const STACK_BYTES: [u64; 4] = [16 << 10, 32 << 10, 64 << 10, 128 << 10];
    /// x86 leaves room above them if it is built for FRED.
    const PADDINGS: [u64; 2] = [0, 16];
    let stack: u64 = programs.peek(task.wrapping_add(programs.offsets.task_stack.into()))?;
    let (arch, bytes) = (crate::isa::host_arch(), btf::host_types().ok()?.registers_bytes);
    let is_ours = |offset: &u64| {
        let saved =
            |index: u32| programs.peek(stack.wrapping_add(offset + u64::from(index) * 8)).unwrap_or(0);
        i64::from(arch.system_call(saved)) == libc::SYS_bpf && arch.context(saved).user
    };
    let tops = STACK_BYTES.into_iter().flat_map(|size| PADDINGS.map(|padding| size - padding));
    let offset = tops.filter_map(|top| top.checked_sub(bytes.into())).find(is_ours)?;
    programs.control.write(offset_of!(Control, user_registers), &offset);
    Some(())
}

/// Our top table lies in the direct map, so the marker is at most the span of memory away from it.
fn find_direct_map(programs: &Programs, marker: &Marker, root: u64) -> Option<u64> {
    let guess = root.wrapping_sub(marker.phys) & !(DIRECT_MAP_ALIGN - 1);
    let distances = (0..MAX_STEPS)
        .flat_map(|step| [(step + 1) * DIRECT_MAP_ALIGN, (step * DIRECT_MAP_ALIGN).wrapping_neg()]);
    let mut candidates = distances.map(|distance| guess.wrapping_add(distance));
    // A copy of the marker, on our stack say, would have to lie at the same offset in an aligned 512M.
    candidates.find(|candidate| programs.peek(candidate.wrapping_add(marker.phys)) == Some(marker.value))
}

fn shapes(direct_map: u64) -> impl Iterator<Item = Paging> {
    let page_shift = rustix::param::page_size().ilog2();
    // A wider format comes first, since the narrower also fits a marker that happens to be low.
    let (formats, widths): (&[u32], &[u32]) = match (crate::isa::host_arch(), page_shift) {
        (Arch::X86_64, _) => (&[format::X86_64], &[48, 57]),
        (Arch::Arm64, 16) => (&[format::ARM64_LPA], &[42, 48, 52]),
        (Arch::Arm64, 14) => (&[format::ARM64_LPA2, format::ARM64], &[36, 47, 48, 52]),
        (Arch::Arm64, _) => (&[format::ARM64_LPA2, format::ARM64], &[39, 48, 52]),
    };
    let encryption = [0].into_iter().chain((32..52).rev().map(|bit| 1 << bit));
    encryption.flat_map(move |encryption_bits| {
        formats.iter().flat_map(move |&format| {
            widths.iter().map(move |&virtual_bits| Paging {
                direct_map,
                encryption_bits,
                format,
                page_shift,
                virtual_bits,
                ..Paging::default()
            })
        })
    })
}

/// arm64 keeps the kernel's top table in its image, a little below `init_task`, and exports no pointer to it.
fn find_kernel_table(programs: &Programs, user: &Paging, marker: &Marker) -> Option<(Paging, u64)> {
    let init_task = programs.init_task()?;
    let page_size = 1u64 << user.page_shift;
    let target = user.direct_map.wrapping_add(marker.phys);
    let widths = [user.virtual_bits, 52, 48];
    (0..(64 << 20) / page_size)
        .map(|pages| (init_task & !(page_size - 1)).wrapping_sub(pages * page_size))
        .find_map(|root| {
            // Most candidates are garbage. Following it outside the direct map could read a device.
            let is_safe = |address: u64| {
                address.wrapping_sub(root) < page_size
                    || address.abs_diff(target) < 1 << (user.virtual_bits - 2).min(42)
            };
            let read = |address: u64| is_safe(address).then(|| programs.peek(address)).flatten();
            let mut candidates = widths.iter().map(|&virtual_bits| Paging { virtual_bits, ..*user });
            Some((
                candidates.find(|paging| {
                    walk(paging, root, target, read).is_ok_and(|leaf| leaf.phys == marker.phys)
                })?,
                root,
            ))
        })
}
