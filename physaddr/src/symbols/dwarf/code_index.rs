//! Finds the unit and the function that hold an address.
//!
//! Only that unit is parsed. The addr2line crate parses every one first, which for the C library takes longer than all
//! else in a short run, and three times the memory of its sections.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use gimli::constants as dw;
use rustc_hash::FxHashSet;

use super::{Debug, EntryId, Unit};
use crate::model::address::VirtAddr;

/// Of entries within entries.
const MAX_DEPTH: isize = 1024;

/// Ranges of code, which may overlap.
pub(super) struct Ranges<T> {
    /// By start, each with the highest end so far.
    sorted: Vec<(Range<u64>, u64, T)>,
}

impl<T> FromIterator<(Range<u64>, T)> for Ranges<T> {
    fn from_iter<I: IntoIterator<Item = (Range<u64>, T)>>(ranges: I) -> Self {
        // The linker leaves 0 in the code that it drops.
        let kept = ranges.into_iter().filter(|(code, _)| code.start != 0 && !code.is_empty());
        let mut sorted: Vec<(Range<u64>, u64, T)> = kept.map(|(code, value)| (code, 0, value)).collect();
        sorted.sort_by_key(|(code, ..)| code.start);
        let mut highest: u64 = 0;
        for (code, end, _) in &mut sorted {
            highest = highest.max(code.end);
            *end = highest;
        }
        Self { sorted }
    }
}

impl<T: Copy> Ranges<T> {
    /// Each with its range's start, the latest first.
    pub(super) fn at(&self, address: u64) -> impl Iterator<Item = (u64, T)> {
        let below = &self.sorted[..self.sorted.partition_point(|(code, ..)| code.start <= address)];
        let near = below.iter().rev().take_while(move |(_, highest, _)| *highest > address);
        near.filter(move |(code, ..)| code.end > address).map(|(code, _, value)| (code.start, *value))
    }
}

#[derive(Default)]
pub(super) struct Index {
    /// From `.debug_aranges`, with the offsets of the units that it has.
    listed: OnceCell<(Ranges<EntryId>, FxHashSet<usize>)>,
    /// From the other units themselves.
    unlisted: OnceCell<Ranges<EntryId>>,
}

impl Unit {
    /// The entries with this tag that have code, from `first` to the end of its children, each with its depth.
    pub(super) fn code_of_all(
        &self,
        tag: dw::DwTag,
        first: Option<EntryId>,
    ) -> Vec<(Range<u64>, (isize, EntryId))> {
        let mut found = Vec::new();
        let mut read = || -> gimli::Result<()> {
            let start = first.map(|id| gimli::UnitOffset(id.offset - self.start.offset));
            let mut entries = self.parsed.entries_raw(start)?;
            while !entries.is_empty() {
                let (offset, depth) = (entries.next_offset(), entries.next_depth());
                if let Some(abbreviation) = entries.read_abbreviation()? {
                    let has_code = |own: &gimli::AttributeSpecification| {
                        matches!(own.name(), dw::DW_AT_high_pc | dw::DW_AT_ranges)
                    };
                    if abbreviation.tag() == tag
                        && depth < MAX_DEPTH
                        && abbreviation.attributes().iter().any(has_code)
                    {
                        let ranges = self.dwarf.die_ranges(&self.parsed, &self.parsed.entry(offset)?);
                        let ranges = ranges.into_iter().flatten().map_while(Result::ok);
                        found.extend(ranges.map(|own| (own.begin..own.end, (depth, self.id_of(offset)))));
                    }
                    entries.skip_attributes(abbreviation.attributes())?;
                }
                if entries.next_depth() <= 0 {
                    break;
                }
            }
            Ok(())
        };
        // What came before a damaged entry is still good.
        let _ = read();
        found
    }

    /// Each with the start of the part of it that holds the address.
    pub(super) fn functions_at(&self, address: u64) -> impl Iterator<Item = (u64, EntryId)> {
        let read = || {
            self.code_of_all(dw::DW_TAG_subprogram, None)
                .into_iter()
                .map(|(code, (_, id))| (code, id))
                .collect()
        };
        self.functions.get_or_init(read).at(address)
    }
}

/// What describes the code at an address.
pub(super) struct Holder {
    /// It has the table of lines.
    pub unit: Rc<Unit>,
    /// It has the entries. With split DWARF it is another.
    pub start: Option<EntryId>,
    /// Itself not inlined.
    pub function: Option<EntryId>,
}

impl Debug {
    /// The binary's own units that claim the address.
    pub(super) fn units_at(&self, address: VirtAddr) -> impl Iterator<Item = Rc<Unit>> {
        /// An inline function is described by each unit that uses it.
        const MAX_UNITS: usize = 8;
        let (listed, offsets) = self.code.listed.get_or_init(|| {
            let mut ranges: Vec<(Range<u64>, EntryId)> = Vec::new();
            let mut headers = self.sections.main().debug_aranges.headers();
            while let Ok(Some(header)) = headers.next() {
                let (unit, mut entries) =
                    (super::sections::in_main(header.debug_info_offset().0), header.entries());
                while let Ok(Some(entry)) = entries.next() {
                    ranges.push((entry.range().begin..entry.range().end, unit));
                }
            }
            let offsets: FxHashSet<usize> = ranges.iter().map(|(_, unit)| unit.offset).collect();
            (ranges.into_iter().collect(), offsets)
        });
        let read_unlisted = move || {
            let starts = self.sections.own_starts().filter(|start| !offsets.contains(&start.offset));
            let ranges_of = |unit: Rc<Unit>| {
                let ranges = unit.dwarf.unit_ranges(&unit.parsed).into_iter().flatten().map_while(Result::ok);
                ranges.map(|range| (range.begin..range.end, unit.start)).collect::<Vec<_>>()
            };
            starts.filter_map(|start| self.sections.parse_unit(start)).flat_map(ranges_of).collect()
        };
        let unlisted =
            std::iter::once_with(move || self.code.unlisted.get_or_init(read_unlisted).at(address.0));
        let all = listed.at(address.0).chain(unlisted.flatten());
        all.take(MAX_UNITS).filter_map(|(_, start)| self.sections.unit_holding(start))
    }

    /// The first unit that has a function there. Assembly has only lines.
    pub(super) fn holder_at(&self, address: VirtAddr) -> Option<Holder> {
        self.units_at(address).find_map(|unit| {
            let start: Option<EntryId> = self.sections.start_of(&unit.parsed);
            let entries: Option<Rc<Unit>> = start.and_then(|start| self.sections.unit_holding(start));
            let function = entries.and_then(|own| Some(own.functions_at(address.0).next()?.1));
            (function.is_some() || unit.line_at(address.0).is_some()).then_some(Holder {
                unit,
                start,
                function,
            })
        })
    }

    pub(super) fn unit_start_at(&self, address: VirtAddr) -> Option<EntryId> {
        self.holder_at(address)?.start
    }

    /// The function that holds the address, itself not inlined.
    pub(super) fn function_at(&self, address: VirtAddr) -> Option<EntryId> {
        self.holder_at(address)?.function
    }
}
