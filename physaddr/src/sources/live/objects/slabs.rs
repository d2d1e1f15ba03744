//! Finds the kernel's slab object at an address, and the pipes among those.

use crate::machine::btf::{PipeOffsets, SlabOffsets};
use crate::model::address::PhysAddr;
use crate::runtime::live::Memory;

/// No slab has more pages.
const MAX_SLAB_PAGES: u64 = 1024;
const MAX_DESCRIPTORS: u32 = 4096;

pub struct Slabs {
    offsets: SlabOffsets,
    page_size: u64,
    direct_map: u64,
    /// Where the `struct page` of frame 0 would be.
    pub pages: u64,
    /// The cache that all caches come from, by which one is told from whatever else a page's word may hold.
    cache_of_caches: u64,
}

pub struct SlabObject {
    pub cache: String,
    /// Other kinds of object of this size are in the cache too.
    pub is_merged: bool,
    pub size: u64,
    pub offset: u64,
}

impl Slabs {
    /// A task's kernel stack lists its own `struct page`s. `stack` is where that of `task` starts.
    pub fn find(
        memory: &dyn Memory,
        offsets: SlabOffsets,
        direct_map: u64,
        task: u64,
        stack: PhysAddr,
    ) -> Option<Self> {
        let page_size = rustix::param::page_size() as u64;
        let page = memory
            .pointer(memory.pointer(memory.pointer(task, offsets.stack_area)?, offsets.area_pages)?, 0)?;
        let pages = page.wrapping_sub(stack.0 / page_size * offsets.page_bytes);
        let mut slabs = Self { offsets, page_size, direct_map, pages, cache_of_caches: 0 };
        slabs.cache_of_caches = slabs.slab_at(memory, slabs.slab_at(memory, task)?.0)?.0;
        (memory.c_string(memory.pointer(slabs.cache_of_caches, offsets.cache_name)?)? == "kmem_cache")
            .then_some(slabs)
    }

    /// The cache, if the page is a slab's, and the offset in the slab.
    fn slab_at(&self, memory: &dyn Memory, address: u64) -> Option<(u64, u64)> {
        let (offsets, phys) = (&self.offsets, address.wrapping_sub(self.direct_map));
        let page = self.pages.wrapping_add((phys / self.page_size).wrapping_mul(offsets.page_bytes));
        let link: u64 = memory.read(page.wrapping_add(offsets.page_head))?;
        // A tail page has its head's address plus one, or in newer kernels a mask that gives it.
        let heads = if link & 1 == 0 { [page; 2] } else { [link - 1, page & link] };
        let head =
            heads.into_iter().find(|head| page.wrapping_sub(*head) < MAX_SLAB_PAGES * offsets.page_bytes)?;
        let offset = page.wrapping_sub(head) / offsets.page_bytes * self.page_size + phys % self.page_size;
        Some((memory.pointer(head, offsets.slab_cache)?, offset))
    }

    /// `address` is in the direct map.
    pub fn object_at(&self, memory: &dyn Memory, address: u64) -> Option<SlabObject> {
        let (cache, offset) = self.slab_at(memory, address)?;
        self.slab_at(memory, cache).filter(|(its_cache, _)| *its_cache == self.cache_of_caches)?;
        let number = |offset: u64| memory.read::<i32>(cache.wrapping_add(offset));
        let size = u64::try_from(number(self.offsets.cache_stride)?).ok()?;
        Some(SlabObject {
            cache: memory.c_string(memory.pointer(cache, self.offsets.cache_name)?)?,
            is_merged: number(self.offsets.cache_users)? > 1,
            size,
            offset: offset.checked_rem(size)?.checked_sub(number(self.offsets.cache_left_pad)? as u64)?,
        })
    }
}

/// The addresses of the pipes that the task has open. They come from a cache of a general size.
pub fn pipes_of(memory: &dyn Memory, offsets: &PipeOffsets, task: u64) -> Option<Vec<u64>> {
    let table = memory.pointer(memory.pointer(task, offsets.task_files)?, offsets.files_table)?;
    let length = memory.read::<u32>(table.wrapping_add(offsets.table_length))?;
    let files = memory.pointer(table, offsets.table_files)?;
    let pipe_of = |descriptor: u32| {
        let inode = memory.pointer(memory.pointer(files, u64::from(descriptor) * 8)?, offsets.file_inode)?;
        let mode = u32::from(memory.read::<u16>(inode.wrapping_add(offsets.inode_mode))?);
        if mode & libc::S_IFMT == libc::S_IFIFO { memory.pointer(inode, offsets.inode_pipe) } else { None }
    };
    Some((0..length.min(MAX_DESCRIPTORS)).filter_map(pipe_of).collect())
}
