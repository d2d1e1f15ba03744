//! What a sample would be charged to for each way in, and the checks that tell the ways apart.

use physaddr_common::abi::Op;
use physaddr_common::call_site::kind;
use physaddr_common::recipe::{CALL_KIND, CALL_OPERAND, MAX_WAYS, Ways};
use physaddr_common::skip::Skip;
use smallvec::{SmallVec, smallvec};

use super::Place;
use super::predecessors::{self, Origin, Stall, Way};
use super::replay::{Replay, Touch};
use super::solve::{Check, Refetch, Solution, Strength};
use super::terms::Term;

/// A run shorter than this says little of itself, so the ways into it are checked one by one.
const SHORT_RUN: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timed {
    pub address: Option<Term>,
    pub size: u8,
    pub op: Op,
}

impl Timed {
    pub fn of(touch: &Touch, address: Option<Term>) -> Self {
        Self { address, size: touch.access.size, op: touch.access.op }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Skip(Skip),
    /// By the instruction at this position, or else by the call that led here.
    Accesses(Option<usize>, SmallVec<[Timed; 1]>),
}

impl Answer {
    /// Two copies of one access, as at the top and the bottom of a loop, need not be told apart.
    pub fn agrees_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Accesses(Some(_), own), Self::Accesses(Some(_), others)) if own == others => {
                self == other || own.iter().all(|timed| timed.address.is_some())
            }
            _ => self == other,
        }
    }

    /// The position of an instruction that has destroyed its address.
    pub fn lost(&self) -> Option<usize> {
        let is_lost = |timed: &Timed| timed.address.is_none() && timed.op != Op::Unknown;
        match self {
            Self::Accesses(position, accesses) if accesses.iter().any(is_lost) => *position,
            _ => None,
        }
    }
}

pub struct Candidate {
    /// As far back as there is only one way.
    pub way: Way,
    /// How many instructions from the end of the way the stalled one is.
    pub stalled: Option<usize>,
    pub answer: Answer,
    /// How many instructions at the end of the way the answer rests on.
    pub depth: usize,
    /// What holds for it beside what its instructions imply. `None` if it cannot be checked at all.
    conditions: Option<Vec<[Term; 2]>>,
    /// Its bits among the recipe's ways.
    pub ways: Ways,
}

impl Candidate {
    fn plain(answer: Answer, conditions: Option<Vec<[Term; 2]>>) -> Self {
        Self { way: Way::default(), stalled: None, answer, depth: 0, conditions, ways: 0 }
    }

    /// A jump through memory stands for a guess at where a table leads, so it is checked even with no rival.
    pub fn needs_check(&self) -> bool {
        self.way.origin == Some(Origin::Dispatch)
            && self.stalled.is_some_and(|distance| distance + 1 == self.way.path.len())
    }
}

/// At most [`MAX_WAYS`], each with one bit.
pub fn of(place: &Place<'_>) -> Vec<Candidate> {
    let mut candidates: Vec<Candidate> = Vec::new();
    for (way, stall) in predecessors::of(place) {
        let (depth, stalled) =
            (way.path.len(), if let Stall::Access(distance) = stall { Some(distance) } else { None });
        let way = way.straight_run(place);
        let (answer, depth) = match stall {
            Stall::NoAccess => (Answer::Skip(Skip::NoMemoryAccess), depth),
            Stall::Unknown => (Answer::Skip(Skip::BranchTarget), depth),
            Stall::Access(distance) => accesses(place, &way, distance),
            Stall::Call => {
                candidates.extend(call_sites(place));
                continue;
            }
        };
        candidates.push(Candidate { way, stalled, answer, depth, conditions: Some(Vec::new()), ways: 0 });
    }
    add_unfinished_repeat(place, &mut candidates);
    if candidates.len() > MAX_WAYS {
        let is_quiet = |candidate: &Candidate| candidate.answer == Answer::Skip(Skip::NoMemoryAccess);
        candidates.sort_by_key(is_quiet);
        let are_quiet = candidates.drain(MAX_WAYS - 1..).all(|candidate| is_quiet(&candidate));
        let reason = if are_quiet { Skip::NoMemoryAccess } else { Skip::BranchTarget };
        candidates.push(Candidate::plain(Answer::Skip(reason), None));
    }
    candidates.iter_mut().enumerate().for_each(|(bit, candidate)| candidate.ways = 1 << bit);
    candidates
}

fn call_sites(place: &Place<'_>) -> [Candidate; 3] {
    let operand = Timed { address: Some(place.terms.saved(CALL_OPERAND)), size: 8, op: Op::Read };
    let answers = [
        (kind::PLAIN, Answer::Skip(Skip::NoMemoryAccess)),
        (kind::THROUGH_MEMORY, Answer::Accesses(None, smallvec![operand])),
        (kind::UNKNOWN, Answer::Skip(Skip::BranchTarget)),
    ];
    answers.map(|(kind, answer)| {
        Candidate::plain(answer, Some(vec![[place.terms.saved(CALL_KIND), place.terms.constant(kind)]]))
    })
}

/// An interrupt can stop a `rep` instruction part-way. Its registers then point at the next round.
fn add_unfinished_repeat(place: &Place<'_>, candidates: &mut Vec<Candidate>) {
    let instruction = &place.listing[place.position];
    let Some(counter) = instruction.repeat.filter(|_| !instruction.opaque) else { return };
    let counter = place.terms.saved(counter);
    for conditions in candidates.iter_mut().filter_map(|candidate| candidate.conditions.as_mut()) {
        conditions.push([counter, Term::ZERO]);
    }
    let touches = Replay::ahead(place, &[place.position]).touches;
    let accesses = touches.iter().map(|touch| Timed::of(touch, Some(touch.address)));
    let answer = Answer::Accesses(Some(place.position), accesses.collect());
    candidates.insert(0, Candidate::plain(answer, Some(vec![[place.terms.is_zero(counter), Term::ZERO]])));
}

/// Of the instruction `distance` from the end of the way. Also gives how much of the way that took.
fn accesses(place: &Place<'_>, way: &Way, distance: usize) -> (Answer, usize) {
    let index = way.path.len() - 1 - distance;
    let (position, instruction) = (way.path[index], &place.listing[way.path[index]]);
    if instruction.opaque {
        let unknown = Timed { address: None, size: 0, op: Op::Unknown };
        return (Answer::Accesses(Some(position), smallvec![unknown]), distance + 1);
    }
    let mut accesses: SmallVec<[Timed; 1]> = SmallVec::new();
    // The registers that the instruction itself used are the surest source, so the rest of the way comes second.
    for start in [index, 0] {
        let mut replay = Replay::behind(place, &way.path[start..], false, 0);
        let mut touches = replay.touches.clone();
        touches.retain(|touch| touch.index + start == index);
        // A fence waits for no load.
        let is_fence = place.listing[way.path[way.path.len() - 1]].is_fence;
        touches.retain(|touch| !is_fence || touch.access.op != Op::Read);
        for touch in touches.iter_mut().filter(|_| instruction.repeat.is_some() && distance == 0) {
            let past_the_end = replay.sum(&touch.access.address);
            touch.address = place.terms.plus(past_the_end, u64::from(touch.access.size).wrapping_neg());
        }
        let mut solution = Solution::behind(replay);
        accesses.clear();
        for touch in touches {
            let mut address = solution.resolve(touch.address, Refetch::Nothing);
            if address.is_none() && start == 0 {
                address = solution.refetched_address(touch.address);
            }
            accesses.push(Timed::of(&touch, address));
        }
        if accesses.iter().all(|timed| timed.address.is_some()) {
            return (Answer::Accesses(Some(position), accesses), way.path.len() - start);
        }
    }
    (Answer::Accesses(Some(position), accesses), distance + 1)
}

/// One way, with what must hold if control came by it.
pub struct Checked {
    pub bit: Ways,
    pub path: Vec<usize>,
    pub checks: Vec<Check>,
}

/// Gives candidates more bits, where the ways into their runs are worth checking one by one.
pub fn check(place: &Place<'_>, candidates: &mut [Candidate]) -> Vec<Checked> {
    let mut ways: Vec<(usize, Way)> =
        candidates.iter().map(|candidate| candidate.way.clone()).enumerate().collect();
    let mut at = 0;
    while let Some((owner, way)) = ways.get(at).cloned() {
        let longer =
            if (1..SHORT_RUN).contains(&way.path.len()) { way.lengthened(place) } else { SmallVec::new() };
        if longer.is_empty() || ways.len() + longer.len() - 1 > MAX_WAYS {
            at += 1;
            continue;
        }
        ways.remove(at);
        ways.extend(longer.into_iter().map(|way| (owner, way.straight_run(place))));
    }
    candidates.iter_mut().for_each(|candidate| candidate.ways = 0);
    let checked = |(bit, (owner, way)): (usize, (usize, Way))| {
        candidates[owner].ways |= 1 << bit;
        let mut checks: Vec<Check> = Vec::new();
        if let Some(conditions) = &candidates[owner].conditions {
            checks.extend(
                conditions.iter().map(|sides| Check { strength: Strength::LastBranch, sides: *sides }),
            );
            let replay = Replay::behind(place, &way.path, way.origin == Some(Origin::Return), 0);
            checks.extend(Solution::for_checks(replay, 0).checks());
        }
        Checked { bit: 1 << bit, path: way.path.to_vec(), checks }
    };
    ways.into_iter().enumerate().map(checked).collect()
}
