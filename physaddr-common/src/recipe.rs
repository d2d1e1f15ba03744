//! Recipes: short programs that tell, from the registers of an interrupted task, which access it stalled on.
//!
//! Control can reach an instruction in several ways. A recipe gives each a bit, strikes out those that the
//! saved state refutes, and names an access only if every way that is left agrees on it.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::abi::{Key, Op};
use crate::flags;
use crate::skip::Skip;

// The first registers are the saved `pt_regs`, word for word. These follow.
pub const ZERO: u8 = 34;
/// The virtual address of the interrupted 4K of code, so that processes can share a recipe.
pub const CODE_PAGE: u8 = 35;
/// x86's `fs` base.
pub const THREAD_POINTER: u8 = 36;
/// The condition flags, as [`crate::flags`] numbers them.
pub const FLAGS: u8 = 37;
/// The three members of a [`crate::call_site::CallSite`].
pub const CALL_KIND: u8 = 38;
pub const CALL_IP: u8 = 39;
pub const CALL_OPERAND: u8 = 40;
/// Never has a value.
pub const UNKNOWN: u8 = 41;
/// Step `n` leaves its result in this register plus `n`.
pub const FIRST_RESULT: u8 = 42;

pub const MAX_STEPS: usize = 128;
pub const MAX_WAYS: usize = Ways::BITS as usize;

/// A set of the ways by which control may have come.
pub type Ways = u16;

macro_rules! operations {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Below, `operand` is `(b << shift) + constant`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Operation {
            $($(#[$doc])* $name,)*
        }

        /// The same as plain numbers, for a `match` on a step's byte.
        #[allow(non_upper_case_globals)]
        mod code {
            $(pub const $name: u8 = super::Operation::$name as u8;)*
        }
    };
}

operations! {
    /// `a + operand`, and likewise the next eight.
    Add,
    Subtract,
    And,
    Or,
    Xor,
    Multiply,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    /// The low `64 - shift` bits of `a`.
    ZeroExtend,
    SignExtend,
    /// The flags of `a - (b + constant)`, on `64 - shift` bits.
    Compare,
    /// Bit `a` of the constant.
    Lookup,
    /// `a`, but unknown unless `b` is zero.
    IfZero,
    /// [`Memory::stack`] at `a + constant`, for `shift` bytes.
    LoadStack,
    /// The same with [`Memory::fetch`].
    Fetch,
    /// Strikes out the ways in the constant, if `a` differs from `b`.
    Strike,
    /// Strikes out the ways in the constant's low half, if `a` is zero and a way in its high half is left.
    Prefer,
    /// Settles the sample under the skip code `a`, if no ways but its own are left.
    Settle,
    /// The accesses that follow are of the instruction at `a + constant`. They count if no ways but its own are left.
    Select,
    /// An access of `b` bytes at `a + constant`. The shift holds its op and its role.
    Access,
    /// `a` is the return address.
    Caller,
    /// The selected access has overwritten its address, and `a + constant` is one like it.
    StandIn,
}

/// Whether a sample's time is charged to an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Role {
    Witness = 0,
    Timed = 1,
    /// A copy stalls on both of its sides, so they take the samples in turn.
    TimedWhenEven = 2,
    TimedWhenOdd = 3,
    /// A witness: the next run of a timed instruction that has destroyed its address.
    Successor = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Step {
    pub operation: u8,
    pub a: u8,
    pub b: u8,
    pub shift: u8,
    pub constant: i32,
}

impl Step {
    pub const fn new(operation: Operation, a: u8, b: u8, shift: u8, constant: i32) -> Self {
        Self { operation: operation as u8, a, b, shift, constant }
    }

    /// `Settle` and `Select` keep their ways where others have `b` and `shift`.
    pub const fn for_ways(operation: Operation, a: u8, ways: Ways, constant: i32) -> Self {
        Self::new(operation, a, ways as u8, (ways >> 8) as u8, constant)
    }

    /// A size of 0 claims no bytes.
    pub const fn access(base: u8, offset: i32, size: u8, op: Op, role: Role) -> Self {
        Self::new(Operation::Access, base, size, (role as u8) << 2 | op as u8, offset)
    }
}

/// The interrupted task's memory. A read is of at most 8 bytes, and gives `None` where it cannot tell.
pub trait Memory {
    /// The task's own stack.
    fn stack(&self, address: u64, bytes: u32) -> Option<u64>;
    /// Any address, however wild: a device must never be read. Memory that is not mapped reads as 0.
    fn fetch(&self, address: u64, bytes: u32) -> Option<u64>;
}

/// An instruction's use of memory, but for the address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Shape {
    pub ip: u64,
    pub size: u8,
    /// An [`Op`] code.
    pub op: u8,
    /// It is the call that led to the interrupted function.
    pub is_call: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub address: u64,
    pub shape: Shape,
    role: u8,
}

impl Access {
    #[inline(always)]
    pub fn is_timed(&self) -> bool {
        self.role == Role::Timed as u8
    }

    #[inline(always)]
    pub fn is_write(&self) -> bool {
        self.shape.op >= Op::Write as u8
    }
}

/// How a count is to be made of an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charge {
    /// It carries the sample.
    pub is_timed: bool,
    /// Nonzero if the address is only that of the stalled access's successor.
    pub skip: u8,
}

#[repr(C)]
pub struct Machine {
    pub registers: [u64; 256],
    /// Nonzero for each register whose value could not be had.
    pub unknown: [u8; 256],
    /// Differs from one sample to the next: see [`Role::TimedWhenEven`].
    pub turn: u64,
    /// The stalled access, once that is known. Until then its `ip` is the interrupted one.
    pub stalled: Shape,
    pub caller: u64,
    /// From [`Operation::StandIn`], or 0. The program may never use it, so it serves only for a stall probe.
    pub stand_in: u64,
    selected_ip: u64,
    ways: Ways,
    is_selected: bool,
    /// An access counts if any of its ways is left: a watchpoint's address tells them apart.
    pub takes_any_way: bool,
    /// The skip code for the sample, or 0 once an access has taken it.
    pub outcome: u8,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            registers: [0; 256],
            unknown: [0; 256],
            turn: 0,
            stalled: Shape::default(),
            caller: 0,
            stand_in: 0,
            selected_ip: 0,
            ways: 0,
            is_selected: false,
            takes_any_way: false,
            outcome: 0,
        }
    }
}

impl Machine {
    /// Forgets the last sample. `reason` counts unless a step settles this one.
    #[inline(always)]
    pub fn reset(&mut self, ip: u64, turn: u64, reason: u8) {
        self.stalled = Shape { ip, ..Shape::default() };
        (self.turn, self.outcome, self.takes_any_way) = (turn, reason, false);
        (self.caller, self.stand_in) = (0, 0);
    }

    /// Readies it for a recipe, once the saved registers are in place.
    ///
    /// `thread_pointer` is 0 if unknown. An `Option` would leave stack unwritten, which Linux 5.10 refuses to read.
    #[inline(always)]
    pub fn begin(&mut self, ways: Ways, flags: u64, thread_pointer: u64) {
        self.registers[CODE_PAGE as usize] = self.stalled.ip & !0xfff;
        self.registers[FLAGS as usize] = flags;
        self.registers[THREAD_POINTER as usize] = thread_pointer;
        self.unknown[THREAD_POINTER as usize] = u8::from(thread_pointer == 0);
        self.unknown[UNKNOWN as usize] = 1;
        (self.ways, self.is_selected) = (ways, false);
    }

    /// Runs the recipe's step number `index`. An access that it gives is to be located, then [`Self::charge`]d.
    #[inline(always)]
    pub fn run(&mut self, index: u8, step: Step, memory: &impl Memory) -> Option<Access> {
        let (a, is_unknown) = (self.registers[step.a as usize], self.unknown[step.a as usize] != 0);
        let constant = i64::from(step.constant) as u64;
        let own_ways = Ways::from(step.b) | Ways::from(step.shift) << 8;
        match step.operation {
            code::Settle if self.are_left(own_ways) && !self.takes_any_way => self.outcome = step.a,
            code::Select => {
                self.selected_ip = a.wrapping_add(constant);
                self.is_selected = self.are_left(own_ways);
            }
            code::Access if self.is_selected => {
                return self.access(step, a.wrapping_add(constant), is_unknown);
            }
            code::Caller if !is_unknown => self.caller = a,
            code::StandIn if self.is_selected => self.stand_in = a.wrapping_add(constant),
            code::Strike if !is_unknown && self.unknown[step.b as usize] == 0 => {
                self.ways &=
                    if a == self.registers[step.b as usize] { Ways::MAX } else { !(constant as Ways) };
            }
            code::Prefer if !is_unknown && a == 0 && self.ways & (constant >> 16) as Ways != 0 => {
                self.ways &= !(constant as Ways);
            }
            code::Strike | code::Prefer | code::Settle | code::Access | code::Caller | code::StandIn => {}
            _ => {
                let is_known = !is_unknown && self.unknown[step.b as usize] == 0;
                let result =
                    if is_known { compute(step, a, self.registers[step.b as usize], memory) } else { None };
                let into = usize::from(FIRST_RESULT + index % MAX_STEPS as u8);
                (self.registers[into], self.unknown[into]) =
                    (result.unwrap_or(0), u8::from(result.is_none()));
            }
        }
        None
    }

    #[inline(always)]
    fn are_left(&self, ways: Ways) -> bool {
        self.ways & ways != 0 && (self.takes_any_way || self.ways & !ways == 0)
    }

    #[inline(always)]
    fn access(&mut self, step: Step, address: u64, is_unknown: bool) -> Option<Access> {
        let shape =
            Shape { ip: self.selected_ip, size: step.b, op: step.shift & 3, is_call: step.a == CALL_OPERAND };
        let mut role = step.shift >> 2;
        if role == Role::TimedWhenEven as u8 + (self.turn & 1) as u8 {
            role = Role::Timed as u8;
        }
        // A watchpoint's candidates come likeliest first.
        if role == Role::Timed as u8 && !(self.takes_any_way && self.stalled.op != Op::Unknown as u8) {
            let is_decoded = shape.op != Op::Unknown as u8;
            self.stalled = shape;
            self.outcome =
                if is_decoded { Skip::AddressOverwritten } else { Skip::UnsupportedInstruction } as u8;
        }
        (!is_unknown).then_some(Access { address, shape, role })
    }

    /// Puts the code of an access in the key of its count. `ip` is the interrupted instruction's.
    #[inline(always)]
    pub fn describe(&self, shape: Shape, ip: u64, key: &mut Key) {
        (key.ip, key.size, key.op) = (shape.ip, shape.size, shape.op);
        (key.callee_ip, key.caller) = if shape.is_call { (ip, 0) } else { (0, self.caller) };
    }

    /// `skip` is what came of locating the access. `None` if there is nothing to count for it.
    #[inline(always)]
    pub fn charge(&mut self, access: &Access, skip: u8) -> Option<Charge> {
        if access.is_timed() {
            self.outcome = skip;
        }
        let stands_in = access.role == Role::Successor as u8
            && self.outcome == Skip::AddressOverwritten as u8
            && self.stalled.ip == access.shape.ip;
        match skip {
            0 if stands_in => Some(Charge { is_timed: true, skip: core::mem::take(&mut self.outcome) }),
            0 => Some(Charge { is_timed: access.is_timed(), skip: 0 }),
            _ => None,
        }
    }
}

#[inline(always)]
fn compute(step: Step, a: u64, b: u64, memory: &impl Memory) -> Option<u64> {
    let (shift, constant) = (u32::from(step.shift) & 63, i64::from(step.constant) as u64);
    let operand = (b << shift).wrapping_add(constant);
    Some(match step.operation {
        code::Add => a.wrapping_add(operand),
        code::Subtract => a.wrapping_sub(operand),
        code::And => a & operand,
        code::Or => a | operand,
        code::Xor => a ^ operand,
        code::Multiply => a.wrapping_mul(operand),
        code::ShiftLeft => a << (operand & 63),
        code::ShiftRight => a >> (operand & 63),
        code::ShiftRightSigned => (a as i64 >> (operand & 63)) as u64,
        code::ZeroExtend => a << shift >> shift,
        code::SignExtend => ((a << shift) as i64 >> shift) as u64,
        code::Compare => flags::of_difference(a, b.wrapping_add(constant), shift),
        code::Lookup => constant >> (a & 31) & 1,
        code::IfZero if b == 0 => a,
        code::LoadStack => memory.stack(a.wrapping_add(constant), shift)?,
        code::Fetch => memory.fetch(a.wrapping_add(constant), shift)?,
        _ => return None,
    })
}
