//! The functions and source lines at an address, through inlining.

use std::rc::Rc;

use addr2line::{LookupContinuation, LookupResult};
use gimli::Reader as _;

use super::{Debug, EntryId, Node, Reader, Unit};
use crate::elf::demangle;
use crate::model::address::VirtAddr;
use crate::model::names::Frame;

impl Unit {
    fn functions_starting_at(&self, address: u64) -> Vec<EntryId> {
        let all = self.functions.get_or_init(|| {
            let (mut entries, mut functions) = (self.parsed.entries(), Vec::new());
            while let Ok(Some(entry)) = entries.next_dfs() {
                if entry.tag() == gimli::DW_TAG_subprogram
                    && let Some(Ok(first)) =
                        self.dwarf.die_ranges(&self.parsed, entry).into_iter().flatten().next()
                {
                    functions.push((first.begin, self.id_of(entry.offset())));
                }
            }
            functions
        });
        all.iter().filter(|(start, _)| *start == address).map(|(_, id)| *id).collect()
    }
}

impl Debug {
    /// Innermost first. The frames have no `code` yet.
    pub fn frames_at(&self, address: VirtAddr) -> Vec<Frame> {
        let convert = |frame: addr2line::Frame<'_, Reader>| {
            let function = frame.function.and_then(|own| Some(demangle(&own.raw_name().ok()?).into()));
            let (file, line) = frame.location.map_or((None, None), |location| (location.file, location.line));
            let file = file.map(|file| file[..file.floor_char_boundary(4096)].into());
            Frame { function, file, source_line: line.filter(|line| *line != 0), ..Frame::default() }
        };
        self.inlining_at(address).take(64).map(convert).collect()
    }

    fn inlining_at(&self, address: VirtAddr) -> impl Iterator<Item = addr2line::Frame<'_, Reader>> {
        let lookup = self.lines.as_ref().map(|lines| lines.find_frames(address.0));
        let mut frames = lookup.and_then(|lookup| self.with_split_dwarf(lookup).ok());
        std::iter::from_fn(move || frames.as_mut()?.next().ok()?)
    }

    fn with_split_dwarf<L: LookupContinuation<Buf = Reader>>(
        &self,
        mut lookup: LookupResult<L>,
    ) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.sections.split_dwarf(load.dwo_id))
                }
            }
        }
    }

    /// Of the function itself, without its scopes. Rust has its generic arguments there, and in no older symbol.
    pub fn plain_name_at(&self, address: VirtAddr) -> Option<String> {
        self.name(&self.node(self.function_at(address)?)?)
    }

    /// The symbol of each function that any unit describes as starting at the address.
    pub fn functions_starting_at(&self, address: VirtAddr) -> Vec<String> {
        /// An inline function is described by each unit that uses it.
        const MAX_UNITS: usize = 8;
        let all = self.unit_ranges.get_or_init(|| {
            let units = self.sections.own_starts().filter_map(|start| self.sections.parse_unit(start));
            let ranges_of = |unit: Rc<Unit>| {
                let ranges = unit.dwarf.unit_ranges(&unit.parsed).into_iter().flatten().map_while(Result::ok);
                ranges.map(|range| (range.begin..range.end, unit.start)).collect::<Vec<_>>()
            };
            units.flat_map(ranges_of).collect()
        });
        let starts = all.iter().filter(|(code, _)| code.contains(&address.0)).map(|(_, start)| *start);
        let units = starts.take(MAX_UNITS).filter_map(|start| self.sections.unit_holding(start));
        let functions =
            units.flat_map(|unit| unit.functions_starting_at(address.0)).filter_map(|id| self.node(id));
        let linkage_name = |node: &Node| {
            let holder: Node = self.holder_of(node, gimli::DW_AT_linkage_name)?;
            let raw: Reader = holder.unit.string(holder.entry.attr_value(gimli::DW_AT_linkage_name)?)?;
            Some(raw.to_string_lossy().ok()?.into_owned())
        };
        functions.filter_map(|node| linkage_name(&node).or_else(|| self.name(&node))).collect()
    }

    pub(super) fn unit_start_at(&self, address: VirtAddr) -> Option<EntryId> {
        self.sections
            .start_of(self.with_split_dwarf(self.lines.as_ref()?.find_dwarf_and_unit(address.0))?.unit)
    }

    /// The function that holds the address, itself not inlined.
    pub(super) fn function_at(&self, address: VirtAddr) -> Option<EntryId> {
        let outermost = self.inlining_at(address).take(4096).last()?.dw_die_offset?;
        let unit = self.unit_start_at(address)?;
        Some(EntryId { offset: unit.offset.checked_add(outermost.0)?, ..unit })
    }
}
