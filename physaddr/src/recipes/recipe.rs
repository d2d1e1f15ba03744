//! Puts a recipe together: the caller, the checks that strike ways out, the timed access, and the witnesses.

use physaddr_common::abi::Op;
use physaddr_common::recipe::{
    CALL_IP, CALL_KIND, CODE_PAGE, MAX_STEPS, Operation, Role, Step, UNKNOWN, Ways,
};
use physaddr_common::recipe_store::{Header, LINE_BYTES};
use physaddr_common::skip::Skip;

use super::candidates::{self, Answer, Candidate, Checked, Timed};
use super::emit::Emitter;
use super::loops::Loop;
use super::predecessors::Origin;
use super::terms::{Term, Terms};
use super::witnesses::{self, Witness};
use super::{Piece, Place, stand_ins};
use crate::elf::{ReturnAddress, UnwindRow};

const MAX_WITNESSES: usize = 5;
/// For one way. More seldom strike out what these have not.
const MAX_CHECKS: usize = 6;
/// The rest is kept for the accesses.
const MAX_STEPS_FOR_CHECKS: usize = 72;
const MAX_STEPS_BEFORE_ANSWERS: usize = 96;

pub struct Recipe {
    /// Its `checks` is still 0. A record sets that to its number of line checks.
    pub header: Header,
    pub steps: Vec<Step>,
    /// The addresses of the lines of code that it rests on.
    pub lines: Vec<u64>,
}

struct Builder<'a> {
    place: Place<'a>,
    emitter: Emitter<'a>,
    lines: Vec<u64>,
}

/// For an interrupt just before the instruction at `position`.
pub fn recipe_at(piece: &Piece, position: usize) -> Recipe {
    let row = UnwindRow::at(&piece.unwind, piece.listing.outlines[position].address);
    let (terms, frame_register) = (&Terms::default(), row.map(|row| row.frame_register));
    let place = Place { listing: &piece.listing, position, frame_register, terms };
    let mut builder = Builder { place, emitter: Emitter::new(terms), lines: Vec::new() };
    builder.rest_on(&[position]);
    let mut candidates = candidates::of(&place);
    if let Some(source) = row.and_then(|row| row.return_address) {
        builder.add_caller(source);
    }
    let steps_for_caller = builder.emitter.steps.len();

    let do_agree = candidates.iter().all(|candidate| candidate.answer.agrees_with(&candidates[0].answer));
    let mut witnesses: Vec<Witness> =
        candidates.iter().flat_map(|own| witnesses::behind(&place, own)).collect();
    let needs_checks = !do_agree
        || candidates.iter().any(Candidate::needs_check)
        || (candidates.len() > 1 && witnesses.iter().any(|witness| witness.touch.access.op != Op::Read));
    if needs_checks {
        let checked = candidates::check(&place, &mut candidates);
        builder.add_checks(&checked);
        builder.emitter.limit = MAX_STEPS_BEFORE_ANSWERS;
        for candidate in &candidates {
            builder.add_loop_preference(candidate, &candidates);
        }
        // Until now each candidate had one bit.
        witnesses
            .iter_mut()
            .for_each(|witness| witness.ways = candidates[witness.ways.ilog2() as usize].ways);
    } else if candidates.len() > 1 {
        witnesses.clear();
    }
    builder.emitter.limit = MAX_STEPS;
    let reason = match candidates.first().map(|candidate| &candidate.answer) {
        Some(Answer::Skip(reason)) if do_agree => *reason,
        _ => Skip::BranchTarget,
    };
    builder.add_answers(&candidates, reason);
    let lost: Vec<usize> = candidates.iter().filter_map(|candidate| candidate.answer.lost()).collect();
    witnesses.extend(witnesses::ahead(&place, &lost));
    builder.add_witnesses(witnesses, candidates.first().filter(|_| do_agree));

    let Builder { emitter: Emitter { mut steps, .. }, lines, .. } = builder;
    if steps.len() == steps_for_caller {
        steps.clear();
    }
    let own = if let [only] = piece.listing[position].accesses.as_slice() { Some(only) } else { None };
    let header = Header {
        ways: candidates.iter().fold(0, |ways, candidate| ways | candidate.ways),
        steps: steps.len() as u8,
        reason: reason as u8,
        needs_call_site: steps.iter().any(|step| step.a == CALL_KIND).into(),
        own_size: own.map_or(0, |access| access.size),
        own_op: own.map_or(Op::Unknown, |access| access.op) as u8,
        ..Header::default()
    };
    Recipe { header, steps, lines }
}

impl Builder<'_> {
    fn rest_on(&mut self, path: &[usize]) {
        for outline in path.iter().map(|position| &self.place.listing.outlines[*position]) {
            for address in [outline.address, outline.end().wrapping_sub(1)] {
                let line = address & !(LINE_BYTES - 1);
                if !self.lines.contains(&line) {
                    self.lines.push(line);
                }
            }
        }
    }

    fn add_caller(&mut self, source: ReturnAddress) {
        let terms = self.place.terms;
        let caller = match source {
            ReturnAddress::InRegister(register) => terms.saved(register),
            ReturnAddress::Saved(base, offset) => terms.apply(
                Operation::LoadStack,
                terms.plus(terms.saved(base), offset as u64),
                Term::ZERO,
                64,
            ),
        };
        self.emitter.attempt(|emitter| {
            let register = emitter.register(caller)?;
            emitter.push(Step::new(Operation::Caller, register, register, 0, 0)).map(drop)
        });
    }

    /// Each way's best check first, so that all get some before the steps run out.
    fn add_checks(&mut self, ways: &[Checked]) {
        self.emitter.limit = MAX_STEPS_FOR_CHECKS;
        let mut done: Vec<[Term; 2]> = Vec::new();
        for check in (0..MAX_CHECKS).flat_map(|rank| ways.iter().filter_map(move |way| way.checks.get(rank)))
        {
            let holders: Vec<&Checked> =
                ways.iter().filter(|way| way.checks.iter().any(|own| own.sides == check.sides)).collect();
            // What every way implies tells none apart.
            if done.contains(&check.sides) || (holders.len() == ways.len() && ways.len() > 1) {
                continue;
            }
            done.push(check.sides);
            let struck: Ways = holders.iter().fold(0, |struck, way| struck | way.bit);
            let is_added = self.emitter.attempt(|emitter| {
                let [a, b] = check.sides.map(|side| emitter.register(side));
                emitter.push(Step::new(Operation::Strike, a?, b?, 0, struck.into())).map(drop)
            });
            holders.iter().filter(|_| is_added).for_each(|way| self.rest_on(&way.path));
        }
    }

    fn add_loop_preference(&mut self, candidate: &Candidate, all: &[Candidate]) -> Option<()> {
        let Answer::Accesses(Some(position), accesses) = &candidate.answer else { return None };
        let around = Loop::around(&self.place, *position)?;
        let above = self.place.listing.above(self.place.position);
        let is_inside = |other: &&Candidate| {
            // A return from a call in the loop is no way in.
            let call = if other.way.origin == Some(Origin::Return) { above } else { None };
            other.way.path.last().copied().or(call).is_some_and(|last| around.body.contains(&last))
        };
        let inside: Vec<&Candidate> = all.iter().filter(is_inside).collect();
        let rivals =
            all.iter().filter(|other| !is_inside(other) && !other.answer.agrees_with(&candidate.answer));
        let entries: Ways = rivals.fold(0, |ways, other| ways | other.ways);
        if entries == 0 || !is_inside(&candidate) {
            return None;
        }
        let (access, address) = ((&candidate.way, candidate.stalled?), accesses.first()?.address?);
        let (differs, path) = around.next_round_differs(&self.place, access, address, inside.len() > 1)?;
        let is_added = self.emitter.attempt(|emitter| {
            let register = emitter.register(differs)?;
            let ways = u32::from(candidate.ways) << 16 | u32::from(entries);
            emitter.push(Step::new(Operation::Prefer, register, register, 0, ways as i32)).map(drop)
        });
        is_added.then(|| self.rest_on(&path))
    }

    /// `reason` is what counts when no step settles the sample.
    fn add_answers(&mut self, candidates: &[Candidate], reason: Skip) {
        let mut answered: Ways = 0;
        for candidate in candidates {
            self.rest_on(&candidate.way.path[candidate.way.path.len() - candidate.depth..]);
            if candidate.ways & answered != 0 {
                continue;
            }
            let agreeing = candidates.iter().filter(|other| other.answer.agrees_with(&candidate.answer));
            let ways = agreeing.fold(0, |ways, other| ways | other.ways);
            answered |= ways;
            match &candidate.answer {
                Answer::Skip(own) if *own == reason => {}
                Answer::Skip(own) => {
                    _ = self.emitter.push(Step::for_ways(Operation::Settle, *own as u8, ways, 0))
                }
                Answer::Accesses(position, accesses) => {
                    if self.add_timed(*position, ways, accesses)
                        && let Some(address) = stand_ins::of(&self.place, candidate)
                    {
                        self.add_stand_in(address);
                    }
                }
            }
        }
    }

    /// It follows the steps of the load that it stands in for.
    fn add_stand_in(&mut self, address: Term) {
        self.emitter.attempt(|emitter| {
            let (base, offset) = emitter.with_offset(address)?;
            emitter.push(Step::new(Operation::StandIn, base, base, 0, offset)).map(drop)
        });
    }

    fn add_timed(&mut self, position: Option<usize>, ways: Ways, accesses: &[Timed]) -> bool {
        let roles: &[Role] =
            if accesses.len() == 2 { &[Role::TimedWhenEven, Role::TimedWhenOdd] } else { &[Role::Timed] };
        let mut accesses: Vec<(Timed, Role)> = accesses.iter().copied().zip(roles.iter().copied()).collect();
        if self.add_accesses(position, ways, &accesses) {
            return true;
        }
        // The instruction is still known, where its address takes too many steps.
        accesses.iter_mut().for_each(|(timed, _)| timed.address = None);
        self.add_accesses(position, ways, &accesses)
    }

    fn add_accesses(&mut self, position: Option<usize>, ways: Ways, accesses: &[(Timed, Role)]) -> bool {
        let address = position.map(|position| self.place.listing.outlines[position].address);
        self.emitter.attempt(|emitter| {
            let (base, offset) = match address {
                Some(address) => {
                    (CODE_PAGE, i32::try_from(address.wrapping_sub(self.place.page()) as i64).ok()?)
                }
                None => (CALL_IP, 0),
            };
            emitter.push(Step::for_ways(Operation::Select, base, ways, offset))?;
            for (timed, role) in accesses {
                let (base, offset) =
                    timed.address.map_or(Some((UNKNOWN, 0)), |address| emitter.with_offset(address))?;
                emitter.push(Step::access(base, offset, timed.size, timed.op, *role))?;
            }
            Some(())
        })
    }

    /// `certain` has the answer, if there is only one.
    fn add_witnesses(&mut self, mut witnesses: Vec<Witness>, certain: Option<&Candidate>) {
        let mut claimed: Vec<(Timed, Ways)> = match certain.map(|candidate| &candidate.answer) {
            Some(Answer::Accesses(_, accesses)) => accesses.iter().map(|timed| (*timed, Ways::MAX)).collect(),
            _ => Vec::new(),
        };
        let mut room = MAX_WITNESSES;
        witnesses.sort_by_key(Witness::rank);
        for Witness { touch, address, role, ways, path } in witnesses {
            let timed = Timed::of(&touch, Some(address));
            let unguarded = Timed { address: Some(self.place.terms.unguarded(address)), ..timed };
            let is_repeated =
                claimed.iter().any(|(other, its_ways)| *other == unguarded && its_ways & ways != 0);
            if room > 0 && !is_repeated && self.add_accesses(Some(touch.position), ways, &[(timed, role)]) {
                self.rest_on(&path);
                claimed.push((unguarded, ways));
                room -= 1;
            }
        }
    }
}
