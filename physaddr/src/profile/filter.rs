//! Which events a profile takes in, and how it divides memory.

use std::ops::RangeInclusive;

use crate::model::address::PhysAddr;
use crate::model::event::Event;
use crate::model::facts::{MachineFacts, MemoryKind};
use crate::model::tables::Tables;
use crate::sys::worker;

#[derive(Clone, Debug)]
pub struct Filter {
    /// Samples of other processes or CPUs are left out of the totals too. Empty means all.
    pub pids: Vec<u32>,
    pub cpus: Vec<u32>,
    /// These keep rows out, and leave the totals alone.
    pub phys: Option<RangeInclusive<PhysAddr>>,
    pub nodes: Vec<u32>,
    pub memory: Option<MemoryKind>,
    pub line_size: Option<u16>,
    /// Each is the address bits whose parity is one bit of the channel, lowest first.
    pub channel_masks: Vec<u64>,
    /// The part of `--memory-limit` that is for physaddr's own process.
    pub memory_limit: usize,
}

impl Default for Filter {
    fn default() -> Self {
        Self {
            pids: Vec::new(),
            cpus: Vec::new(),
            phys: None,
            nodes: Vec::new(),
            memory: None,
            line_size: None,
            channel_masks: Vec::new(),
            memory_limit: worker::own_part(worker::DEFAULT_LIMIT),
        }
    }
}

/// Where a line was when it was sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub node: Option<u16>,
    pub memory: Option<MemoryKind>,
    pub channel: u8,
    /// The address filters leave it out of the rows. It still counts for verdicts.
    pub is_hidden: bool,
}

impl Filter {
    pub fn takes_task(&self, event: &Event, tables: &Tables) -> bool {
        (self.cpus.is_empty() || self.cpus.contains(&event.cpu.into()))
            && (self.pids.is_empty() || self.pids.contains(&tables.process_of(event.thread).pid))
    }

    /// Whether rows are chosen by where their memory is, which leaves out samples with no address.
    pub fn filters_by_address(&self) -> bool {
        self.phys.is_some() || !self.nodes.is_empty() || self.memory.is_some()
    }

    /// A range of addresses picks every line that it touches.
    pub fn place(&self, phys: Option<PhysAddr>, line_size: u64, machine: &MachineFacts) -> Place {
        let Some(phys) = phys else {
            return Place { is_hidden: self.filters_by_address(), ..Place::default() };
        };
        let (node, memory) = (machine.node_of(phys), machine.memory_of(phys));
        let parity = |mask: &u64| (phys.0 & mask).count_ones() as u8 & 1;
        let touches = |range: &RangeInclusive<PhysAddr>| {
            (range.start().align_down(line_size)..=*range.end()).contains(&phys)
        };
        let is_wanted = self.phys.as_ref().is_none_or(touches)
            && (self.nodes.is_empty() || node.is_some_and(|node| self.nodes.contains(&node.into())))
            && self.memory.is_none_or(|wanted| memory == Some(wanted));
        let channel = self.channel_masks.iter().rev().fold(0, |bits, mask| bits << 1 | parity(mask));
        Place { node, memory, channel, is_hidden: !is_wanted }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_picks_every_line_that_it_touches() {
        let filter = Filter { phys: Some(PhysAddr(0x48)..=PhysAddr(0x80)), ..Filter::default() };
        let is_hidden =
            |line: Option<u64>| filter.place(line.map(PhysAddr), 64, &MachineFacts::default()).is_hidden;
        assert_eq!([0, 0x40, 0x80, 0xc0].map(Some).map(is_hidden), [true, false, false, true]);
        assert!(is_hidden(None));
    }
}
