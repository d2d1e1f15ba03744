//! Instructions, reduced to what addresses depend on. Each architecture sits behind [`Isa`].

mod a64;
pub mod flow;
mod x86;

use physaddr_common::abi::Op;
use physaddr_common::arch::Arch;
use smallvec::SmallVec;

/// A word of the architecture's `pt_regs`.
pub type Register = u8;

/// The general registers of both architectures are below this.
pub const REGISTERS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extend {
    pub bits: u8,
    pub signed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Index {
    pub register: Register,
    pub extend: Option<Extend>,
    pub shift: u8,
    pub negated: bool,
}

impl Index {
    pub fn scaled(register: Register, shift: u8) -> Self {
        Self { register, extend: None, shift, negated: false }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Anchor {
    #[default]
    None,
    /// The offset is an address in the code's own numbering, and moves with the code.
    Code,
    /// Relative to the thread pointer.
    Thread,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sum {
    pub anchor: Anchor,
    pub base: Option<Register>,
    pub index: Option<Index>,
    pub offset: i64,
}

impl Sum {
    pub fn plus(base: Register, offset: i64) -> Self {
        Self { base: Some(base), offset, ..Self::default() }
    }

    pub fn anchored(anchor: Anchor, offset: i64) -> Self {
        Self { anchor, offset, ..Self::default() }
    }

    /// The base, if the sum is only that and a constant.
    pub fn lone_base(&self) -> Option<Register> {
        self.base.filter(|_| self.anchor == Anchor::None && self.index.is_none())
    }
}

/// A value in terms of the registers before an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Formula {
    Sum(Sum),
    Load { address: Sum, bytes: u8, signed: bool },
    Extend(Register, Extend),
    And(Register, i64),
    Multiply(Register, i64),
    ShiftRight(Register, u8),
}

#[derive(Clone, Copy, Debug)]
pub struct Assignment {
    pub register: Register,
    pub formula: Formula,
    /// Works on 32 bits, and clears the upper half.
    pub narrow: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct MemoryAccess {
    pub address: Sum,
    /// 0 where the bytes are not certain, as under a mask.
    pub size: u8,
    pub op: Op,
    /// The register whose whole value is stored.
    pub stored: Option<Register>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    Next,
    Branch(u64),
    Jump(u64),
    IndirectJump,
    Call(Option<u64>),
    /// A return or a trap, or bytes that do not decode.
    #[default]
    Stop,
}

impl Flow {
    pub fn jump_target(self) -> Option<u64> {
        match self {
            Self::Branch(target) | Self::Jump(target) => Some(target),
            _ => None,
        }
    }
}

/// When a branch is taken, in terms of the saved flags.
#[derive(Clone, Copy, Debug)]
pub struct Condition {
    pub flags: Register,
    pub mask: u16,
    /// Then add those bits to themselves shifted left by this, and mask again: two flags' exclusive or.
    pub parity: Option<(u8, u16)>,
    pub is_taken_on_zero: bool,
    pub tests_equality: bool,
}

/// Compares the low bytes of a register, or of the memory at an offset from it, with a constant.
#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    pub register: Register,
    pub slot: Option<i64>,
    pub bytes: u8,
    pub constant: i64,
}

impl Comparison {
    /// A slot is a local variable, which only a store through the same register is taken to reach.
    pub fn may_be_changed_by(&self, instruction: &Instruction) -> bool {
        let stores = |access: &MemoryAccess| {
            let is_near = |slot: i64| {
                access.address.index.is_some()
                    || access.size == 0
                    || (1 - i64::from(access.size)..8).contains(&access.address.offset.wrapping_sub(slot))
            };
            access.op != Op::Read
                && access.address.base == Some(self.register)
                && self.slot.is_some_and(is_near)
        };
        instruction.writes(self.register) || instruction.accesses.iter().any(stores)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Instruction {
    pub address: u64,
    pub length: u8,
    pub flow: Flow,
    pub condition: Option<Condition>,
    pub comparison: Option<Comparison>,
    /// The access that is likeliest to stall comes first.
    pub accesses: SmallVec<[MemoryAccess; 1]>,
    /// It may touch memory in a way that `accesses` cannot express.
    pub opaque: bool,
    /// One bit for each register that it may change.
    pub written: u32,
    /// The new values that can be expressed.
    pub assignments: SmallVec<[Assignment; 1]>,
    /// A `rep` instruction's counter. Its accesses are those of the next round.
    pub repeat: Option<Register>,
    /// A comparison that retires together with a branch that follows it.
    pub fuses: bool,
    pub is_padding: bool,
}

impl Instruction {
    pub fn undecoded(address: u64, length: u8) -> Self {
        Self { address, length, opaque: true, written: u32::MAX, ..Self::default() }
    }

    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.length.into())
    }

    pub fn writes(&self, register: Register) -> bool {
        self.written >> register & 1 == 1
    }

    pub fn assignment(&self, register: Register) -> Option<&Assignment> {
        self.assignments.iter().find(|assignment| assignment.register == register)
    }

    pub fn falls_through(&self) -> bool {
        matches!(self.flow, Flow::Next | Flow::Branch(_) | Flow::Call(_))
    }
}

/// A calling convention, and the numbering of registers in debug information.
pub struct Convention {
    pub stack_pointer: Register,
    pub frame_pointer: Register,
    pub arguments: &'static [Register],
    /// One bit for each register that survives a call.
    pub preserved: u32,
    /// Indexed by DWARF's numbers.
    pub dwarf_registers: &'static [Register],
    /// Where a function finds its return address until it saves it.
    pub link: Option<Register>,
}

pub trait Isa {
    /// The instructions in `bytes`, which lie at `address`, one after another.
    fn decode<'a>(&self, bytes: &'a [u8], address: u64) -> Box<dyn Iterator<Item = Instruction> + 'a>;
    fn jump_targets(&self, bytes: &[u8], address: u64) -> Vec<u64> {
        self.decode(bytes, address).filter_map(|instruction| instruction.flow.jump_target()).collect()
    }
    fn convention(&self) -> &'static Convention;
    /// How far a decode from an arbitrary byte may go before it finds the true boundaries.
    fn resync_bytes(&self) -> u64;
    /// The offset from the thread pointer of the executable's thread-local block.
    fn tls_start(&self, size: u64, align: u64) -> i64;
    /// A watchpoint's sample has the address of the next instruction, not of the accessing one.
    fn traps_after_access(&self) -> bool;
}

pub fn of(arch: Arch) -> &'static dyn Isa {
    match arch {
        Arch::X86_64 => &x86::X86,
        Arch::Arm64 => &a64::A64,
    }
}

pub fn host_arch() -> Arch {
    if cfg!(target_arch = "aarch64") { Arch::Arm64 } else { Arch::X86_64 }
}
