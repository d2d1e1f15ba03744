//! A run of code, with the places where control can arrive other than from the line above.
//!
//! Only its outline is decoded at once. An instruction's effects are worked out when it is first looked at.

use std::cell::OnceCell;

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Anchor, Flow, Instruction, Isa, Outline, Sum};

/// How control can come to an address, other than by a direct jump in the listing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Called,
    /// By one of the listing's indirect jumps.
    Case,
    /// By the unwinder, when an exception is thrown.
    LandingPad,
    Unknown,
}

/// Contiguous code.
#[derive(Clone)]
pub struct Part {
    pub address: u64,
    pub bytes: Bytes,
}

impl Part {
    fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.bytes.len() as u64
    }
}

pub struct Listing {
    pub isa: &'static dyn Isa,
    parts: Vec<Part>,
    /// In order of address. A *position* is an index here.
    pub outlines: Vec<Outline>,
    instructions: Vec<OnceCell<Box<Instruction>>>,
    /// Of the direct jumps and branches in the listing, each with the positions of its sources.
    pub targets: FxHashMap<u64, Vec<usize>>,
    pub entries: FxHashMap<u64, Entry>,
    /// The positions of the jumps that can lead to an [`Entry::Case`].
    pub indirect_jumps: Vec<usize>,
    /// Without any, its indirect jumps are tail calls.
    pub has_cases: bool,
}

impl std::ops::Index<usize> for Listing {
    type Output = Instruction;

    fn index(&self, position: usize) -> &Instruction {
        self.instructions[position].get_or_init(|| Box::new(self.decode(&self.outlines[position])))
    }
}

impl Listing {
    fn new(isa: &'static dyn Isa, parts: Vec<Part>, outlines: Vec<Outline>) -> Self {
        let mut targets = FxHashMap::<u64, Vec<usize>>::default();
        let mut entries: FxHashMap<u64, Entry> =
            parts.iter().map(|part| (part.address, Entry::Called)).collect();
        for (source, outline) in outlines.iter().enumerate() {
            match outline.flow {
                Flow::Branch(target) | Flow::Jump(target) => targets.entry(target).or_default().push(source),
                Flow::Call(Some(target)) => _ = entries.insert(target, Entry::Called),
                _ => {}
            }
        }
        let instructions = outlines.iter().map(|_| OnceCell::new()).collect();
        Self {
            isa,
            parts,
            outlines,
            instructions,
            targets,
            entries,
            indirect_jumps: Vec::new(),
            has_cases: false,
        }
    }

    fn decode(&self, &Outline { address, length, is_doubtful, .. }: &Outline) -> Instruction {
        let part = self.parts.iter().find(|part| part.holds(address));
        let bytes = part.map(|part| &part.bytes[address.wrapping_sub(part.address) as usize..]);
        let decoded = bytes.filter(|_| !is_doubtful).and_then(|bytes| self.isa.decode(bytes, address).next());
        decoded.unwrap_or_else(|| Instruction::undecoded(address, length))
    }

    /// Each part is a function, or the cold part of one.
    pub fn of_functions(isa: &'static dyn Isa, mut parts: Vec<Part>) -> Self {
        parts.sort_unstable_by_key(|part| part.address);
        let outlines = parts.iter().flat_map(|part| isa.outline(&part.bytes, part.address)).collect();
        let mut listing = Self::new(isa, parts, outlines);
        let cold: Vec<u64> =
            listing.parts.iter().filter(|part| listing.is_cold(part)).map(|part| part.address).collect();
        cold.iter().for_each(|start| _ = listing.entries.remove(start));
        listing
    }

    /// Nothing calls a cold part. Another part branches to its start, and it jumps back into the middle of one.
    fn is_cold(&self, part: &Part) -> bool {
        let is_inside = |address: u64| part.holds(address);
        let is_foreign_branch = |source: &usize| {
            let outline = &self.outlines[*source];
            matches!(outline.flow, Flow::Branch(_)) && !is_inside(outline.address)
        };
        let jumps_back = |outline: &Outline| {
            let is_middle =
                |target: u64| self.parts.iter().any(|other| other.holds(target) && other.address != target);
            is_inside(outline.address)
                && outline.flow.jump_target().is_some_and(|target| !is_inside(target) && is_middle(target))
        };
        self.targets.get(&part.address).is_some_and(|sources| sources.iter().any(is_foreign_branch))
            && self.outlines.iter().any(jumps_back)
    }

    /// Decodes code with no known start. `sampled` is the address of an instruction in it.
    pub fn sweep(isa: &'static dyn Isa, part: Part, sampled: u64) -> Self {
        let (before, after) =
            part.bytes.split_at((sampled.wrapping_sub(part.address) as usize).min(part.bytes.len()));
        let mut outlines = isa.outline(before, part.address);
        // A decode that runs into the known boundary was out of step, for nobody knows how long.
        let is_in_step = outlines.last().is_none_or(|last| last.end() == sampled && !last.is_doubtful);
        let following: Vec<Outline> = isa.outline(after, sampled);
        // The code that follows the sample is certain up to its first jump, and so are the targets of its branches.
        let run: usize = following.iter().take_while(|outline| outline.flow.falls_through()).count();
        let targets: Vec<u64> =
            following.iter().take(run + 1).filter_map(|own| own.flow.jump_target()).collect();
        let mut is_early: bool = true;
        for outline in &mut outlines {
            is_early &= outline.address.wrapping_sub(part.address) < isa.resync_bytes()
                && !targets.contains(&outline.address);
            if is_early || (!is_in_step && sampled.wrapping_sub(outline.address) <= isa.resync_bytes()) {
                *outline = Outline::doubtful(outline.address, outline.length);
            }
        }
        outlines.extend(following);
        let start = part.address;
        let mut listing = Self::new(isa, vec![part], outlines);
        listing.entries.insert(start, Entry::Unknown);
        listing
    }

    pub fn iter(&self) -> impl Iterator<Item = &Instruction> {
        (0..self.outlines.len()).map(|position| &self[position])
    }

    pub fn position(&self, address: u64) -> Option<usize> {
        // Most of what may be a jump table's entries are nowhere near.
        self.parts.iter().find(|part| part.holds(address))?;
        self.outlines.binary_search_by_key(&address, |outline| outline.address).ok()
    }

    pub fn ending_at(&self, address: u64) -> Option<usize> {
        let position = self.outlines.partition_point(|outline| outline.address < address).checked_sub(1)?;
        (self.outlines[position].end() == address).then_some(position)
    }

    /// The instruction that ends where this one starts.
    pub fn above(&self, position: usize) -> Option<usize> {
        position.checked_sub(1).filter(|above| self.outlines[*above].end() == self.outlines[position].address)
    }

    pub fn below(&self, position: usize) -> Option<usize> {
        let next = self.outlines.get(position + 1)?;
        (next.address == self.outlines[position].end()).then_some(position + 1)
    }

    /// Where the direct jump or branch at `position` leads, if that is in the listing.
    pub fn jump_from(&self, position: usize) -> Option<usize> {
        self.position(self.outlines[position].flow.jump_target()?)
    }

    /// One bit for each register that the instruction, or the function that it calls, may change.
    pub fn clobbered_by(&self, position: usize) -> u32 {
        let Instruction { flow, written, .. } = self[position];
        if matches!(flow, Flow::Call(_)) { !self.isa.convention().preserved } else { written }
    }

    pub fn is_join(&self, address: u64) -> bool {
        self.targets.contains_key(&address) || self.entries.contains_key(&address)
    }

    /// An address that has two kinds of entry has an unknown one.
    pub fn add_entry(&mut self, address: u64, entry: Entry) {
        let known = self.entries.entry(address).or_insert(entry);
        // Tables of function pointers look like those of a `switch`, and a call site tells for itself.
        if *known != entry && (*known, entry) != (Entry::Called, Entry::Case) {
            *known = Entry::Unknown;
        }
    }

    /// Adds the cases of `switch` statements. `read` gives the file's bytes from an address on.
    pub fn find_cases<'a>(&mut self, read: impl Fn(u64) -> Option<&'a [u8]>) {
        let is_indirect = |position: &usize| self.outlines[*position].flow == Flow::IndirectJump;
        self.indirect_jumps = (0..self.outlines.len()).filter(is_indirect).collect();
        if self.indirect_jumps.is_empty() {
            return;
        }
        // Not through `self[..]`, which would keep each instruction of what is often a huge function.
        let mut tables = FxHashSet::<u64>::default();
        for outline in self.outlines.iter().filter(|outline| outline.may_name_address) {
            tables.extend(named_addresses(&self.decode(outline)));
        }
        let mut found: Vec<u64> = Vec::new();
        for (table, bytes) in tables.iter().filter_map(|table| Some((*table, read(*table)?))) {
            let distances = bytes.as_chunks().0.iter().map(|entry| i32::from_le_bytes(*entry));
            let relative = distances.map(|distance| table.wrapping_add_signed(distance.into()));
            let absolute = bytes.as_chunks().0.iter().map(|entry| u64::from_le_bytes(*entry));
            found.extend(self.cases(relative).chain(self.cases(absolute)));
        }
        // The address of a label.
        found.extend(tables.into_iter().filter(|address| self.position(*address).is_some()));
        if self.indirect_jumps.iter().any(|jump| self.is_computed(*jump)) {
            found = self.outlines.iter().map(|outline| outline.address).collect();
        }
        found.into_iter().for_each(|address| self.add_entry(address, Entry::Case));
        self.has_cases = self.entries.values().any(|entry| *entry == Entry::Case);
    }

    /// A64 jumps to a label plus a scaled table entry, so any instruction of the function may be a case.
    fn is_computed(&self, jump: usize) -> bool {
        const LOOK_BACK: usize = 3;
        (jump.saturating_sub(LOOK_BACK)..jump)
            .any(|position| named_addresses(&self[position]).any(|label| self.position(label).is_some()))
    }

    /// A table's length is unknown, and some of its cases may lie in a cold part elsewhere.
    fn cases(&self, entries: impl Iterator<Item = u64>) -> impl Iterator<Item = u64> {
        const MAX_CASES: usize = 4096;
        const MAX_STRAYS_IN_A_ROW: usize = 64;
        let mut strays = 0;
        let checked = entries.take(MAX_CASES).map(|entry| self.position(entry).map(|_| entry));
        checked
            .take_while(move |case| {
                strays = if case.is_some() { 0 } else { strays + 1 };
                strays < MAX_STRAYS_IN_A_ROW
            })
            .flatten()
    }
}

/// The constant addresses in an instruction, any of which may be a jump table's.
fn named_addresses(instruction: &Instruction) -> impl Iterator<Item = u64> {
    let indexed = instruction.accesses.iter().map(|access| access.address).filter(|sum| sum.index.is_some());
    let is_address = |sum: &Sum| sum.anchor == Anchor::Code || (sum.base.is_none() && sum.offset >= 0x10000);
    instruction.assigned_sums().chain(indexed).filter(is_address).map(|sum| sum.offset as u64)
}
