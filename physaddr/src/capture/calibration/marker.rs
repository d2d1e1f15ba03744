//! Pages of physaddr's own, and what the kernel says of them when they fault.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, anyhow};
use perf_event_open_sys::bindings as perf;
use physaddr_common::arch::{Arch, is_kernel};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::param::page_size;
use zerocopy::FromBytes;

use crate::capture::events::{buffer_for, describe_failure, software_attr};
use crate::sys::memory::SharedWords;
use crate::sys::perf::{Event, Scope};
use crate::tasks::records::Record;

/// The direct map's offset is a multiple of this on both architectures.
const DIRECT_MAP_ALIGN: u64 = 512 << 20;

/// A page, and the frame in which perf saw it.
pub struct Marker {
    pub page: SharedWords,
    pub phys: u64,
}

/// What the kernel had in its registers while it copied from a page of ours.
pub struct KernelCopy {
    /// The page's frame, and its first word, which is random.
    pub phys: u64,
    pub value: u64,
    _file: File,
    /// `None` unless exactly one offset takes the frame to a register's page.
    pub direct_map: Option<u64>,
    pub stack_pointer: u64,
    pub ip: u64,
}

struct Fault {
    phys: u64,
    /// In perf's order.
    registers: Vec<u64>,
}

/// perf's mask of the general registers, and the place among them of the stack pointer, which the instruction's follows.
fn perf_registers() -> (u64, usize) {
    match crate::isa::host_arch() {
        Arch::X86_64 => (0xff_01ff, 7),
        Arch::Arm64 => ((1 << 33) - 1, 31),
    }
}

/// The fault that `touch` takes at `address`.
fn observe_fault(address: u64, touch: impl FnOnce() -> io::Result<()>) -> Result<Fault> {
    let mut attr = software_attr(perf::PERF_COUNT_SW_PAGE_FAULTS_MIN);
    (attr.sample_period, attr.sample_regs_intr) = (1, perf_registers().0);
    attr.sample_type =
        (perf::PERF_SAMPLE_ADDR | perf::PERF_SAMPLE_REGS_INTR | perf::PERF_SAMPLE_PHYS_ADDR).into();
    let event = Event::open(attr, Scope::ThisThread, None)
        .map_err(|error| describe_failure("a page-fault event", &error))?;
    let mut buffer = buffer_for(event, 16 << 10)?;
    buffer.event.enable()?;
    touch()?;
    buffer.event.disable()?;
    let fault = |record: Record<'_>| {
        let words: Vec<u64> =
            record.body.chunks(8).filter_map(|word| u64::read_from_bytes(word).ok()).collect();
        match words[..] {
            [virt, _abi, ref registers @ .., phys]
                if virt == address && phys != 0 && registers.len() > perf_registers().1 + 1 =>
            {
                Some(Fault { phys, registers: registers.to_vec() })
            }
            _ => None,
        }
    };
    Record::all(&buffer.take()).find_map(fault).context("perf gave no physical address")
}

impl Marker {
    /// With a `hint` past the usual limit, the page is as high as the tables reach, which shows their width.
    pub fn place(hint: usize) -> Result<Self> {
        let page = SharedWords::anonymous(hint, page_size())?;
        let write = || {
            page.write(0, &1u64);
            Ok(())
        };
        Ok(Self { phys: observe_fault(page.address(), write)?.phys, page })
    }
}

impl KernelCopy {
    /// `read` copies from a file's page through the direct map. If its destination is untouched, that copy faults, and
    /// perf reports the registers. One of them is the kernel's own pointer to the page.
    pub fn observe() -> Result<Self> {
        let file = File::from(memfd_create("marker", MemfdFlags::CLOEXEC)?);
        let value = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
        (file.write_all_at(&value.to_ne_bytes(), 0))
            .map_err(|error| anyhow!("cannot write to a file in memory ({error}); raise `ulimit -f`"))?;
        let page = SharedWords::of(&file, 8)?;
        // Older kernels retry the fault of a write to a shared page, and then count it as major.
        let read = || {
            std::hint::black_box(page.read::<u64>(0));
            Ok(())
        };
        let phys = observe_fault(page.address(), read)?.phys;
        let mut untouched = memmap2::MmapMut::map_anon(page_size())?;
        let Fault { registers, .. } =
            observe_fault(untouched.as_ptr() as u64, || file.read_exact_at(&mut untouched[..8], 0))?;
        let (_, stack_pointer) = perf_registers();
        Ok(Self {
            direct_map: sole_offset(&registers, phys),
            stack_pointer: registers[stack_pointer],
            ip: registers[stack_pointer + 1],
            phys,
            value,
            _file: file,
        })
    }
}

fn sole_offset(registers: &[u64], phys: u64) -> Option<u64> {
    let pointers = registers.iter().map(|word| crate::isa::host_arch().untag(*word, u64::MAX));
    let mut offsets = (pointers.filter(|pointer| is_kernel(*pointer)))
        .map(|pointer| (pointer & !0xfff).wrapping_sub(phys))
        .filter(|offset| offset.is_multiple_of(DIRECT_MAP_ALIGN));
    offsets.next().filter(|first| offsets.all(|other| other == *first))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_direct_map_is_never_a_guess() {
        let (base, phys) = (0xffff_9a40_0000_0000, 0x1_2345_6000);
        let others = [0, phys, 0x7f00_0000_0000 + phys, base + 0x7000, u64::MAX];
        let with = |more: &[u64]| sole_offset(&[&others, more].concat(), phys);
        assert_eq!(with(&[base + phys + 8, base + phys]), Some(base));
        assert_eq!([with(&[]), with(&[base + phys, base + phys + (1 << 30)])], [None, None]);
    }
}
