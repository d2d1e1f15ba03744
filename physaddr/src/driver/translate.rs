//! One-off questions about a live process: where an address is, and which address a symbol has.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use physaddr_common::skip::Skip;
use serde::Serialize;

use crate::analysis::backing::Backing;
use crate::analysis::backing::backing;
use crate::capture::programs::Programs;
use crate::capture::targets::processes_of;
use crate::machine::Root;
use crate::model::address::{PageSize, PhysAddr, VirtAddr};
use crate::model::chunk::BackingKind;
use crate::model::facts::{AddressSpace, MemoryKind};
use crate::sources::attribute::Attributor;
use crate::sources::binaries::{Binaries, Origin};
use crate::symbols::Namer;
use crate::sys::target_files::FileRoot;
use crate::tasks::procfs;

#[derive(Serialize)]
pub struct Translations {
    pub schema: u32,
    pub address_space: AddressSpace,
    pub rows: Vec<Translation>,
}

#[derive(Serialize)]
pub struct Translation {
    pub virt: VirtAddr,
    pub phys: Option<PhysAddr>,
    pub page_size: Option<PageSize>,
    pub node: Option<u16>,
    pub memory: Option<MemoryKind>,
    pub tier: Option<u16>,
    pub backing: Option<Backing>,
    pub reason: Option<&'static str>,
}

fn snapshot(pid: u32, debug_dirs: &[PathBuf]) -> Result<Attributor> {
    let reading = procfs::regions(pid, procfs::Wanted::ALL).map_err(|error| {
        anyhow!("cannot read the mappings of process {pid} ({}); that needs CAP_SYS_PTRACE", error.kind())
    })?;
    let mut attributor = Attributor::new(Binaries::new(Origin::Live, debug_dirs));
    let space = attributor.spaces.latest(pid);
    space.root = FileRoot::at(format!("/proc/{pid}/root")).ok().map(Into::into);
    attributor.spaces.reconcile(pid, reading, 0);
    Ok(attributor)
}

pub fn translate(id: u32, addresses: &[VirtAddr]) -> Result<Translations> {
    let pid = processes_of(&[id])?[0];
    let answers = Programs::without_sampling()?
        .walk_process(pid, &addresses.iter().map(|address| address.0).collect::<Vec<u64>>())?;
    let mut known = snapshot(pid, &[]).inspect_err(|error| super::say(&format!("warning: {error}"))).ok();
    let machine = Root::host().facts();
    let describe = |(virt, answer): (&VirtAddr, Result<physaddr_common::walk::Leaf, Skip>)| {
        let untagged = VirtAddr(crate::isa::host_arch().untag(virt.0, u64::MAX));
        let mapping = known.as_mut().map(|known| {
            let space = known.spaces.latest(pid);
            let placed = space.maps.region_at(untagged, u64::MAX)?;
            Some(known.catalog.describe(space, &placed.region, untagged, u64::MAX))
        });
        let is_unmapped = matches!(mapping, Some(None)) || untagged.is_kernel();
        let kernel = Backing { kind: BackingKind::Kernel, path: None, inode: None, offset: None };
        let in_kernel = (untagged.is_kernel() && answer.is_ok()).then_some(kernel);
        let phys = answer.ok().map(|leaf| PhysAddr(leaf.phys));
        let node = phys.and_then(|phys| machine.node_of(phys));
        Translation {
            virt: *virt,
            phys,
            page_size: answer.ok().and_then(|leaf| PageSize::from_shift(leaf.page_shift as u8)),
            node,
            memory: phys.and_then(|phys| machine.memory_of(phys)),
            tier: machine.tier_of(node),
            backing: mapping.flatten().and_then(|mapping| backing(&mapping, untagged)).or(in_kernel),
            reason: answer.err().map(|reason| {
                if reason == Skip::NotPresent && is_unmapped { "unmapped" } else { reason.name() }
            }),
        }
    };
    let rows = addresses.iter().zip(answers).map(describe).collect();

    Ok(Translations { schema: crate::report::SCHEMA, address_space: machine.address_space(), rows })
}

/// The start and size of each symbol with this name, in every binary of the process.
pub fn find_symbol(id: u32, name: &str, debug_dirs: &[PathBuf]) -> Result<BTreeSet<(VirtAddr, u64)>> {
    let pid = processes_of(&[id])?[0];
    let mut known = snapshot(pid, debug_dirs)?;
    let mut namer = Namer::new(debug_dirs);
    let (space, binaries) = (&*known.spaces.latest(pid), &mut known.catalog.binaries);
    let mut found = BTreeSet::new();
    for placed in space.maps.code().filter(|placed| placed.region.has_file()) {
        let opened = binaries.of_region(space, placed);
        let Some(bias) = opened.bias(placed) else { continue };
        let symbols = namer.find(opened.id, opened.files.clone(), name);
        found.extend(symbols.into_iter().map(|range| (range.start + bias, range.end - range.start)));
    }
    Ok(found)
}
