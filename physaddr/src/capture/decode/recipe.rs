//! Chooses a recipe's timed access, its witnesses and its caller.

use physaddr_common::abi::Op;
use physaddr_common::recipe::{Role, Shape, Step};
use physaddr_common::recipe_store::Header;
use physaddr_common::skip::Skip;

use super::derive::{Deriver, Operand};
use super::listings::Piece;
use super::path::Path;
use crate::isa::{Isa, MemoryAccess};
use crate::names::binary::UnwindRow;

const MOST_WITNESSES: usize = 5;

/// The header and steps for an interrupt just before the instruction at `position`.
pub fn recipe_at(isa: &dyn Isa, piece: &Piece, position: usize, page: u64) -> Vec<u64> {
    let path = Path::around(&piece.listing, position, page);
    let ip = piece.listing.instructions[position].address;
    let row = UnwindRow::at(&piece.unwind, ip);
    let deriver = Deriver::new(isa.convention(), &path, page, row.map(|row| row.frame_register));
    let mut builder = Builder { deriver, path: &path, page, claimed: Vec::new() };
    if let Some(source) = row.and_then(|row| row.return_address) {
        builder.deriver.caller(source);
    }
    let stalled = path.stalled();
    let reason = stalled.map_or_else(|reason| reason, |at| builder.add_timed(at));
    builder.add_witnesses(isa, stalled.ok());

    let steps = if builder.claimed.is_empty() { &[] } else { builder.deriver.steps() };
    let header = Header { steps: steps.len() as u8, reason: reason as u8 };
    [header.pack()].into_iter().chain(steps.iter().map(|step| step.0)).collect()
}

struct Builder<'a> {
    deriver: Deriver<'a>,
    path: &'a Path<'a>,
    page: u64,
    claimed: Vec<(Operand, u8, Op)>,
}

impl Builder<'_> {
    /// Gives the reason to count if the kernel cannot finish the access either.
    fn add_timed(&mut self, at: usize) -> Skip {
        let instruction = self.path.instructions[at];
        let roles: &[Role] = if instruction.accesses.len() == 2 {
            &[Role::TimedWhenEven, Role::TimedWhenOdd]
        } else {
            &[Role::Timed]
        };
        let added = instruction
            .accesses
            .iter()
            .zip(roles)
            .filter(|(access, role)| self.add(at, access, **role))
            .count();
        match (added == roles.len(), instruction.repeat) {
            _ if self.path.arrival.is_join => Skip::BranchTarget,
            (false, _) => Skip::AddressOverwritten,
            (true, Some(_)) => Skip::NoMemoryAccess,
            (true, None) => Skip::Unreadable,
        }
    }

    fn add_witnesses(&mut self, isa: &dyn Isa, timed: Option<usize>) {
        let convention = isa.convention();
        // Other threads seldom touch a frame's own slots, and unoptimised code is full of them.
        let is_frame_slot = |access: &MemoryAccess| {
            access.address.lone_base().is_some_and(|base| {
                self.deriver.is_frame_register(base)
                    || (base == convention.frame_pointer && access.address.offset < 0)
            })
        };
        let mut candidates: Vec<(usize, &MemoryAccess)> = (self.path.instructions.iter().enumerate())
            .filter(|(at, instruction)| Some(*at) != timed && instruction.repeat.is_none())
            .flat_map(|(at, instruction)| instruction.accesses.iter().map(move |access| (at, access)))
            .filter(|(_, access)| !is_frame_slot(access))
            .collect();
        // A write is what makes a line shared, so writes get twice the reach.
        candidates.sort_by_key(|(at, access)| {
            at.abs_diff(self.path.now) * if access.op == Op::Read { 2 } else { 1 }
        });
        let most = self.claimed.len() + MOST_WITNESSES;
        for (at, access) in candidates {
            if self.claimed.len() < most {
                self.add(at, access, Role::Witness);
            }
        }
    }

    fn add(&mut self, at: usize, access: &MemoryAccess, role: Role) -> bool {
        let instruction = self.path.instructions[at];
        let shape = Shape {
            code_offset: instruction.address.wrapping_sub(self.page) as u16,
            size: access.size,
            op: access.op,
            role,
        };
        let (now, is_at_join, claimed) = (self.path.now, self.path.arrival.is_join, &mut self.claimed);
        self.deriver.attempt(|deriver| {
            let address = match instruction.repeat {
                // Part-way through, the registers point at the next round, if there is one.
                Some(counter) if at == now => deriver
                    .address(now, &access.address)
                    .and_then(|next| deriver.unless_zero(next, counter))?,
                Some(_) if is_at_join => return None,
                Some(_) => deriver.address(now, &access.address)?.plus(-i64::from(access.size)),
                None => deriver.address(at, &access.address)?,
            };
            let claim = (address, access.size, access.op);
            if role == Role::Witness && claimed.contains(&claim) {
                return None;
            }
            let address = if at < now { deriver.if_fell_through(address)? } else { address };
            let address = deriver.within(address, Step::ACCESS_OFFSETS)?;
            deriver.push(Step::access(address.register, address.offset as i32, shape))?;
            claimed.push(claim);
            Some(())
        })
    }
}
