//! Where a binary's parts lie, in its file and once loaded.

use crate::model::address::{FileOffset, VirtAddr};
use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Segment {
    pub address: VirtAddr,
    pub offset: FileOffset,
    pub file_size: u64,
    pub memory_size: u64,
    pub executable: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segments(pub(super) Vec<Segment>);

impl Segments {
    /// What is added to the file's addresses where its code at `offset` is mapped at `mapped`.
    pub fn bias(&self, mapped: &Range<VirtAddr>, offset: FileOffset) -> Option<u64> {
        let end = offset.saturating_add(mapped.end - mapped.start);
        let holds = |segment: &&Segment| {
            segment.offset < end && offset < segment.offset.saturating_add(segment.memory_size)
        };
        let segment = self.0.iter().filter(|segment| segment.executable).find(holds)?;
        Some((mapped.start + (segment.offset - offset)) - segment.address)
    }

    pub fn offset_of_code(&self, address: VirtAddr) -> Option<FileOffset> {
        let holds = |segment: &&Segment| segment.executable && address - segment.address < segment.file_size;
        let segment = self.0.iter().find(holds)?;
        Some(segment.offset + (address - segment.address))
    }

    /// The addresses that the file occupies when loaded, `.bss` included.
    pub fn span(&self) -> Range<VirtAddr> {
        let starts = self.0.iter().map(|segment| segment.address);
        let ends = self.0.iter().map(|segment| segment.address.saturating_add(segment.memory_size));
        starts.min().unwrap_or_default()..ends.max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bias_holds_wherever_the_mapping_starts() {
        // As lld lays code out: not on a page boundary, and a page further on in memory than in the file.
        let code = Segment {
            address: VirtAddr(0x1670),
            offset: FileOffset(0x670),
            file_size: 0x2000,
            memory_size: 0x2000,
            executable: true,
        };
        let segments = Segments(vec![code]);
        let bias = |start: u64, offset: u64| {
            segments.bias(&(VirtAddr(start)..VirtAddr(start + 0x1000)), FileOffset(offset))
        };
        assert_eq!(
            [bias(0x51000, 0), bias(0x52000, 0x1000), bias(0x54000, 0x3000)],
            [Some(0x50000), Some(0x50000), None]
        );
    }
}
