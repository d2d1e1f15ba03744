//! Whether an interrupt at the target of a jump came from the instruction above, and how to tell.

use std::ops::RangeInclusive;

use crate::isa::flow::Listing;
use crate::isa::{Comparison, Condition, Flow, Instruction, MemoryAccess};

/// What the kernel must find true.
#[derive(Clone, Copy, Default)]
pub enum Guard {
    #[default]
    None,
    /// The saved flags say that the branch which leads here would not be taken.
    NotTaken(Condition),
    /// The test that chose between two arms, made again, says whether its operands are equal.
    Repeated(Comparison, bool),
}

#[derive(Clone, Copy, Default)]
pub struct Arrival<'a> {
    pub is_join: bool,
    pub guard: Guard,
    /// Set where the ways into this loop also lead here, since compilers enter a `while` at its test. An
    /// address that is the same on every round is the loop's whether this is the first round or a later one.
    pub entered_loop: &'a [Instruction],
}

/// A conditional branch's position, and whether it is taken.
type Edge = (usize, bool);

pub struct Surroundings<'a, F> {
    pub listing: &'a Listing,
    /// Whether the kernel compares an instruction's bytes before it uses the recipe.
    pub is_checked: F,
}

impl<'a, F: Fn(&Instruction) -> bool> Surroundings<'a, F> {
    /// `None` if there is no way to tell.
    pub fn arrival(&self, position: usize) -> Option<Arrival<'a>> {
        let all = &self.listing.instructions;
        if !self.listing.is_join(all[position].address) {
            return Some(Arrival::default());
        }
        let sources = self.listing.sources(all[position].address)?;
        let above = &all[position.checked_sub(1)?];
        let is_steady = |body: &[Instruction], access: &MemoryAccess| {
            let mut registers =
                access.address.base.into_iter().chain(access.address.index.map(|index| index.register));
            registers.all(|register| !body.iter().any(|instruction| instruction.writes(register)))
        };
        let as_loop = self
            .loop_around(position)
            .filter(|body| sources.iter().any(|source| !body.contains(source)))
            .and_then(|body| {
                let inside: Vec<usize> =
                    sources.iter().copied().filter(|source| body.contains(source)).collect();
                Some(Arrival {
                    is_join: true,
                    guard: self.guard(position, &inside)?,
                    entered_loop: &all[body],
                })
            });
        let steady = as_loop
            .filter(|arrival| above.accesses.iter().all(|access| is_steady(arrival.entered_loop, access)));
        let exact =
            || Some(Arrival { is_join: true, guard: self.guard(position, sources)?, entered_loop: &[] });
        steady.or_else(exact).or(as_loop)
    }

    /// The nearest loop that holds the instruction and the one above it.
    fn loop_around(&self, position: usize) -> Option<RangeInclusive<usize>> {
        let all = &self.listing.instructions;
        (position..all.len()).take_while(|last| (self.is_checked)(&all[*last])).find_map(|last| {
            let head = self.listing.position(all[last].flow.jump_target()?)?;
            (head < position && (self.is_checked)(&all[head])).then_some(head..=last)
        })
    }

    fn guard(&self, position: usize, sources: &[usize]) -> Option<Guard> {
        let all = &self.listing.instructions;
        match *sources {
            [] => Some(Guard::None),
            [source] if (self.is_checked)(&all[source]) => {
                self.repeated_test(position, source).or(all[source].condition.map(Guard::NotTaken))
            }
            _ => None,
        }
    }

    /// The straight run of code that ends at `last`, and the only edge that leads into it.
    fn arm(&self, last: usize) -> Option<(Edge, &'a [Instruction])> {
        let all = &self.listing.instructions;
        let is_head = |at: &usize| {
            *at == 0 || self.listing.is_join(all[*at].address) || all[*at - 1].flow != Flow::Next
        };
        let head = (0..=last).rev().take_while(|at| (self.is_checked)(&all[*at])).find(is_head)?;
        let above = (0..head).rev().find(|above| !all[*above].is_padding)?;
        let edge = match self.listing.sources(all[head].address)? {
            [] if above + 1 == head => (above, false),
            [source] if !all[above].falls_through() => (*source, true),
            _ => return None,
        };
        Some((edge, &all[head..=last]))
    }

    /// For `if (a == b) … else …`, where neither arm changes what was compared.
    fn repeated_test(&self, position: usize, source: usize) -> Option<Guard> {
        let all = &self.listing.instructions;
        let ((branch, is_taken), own_arm) =
            self.arm(position - 1).filter(|_| all[position - 1].flow == Flow::Next)?;
        let (other_edge, other_arm) =
            if source == branch { ((source, true), &[][..]) } else { self.arm(source)? };
        let test = &all[branch.checked_sub(1)?];
        let (comparison, condition) =
            (test.comparison?, all[branch].condition.filter(|condition| condition.tests_equality)?);
        let is_certain = other_edge == (branch, !is_taken)
            && (self.is_checked)(test)
            && !self.listing.is_join(all[branch].address)
            && own_arm.iter().chain(other_arm).all(|instruction| !comparison.may_be_changed_by(instruction));
        // The flag that a branch tests is set on equality.
        is_certain.then_some(Guard::Repeated(comparison, is_taken != condition.is_taken_on_zero))
    }
}
