//! Finds the object around an address, by looking back for its header.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::classes::{Class, Shape};
use super::{HEADER, Vm};
use crate::model::data_name::{DataName, Step};
use crate::model::layout::{Layout, LayoutId};

/// The first word of a header is the lock and the hash, and the class follows it.
const CLASS_OFFSET: u64 = 8;
const MAX_SCAN_BYTES: u64 = 32 << 10;
/// G1 starts a large array at the start of a region, and no region is smaller.
const REGION_BYTES: u64 = 1 << 20;
const MAX_REGIONS: u64 = 2048;
/// These move objects only in pauses that they count. Before Java 22, G1 also frees regions in its remark pause, which
/// it does not count. Those were unreachable at a counted one, so no later sample of the program is in them.
const PAUSING_COLLECTORS: [&str; 4] =
    ["-XX:UseSerialGC", "-XX:UseParallelGC", "-XX:UseG1GC", "-XX:UseEpsilonGC"];

/// The Java heap between two collections. It must be read anew after each.
pub struct Heap {
    addresses: Range<u64>,
    /// The base and the shift of compressed class pointers.
    narrow_classes: Option<(u64, u32)>,
    reference_bytes: u64,
    has_biased_locks: bool,
    classes: FxHashMap<u64, Rc<Class>>,
    /// Those that were found by their region.
    large_arrays: Vec<Found>,
    /// Those that its names may refer to.
    pub layouts: FxHashMap<LayoutId, Arc<Layout>>,
}

#[derive(Clone)]
struct Found {
    addresses: Range<u64>,
    class: Rc<Class>,
}

impl Vm<'_> {
    /// How many collections there have been. `None` during one, and where objects move at any time.
    pub fn collections(&self) -> Option<u32> {
        let heap = self.pointer(0, "Universe::_collectedHeap")?;
        let is_collecting: bool = self.field::<u8>(heap, "CollectedHeap::_is_stw_gc_active")? != 0;
        if is_collecting || !PAUSING_COLLECTORS.iter().any(|collector| self.is_set(collector)) {
            return None;
        }
        self.field(heap, "CollectedHeap::_total_collections")
    }
}

impl Heap {
    pub fn read(vm: Vm<'_>) -> Option<Self> {
        // A compact header has its class in 22 bits, and two small `int`s often look like one.
        if vm.is_set("-XX:UseCompactObjectHeaders") {
            return None;
        }
        let heap = vm.pointer(0, "Universe::_collectedHeap")?;
        let reserved = heap.wrapping_add(vm.get("CollectedHeap::_reserved")?);
        let start = vm.pointer(reserved, "MemRegion::_start")?;
        let words: u64 = vm.field(reserved, "MemRegion::_word_size")?;
        let narrow =
            (vm.field(0, "CompressedKlassPointers::_base")?, vm.field(0, "CompressedKlassPointers::_shift")?);
        Some(Self {
            addresses: start..start.checked_add(words.checked_mul(8)?)?,
            narrow_classes: vm.is_set("-XX:UseCompressedClassPointers").then_some(narrow),
            reference_bytes: if vm.is_set("-XX:UseCompressedOops") { 4 } else { 8 },
            has_biased_locks: vm.is_set("-XX:UseBiasedLocking"),
            classes: FxHashMap::default(),
            large_arrays: Vec::new(),
            layouts: FxHashMap::default(),
        })
    }

    fn class(&mut self, vm: Vm<'_>, class: u64) -> Option<Rc<Class>> {
        if let Some(known) = self.classes.get(&class) {
            return Some(known.clone());
        }
        let read = Rc::new(Class::read(vm, class, self.reference_bytes)?);
        self.layouts.extend(read.layouts.iter().cloned());
        Some(self.classes.entry(class).or_insert(read).clone())
    }

    fn length_offset(&self) -> u64 {
        CLASS_OFFSET + if self.narrow_classes.is_some() { 4 } else { 8 }
    }

    /// Whether the word could start a header. `markWord.hpp` has the formats.
    fn is_mark(&self, vm: Vm<'_>, mark: u64) -> bool {
        let hash_end_bit: u32 = if vm.tables.version >= 24 { 42 } else { 39 };
        let has_only_hash_and_age: bool = mark >> hash_end_bit == 0;
        // To a lock record, a monitor or a thread, none of which is in the heap.
        let is_pointer: bool = !has_only_hash_and_age && mark >> 56 == 0 && !self.addresses.contains(&mark);
        match mark & 7 {
            0b001 => has_only_hash_and_age,
            0b101 => self.has_biased_locks && (mark >> 10 == 0 || is_pointer),
            // A lightweight lock only clears the lowest bit. With no hash and no age that leaves 0, which is too common.
            0b000 => is_pointer || (vm.tables.version >= 21 && has_only_hash_and_age && mark != 0),
            0b010 => is_pointer,
            _ => false,
        }
    }

    /// The object that starts at `start`, if one does.
    fn object_from(&mut self, vm: Vm<'_>, start: u64) -> Option<Found> {
        let [mark, word]: [u64; 2] = vm.memory.read(start)?;
        if !self.is_mark(vm, mark) || word as u32 == 0 {
            return None;
        }
        let widen = |(base, shift): (u64, u32)| base.wrapping_add(u64::from(word as u32).wrapping_shl(shift));
        let class = self.class(vm, self.narrow_classes.map_or(word, widen))?;
        let number = |offset: u64| vm.memory.read::<u32>(start + offset).map(u64::from);
        let bytes = match class.shape {
            Shape::Instance { bytes } => bytes,
            Shape::Mirror => number(vm.field::<u32>(0, "java_lang_Class::_oop_size_offset")?.into())? * 8,
            Shape::Array { header_bytes, element_shift } => {
                header_bytes + (number(self.length_offset())? << element_shift)
            }
        };
        Some(Found { addresses: start..start.saturating_add(bytes), class })
    }

    fn object_around(&mut self, vm: Vm<'_>, address: u64) -> Option<Found> {
        let holds = |found: &Found| found.addresses.contains(&address);
        if let Some(known) = self.large_arrays.iter().find(|found| holds(found)) {
            return Some(known.clone());
        }
        let lowest = self.addresses.start;
        let back_by = |step: u64, steps: u64| {
            (0..steps).map_while(move |count| {
                (address / step * step).checked_sub(count * step).filter(|start| *start >= lowest)
            })
        };
        if let Some(near) = back_by(8, MAX_SCAN_BYTES / 8).find_map(|start| self.object_from(vm, start)) {
            return Some(near).filter(holds);
        }
        let large =
            back_by(REGION_BYTES, MAX_REGIONS).find_map(|start| self.object_from(vm, start)).filter(holds)?;
        self.large_arrays.push(large.clone());
        Some(large)
    }

    pub fn name(&mut self, vm: Vm<'_>, address: u64) -> Option<DataName> {
        if !self.addresses.contains(&address) {
            return self.name_in_class(vm, address);
        }
        let Found { addresses, class } = self.object_around(vm, address)?;
        let offset = address - addresses.start;
        let brackets = if matches!(class.shape, Shape::Array { .. }) { "[]" } else { "" };
        let field =
            |name: &str| DataName::new(class.name.clone() + brackets).then([Step::Field(name.into())]);
        match class.shape {
            _ if offset < self.length_offset() => Some(field(HEADER)),
            Shape::Array { header_bytes, .. } if offset < header_bytes => Some(field("length")),
            Shape::Array { .. } => Some(DataName::new(&*class.name).then([Step::Index(None)])),
            Shape::Instance { .. } => class.field_at(offset, false),
            Shape::Mirror => class
                .field_at(offset, false)
                .or_else(|| self.class(vm, Class::of_mirror(vm, addresses.start)?)?.field_at(offset, true)),
        }
    }

    /// The JVM's own record of a class, where it caches the interface that was last tested for.
    fn name_in_class(&mut self, vm: Vm<'_>, address: u64) -> Option<DataName> {
        let mut offsets = (address % 8..vm.get("Klass")?.min(1024)).step_by(8);
        let (class, offset) =
            offsets.find_map(|offset| Some((self.class(vm, address.checked_sub(offset)?)?, offset)))?;
        let brackets = if matches!(class.shape, Shape::Array { .. }) { "[]" } else { "" };
        let field = Step::Field(vm.field_at("Klass", offset)?.into());
        Some(DataName::new(format!("Klass<{}{brackets}>", class.name)).then([field]))
    }
}
