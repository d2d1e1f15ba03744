//! What debug information adds to the flow of values, and the name that a value leads to.

use super::value::{Origin, Value};
use crate::elf::{Elf, Symbol, UnwindRow};
use crate::isa::{Anchor, Register, Sum};
use crate::model::address::VirtAddr;
use crate::model::data_name::{DataName, Step, UNNAMED_IN_FRAME};
use crate::model::text::short_function;
use crate::symbols::dwarf::{Debug, EntryId, Global, GlobalAddress, Home, Local};

pub struct Types<'a> {
    /// The binary, and the file that has its symbols.
    pub code: &'a Elf,
    pub elf: &'a Elf,
    pub debug: &'a Debug,
}

/// A variable, or the target of a pointer, and a place in it.
pub(super) struct Within {
    pub of_type: EntryId,
    name: Option<DataName>,
    pub offset: u64,
    stride: u64,
}

impl Types<'_> {
    pub(super) fn register(&self, number: u16) -> Option<Register> {
        self.elf.isa.convention().dwarf_registers.get(usize::from(number)).copied()
    }

    /// The place that is given for a number or a pointer may be a field elsewhere, which only has the same value.
    fn is_scalar(&self, local: &Local) -> bool {
        self.debug.resolve(local.of_type).is_none_or(|found| found.is_scalar())
    }

    fn memory_home(&self, local: &Local, row: Option<&UnwindRow>) -> Option<(Register, i64)> {
        match local.home {
            Home::Memory(number, offset) => {
                let (base, convention) = (self.register(number)?, self.elf.isa.convention());
                let is_in_frame = [convention.stack_pointer, convention.frame_pointer].contains(&base);
                let is_frame_kept =
                    base != convention.frame_pointer || row.is_none_or(|row| row.frame_register == base);
                ((is_in_frame && is_frame_kept) || !self.is_scalar(local)).then_some((base, offset))
            }
            Home::Frame(offset) => row.map(|row| (row.frame_register, row.frame_offset.wrapping_add(offset))),
            Home::Value(..) | Home::Entry(..) | Home::Indexed(..) | Home::Nowhere => None,
        }
    }

    /// The local variable that an address in the frame lies in.
    pub fn in_frame(&self, sum: &Sum, live: &[&Local], row: Option<&UnwindRow>) -> Option<Value> {
        let holding = live.iter().filter_map(|local| {
            let (base, start) = self.memory_home(local, row)?;
            let (offset, size) = (sum.offset.wrapping_sub(start), self.debug.resolve(local.of_type)?.size);
            (sum.base == Some(base) && (offset as u64) < size)
                .then(|| (size, Value::at(Origin::Local(local.of_type, local.name.clone()), offset)))
        });
        holding.rev().max_by_key(|(size, _)| *size).map(|(_, value)| value)
    }

    /// What a variable says of the register that holds it, or that points at it.
    pub fn stated(&self, local: &Local) -> Option<(Register, Value)> {
        let (Home::Value(number, offset) | Home::Memory(number, offset)) = local.home else { return None };
        let (register, convention) = (self.register(number)?, self.elf.isa.convention());
        let value = match local.home {
            _ if register == convention.stack_pointer => return None,
            Home::Value(..) => self.pointee_of(local, offset.wrapping_neg())?,
            _ if register == convention.frame_pointer || self.is_scalar(local) => return None,
            _ => Value::at(Origin::Local(local.of_type, local.name.clone()), offset.wrapping_neg()),
        };
        Some((register, value))
    }

    fn pointee_of(&self, local: &Local, offset: i64) -> Option<Value> {
        let pointee = self.debug.pointer_at(local.of_type, local.piece_offset, 0)?.pointee;
        Some(Value::at(Origin::Pointee(pointee, local.name.clone()), offset))
    }

    /// What a variable says of the value that one of the function's arguments had on entry.
    pub fn stated_argument(&self, local: &Local) -> Option<(usize, Value)> {
        let Home::Entry(number, offset) = local.home else { return None };
        let register = self.register(number)?;
        let index = self.elf.isa.convention().arguments.iter().position(|argument| *argument == register)?;
        Some((index, self.pointee_of(local, offset.wrapping_neg())?))
    }

    /// The address, where a pointer is given as a sum of the same two registers.
    pub fn by_expression(&self, sum: &Sum, live: &[&Local]) -> Option<Value> {
        let index = sum.index.filter(|index| index.is_plain() && sum.anchor == Anchor::None)?;
        let terms = [(sum.base?, 1), (index.register, 1i64.wrapping_shl(index.shift.into()))];
        live.iter().find_map(|local| {
            let Home::Indexed(own, offset) = local.home else { return None };
            let is_among = |(number, factor): (u16, i64)| {
                self.register(number).is_some_and(|register| terms.contains(&(register, factor)))
            };
            let address = self.pointee_of(local, sum.offset.wrapping_sub(offset))?;
            (own.into_iter().all(is_among) && self.within(&address, None).is_some()).then_some(address)
        })
    }

    /// What a thread-local's slot in the global offset table stands for: its offset from the thread pointer.
    pub fn thread_offset(&self, slot: &Value) -> Option<i64> {
        if slot.origin != Origin::Image || slot.stride != 0 {
            return None;
        }
        let offset = self.code.symbols().thread_local_in(VirtAddr(slot.offset as u64))?;
        Some(self.elf.tls_start?.wrapping_add(offset as i64))
    }

    /// Whether `stated` says more than `known`. A pointer to a field says less than one to its struct.
    pub fn is_better(&self, stated: &Value, known: &Value) -> bool {
        let (Origin::Pointee(stated_type, _) | Origin::Local(stated_type, _)) = stated.origin else {
            return false;
        };
        let Some(inner) = self.debug.resolve(stated_type) else { return false };
        let stated_start = known.moved(stated.offset.wrapping_neg(), 0);
        match self.within(&stated_start, None) {
            _ if known.is_global() && known.stride == 0 => false,
            Some(outer) if self.debug.holds(outer.of_type, outer.offset, &inner) => {
                // The same type, and now the place in it is exact.
                outer.stride != 0
                    && self.debug.resolve(outer.of_type).is_some_and(|outer| outer.size == inner.size)
            }
            // A struct that is only declared names nothing, but says that the memory is no other struct.
            None if !matches!(known.origin, Origin::Element(..)) => {
                inner.size > 0 || (inner.is_struct() && !inner.is_library)
            }
            // A container's own view of its memory says less than the container's name.
            _ => inner.is_struct() && !inner.is_library,
        }
    }

    /// The pointer that a load from `address` gives.
    pub fn loaded(&self, address: &Value, code: VirtAddr) -> Option<Value> {
        let Within { of_type, name, offset, stride } = self.within(address, Some(code))?;
        let pointer = self.debug.pointer_at(of_type, offset, stride)?;
        let typed = || self.debug.typed_name(of_type, offset, stride);
        let by_type = || typed().or_else(|| self.debug.container_name(of_type, offset));
        let name = match address.origin {
            Origin::Element(..) => typed(),
            Origin::Pointee(..) => by_type(),
            _ if stride != 0 => by_type(),
            _ => name
                .and_then(|name| Some(name.then(self.debug.field_path(of_type, offset, 0)?)))
                .or_else(by_type),
        };
        // A container's nodes and elements go by the container, however many pointers away from it.
        let origin = match (&address.origin, name) {
            _ if pointer.counts_for.is_some() => {
                Origin::Pointee(pointer.pointee, pointer.counts_for.map(Into::into))
            }
            (Origin::Element(_, container), None) if pointer.is_librarys => {
                Origin::Element(pointer.pointee, container.clone())
            }
            (_, Some(name)) if pointer.is_descriptor => {
                Origin::Element(pointer.pointee, name.then([Step::Subscripts]).into())
            }
            (_, Some(name)) if pointer.is_librarys => {
                Origin::Element(pointer.pointee, name.then([Step::Index(None)]).into())
            }
            (_, name) => Origin::Pointee(pointer.pointee, name.map(Into::into)),
        };
        Some(Value::at(origin, 0))
    }

    /// The pointer that the function at `address` returns.
    pub fn returned(&self, address: VirtAddr) -> Option<Value> {
        // Functions whose code was merged may differ in their types.
        if !self.elf.symbols().is_sole_name(address) {
            return None;
        }
        let result = self.debug.result_type(address)?;
        // A struct comes back in several places.
        if self.debug.resolve(result)?.is_struct() {
            return None;
        }
        Some(Value::at(Origin::Pointee(self.debug.pointer_at(result, 0, 0)?.pointee, None), 0))
    }

    pub(super) fn within(&self, value: &Value, code: Option<VirtAddr>) -> Option<Within> {
        let Value { offset, stride, .. } = *value;
        let global = |address: GlobalAddress, symbol: Symbol| {
            let Global { name, of_type, offset } =
                self.debug.global_at(address, symbol.addresses.start.0, code)?;
            Some(Within { of_type, name: Some(DataName::new(name)), offset, stride })
        };
        match &value.origin {
            Origin::Image => {
                let address = VirtAddr(offset as u64);
                global(GlobalAddress::Static(address), self.elf.symbols().at(address)?)
            }
            Origin::ThreadPointer => {
                let offset: u64 = offset.wrapping_sub(self.elf.tls_start?).try_into().ok()?;
                global(GlobalAddress::ThreadLocal(offset), self.elf.symbols().thread_local_at(offset)?)
            }
            Origin::Local(of_type, name) => {
                let (offset, name) = (u64::try_from(offset).ok()?, name.as_deref().cloned());
                let is_inside = offset < self.debug.resolve(*of_type)?.size;
                is_inside.then_some(Within { of_type: *of_type, name, offset, stride })
            }
            Origin::Element(of_type, name) => {
                self.within(&Value { origin: Origin::Pointee(*of_type, Some(name.clone())), ..*value }, code)
            }
            Origin::Pointee(of_type, name) => {
                let found =
                    self.debug.resolve(*of_type).filter(|found| found.size > 0 && found.size < 1 << 62)?;
                let name = name.as_deref().cloned();
                // A stride of whole values walks an array of them. Past the end, a struct may have a
                // flexible array, or be the header of something else.
                let is_array = (stride != 0 && stride.is_multiple_of(found.size)) || !found.is_struct();
                let offset = if is_array { offset.rem_euclid(found.size as i64) } else { offset };
                let stride = if stride.is_multiple_of(found.size) { 0 } else { stride };
                let offset = u64::try_from(offset).ok()?;
                let is_inside = offset < found.size
                    || self.debug.field_path(*of_type, offset, stride).is_some_and(|path| !path.is_empty());
                is_inside.then_some(Within { of_type: *of_type, name, offset, stride })
            }
            Origin::Zero | Origin::Argument(_) | Origin::Frame => None,
        }
    }

    fn in_function(&self, local: DataName, code: VirtAddr) -> Option<DataName> {
        let function = self.debug.frames_at(code).pop()?.function?;
        Some(DataName { root: format!("{}::{}", short_function(&function), local.root).into(), ..local })
    }

    pub fn name(&self, address: &Value, code: VirtAddr) -> Option<DataName> {
        let in_container = match &address.origin {
            Origin::Element(_, name) => Some(DataName::clone(name)),
            Origin::Frame => return self.in_function(DataName::new(UNNAMED_IN_FRAME), code),
            _ => None,
        };
        // A node's value lies past the end of the library's own type for it.
        let Some(Within { of_type, name, offset, stride }) = self.within(address, Some(code)) else {
            return in_container;
        };
        let path = || self.debug.field_path(of_type, offset, stride);
        let typed = || self.debug.typed_name(of_type, offset, stride);
        let name = match address.origin {
            Origin::Element(..) => typed().or(in_container),
            Origin::Pointee(..) if self.debug.is_count(of_type, offset) => {
                let owner = name.filter(|name| name.root.starts_with("shared_ptr<"));
                typed().or_else(|| Some(owner?.then(path()?)))
            }
            // A struct is named by its type, so that one bug in many objects has one name.
            Origin::Pointee(..) => {
                typed().or_else(|| self.debug.container_name(of_type, offset)).or_else(|| {
                    let found = self.debug.resolve(of_type)?;
                    match (address.stride == 0).then(|| address.offset.div_euclid(found.size as i64)) {
                        // What a library calls its own parameter says nothing of the user's data.
                        _ if found.is_library
                            && (address.stride == 0 || !name.as_ref().is_some_and(DataName::has_field)) =>
                        {
                            None
                        }
                        Some(0) => Some(DataName { is_pointee: true, ..name?.then(path()?) }),
                        index => Some(name?.then([Step::Index(index)]).then(path()?)),
                    }
                })
            }
            Origin::Local(..) => typed().or_else(|| {
                let local = name.and_then(|local| Some(local.then(path()?)));
                self.in_function(local.unwrap_or_else(|| DataName::new(UNNAMED_IN_FRAME)), code)
            }),
            _ => Some(name?.then(path()?)),
        }?;
        Some(DataName { holders: self.debug.holders(of_type, offset, stride), ..name })
    }
}
