//! Loops that are entered by a jump to their test, as in `while (!stop) counter++`.
//!
//! That jump may leave nothing in the registers by which to rule it out. The loop's last access is charged all
//! the same, if the state also shows that the round about to begin will use the very same address. The worst
//! that can then happen is that a sample comes one round early.

use std::ops::RangeInclusive;

use physaddr_common::recipe::Operation;

use super::Place;
use super::predecessors::Way;
use super::replay::{Region, Replay};
use super::solve::{Refetch, Solution};
use super::terms::Term;
use crate::isa::Flow;

const MAX_LOOP_INSTRUCTIONS: usize = 256;
const MAX_TEST_INSTRUCTIONS: usize = 24;

pub struct Loop {
    /// Positions in the listing.
    pub body: RangeInclusive<usize>,
}

impl Loop {
    /// The smallest that holds both the interrupted instruction and the one at `position`.
    pub fn around(place: &Place<'_>, position: usize) -> Option<Self> {
        let (listing, first, last) =
            (place.listing, position.min(place.position), position.max(place.position));
        let closing = |end: usize| {
            let top = listing.jump_from(end)?;
            (top <= first && end - top < MAX_LOOP_INSTRUCTIONS).then_some(Self { body: top..=end })
        };
        (last..listing.outlines.len()).take(MAX_LOOP_INSTRUCTIONS).find_map(closing)
    }

    /// Zero if the next round will use `address`, as the way's access `distance` from its end did. Also gives the
    /// code that this rests on. With `has_other_arms`, the way is one of several through the loop.
    pub fn next_round_differs(
        &self,
        place: &Place<'_>,
        (way, distance): (&Way, usize),
        address: Term,
        has_other_arms: bool,
    ) -> Option<(Term, Vec<usize>)> {
        let inside = way.path.iter().rev().take_while(|position| self.body.contains(position)).count();
        let path = &way.path[way.path.len() - inside..];
        // On the way in, a register that the loop sets holds anything, so the address must be had without those.
        let varying = self.body.clone().fold(0, |all, position| all | place.listing.clobbered_by(position));
        let replay = Replay::behind(place, path, false, varying);
        let touch = *replay.touches.iter().find(|touch| touch.index + distance + 1 == path.len())?;
        // Nobody needs to know of the time at a local variable, and short loops are full of them.
        if place.region_of(&touch.access.address) == Region::Stack {
            return None;
        }
        let frame = place.frame_registers().fold(0, |all, own| all | 1 << own);
        let mut solution = Solution::for_checks(replay, varying & !frame);
        let again = solution.resolve(touch.address, Refetch::Anything)?;
        let mut differs = place.terms.binary(Operation::Xor, again, address);
        if has_other_arms {
            let turns = Some(solution.replay.turns.clone()).filter(|turns| !turns.is_empty())?;
            for turn in turns {
                let contrary = solution.resolve(turn.by_operands?, Refetch::Anything)?;
                differs = place.terms.binary(Operation::Or, differs, contrary);
            }
        }
        let test = self.test_ahead(place)?;
        let mut solution = Solution::ahead(Replay::ahead(place, &test));
        for turn in solution.replay.turns.clone() {
            let contrary = solution.resolve(turn.by_operands?, Refetch::Intact)?;
            differs = place.terms.binary(Operation::Or, differs, contrary);
        }
        Some((differs, [path, &test].concat()))
    }

    /// From the interrupt to just past the branches that could leave the loop. `None` if a call comes first.
    fn test_ahead(&self, place: &Place<'_>) -> Option<Vec<usize>> {
        let listing = place.listing;
        let (mut path, mut tested) = (vec![place.position], None);
        let inside = |position: Option<usize>| position.filter(|position| self.body.contains(position));
        while let Some(&last) = path.last().filter(|_| path.len() < MAX_TEST_INSTRUCTIONS) {
            let flow = listing.outlines[last].flow;
            let target = inside(listing.jump_from(last));
            let below = inside(listing.below(last)).filter(|_| matches!(flow, Flow::Next | Flow::Branch(_)));
            let Some(next) = target.xor(below).filter(|next| *next != place.position || tested.is_none())
            else {
                break;
            };
            path.push(next);
            if matches!(flow, Flow::Branch(_)) {
                tested = Some(path.len());
            }
        }
        path.truncate(tested?);
        Some(path)
    }
}
