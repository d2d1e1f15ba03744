//! Recipes: short programs that derive data addresses from the registers of an interrupted task.

use crate::abi::Op;

/// The saved `pt_regs`, word for word, then the registers below.
pub type Registers = [u64; 64];

pub const ZERO: u8 = 34;
/// The virtual address of the interrupted 4K of code, so that processes can share a recipe.
pub const CODE_PAGE: u8 = 35;
/// x86's `fs` base.
pub const THREAD_POINTER: u8 = 36;
pub const FIRST_TEMPORARY: u8 = 37;
pub const LAST_TEMPORARY: u8 = 63;

pub const MOST_STEPS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Operation {
    /// `a + (b << shift) + constant`
    Add = 0,
    /// `a - (b << shift) + constant`
    Subtract = 1,
    /// The low `64 - shift` bits of `a`.
    ZeroExtend = 2,
    SignExtend = 3,
    /// `a & constant`
    And = 4,
    /// `a * constant`
    Multiply = 5,
    /// `a >> shift`
    ShiftRight = 6,
    /// The `1 << shift` bytes at `a + constant`.
    Load = 7,
    /// `a`, but unknown when `b` is zero.
    UnlessZero = 8,
}

const ACCESS: u64 = 14;
const CALLER: u64 = 15;

/// Whether a sample's time is charged to an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Role {
    Witness = 0,
    Timed = 1,
    /// A copy stalls on both of its sides, so they take the samples in turn.
    TimedWhenEven = 2,
    TimedWhenOdd = 3,
}

/// What a step says of an access, beside its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// Of the accessing instruction, within the code page.
    pub code_offset: u16,
    /// 0 claims no bytes.
    pub size: u8,
    pub op: Op,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Step(pub u64);

impl Step {
    /// The offsets that [`Step::access`] can hold.
    pub const ACCESS_OFFSETS: core::ops::Range<i64> = -(1 << 27)..1 << 27;

    pub const fn compute(operation: Operation, into: u8, a: u8, b: u8, shift: u8, constant: i32) -> Self {
        Self(
            operation as u64
                | (a as u64) << 4
                | (b as u64) << 10
                | (into as u64) << 16
                | (shift as u64) << 22
                | (constant as u64) << 32,
        )
    }

    pub const fn access(base: u8, offset: i32, shape: Shape) -> Self {
        Self(
            ACCESS
                | (base as u64) << 4
                | (shape.code_offset as u64) << 10
                | (shape.size as u64) << 22
                | (shape.op as u64) << 30
                | (shape.role as u64) << 32
                | (offset as u64) << 36,
        )
    }

    pub const fn caller(register: u8) -> Self {
        Self(CALLER | (register as u64) << 4)
    }

    #[inline(always)]
    const fn six_bits(self, from: u32) -> usize {
        (self.0 >> from) as usize & 63
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub address: u64,
    pub ip: u64,
    pub size: u8,
    /// An [`Op`] code.
    pub op: u8,
    pub timed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    None,
    Access(Access),
    Caller(u64),
}

#[repr(C)]
pub struct Machine {
    pub registers: Registers,
    /// One bit for each register whose value could not be had.
    pub unknown: u64,
    /// Only its parity matters: see [`Role::TimedWhenEven`].
    pub turn: u64,
}

impl Machine {
    /// `load` reads the given number of bytes, at most 8, from the task's memory.
    #[inline(always)]
    pub fn run(&mut self, step: Step, load: impl Fn(u64, u32) -> Option<u64>) -> Effect {
        let (first, second, into) = (step.six_bits(4), step.six_bits(10), step.six_bits(16));
        let a = self.registers[first];
        let mut unknown = self.unknown >> first & 1;
        match step.0 & 15 {
            ACCESS | CALLER if unknown != 0 => return Effect::None,
            ACCESS => return Effect::Access(self.access(step, a)),
            CALLER => return Effect::Caller(a),
            _ => {}
        }
        let b = self.registers[second];
        unknown |= self.unknown >> second & 1;
        let shift = step.six_bits(22) as u32;
        let constant = (step.0 as i64 >> 32) as u64;
        let is = |operation: Operation| step.0 & 15 == operation as u64;
        self.registers[into] = if is(Operation::Add) {
            a.wrapping_add(b << shift).wrapping_add(constant)
        } else if is(Operation::Subtract) {
            a.wrapping_sub(b << shift).wrapping_add(constant)
        } else if is(Operation::ZeroExtend) {
            a << shift >> shift
        } else if is(Operation::SignExtend) {
            ((a << shift) as i64 >> shift) as u64
        } else if is(Operation::And) {
            a & constant
        } else if is(Operation::Multiply) {
            a.wrapping_mul(constant)
        } else if is(Operation::ShiftRight) {
            a >> shift
        } else if is(Operation::UnlessZero) {
            unknown |= u64::from(b == 0);
            a
        } else {
            let loaded = if unknown == 0 { load(a.wrapping_add(constant), 1 << (shift & 3)) } else { None };
            unknown = u64::from(loaded.is_none());
            loaded.unwrap_or(0)
        };
        self.unknown = self.unknown & !(1 << into) | unknown << into;
        Effect::None
    }

    #[inline(always)]
    fn access(&self, step: Step, base: u64) -> Access {
        let role = step.0 >> 32 & 3;
        Access {
            address: base.wrapping_add((step.0 as i64 >> 36) as u64),
            ip: self.registers[CODE_PAGE as usize].wrapping_add(step.0 >> 10 & 0xfff),
            size: (step.0 >> 22) as u8,
            op: (step.0 >> 30) as u8 & 3,
            timed: role == Role::Timed as u64 || role == Role::TimedWhenEven as u64 + (self.turn & 1),
        }
    }
}
