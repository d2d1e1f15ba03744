//! Go's own function and line table, `.gopclntab`, which survives stripping (Go 1.18 and later).

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::Elf;
use crate::model::address::VirtAddr;
use crate::model::names::Frame;

const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];
const SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
/// Where `moduledata` has the start of the code.
const TEXT_WORD: usize = 22;
const MAX_FUNCTIONS: usize = 4 << 20;
const MAX_VALUE_TABLE_BYTES: usize = 1 << 20;

pub struct Table {
    bytes: Bytes,
    /// The length of the shortest instruction.
    quantum: u64,
    text: u64,
    function_count: usize,
    // The offsets of the table's parts.
    names: usize,
    units: usize,
    files: usize,
    values: usize,
    functions: usize,
    /// Go 1.20 added a word to each function's record, and reshaped the inline tree.
    is_since_1_20: bool,
    /// The data that functions' records point into, where it was found.
    function_data: Option<Bytes>,
}

/// The first words of the runtime's `moduledata`, which starts with the addresses of the table and of its `names`.
fn module_words(elf: &Elf, names: usize) -> Option<[u64; 48]> {
    let table: u64 = SECTIONS.iter().find_map(|name| elf.section_address(name))?;
    // Go 1.26 gave it a section of its own.
    let (_, data) = elf.section(".go.module").or_else(|| elf.section(".noptrdata"))?;
    let words: &[[u8; 8]] = data.as_chunks().0;
    let first: [[u8; 8]; 2] = [table, table.wrapping_add(names as u64)].map(u64::to_le_bytes);
    let start: usize = words.windows(2).position(|pair| pair == first)?;
    Some(words[start..].first_chunk()?.map(u64::from_le_bytes))
}

impl Table {
    pub fn read(elf: &Elf) -> Option<Self> {
        let (_, bytes) = SECTIONS.iter().find_map(|name| elf.section(name))?;
        let header: [u64; 9] = zerocopy::FromBytes::read_from_prefix(&bytes).ok()?.0;
        if !MAGICS.contains(&(header[0] as u32)) || header[0] >> 56 != 8 {
            return None;
        }
        let [_, function_count, _, _, names, units, files, values, functions] =
            header.map(|word| word as u32 as usize);
        // Go 1.26 keeps the start of the code in `moduledata` alone, and in a position-independent binary the loader
        // may fill it in. It is not the start of `.text` if C code comes first.
        let in_module = || Some(module_words(elf, names)?[TEXT_WORD]);
        let symbol = || elf.symbols().named("runtime.text").map(|address| address.0);
        let only_go = || elf.section_address(".text").filter(|_| elf.section_address(".eh_frame").is_none());
        let text =
            Some(header[3]).filter(|text| *text != 0).or_else(in_module).or_else(symbol).or_else(only_go)?;
        let function_count = function_count.min(bytes.len() / 8).min(MAX_FUNCTIONS);
        let is_since_1_20 = header[0] as u32 == MAGICS[1];
        Some(Self {
            is_since_1_20,
            function_data: None,
            quantum: header[0] >> 48 & 0xff,
            bytes,
            text,
            function_count,
            names,
            units,
            files,
            values,
            functions,
        })
    }

    /// With the inline trees, which only names need. The runtime's `moduledata` says where those are.
    pub fn with_inlining(self, elf: &Elf) -> Self {
        Self { function_data: self.find_function_data(elf), ..self }
    }

    fn find_function_data(&self, elf: &Elf) -> Option<Bytes> {
        let words: [u64; 48] = module_words(elf, self.names)?;
        // Its place varies. From Go 1.26 on the data is the last part of the table, and the table's end follows it.
        let table = words[0]..words[0].saturating_add(self.bytes.len() as u64);
        let in_table =
            words[TEXT_WORD..].windows(2).find(|pair| table.contains(&pair[0]) && pair[1] == table.end);
        let address =
            VirtAddr(in_table.map_or(words[if self.is_since_1_20 { 40 } else { 38 }], |pair| pair[0]));
        Some(elf.bytes.slice_ref(elf.bytes_at(address)?))
    }

    fn number(&self, offset: usize) -> Option<usize> {
        Some(u32::from_le_bytes(*self.bytes.get(offset..)?.first_chunk()?) as usize)
    }

    fn string(&self, offset: usize) -> Option<Arc<str>> {
        let rest = self.bytes.get(offset..)?;
        let text = rest[..rest.len().min(1024)].split(|byte| *byte == 0).next()?;
        Some(String::from_utf8_lossy(text).into())
    }

    fn start(&self, index: usize) -> Option<VirtAddr> {
        self.text.checked_add(self.number(self.functions + index * 8)? as u64).map(VirtAddr)
    }

    pub fn ranges(&self) -> Vec<Range<VirtAddr>> {
        (0..self.function_count).map_while(|index| Some(self.start(index)?..self.start(index + 1)?)).collect()
    }

    /// The start of the function, and the frames, innermost first. They have no `code` yet.
    pub fn frames_at(&self, address: VirtAddr) -> Option<(VirtAddr, Vec<Frame>)> {
        const MAX_INLINED: usize = 64;
        let (start, record) = self.record_at(address)?;
        let frame = |function: Arc<str>, offset: Option<u64>| {
            let (file, source_line) = offset.and_then(|at| self.source_at(record, at)).unzip();
            Frame { function: Some(function), file, source_line, ..Frame::default() }
        };
        let (mut frames, mut offset) = (Vec::new(), Some(address - start));
        while let Some(at) = offset
            && let Some(index) = self.inline_index(record, at)
        {
            // The file and the line are the inlined function's, and must not go beside the name of its caller.
            let call = if frames.len() < MAX_INLINED { self.inlined_call(record, index) } else { None };
            offset = call.as_ref().map(|(_, called_at)| *called_at);
            frames.extend(call.map(|(function, _)| frame(function, Some(at))));
        }
        let function = self.number(record + 4).and_then(|name| self.string(self.names + name));
        frames.extend(function.map(|function| frame(function, offset)));
        Some((start, frames))
    }

    /// Where the record's offsets of value tables start. Those of its data follow them.
    fn value_tables(&self, record: usize) -> usize {
        record + if self.is_since_1_20 { 44 } else { 40 }
    }

    fn inline_index(&self, record: usize, offset: u64) -> Option<usize> {
        const INLINE_INDICES: usize = 2;
        let table = self
            .number(self.value_tables(record) + INLINE_INDICES * 4)
            .filter(|_| self.number(record + 28) > Some(INLINE_INDICES))?;
        Some(self.value_at(table, offset)? as usize)
    }

    /// The function's name, and the offset of an instruction that has the call's file and line.
    fn inlined_call(&self, record: usize, index: usize) -> Option<(Arc<str>, u64)> {
        const INLINE_TREE: usize = 3;
        let tree = self.number(self.value_tables(record) + (self.number(record + 28)? + INLINE_TREE) * 4)?;
        let (entry_bytes, name_offset) = if self.is_since_1_20 { (16, 4) } else { (20, 12) };
        let entry = self.function_data.as_ref()?.get(tree + index * entry_bytes + name_offset..)?;
        let [name, called_at]: [u32; 2] = zerocopy::FromBytes::read_from_prefix(entry).ok()?.0;
        // Another version's `moduledata` would lead elsewhere, and hardly to the start of a name.
        let name = Some(self.names + name as usize)
            .filter(|name| *name < self.units && self.bytes.get(name.wrapping_sub(1)) == Some(&0))?;
        Some((self.string(name)?, called_at.into()))
    }

    fn source_at(&self, record: usize, offset: u64) -> Option<(Arc<str>, u32)> {
        let file = self.value_at(self.number(record + 20)?, offset)? as usize;
        let name = self.number(self.units + (self.number(record + 32)? + file) * 4)?;
        Some((self.string(self.files + name)?, self.value_at(self.number(record + 24)?, offset)?))
    }

    /// The start of the function, and the offset of its record.
    fn record_at(&self, address: VirtAddr) -> Option<(VirtAddr, usize)> {
        let (mut low, mut high) = (0, self.function_count);
        while high - low > 1 {
            let middle = low.midpoint(high);
            (low, high) = if self.start(middle)? <= address { (middle, high) } else { (low, middle) };
        }
        let (start, record) = (self.start(low)?, self.functions + self.number(self.functions + low * 8 + 4)?);
        (start..self.start(low + 1)?).contains(&address).then_some((start, record))
    }

    /// A table is pairs of varints: a zigzag change of value, and the length of code that has it.
    fn value_at(&self, table: usize, code_offset: u64) -> Option<u32> {
        let rest = self.bytes.get(self.values + table..).filter(|_| table != 0)?;
        let mut pairs =
            gimli::EndianSlice::new(&rest[..rest.len().min(MAX_VALUE_TABLE_BYTES)], gimli::LittleEndian);
        let (mut value, mut end) = (-1i64, 0u64);
        loop {
            let change =
                gimli::leb128::read::unsigned(&mut pairs).ok().filter(|change| *change != 0 || end == 0)?;
            value = value.wrapping_add((change >> 1) as i64 ^ -((change & 1) as i64));
            end =
                end.checked_add(gimli::leb128::read::unsigned(&mut pairs).ok()?.checked_mul(self.quantum)?)?;
            if code_offset < end {
                return value.try_into().ok();
            }
        }
    }
}
