//! Tells a file from the deleted one whose inode number it got.
//!
//! perf's records have the inode's generation, and `/proc` does not. So a file that `/proc` showed first keeps
//! generation 0, also in the records that prove to be of the same file.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::region::Region;
use crate::model::address::VirtAddr;

const MAX_INODES: usize = 16384;

/// A process, and an address at which it mapped the file.
pub type Holder = (u32, VirtAddr);

struct Latest {
    /// As the kernel gave it. Some file systems give 0 to all.
    recorded: u64,
    generation: u64,
    holder: Holder,
    name: Rc<[u8]>,
    /// When it was first seen.
    since_ns: u64,
    /// The last whole one, and when that was seen.
    path: Option<(Rc<[u8]>, u64)>,
}

#[derive(Default)]
pub struct Inodes {
    latest: FxHashMap<(u64, u64), Latest>,
    replacements: u64,
}

impl Inodes {
    /// The generation that all mappings of the region's file have. `still_maps` says whether a holder has its inode.
    pub fn generation(
        &mut self,
        pid: u32,
        region: &Region,
        time_ns: u64,
        still_maps: impl Fn(Holder) -> bool,
    ) -> u64 {
        // A System V id is not soon used again, and other namespaces have the same ids.
        if region.inode == 0 || region.is_system_v() {
            return 0;
        }
        if self.latest.len() >= MAX_INODES {
            // The others can be told again from their records.
            self.latest.retain(|_, latest| latest.generation == 0);
            if self.latest.len() > MAX_INODES / 2 {
                self.latest.clear();
            }
        }
        let (recorded, holder) = (region.generation, (pid, region.addresses.start));
        let fresh = |generation: u64| Latest {
            recorded,
            generation,
            holder,
            name: region.name.clone(),
            since_ns: time_ns,
            path: None,
        };
        let latest = self.latest.entry((region.device, region.inode)).or_insert_with(|| fresh(recorded));
        let is_held = still_maps(latest.holder);
        let is_same = match (latest.recorded, recorded) {
            (0, _) => (is_held && !region.lacks_path) || region.has_name(&latest.name),
            (known, _) => recorded == 0 || recorded == known,
        };
        if !is_same {
            self.replacements += 1;
            // The kernel's generations fit in 32 bits, so made-up ones start above that.
            *latest = fresh(if recorded == 0 { self.replacements << 32 } else { recorded });
        } else if !is_held {
            latest.holder = holder;
        }
        if !region.lacks_path {
            latest.path = Some((region.name.clone(), time_ns));
        }
        latest.recorded = latest.recorded.max(recorded);
        latest.generation
    }

    /// For a region that lacks it, once its generation has been asked for. A file can have a name that its path lacks, as
    /// through a bind mount. But if it was there both before and after the path was seen, its number was no other's then.
    pub fn path(&self, region: &Region, time_ns: u64) -> Option<Rc<[u8]>> {
        let latest = self.latest.get(&(region.device, region.inode))?;
        let (path, seen_ns) = latest.path.clone()?;
        (region.has_name(&path) || (latest.since_ns..=time_ns).contains(&seen_ns)).then_some(path)
    }
}
