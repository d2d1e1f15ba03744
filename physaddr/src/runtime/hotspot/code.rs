//! Finds what the code cache holds at an address.

use super::Vm;
use crate::runtime::live::Process;

const MAX_HEAPS: i32 = 8;
const FREE_SEGMENT: u8 = 0xff;
const MAX_HOPS: usize = 4096;

impl Vm<'_> {
    /// A compiled method, with the number of its compilation; or the name of the JVM's own code, with 0.
    pub fn code_at(&self, process: &dyn Process, address: u64) -> Option<(String, i32)> {
        let heaps = self.pointer(0, "CodeCache::_heaps")?;
        let length: i32 = self.field(heaps, "GrowableArrayBase::_len")?;
        let first = self.pointer(heaps, "GrowableArray<int>::_data")?;
        let blob = (0..length.min(MAX_HEAPS))
            .find_map(|index| self.blob_at(self.memory.pointer(first, index as u64 * 8)?, address))?;
        let name = self.pointer(blob, "CodeBlob::_name")?;
        let kind = self.memory.c_string(name).or_else(|| process.strings(vec![name]).pop())?;
        if !kind.ends_with("nmethod") {
            return (!kind.is_empty()).then_some((kind, 0));
        }
        let method = self.pointer(self.pointer(blob, "nmethod::_method")?, "Method::_constMethod")?;
        let pool = self.pointer(method, "ConstMethod::_constants")?;
        let class = self.class_name(self.pointer(pool, "ConstantPool::_pool_holder")?)?.replace('/', ".");
        let name_index: u16 = self.field(method, "ConstMethod::_name_index")?;
        let name = self.constant(pool, name_index.into())?;
        Some((format!("{class}.{name}"), self.field(blob, "nmethod::_compile_id")?))
    }

    /// A heap has a byte for each segment, which says how far back to go towards the start of its block.
    fn blob_at(&self, heap: u64, address: u64) -> Option<u64> {
        let bound = |space: &str, end: &str| self.pointer(heap.wrapping_add(self.get(space)?), end);
        let low = bound("CodeHeap::_memory", "VirtualSpace::_low")?;
        if !(low..bound("CodeHeap::_memory", "VirtualSpace::_high")?).contains(&address) {
            return None;
        }
        let map = bound("CodeHeap::_segmap", "VirtualSpace::_low")?;
        let shift: u32 = self.field(heap, "CodeHeap::_log2_segment_size")?;
        let mut segment = (address - low).checked_shr(shift)?;
        for _ in 0..MAX_HOPS {
            match self.memory.read::<u8>(map.wrapping_add(segment))? {
                0 => break,
                FREE_SEGMENT => return None,
                back => segment = segment.checked_sub(back.into())?,
            }
        }
        let block = low + (segment << shift);
        let header = block.wrapping_add(self.get("HeapBlock::_header")?);
        let is_used = self.field::<u8>(header, "HeapBlock::Header::_used")? == 1;
        let blob = block.wrapping_add(self.get("HeapBlock")?);
        (is_used && address.wrapping_sub(blob) < self.field::<u32>(blob, "CodeBlob::_size")?.into())
            .then_some(blob)
    }
}
