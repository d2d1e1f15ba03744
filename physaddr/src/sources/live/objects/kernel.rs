//! Says in which part of the kernel's memory an address lies, and in which object.

use physaddr_common::abi::{Count, Key};
use rustc_hash::FxHashMap;

use super::memory::Snapshot;
use super::slabs::{self, SlabObject, Slabs};
use crate::capture::programs::Programs;
use crate::machine::Root;
use crate::machine::btf::{self, KernelTypes};
use crate::model::address::{PhysAddr, VirtAddr};
use crate::model::event::Access;
use crate::model::object::{KernelObject, Object};
use crate::runtime::live::Memory;
use crate::sources::attribute::{Attributor, KernelPart};
use crate::sys::credit::Credit;

/// On both architectures, the kernel's other fixed areas lie above vmalloc's.
const MAX_VMALLOC_END: u64 = 0xffff_fc00_0000_0000;

pub struct Kernel {
    types: KernelTypes,
    direct_map: u64,
    /// The image is in one piece, so its addresses all lie this far from their frames.
    image_offset: u64,
    slabs: Option<Slabs>,
    cpus: Vec<u32>,
}

impl Kernel {
    pub fn find(programs: &Programs) -> Option<Self> {
        let (types, task) = (btf::host_types().ok()?, programs.own_task()?);
        let memory: &dyn Memory = &Snapshot::of_kernel(programs);
        let direct_map = programs.direct_map();
        let phys_of = |address: u64| Some(programs.walk_from(0, address).ok()?.phys);
        let init_task = programs.init_task()?;
        let stack = PhysAddr(phys_of(memory.pointer(task, types.offsets.task_stack.into())?)?);
        let slabs = types.slabs.and_then(|offsets| Slabs::find(memory, offsets, direct_map, task, stack));
        log::info!("the kernel's slab caches {} be read", if slabs.is_some() { "can" } else { "cannot" });
        let image_offset = init_task.wrapping_sub(phys_of(init_task)?);
        Some(Self { types, direct_map, image_offset, slabs, cpus: Root::host().present_cpus() })
    }

    fn part_of(&self, virt: VirtAddr, phys: PhysAddr) -> KernelPart {
        match virt.0.wrapping_sub(phys.0) {
            offset if offset == self.direct_map => KernelPart::DirectMap,
            offset if offset == self.image_offset => KernelPart::Image,
            _ if self.slabs.as_ref().is_some_and(|slabs| virt.0 < slabs.pages.min(MAX_VMALLOC_END)) => {
                KernelPart::Vmalloc
            }
            _ => KernelPart::Other,
        }
    }

    pub fn describe(
        &mut self,
        accesses: &mut [(&Count, &mut Access)],
        attributor: &mut Attributor,
        programs: &Programs,
        credit: &mut Credit,
    ) {
        let starts = self.cpus.iter().map(|cpu| programs.cpu_state(*cpu).variables);
        let variables: Vec<u64> = starts.filter(|start| *start != 0).collect();
        let mut times_seen = FxHashMap::<VirtAddr, u32>::default();
        for (count, access) in accesses.iter() {
            *times_seen.entry(access.virt).or_default() += count.times_seen;
        }
        let mut pipes = FxHashMap::<u32, Vec<u64>>::default();
        for (count, access) in accesses {
            let (virt, part) = (access.virt, self.part_of(access.virt, access.phys.unwrap_or_default()));
            access.mapping = attributor.catalog.kernel_mapping(part);
            let mut offsets = variables.iter().map(|start| virt.0.wrapping_sub(*start));
            let object = if let Some(offset) = offsets.find(|offset| *offset < self.types.per_cpu_bytes) {
                Some(KernelObject::PerCpu { offset })
            } else if part == KernelPart::Image {
                Some(KernelObject::Global(virt))
            } else if part == KernelPart::DirectMap && times_seen[&virt] > 1 {
                // The slab is read a window after the sample, so only data that is in steady use is looked up.
                credit.spend(|| self.slab_object(virt.0, &count.key, &mut pipes, programs)).flatten()
            } else {
                None
            };
            if let Some(object) = object {
                access.object = attributor.catalog.object(Object::Kernel(object), None);
            }
        }
    }

    fn slab_object(
        &self,
        address: u64,
        key: &Key,
        pipes: &mut FxHashMap<u32, Vec<u64>>,
        programs: &Programs,
    ) -> Option<KernelObject> {
        let SlabObject { cache, is_merged, size, offset } =
            self.slabs.as_ref()?.object_at(&Snapshot::of_kernel(programs), address)?;
        if !cache.starts_with("kmalloc") {
            return (!is_merged).then(|| KernelObject::Slab { cache: cache.into(), size, offset });
        }
        // A pipe is one whoever has it open, so another thread's pointer gives no wrong name.
        let read = || {
            let task: u64 = programs.recent_task(key.tid);
            slabs::pipes_of(&Snapshot::of_kernel(programs), self.types.pipes.as_ref()?, task)
        };
        let pipes = pipes.entry(key.pid).or_insert_with(|| read().unwrap_or_default());
        pipes.contains(&(address - offset)).then_some(KernelObject::Pipe { offset })
    }
}
