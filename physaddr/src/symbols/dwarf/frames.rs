//! The functions and source lines at an address, through inlining.

use addr2line::{LookupContinuation, LookupResult};
use gimli::Reader as _;

use super::{Debug, EntryId, Reader};
use crate::elf::demangle;
use crate::model::address::VirtAddr;
use crate::model::names::Frame;

impl Debug {
    /// Innermost first. The frames have no `code` yet.
    pub fn frames_at(&self, address: VirtAddr) -> Vec<Frame> {
        let mut frames = Vec::new();
        let Some(Ok(mut found)) =
            self.lines.as_ref().map(|lines| self.with_split_dwarf(lines.find_frames(address.0)))
        else {
            return frames;
        };
        while frames.len() < 64
            && let Ok(Some(frame)) = found.next()
        {
            let function = frame
                .function
                .and_then(|function| Some(demangle(&function.name.to_string_lossy().ok()?).into()));
            let (file, line) = frame.location.map_or((None, None), |location| (location.file, location.line));
            let file = file.map(|file| file[..file.floor_char_boundary(4096)].into());
            frames.push(Frame {
                function,
                file,
                source_line: line.filter(|line| *line != 0),
                ..Frame::default()
            });
        }
        frames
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
        let mut frames = self.with_split_dwarf(self.lines.as_ref()?.find_frames(address.0)).ok()?;
        let outermost = std::iter::from_fn(|| frames.next().ok()?).take(4096).last()?.dw_die_offset?;
        let unit = self.unit_start_at(address)?;
        Some(EntryId { offset: unit.offset.checked_add(outermost.0)?, ..unit })
    }
}
