//! Gives each sample its thread, mapping and site, and defines those for the chunk that carries it.

mod catalog;

use std::rc::Rc;
use std::sync::Arc;

use physaddr_common::abi::Op;
use rustc_hash::FxHashMap;

pub use self::catalog::{Catalog, KernelPart};
use super::binaries::{Binaries, Stop};
use crate::model::address::VirtAddr;
use crate::model::chunk::{Allocator, Chunk, Mapping, MappingId, Process, ProcessId, SiteId, ThreadId};
use crate::model::event::op_from_code;
use crate::tasks::region::Region;
use crate::tasks::spaces::{Forgotten, Spaces};

/// Of all processes together. Past it they are retired, and defined anew as they are met.
const MAX_MAPPINGS: usize = 12_000;

/// Where and when a sample was taken, in the kernel's terms.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub ip: Option<VirtAddr>,
    /// The data address.
    pub virt: Option<VirtAddr>,
    pub callers: &'a [VirtAddr],
}

/// What has been defined for one address space.
#[derive(Default)]
struct Defined {
    process: Option<Process>,
    threads: FxHashMap<u32, (ThreadId, Arc<str>)>,
    /// By the generation, and by the region's address in our memory, which holding the region keeps unique.
    regions: FxHashMap<(u64, usize), (Rc<Region>, MappingId)>,
    mappings: FxHashMap<Mapping, MappingId>,
    sites: FxHashMap<(VirtAddr, Option<VirtAddr>), SiteId>,
    code_changed_ns: u64,
    allocator: Option<Allocator>,
    /// When the code that was searched for the allocator had last changed.
    allocator_searched_ns: Option<u64>,
}

pub struct Attributor {
    pub spaces: Spaces,
    pub catalog: Catalog,
    defined: FxHashMap<ProcessId, Defined>,
}

impl Attributor {
    pub fn new(binaries: Binaries) -> Self {
        Self { spaces: Spaces::default(), catalog: Catalog::new(binaries), defined: FxHashMap::default() }
    }

    pub fn attribute(&mut self, context: Context<'_>) -> (ThreadId, SiteId, MappingId) {
        let space = self.spaces.at(context.pid, context.time_ns);
        space.sampled_ns = space.sampled_ns.max(context.time_ns);
        let defined = self.defined.entry(space.id).or_default();
        let thread = self.catalog.thread(space, defined, context.tid);
        let site = context.ip.map(|ip| self.catalog.site(space, defined, ip, context));
        let mapping = context.virt.map(|virt| self.catalog.mapping(space, defined, virt, context.time_ns));
        (thread, site.unwrap_or_default(), mapping.unwrap_or_default())
    }

    /// The instruction that set off a watchpoint, and its kind of access, from the address at which it trapped.
    pub fn trapped_access(&mut self, pid: u32, ip: VirtAddr, time_ns: u64) -> Option<(VirtAddr, Op)> {
        let location = self.catalog.locate(self.spaces.at(pid, time_ns), ip, time_ns)?;
        let access = self.catalog.binaries.sole_access(location, Stop::Watchpoint)?;
        Some((ip - (location.address - access.instruction), op_from_code(access.op)))
    }

    /// A chunk with the definitions made since the last. No later sample is from before `time_ns`.
    pub fn take_chunk(&mut self, time_ns: u64) -> Chunk {
        let retired = &mut self.catalog.chunk.retired;
        for forgotten in self.spaces.forget_before(time_ns) {
            match forgotten {
                Forgotten::Thread(process, tid) => {
                    let thread =
                        self.defined.get_mut(&process).and_then(|defined| defined.threads.remove(&tid));
                    retired.threads.extend(thread.map(|(id, _)| id));
                }
                Forgotten::Space(process) => {
                    let Some(defined) = self.defined.remove(&process) else { continue };
                    retired.processes.push(process);
                    retired.threads.extend(defined.threads.into_values().map(|(id, _)| id));
                    retired.mappings.extend(defined.mappings.into_values());
                }
            }
        }
        let sizes = self.defined.values().map(|defined| defined.mappings.len().max(defined.regions.len()));
        if sizes.sum::<usize>() > MAX_MAPPINGS {
            for defined in self.defined.values_mut() {
                retired.mappings.extend(std::mem::take(&mut defined.mappings).into_values());
                defined.regions = FxHashMap::default();
            }
        }
        let binaries = std::mem::take(&mut self.catalog.binaries.undefined);
        Chunk { binaries, ..std::mem::take(&mut self.catalog.chunk) }
    }

    /// Later chunks stand alone, for a new profile. This keeps an endless run's memory flat.
    pub fn restart(&mut self) {
        self.defined.clear();
        self.catalog.clear();
    }
}
