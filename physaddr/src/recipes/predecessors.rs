//! Lists every way by which control can have come to an instruction, each far enough back to show what stalled.

use physaddr_common::abi::Op;
use physaddr_common::recipe::MAX_WAYS;
use smallvec::SmallVec;

use super::Place;
use crate::isa::flow::{Entry, Listing};
use crate::isa::{Flow, MemoryAccess};

/// A fence is charged to a store that is at most this many instructions before it.
const FENCE_REACH: usize = 8;
/// Instructions further back than this seldom tell anything that the nearer ones do not.
const MAX_PATH: usize = 16;
/// Past this, the list is given up as unknown.
const MAX_PREDECESSORS: usize = 8 * MAX_WAYS;

/// Where a way starts, if it cannot be followed further back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A return from a call.
    Return,
    /// A call or a tail call.
    Call,
    /// Some jump that uses no memory, or the kernel's return from a system call.
    PlainJump,
    /// Its first instruction stands for all the indirect jumps of that form.
    Dispatch,
    Unknown,
}

#[derive(Clone, Default)]
pub struct Way {
    /// The positions of the instructions that ran, in order.
    pub path: SmallVec<[usize; MAX_PATH]>,
    pub origin: Option<Origin>,
}

/// What an interrupt waited for, if control came by some way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    NoAccess,
    /// The instruction that is this many from the end of the path.
    Access(usize),
    /// The call site must tell.
    Call,
    Unknown,
}

/// One step further back: an instruction, an origin, or both.
type Link = (Option<usize>, Option<Origin>);

fn links(listing: &Listing, position: usize) -> SmallVec<[Link; 4]> {
    let address = listing.outlines[position].address;
    let jumps_use_memory = listing.isa.convention().link.is_none();
    let mut links: SmallVec<[Link; 4]> = SmallVec::new();
    if let Some(above) = listing.above(position).filter(|above| !is_dead_padding(listing, *above)) {
        let outline = &listing.outlines[above];
        links.extend(match outline.flow {
            _ if outline.is_doubtful => Some((None, Some(Origin::Unknown))),
            Flow::Next | Flow::Branch(_) => Some((Some(above), None)),
            Flow::Call(_) if listing[above].accesses.is_empty() => Some((None, Some(Origin::PlainJump))),
            Flow::Call(_) => Some((None, Some(Origin::Return))),
            _ => None,
        });
    }
    let sources = listing.targets.get(&address).into_iter().flatten().take(MAX_PREDECESSORS + 1);
    for &source in sources {
        let outline = &listing.outlines[source];
        if outline.end() != address || outline.flow == Flow::Jump(address) {
            links.push((Some(source), None));
        }
    }
    let mut entry = listing.entries.get(&address).copied();
    // Code that nothing is seen to lead to is still entered somehow.
    if links.is_empty() && entry.is_none() {
        entry = Some(if listing.has_cases { Entry::Case } else { Entry::Called });
    }
    match entry {
        None => {}
        Some(Entry::Case) => links.extend(dispatches(listing, position)),
        Some(Entry::Called) if jumps_use_memory => links.push((None, Some(Origin::Call))),
        Some(Entry::Unknown) if jumps_use_memory => links.push((None, Some(Origin::Unknown))),
        Some(_) => links.push((None, Some(Origin::PlainJump))),
    }
    links
}

/// Alignment between a jump and the next target, which never runs.
fn is_dead_padding(listing: &Listing, position: usize) -> bool {
    const MAX_PADDING: usize = 64;
    let upwards = std::iter::successors(Some(position), |position| listing.above(*position));
    for position in upwards.take(MAX_PADDING) {
        let outline = &listing.outlines[position];
        if !outline.is_padding || listing.is_join(outline.address) {
            return false;
        }
        let above = listing.above(position).map(|above| &listing.outlines[above]);
        if above.is_some_and(|above| !above.flow.falls_through() && !above.is_doubtful) {
            return true;
        }
    }
    false
}

/// An interpreter has hundreds of indirect jumps, of a few forms. The nearest of each form stands for it.
fn dispatches(listing: &Listing, position: usize) -> SmallVec<[Link; 4]> {
    let form =
        |jump: usize| (listing[jump].target, listing[jump].accesses.first().map(|access| access.address));
    let mut nearest: SmallVec<[usize; 4]> = SmallVec::new();
    for &jump in &listing.indirect_jumps {
        match nearest.iter().position(|other| form(*other) == form(jump)) {
            Some(at) if jump.abs_diff(position) < nearest[at].abs_diff(position) => nearest[at] = jump,
            Some(_) => {}
            None if nearest.len() > MAX_WAYS => return [(None, Some(Origin::Unknown))].into_iter().collect(),
            None => nearest.push(jump),
        }
    }
    nearest.into_iter().map(|jump| (Some(jump), Some(Origin::Dispatch))).collect()
}

impl Way {
    fn start(&self, place: &Place<'_>) -> usize {
        *self.path.first().unwrap_or(&place.position)
    }

    /// Every way to have come by this one, each a step longer. None if it has reached its origin or its limit.
    pub fn lengthened(&self, place: &Place<'_>) -> SmallVec<[Self; 2]> {
        if self.origin.is_some() || self.path.len() >= MAX_PATH {
            return SmallVec::new();
        }
        let lengthen = |(position, origin): Link| Self {
            path: position.into_iter().chain(self.path.iter().copied()).collect(),
            origin,
        };
        links(place.listing, self.start(place)).into_iter().map(lengthen).collect()
    }

    /// As far back as there is only one way.
    pub fn straight_run(&self, place: &Place<'_>) -> Self {
        let mut way = self.clone();
        while way.origin.is_none() && way.path.len() < MAX_PATH {
            let [(position, origin)] = *links(place.listing, way.start(place)) else {
                break;
            };
            way.path.insert_many(0, position);
            way.origin = origin;
        }
        way
    }

    /// `None` if that depends on what ran before.
    fn stall(&self, place: &Place<'_>) -> Option<Stall> {
        let listing = place.listing;
        let Some((&last, earlier)) = self.path.split_last() else {
            return self.origin.map(|origin| match origin {
                Origin::Return | Origin::PlainJump => Stall::NoAccess,
                Origin::Call => Stall::Call,
                Origin::Dispatch | Origin::Unknown => Stall::Unknown,
            });
        };
        let instruction = &listing[last];
        let is_compare = |above: &usize| listing[*above].fuses && listing[*above].has_data_access();
        if instruction.is_fence {
            self.drained_store(place)
        } else if matches!(instruction.flow, Flow::Branch(_))
            && let Some(compare) = listing.above(last).filter(is_compare)
        {
            // The two retire as one, unless a jump landed between them.
            match (earlier.last(), self.origin) {
                (Some(before), _) => {
                    Some(if *before == compare { Stall::Access(1) } else { Stall::NoAccess })
                }
                (None, Some(Origin::Unknown)) => Some(Stall::Unknown),
                (None, origin) => origin.map(|_| Stall::NoAccess),
            }
        } else if instruction.opaque && instruction.flow == Flow::Stop {
            Some(Stall::Unknown)
        } else {
            Some(if instruction.has_data_access() { Stall::Access(0) } else { Stall::NoAccess })
        }
    }

    /// A fence waits for the stores before it, and the time belongs with the last of those.
    fn drained_store(&self, place: &Place<'_>) -> Option<Stall> {
        let stack_pointer = place.listing.isa.convention().stack_pointer;
        let is_atomic = |access: &MemoryAccess| access.op == Op::Atomic;
        let is_store =
            |access: &MemoryAccess| access.op == Op::Write && access.address.base != Some(stack_pointer);
        for (distance, position) in self.path.iter().rev().enumerate().skip(1).take(FENCE_REACH) {
            let instruction = &place.listing[*position];
            if instruction.opaque {
                return Some(Stall::Unknown);
            } else if instruction.is_fence || instruction.data_accesses().any(is_atomic) {
                return Some(Stall::NoAccess);
            } else if instruction.data_accesses().any(is_store) {
                return Some(Stall::Access(distance));
            }
        }
        match self.origin {
            _ if self.path.len() > FENCE_REACH => Some(Stall::NoAccess),
            Some(Origin::Dispatch | Origin::Unknown) => Some(Stall::Unknown),
            origin => origin.map(|_| Stall::NoAccess),
        }
    }
}

/// The instruction above comes first. The list is complete, or else has a way whose stall is unknown.
pub fn of(place: &Place<'_>) -> Vec<(Way, Stall)> {
    let (mut settled, mut open) = (Vec::new(), vec![Way::default()]);
    while let Some(way) = open.pop() {
        match way.stall(place) {
            Some(stall) => settled.push((way, stall)),
            None => open.extend(way.lengthened(place).into_iter().rev()),
        }
        if settled.len() + open.len() > MAX_PREDECESSORS {
            settled.push((Way { origin: Some(Origin::Unknown), ..Way::default() }, Stall::Unknown));
            break;
        }
    }
    settled
}
