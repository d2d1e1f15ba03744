//! A function's variables, and where each is at each instruction.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use gimli::{AttributeValue, Encoding, Expression, Operation, constants as dw};

use super::{Debug, EntryId, Node, Reader};
use crate::model::address::VirtAddr;
use crate::model::data_name::DataName;

const MAX_ENTRIES: usize = 200_000;

/// Registers have DWARF's numbers here.
#[derive(Clone, Copy, Debug)]
pub enum Home {
    /// The variable's value is the register plus this.
    Value(u16, i64),
    /// The variable is in memory at the register plus this.
    Memory(u16, i64),
    /// In memory, at this from the canonical frame address.
    Frame(i64),
    /// The variable's value is what the register held on entry, plus this.
    Entry(u16, i64),
    /// The variable's value is two registers, each times a factor, plus this.
    Indexed([(u16, i64); 2], i64),
    /// The variable has no place at any instruction.
    Nowhere,
}

pub struct Local {
    /// The same for each of its places.
    pub variable: EntryId,
    pub code: Range<u64>,
    pub home: Home,
    pub of_type: EntryId,
    /// Where this piece starts in the variable.
    pub piece_offset: u64,
    /// `None` within inlined functions, whose names for it mean less to the reader, and for the compiler's own.
    pub name: Option<Arc<DataName>>,
    scope: Rc<Scope>,
}

impl Local {
    /// How many functions deep it is inlined, if the instruction is in its scope. Its place may be given for longer.
    pub fn inlining_at(&self, address: u64) -> Option<usize> {
        self.scope.code.iter().any(|code| code.contains(&address)).then_some(self.scope.inlining)
    }

    /// The function, or the inlined copy of one, in one of whose inner blocks it is declared.
    pub fn function_of_block(&self) -> Option<EntryId> {
        self.scope.is_block.then_some(self.scope.function)
    }

    /// Whether its scope is a part of the other's, and not the same.
    pub fn is_inside_scope_of(&self, other: &Self) -> bool {
        let start: Option<u64> = self.scope.code.first().map(|code| code.start);
        self.scope.depth > other.scope.depth && start.is_some_and(|start| other.inlining_at(start).is_some())
    }
}

struct Scope {
    depth: isize,
    code: Vec<Range<u64>>,
    inlining: usize,
    function: EntryId,
    is_block: bool,
    is_library: bool,
}

impl Debug {
    pub fn locals_of(&self, address: VirtAddr) -> Vec<Local> {
        let mut locals = Vec::new();
        self.read_locals(address, &mut locals);
        locals
    }

    /// What the function at `address` returns.
    pub fn result_type(&self, address: VirtAddr) -> Option<EntryId> {
        self.type_of(&self.node(self.function_at(address)?)?)
    }

    fn read_locals(&self, address: VirtAddr, locals: &mut Vec<Local>) -> Option<()> {
        let function = self.node(self.function_at(address)?)?;
        let frame_base = frame_base(&function);
        let is_library =
            self.is_in_library(&self.holder_of(&function, dw::DW_AT_name).unwrap_or(function.clone()));
        let (code, own) = (code_of(&function), function.unit.id_of(function.entry.offset()));
        let mut scopes =
            vec![Rc::new(Scope { depth: 0, code, inlining: 0, function: own, is_block: false, is_library })];
        let mut entries = function.unit.parsed.entries_at_offset(function.entry.offset()).ok()?;
        entries.next_dfs().ok()?;
        for _ in 0..MAX_ENTRIES {
            let node = Node { unit: function.unit.clone(), entry: entries.next_dfs().ok()??.clone() };
            let depth = Some(node.entry.depth()).filter(|depth| *depth > 0)?;
            scopes.truncate(scopes.partition_point(|scope| scope.depth < depth));
            let scope = scopes.last()?;
            match node.entry.tag() {
                dw::DW_TAG_variable | dw::DW_TAG_formal_parameter => {
                    self.add_local(&node, scope, frame_base, locals);
                }
                tag @ (dw::DW_TAG_lexical_block | dw::DW_TAG_inlined_subroutine | dw::DW_TAG_subprogram) => {
                    let inlining: usize = scope.inlining + usize::from(tag == dw::DW_TAG_inlined_subroutine);
                    let (code, is_block) = (code_of(&node), tag == dw::DW_TAG_lexical_block);
                    let function =
                        if is_block { scope.function } else { node.unit.id_of(node.entry.offset()) };
                    scopes.push(Rc::new(Scope { depth, code, inlining, function, is_block, is_library }));
                }
                _ => {}
            }
        }
        None
    }

    /// `None` for a variable that the compiler made, such as the `__for_end` of a C++ loop or Go's result `~r0`.
    fn source_name(&self, node: &Node) -> Option<String> {
        let name: String = self.name(node)?;
        let is_made: bool = name != "this" && self.holder_of(node, dw::DW_AT_artificial).is_some();
        // Go calls a variable that has escaped to the heap `&name`.
        (!is_made && !name.starts_with(['~', '.', '<'])).then(|| name.trim_start_matches('&').to_owned())
    }

    fn add_local(
        &self,
        node: &Node,
        scope: &Rc<Scope>,
        frame_base: Option<Home>,
        locals: &mut Vec<Local>,
    ) -> Option<()> {
        let (unit, encoding) = (&node.unit, node.unit.parsed.encoding());
        let (variable, of_type) = (unit.id_of(node.entry.offset()), self.type_of(node)?);
        let Some(location) = node.entry.attr_value(dw::DW_AT_location) else {
            let (home, scope) = (Home::Nowhere, scope.clone());
            locals.push(Local { variable, code: 0..0, home, of_type, piece_offset: 0, name: None, scope });
            return Some(());
        };
        let places: Vec<(Range<u64>, Expression<Reader>)> = match location {
            AttributeValue::Exprloc(place) => {
                scope.code.iter().map(|code| (code.clone(), place.clone())).collect()
            }
            list => {
                let list = unit.dwarf.attr_locations(&unit.parsed, list).ok()??.map_while(Result::ok);
                list.take(1024).map(|entry| (entry.range.begin..entry.range.end, entry.data)).collect()
            }
        };
        let name = if scope.inlining > 0 || scope.is_library { None } else { self.source_name(node) };
        let name = name.map(|name| Arc::new(DataName::new(name)));
        for (code, place) in places.into_iter().take(MAX_ENTRIES.saturating_sub(locals.len())) {
            let operations: Vec<_> = place.operations(encoding).map_while(Result::ok).take(64).collect();
            let mut piece_offset = 0u64;
            for piece in operations.split_inclusive(|operation| matches!(operation, Operation::Piece { .. }))
            {
                let (piece, bits) = match piece {
                    [rest @ .., Operation::Piece { size_in_bits, .. }] => (rest, Some(*size_in_bits)),
                    whole => (whole, None),
                };
                // A piece in memory is not the start of a whole variable there.
                if let Some(home) = home_of(piece, frame_base, encoding)
                    && (bits.is_none()
                        || (bits == Some(64) && !matches!(home, Home::Memory(..) | Home::Frame(_))))
                {
                    locals.push(Local {
                        variable,
                        code: code.clone(),
                        home,
                        of_type,
                        piece_offset,
                        name: name.clone(),
                        scope: scope.clone(),
                    });
                }
                piece_offset = piece_offset.saturating_add(bits.unwrap_or(0) / 8);
            }
        }
        Some(())
    }
}

fn code_of(node: &Node) -> Vec<Range<u64>> {
    let ranges = node.unit.dwarf.die_ranges(&node.unit.parsed, &node.entry).into_iter().flatten();
    ranges.map_while(Result::ok).take(1024).map(|range| range.begin..range.end).collect()
}

fn frame_base(function: &Node) -> Option<Home> {
    let base = function.entry.attr(dw::DW_AT_frame_base)?.exprloc_value()?;
    match base.operations(function.unit.parsed.encoding()).next().ok()?? {
        Operation::CallFrameCFA => Some(Home::Frame(0)),
        Operation::Register { register } => Some(Home::Memory(register.0, 0)),
        _ => None,
    }
}

fn home_of(operations: &[Operation<Reader>], frame_base: Option<Home>, encoding: Encoding) -> Option<Home> {
    match (operations, frame_base) {
        ([Operation::Register { register }], _) => Some(Home::Value(register.0, 0)),
        ([computation @ .., Operation::StackValue], _) => computed_home(computation, encoding),
        ([Operation::RegisterOffset { register, offset, .. }], _) => Some(Home::Memory(register.0, *offset)),
        ([Operation::FrameOffset { offset }], Some(Home::Frame(_))) => Some(Home::Frame(*offset)),
        ([Operation::FrameOffset { offset }], Some(Home::Memory(register, _))) => {
            Some(Home::Memory(register, *offset))
        }
        _ => None,
    }
}

/// A constant, plus registers times factors. Each register comes with whether its value on entry is meant.
struct Linear {
    terms: Vec<((u16, bool), i64)>,
    constant: i64,
}

impl Linear {
    fn constant(constant: i64) -> Self {
        Self { terms: Vec::new(), constant }
    }

    fn plus(mut self, other: Self) -> Self {
        self.terms.extend(other.terms);
        Self { constant: self.constant.wrapping_add(other.constant), ..self }
    }

    fn times(mut self, factor: i64) -> Self {
        self.terms.iter_mut().for_each(|(_, own)| *own = own.wrapping_mul(factor));
        Self { constant: self.constant.wrapping_mul(factor), ..self }
    }
}

/// An optimiser gives a pointer that it keeps in no register as an expression.
fn computed_home(operations: &[Operation<Reader>], encoding: Encoding) -> Option<Home> {
    let mut stack: Vec<Linear> = Vec::new();
    let pop_constant =
        |stack: &mut Vec<Linear>| Some(stack.pop().filter(|top| top.terms.is_empty())?.constant);
    for operation in operations {
        let value = match operation {
            Operation::RegisterOffset { register, offset, .. } => {
                Linear { terms: vec![((register.0, false), 1)], constant: *offset }
            }
            Operation::EntryValue { expression } => {
                let inner = Operation::parse(&mut expression.clone(), encoding).ok()?;
                let Operation::Register { register } = inner else { return None };
                Linear { terms: vec![((register.0, true), 1)], constant: 0 }
            }
            Operation::UnsignedConstant { value } => Linear::constant(*value as i64),
            Operation::SignedConstant { value } => Linear::constant(*value),
            Operation::PlusConstant { value } => stack.pop()?.plus(Linear::constant(*value as i64)),
            Operation::Plus => stack.pop()?.plus(stack.pop()?),
            Operation::Minus => stack.pop()?.times(-1).plus(stack.pop()?),
            Operation::Mul => pop_constant(&mut stack).and_then(|factor| Some(stack.pop()?.times(factor)))?,
            Operation::Shl => pop_constant(&mut stack)
                .and_then(|bits| Some(stack.pop()?.times(1i64.checked_shl(bits as u32)?)))?,
            _ => return None,
        };
        stack.push(value);
    }
    let Linear { terms, constant } = stack.pop()?;
    match terms[..] {
        [((register, false), 1)] => Some(Home::Value(register, constant)),
        [((register, true), 1)] => Some(Home::Entry(register, constant)),
        [((first, false), factor), ((second, false), its_factor)] if first != second => {
            Some(Home::Indexed([(first, factor), (second, its_factor)], constant))
        }
        _ => None,
    }
}
