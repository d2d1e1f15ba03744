//! Where functions start and end, and where each keeps its return address. `.eh_frame` survives `strip`.

use std::ops::Range;

use bytes::Bytes;
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, FrameDescriptionEntry, LittleEndian, Operation, RegisterRule,
    UnwindContext, UnwindSection,
};

use serde::{Deserialize, Serialize};

use super::{Elf, landing_pads};
use crate::isa::Register;
use crate::isa::flow::{Entry, Listing, Part};
use crate::model::address::VirtAddr;

const MAX_FUNCTION_BYTES: u64 = 1 << 20;
const MAX_COLD_PART_BYTES: u64 = 128 << 10;
const MAX_RELATED_FUNCTIONS: usize = 64;
const MAX_UNWIND_ENTRIES: usize = 4 << 20;
const MAX_UNWIND_ENTRY_BYTES: usize = 1 << 20;
/// A common entry is parsed again for each function that uses it.
const MAX_COMMON_ENTRY_BYTES: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    pub start: VirtAddr,
    pub end: VirtAddr,
    /// Its entry's offset in `.eh_frame`.
    unwind_entry: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReturnAddress {
    InRegister(Register),
    Saved(Register, i64),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct UnwindRow {
    pub start: u64,
    pub end: u64,
    /// Their sum is the canonical frame address.
    pub frame_register: Register,
    pub frame_offset: i64,
    pub return_address: Option<ReturnAddress>,
    /// Where the caller's frame pointer is, from the canonical frame address, unless it is still in its register.
    pub saved_frame_pointer: Option<i64>,
}

/// How to find the caller of some code, where more than frame pointers says so.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Unwinding {
    Row(UnwindRow),
    /// The function has aligned its stack, as for vectors. It keeps a frame pointer, and the canonical frame address at
    /// this offset from that.
    Realigned(i64),
    /// Its table has an expression of another kind.
    Unknown,
}

impl UnwindRow {
    /// `rows` are in order.
    pub fn at(rows: &[Self], address: u64) -> Option<&Self> {
        rows.get(rows.partition_point(|row| row.end <= address)).filter(|row| row.start <= address)
    }
}

#[derive(Default)]
pub(super) struct Table {
    /// In order, with no overlaps.
    functions: Vec<Function>,
    eh_frame: Bytes,
    bases: BaseAddresses,
}

type Slice<'a> = gimli::EndianSlice<'a, LittleEndian>;

impl Table {
    fn entry<'a>(
        &self,
        section: &EhFrame<Slice<'a>>,
        function: &Function,
    ) -> Option<FrameDescriptionEntry<Slice<'a>>> {
        section
            .fde_from_offset(&self.bases, (function.unwind_entry? as usize).into(), EhFrame::cie_from_offset)
            .ok()
    }

    fn read(elf: &Elf) -> Self {
        let (address, eh_frame) = elf.section(".eh_frame").unwrap_or_default();
        let bases = BaseAddresses::default().set_eh_frame(address);
        let section = EhFrame::new(&eh_frame, LittleEndian);
        let mut functions = Vec::new();
        let short_common_entry = |section: &_, bases: &_, offset: gimli::EhFrameOffset| {
            let length =
                eh_frame.get(offset.0..).and_then(<[u8]>::first_chunk).copied().map(u32::from_le_bytes);
            match length {
                Some(..=MAX_COMMON_ENTRY_BYTES) => EhFrame::cie_from_offset(section, bases, offset),
                _ => Err(gimli::Error::NotCiePointer(offset.0 as u64)),
            }
        };
        for entry in section.entries(&bases).map_while(Result::ok).take(MAX_UNWIND_ENTRIES) {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(short_common_entry)
                // A signal trampoline's entry starts a byte early.
                && !entry.is_signal_trampoline()
            {
                functions.push(Function {
                    start: VirtAddr(entry.initial_address()),
                    end: VirtAddr(entry.end_address()),
                    unwind_entry: entry
                        .offset()
                        .try_into()
                        .ok()
                        .filter(|_| entry.entry_len() <= MAX_UNWIND_ENTRY_BYTES),
                });
            }
        }
        let go = super::go::Table::read(elf).map(|table| table.ranges()).unwrap_or_default();
        for Range { start, end } in go {
            functions.push(Function { start, end, unwind_entry: None });
        }
        functions.retain(|function| function.start < function.end);
        functions
            .sort_unstable_by_key(|function| (function.start, function.unwind_entry.unwrap_or(u32::MAX)));
        functions.dedup_by(|later, earlier| later.start < earlier.end);
        Self { functions, eh_frame, bases }
    }
}

impl Elf {
    fn function_table(&self) -> &Table {
        self.functions.get_or_init(|| Table::read(self))
    }

    pub fn functions_within(&self, addresses: Range<VirtAddr>) -> &[Function] {
        let all = &self.function_table().functions;
        let rest = &all[all.partition_point(|function| function.end <= addresses.start)..];
        &rest[..rest.partition_point(|function| function.start < addresses.end)]
    }

    pub fn function_at(&self, address: VirtAddr) -> Option<&Function> {
        self.functions_within(address..address.saturating_add(1)).first()
    }

    fn code_of(&self, function: &Function, longest: u64) -> Option<Part> {
        let length = Some(function.end - function.start).filter(|length| *length <= longest)?;
        let code = self.bytes_at(function.start)?.get(..length as usize)?;
        Some(Part { address: function.start.0, bytes: self.bytes.slice_ref(code) })
    }

    /// The function alone. A jump into it from elsewhere is an unknown entry.
    pub fn listing(&self, function: &Function) -> Option<Listing> {
        let mut listing = Listing::of_functions(self.isa, vec![self.code_of(function, MAX_FUNCTION_BYTES)?]);
        for (_, targets) in self.jumping_into(function, &listing) {
            targets.into_iter().for_each(|target| listing.add_entry(target, Entry::Unknown));
        }
        Some(self.with_entries(listing, function))
    }

    /// The function with the code that jumps into it: a compiler's cold part, or a neighbour in assembly.
    pub fn listing_with_related(&self, function: &Function) -> Option<Listing> {
        let own = self.code_of(function, MAX_FUNCTION_BYTES)?;
        let mut listing = Listing::of_functions(self.isa, vec![own.clone()]);
        let related = self.jumping_into(function, &listing);
        if !related.is_empty() {
            let parts = related.into_iter().map(|(part, _)| part).chain([own]);
            listing = Listing::of_functions(self.isa, parts.collect());
        }
        Some(self.with_entries(listing, function))
    }

    fn with_entries(&self, mut listing: Listing, function: &Function) -> Listing {
        listing.find_cases(|address| self.bytes_at(VirtAddr(address)));
        let table = self.exception_table(function);
        for offset in table.and_then(landing_pads::offsets).unwrap_or_default() {
            listing.add_entry((function.start + offset).0, Entry::LandingPad);
        }
        if self.is_duffs_device(function, &listing) {
            let addresses: Vec<u64> = listing.outlines.iter().map(|outline| outline.address).collect();
            addresses.into_iter().for_each(|address| listing.add_entry(address, Entry::Called));
        }
        listing
    }

    fn exception_table(&self, function: &Function) -> Option<&[u8]> {
        let table: &Table = self.function_table();
        let entry = table.entry(&EhFrame::new(&table.eh_frame, LittleEndian), function)?;
        self.bytes_at(VirtAddr(entry.lsda()?.direct().ok().filter(|address| *address != 0)?))
    }

    /// Go clears and copies a value by calling into the middle of an unrolled loop.
    fn is_duffs_device(&self, function: &Function, listing: &Listing) -> bool {
        const MIN_INSTRUCTIONS: usize = 64;
        let name = || super::go::Table::read(self)?.frames_at(function.start)?.1.pop()?.function;
        function.unwind_entry.is_none()
            && listing.targets.is_empty()
            && listing.outlines.len() >= MIN_INSTRUCTIONS
            && name().is_some_and(|name| name.starts_with("runtime.duff"))
    }

    /// Each function that jumps into the middle of this one, with those targets.
    fn jumping_into(&self, function: &Function, listing: &Listing) -> Vec<(Part, Vec<u64>)> {
        const NEIGHBOURHOOD_BYTES: u64 = 256;
        let inside = function.start.0 + 1..function.end.0;
        let outward = listing.targets.keys().filter(|target| !inside.contains(target));
        let mut related: Vec<&Function> =
            outward.filter_map(|target| self.function_at(VirtAddr(*target))).collect();
        let first = VirtAddr(function.start.0.saturating_sub(NEIGHBOURHOOD_BYTES));
        related.extend(self.functions_within(first..function.end.saturating_add(NEIGHBOURHOOD_BYTES)));
        related.sort_unstable_by_key(|other| other.start);
        related.dedup();
        related.retain(|other| *other != function);
        let jumps_of = |other: &Function| {
            let part = self.code_of(other, MAX_COLD_PART_BYTES)?;
            let outlines = self.isa.outline(&part.bytes, part.address);
            let targets = outlines.iter().filter_map(|outline| outline.flow.jump_target());
            let targets: Vec<u64> = targets.filter(|target| inside.contains(target)).collect();
            (!targets.is_empty()).then_some((part, targets))
        };
        related.into_iter().take(MAX_RELATED_FUNCTIONS).filter_map(jumps_of).collect()
    }

    pub fn unwind_rows(&self, function: &Function) -> Vec<UnwindRow> {
        let mut rows = Vec::new();
        self.read_rows(function, &mut rows);
        rows
    }

    /// `None` where only frame pointers can tell.
    pub fn unwinding_at(&self, address: VirtAddr) -> Option<Unwinding> {
        let Some(function) = self.function_at(address) else {
            return self.frameless_row_at(address).map(Unwinding::Row);
        };
        match UnwindRow::at(&self.unwind_rows(function), address.0) {
            Some(row) => Some(Unwinding::Row(*row)),
            None if function.unwind_entry.is_none() => None,
            None => {
                Some(self.realigned_slot(function, address).map_or(Unwinding::Unknown, Unwinding::Realigned))
            }
        }
    }

    fn realigned_slot(&self, function: &Function, address: VirtAddr) -> Option<i64> {
        let (table, convention) = (self.function_table(), self.isa.convention());
        let section = EhFrame::new(&table.eh_frame, LittleEndian);
        let entry = table.entry(&section, function)?;
        let mut context = UnwindContext::new();
        let state = entry.unwind_info_for_address(&section, &table.bases, &mut context, address.0).ok()?;
        let CfaRule::Expression(expression) = state.cfa() else { return None };
        let operations = expression.get(&section).ok()?.operations(entry.cie().encoding());
        match operations.map_while(Result::ok).take(3).collect::<Vec<_>>()[..] {
            [Operation::RegisterOffset { register, offset, .. }, Operation::Deref { .. }] => {
                (convention.dwarf_registers.get(usize::from(register.0)) == Some(&convention.frame_pointer))
                    .then_some(offset)
            }
            _ => None,
        }
    }

    fn read_rows(&self, function: &Function, rows: &mut Vec<UnwindRow>) -> Option<()> {
        let (table, convention) = (self.function_table(), self.isa.convention());
        let mut section = EhFrame::new(&table.eh_frame, LittleEndian);
        if convention.link.is_some() {
            section.set_vendor(gimli::Vendor::AArch64);
        }
        let entry = table.entry(&section, function)?;
        let mut context = UnwindContext::new();
        let mut states = entry.rows(&section, &table.bases, &mut context).ok()?;
        let frame_pointer =
            convention.dwarf_registers.iter().position(|own| *own == convention.frame_pointer)?;
        while let Some(state) = states.next_row().ok()? {
            let CfaRule::RegisterAndOffset { register, offset } = *state.cfa() else { continue };
            let Some(&frame_register) = convention.dwarf_registers.get(usize::from(register.0)) else {
                continue;
            };
            let return_address = match state.register(entry.cie().return_address_register()) {
                Some(RegisterRule::Offset(from_frame)) => {
                    Some(ReturnAddress::Saved(frame_register, offset.wrapping_add(from_frame)))
                }
                None | Some(RegisterRule::SameValue) => convention.link.map(ReturnAddress::InRegister),
                Some(_) => None,
            };
            let saved_frame_pointer = match state.register(gimli::Register(frame_pointer as u16)) {
                Some(RegisterRule::Offset(from_frame)) => Some(from_frame),
                _ => None,
            };
            rows.push(UnwindRow {
                saved_frame_pointer,
                start: state.start_address(),
                end: state.end_address(),
                frame_register,
                frame_offset: offset,
                return_address,
            });
        }
        Some(())
    }
}
