//! The functions and source lines at an address, through inlining.

use addr2line::{LookupContinuation, LookupResult};

use super::{Debug, EntryId, Reader};
use crate::elf::demangle;
use crate::model::address::VirtAddr;
use crate::model::names::Frame;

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
