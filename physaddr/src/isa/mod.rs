//! Instructions, reduced to what addresses depend on. Each architecture sits behind [`Isa`].

mod a64;
pub mod flags;
pub mod flow;
pub mod idioms;
pub mod patterns;
pub mod trace;
pub mod trial;
mod x86;

use physaddr_common::abi::Op;
use physaddr_common::arch::Arch;
use physaddr_common::recipe::Operation;
use smallvec::SmallVec;

use self::flags::{Condition, FlagEffect};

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
    fn scaled(register: Register, shift: u8) -> Self {
        Self { register, extend: None, shift, negated: false }
    }

    pub fn is_plain(&self) -> bool {
        !self.negated && self.extend.is_none()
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
    fn plus(base: Register, offset: i64) -> Self {
        Self { base: Some(base), offset, ..Self::default() }
    }

    fn anchored(anchor: Anchor, offset: i64) -> Self {
        Self { anchor, offset, ..Self::default() }
    }

    /// The base, if the sum is only that and a constant.
    pub fn lone_base(&self) -> Option<Register> {
        self.base.filter(|_| self.anchor == Anchor::None && self.index.is_none())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(Register),
    Constant(i64),
    /// What the instruction's first access reads or writes.
    Memory,
}

/// A value in terms of the registers before an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Formula {
    Sum(Sum),
    Load {
        address: Sum,
        bytes: u8,
        signed: bool,
    },
    Extend(Register, Extend),
    /// `Add`, `Subtract`, `And`, `Or`, `Xor`, `Multiply`, `ShiftRight` or `ShiftRightSigned`.
    Combine(Operation, Register, Operand),
    /// The first operand if the table, as in [`Condition::Flags`], holds for the flags. Else the second.
    Select(u32, Operand, Operand),
}

impl Formula {
    fn constant(value: i64) -> Self {
        Self::Sum(Sum::anchored(Anchor::None, value))
    }

    fn with_constant(operation: Operation, register: Register, constant: i64) -> Self {
        Self::Combine(operation, register, Operand::Constant(constant))
    }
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
    /// 0 where the bytes are not certain, as under a mask, or where a nil check uses none.
    pub size: u8,
    pub op: Op,
    /// What a plain store stores.
    pub stored: Option<Operand>,
    /// A call's push, or a return's pop. That is control flow, and no use of the program's data.
    pub is_return_address: bool,
}

impl MemoryAccess {
    /// A nil check reads the first byte of an object, and has no interest in the field there.
    pub fn is_nil_check(&self) -> bool {
        self.size == 0 && self.op == Op::Read
    }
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

    pub fn falls_through(self) -> bool {
        matches!(self, Self::Next | Self::Branch(_) | Self::Call(_))
    }
}

/// How an atomic instruction changes its word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    Arithmetic,
    Exchange,
    /// The register has the value that is expected.
    CompareExchange(Register),
}

/// What is cheap to decode of an instruction.
#[derive(Clone, Copy, Debug)]
pub struct Outline {
    pub address: u64,
    pub flow: Flow,
    pub length: u8,
    pub is_padding: bool,
    /// It did not decode, may not be an instruction at all, or depends on a mode that the ones above have set.
    pub is_doubtful: bool,
    /// If not, it certainly computes no constant address.
    pub may_name_address: bool,
}

impl Outline {
    fn doubtful(address: u64, length: u8) -> Self {
        Self {
            address,
            length,
            flow: Flow::Stop,
            is_padding: false,
            is_doubtful: true,
            may_name_address: false,
        }
    }

    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.length.into())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Instruction {
    pub address: u64,
    pub length: u8,
    pub flow: Flow,
    pub condition: Option<Condition>,
    /// Where an indirect jump or call goes.
    pub target: Option<Operand>,
    pub flags: FlagEffect,
    /// The access that is likeliest to stall comes first.
    pub accesses: SmallVec<[MemoryAccess; 1]>,
    /// It may touch memory in a way that `accesses` cannot express.
    pub opaque: bool,
    /// One bit for each register that it may change.
    pub written: u32,
    /// The same for the registers that its results may come from.
    pub read: u32,
    pub reads_flags: bool,
    /// What it adds to the word that it accesses.
    pub added: Option<Operand>,
    /// The new values that can be expressed.
    pub assignments: SmallVec<[Assignment; 1]>,
    /// A `rep` instruction's counter. Its accesses are those of the next round.
    pub repeat: Option<Register>,
    /// A comparison that retires together with a branch that follows it.
    pub fuses: bool,
    pub update: Option<Update>,
    /// It waits for earlier stores.
    pub is_fence: bool,
    pub is_prefetch: bool,
    /// It only delays a loop that waits for another thread.
    pub is_pause: bool,
    pub is_padding: bool,
}

impl Instruction {
    fn undecoded(address: u64, length: u8) -> Self {
        Self { address, length, opaque: true, written: u32::MAX, ..Self::default() }
    }

    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.length.into())
    }

    pub fn writes(&self, register: Register) -> bool {
        self.written >> register & 1 == 1
    }

    /// The sums that it assigns to registers.
    pub fn assigned_sums(&self) -> impl Iterator<Item = Sum> {
        self.assignments
            .iter()
            .filter_map(|own| if let Formula::Sum(sum) = own.formula { Some(sum) } else { None })
    }

    pub fn data_accesses(&self) -> impl Iterator<Item = &MemoryAccess> {
        self.accesses.iter().filter(|access| !access.is_return_address && !self.is_fence)
    }

    pub fn has_data_access(&self) -> bool {
        self.opaque || self.data_accesses().next().is_some()
    }
}

/// A calling convention, and the numbering of registers in debug information.
pub struct Convention {
    pub stack_pointer: Register,
    pub frame_pointer: Register,
    pub arguments: &'static [Register],
    pub result: Register,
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
    fn outline(&self, bytes: &[u8], address: u64) -> Vec<Outline> {
        let outline = |Instruction { address, length, flow, is_padding, opaque, .. }: Instruction| Outline {
            address,
            length,
            flow,
            is_padding,
            may_name_address: true,
            is_doubtful: opaque && flow == Flow::Stop,
        };
        self.decode(bytes, address).map(outline).collect()
    }
    fn convention(&self) -> &'static Convention;
    /// How far a decode from an arbitrary byte may go before it finds the true boundaries.
    fn resync_bytes(&self) -> u64;
    /// The offset from the thread pointer of the executable's thread-local block.
    fn tls_start(&self, size: u64, align: u64) -> i64;
    /// A watchpoint's sample has the address of the next instruction, not of the accessing one.
    fn traps_after_access(&self) -> bool;
    /// The bytes of the instruction that enters the kernel.
    fn system_call(&self) -> &'static [u8];
    /// Whether the code starts with a plain return, which a uprobe can be put on.
    fn is_return(&self, code: &[u8]) -> bool;
    /// Whether every kernel emulates the first instruction of the code when a uprobe is on it.
    fn is_emulated(&self, code: &[u8]) -> bool;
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
