//! A run of decoded code, with the places where control can arrive other than from the line above.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Anchor, Flow, Formula, Instruction, Isa, Sum};

#[derive(Default)]
pub struct Listing {
    /// In order of address.
    pub instructions: Vec<Instruction>,
    /// Of the direct jumps and branches in the listing, each with the positions of its sources.
    pub targets: FxHashMap<u64, Vec<usize>>,
    /// Where control can come from outside, or through a table.
    pub entries: FxHashSet<u64>,
}

impl Listing {
    fn new(instructions: Vec<Instruction>) -> Self {
        let mut targets = FxHashMap::<u64, Vec<usize>>::default();
        for (source, target) in instructions
            .iter()
            .enumerate()
            .filter_map(|(source, instruction)| Some((source, instruction.flow.jump_target()?)))
        {
            targets.entry(target).or_default().push(source);
        }
        let called =
            |instruction: &Instruction| if let Flow::Call(target) = instruction.flow { target } else { None };
        let entries = instructions
            .iter()
            .filter_map(called)
            .chain(instructions.first().map(|first| first.address))
            .collect();
        Self { instructions, targets, entries }
    }

    pub fn function(isa: &dyn Isa, bytes: &[u8], address: u64) -> Self {
        Self::new(isa.decode(bytes, address).collect())
    }

    /// Decodes code with no known start. `boundaries`, in order, are addresses that were sampled.
    pub fn sweep(isa: &dyn Isa, bytes: &[u8], address: u64, boundaries: &[u64]) -> Self {
        let mut instructions: Vec<Instruction> = Vec::new();
        let inside = boundaries
            .iter()
            .map(|boundary| boundary.wrapping_sub(address) as usize)
            .filter(|at| *at < bytes.len());
        let mut from = 0;
        for until in inside.chain([bytes.len()]) {
            let stop = address.wrapping_add(until as u64);
            let start = address.wrapping_add(from as u64);
            let first_new = instructions.len();
            instructions.extend(isa.decode(&bytes[from.min(until)..until], start));
            // A decode that runs into a known boundary was out of step, for nobody knows how long.
            let is_in_step = until == bytes.len()
                || instructions.last().is_none_or(|last| last.end() == stop && !last.opaque);
            let is_doubtful = |at: u64| {
                (first_new == 0 && at.wrapping_sub(address) < isa.resync_bytes())
                    || (!is_in_step && stop.wrapping_sub(at) <= isa.resync_bytes())
            };
            for instruction in
                instructions[first_new..].iter_mut().filter(|instruction| is_doubtful(instruction.address))
            {
                *instruction = Instruction::undecoded(instruction.address, instruction.length);
            }
            from = until;
        }
        Self::new(instructions)
    }

    pub fn position(&self, address: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, |instruction| instruction.address).ok()
    }

    pub fn ending_at(&self, address: u64) -> Option<usize> {
        let position =
            self.instructions.partition_point(|instruction| instruction.address < address).checked_sub(1)?;
        (self.instructions[position].end() == address).then_some(position)
    }

    pub fn is_join(&self, address: u64) -> bool {
        self.targets.contains_key(&address) || self.entries.contains(&address)
    }

    /// The jumps that lead to `address`; `None` if there may be others.
    pub fn sources(&self, address: u64) -> Option<&[usize]> {
        (!self.entries.contains(&address))
            .then(|| self.targets.get(&address).map(Vec::as_slice).unwrap_or_default())
    }

    /// Adds the cases of `switch` statements. `read` gives the file's bytes from an address on.
    pub fn find_table_entries<'a>(&mut self, read: impl Fn(u64) -> Option<&'a [u8]>) {
        if !self.instructions.iter().any(|instruction| instruction.flow == Flow::IndirectJump) {
            return;
        }
        let tables: FxHashSet<u64> = self.instructions.iter().flat_map(named_addresses).collect();
        let mut found = Vec::new();
        for (table, bytes) in tables.into_iter().filter_map(|table| Some((table, read(table)?))) {
            let relative = bytes
                .as_chunks()
                .0
                .iter()
                .map(|entry| table.wrapping_add_signed(i32::from_le_bytes(*entry).into()));
            let absolute = bytes.as_chunks().0.iter().map(|entry| u64::from_le_bytes(*entry));
            found.extend(self.cases(relative).chain(self.cases(absolute)));
        }
        self.entries.extend(found);
        self.distrust_computed_jumps();
    }

    /// A64 jumps to a label plus a scaled table entry, so any instruction of the function may be a case.
    fn distrust_computed_jumps(&mut self) {
        const LOOK_BACK: usize = 4;
        let is_computed = |window: &&[Instruction]| {
            let takes_label = |instruction: &Instruction| {
                named_addresses(instruction).any(|label| self.position(label).is_some())
            };
            window.last().is_some_and(|last| last.flow == Flow::IndirectJump)
                && window.iter().any(takes_label)
        };
        if self.instructions.windows(LOOK_BACK).any(|window| is_computed(&window)) {
            self.entries.extend(self.instructions.iter().map(|instruction| instruction.address));
        }
    }

    /// A table's length is unknown, and some of its cases may lie in a cold part elsewhere.
    fn cases(&self, entries: impl Iterator<Item = u64>) -> impl Iterator<Item = u64> {
        let mut misses = 0;
        let checked = entries.take(4096).map(|entry| self.position(entry).map(|_| entry));
        checked
            .take_while(move |case| {
                misses = if case.is_some() { 0 } else { misses + 1 };
                misses < 64
            })
            .flatten()
    }
}

/// The constant addresses in an instruction, any of which may be a jump table's.
fn named_addresses(instruction: &Instruction) -> impl Iterator<Item = u64> {
    let computed = instruction.assignments.iter().filter_map(|assignment| match assignment.formula {
        Formula::Sum(sum) => Some(sum),
        _ => None,
    });
    let indexed = instruction.accesses.iter().map(|access| access.address).filter(|sum| sum.index.is_some());
    let is_address = |sum: &Sum| sum.anchor == Anchor::Code || (sum.base.is_none() && sum.offset >= 0x10000);
    computed.chain(indexed).filter(is_address).map(|sum| sum.offset as u64)
}
