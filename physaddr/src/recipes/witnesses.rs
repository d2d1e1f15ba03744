//! The accesses that certainly run just before or just after an interrupt.

use physaddr_common::abi::Op;
use physaddr_common::recipe::{Operation, Role, Ways};

use super::Place;
use super::candidates::Candidate;
use super::replay::{Region, Replay, Touch};
use super::solve::{Refetch, Solution};
use super::terms::Term;
use crate::isa::Flow;

const MAX_AHEAD: usize = 16;
/// A stalled instruction's next run is worth looking further for.
const MAX_AHEAD_FOR_SUCCESSOR: usize = 32;

pub struct Witness {
    pub touch: Touch,
    pub address: Term,
    pub role: Role,
    /// It ran if control came by one of these.
    pub ways: Ways,
    /// The code from the interrupt to it.
    pub path: Vec<usize>,
}

impl Witness {
    /// Lower is better. A write is what makes a line shared, so writes get twice the reach.
    pub fn rank(&self) -> usize {
        match (self.role, self.touch.access.op) {
            (Role::Successor, _) => 0,
            (_, Op::Read) => self.path.len() * 2,
            _ => self.path.len(),
        }
    }
}

/// Other threads seldom touch a frame's own slots, and unoptimised code is full of them.
fn is_worth_noting(place: &Place<'_>, touch: &Touch) -> bool {
    let (address, instruction) = (&touch.access.address, &place.listing[touch.position]);
    let is_local =
        address.lone_base() == Some(place.listing.isa.convention().frame_pointer) && address.offset < 0;
    place.region_of(address) != Region::Stack
        && !is_local
        && !touch.access.is_nil_check()
        && instruction.repeat.is_none()
}

/// On the candidate's way, other than its stalled access.
pub fn behind(place: &Place<'_>, Candidate { way, stalled, ways, .. }: &Candidate) -> Vec<Witness> {
    let is_other = |index: usize| *stalled != Some(way.path.len() - 1 - index);
    let may_have_one =
        |(index, position): (usize, &usize)| is_other(index) && place.listing[*position].has_data_access();
    if !way.path.iter().enumerate().any(may_have_one) {
        return Vec::new();
    }
    let replay = Replay::behind(place, &way.path, false, 0);
    let mut touches = replay.touches.clone();
    touches.retain(|touch| is_other(touch.index) && is_worth_noting(place, touch));
    if touches.is_empty() {
        return Vec::new();
    }
    let mut solution = Solution::behind(replay);
    let witness = |touch: Touch| {
        let address = solution.resolve(touch.address, Refetch::Nothing)?;
        let path = way.path[touch.index..].to_vec();
        Some(Witness { touch, address, role: Role::Witness, ways: *ways, path })
    };
    touches.into_iter().filter_map(witness).collect()
}

/// `lost` are the positions of stalled instructions that have destroyed their address.
pub fn ahead(place: &Place<'_>, lost: &[usize]) -> Vec<Witness> {
    let path = likely_path(place, if lost.is_empty() { MAX_AHEAD } else { MAX_AHEAD_FOR_SUCCESSOR });
    let mut solution = Solution::ahead(Replay::ahead(place, &path));
    let (touches, turns) = (solution.replay.touches.clone(), solution.replay.turns.clone());
    let witness = |touch: Touch| {
        let (role, refetch) = if lost.contains(&touch.position) {
            (Role::Successor, Refetch::Intact)
        } else {
            (Role::Witness, Refetch::Nothing)
        };
        let mut turns = turns.iter().filter(|turn| turn.index < touch.index).peekable();
        // Each branch on the way costs steps on every sample.
        let is_dear = touch.index >= MAX_AHEAD || (turns.peek().is_some() && touch.access.op == Op::Read);
        if role == Role::Witness && is_dear {
            return None;
        }
        let mut address = solution.resolve(touch.address, refetch)?;
        for turn in turns {
            let contrary = solution.resolve(turn.by_operands?, refetch)?;
            address = place.terms.binary(Operation::IfZero, address, contrary);
        }
        Some(Witness { touch, address, role, ways: Ways::MAX, path: path[..=touch.index].to_vec() })
    };
    touches.into_iter().filter(|touch| is_worth_noting(place, touch)).filter_map(witness).collect()
}

/// Once round at most, on the guess that only branches backwards are taken.
fn likely_path(place: &Place<'_>, length: usize) -> Vec<usize> {
    let listing = place.listing;
    let mut path = vec![place.position];
    while let Some(&last) = path.last().filter(|_| path.len() < length) {
        let next = match listing[last].flow {
            Flow::Jump(target) => listing.position(target),
            Flow::Branch(target) if target <= listing[last].address => listing.position(target),
            Flow::Next | Flow::Branch(_) => listing.below(last),
            _ => None,
        };
        let Some(next) = next.filter(|next| !path.contains(next)) else { break };
        path.push(next);
    }
    path
}
