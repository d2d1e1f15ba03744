//! Finds the global or thread-local variable at an address.

use std::collections::BTreeMap;

use gimli::{Operation, constants as dw};
use rustc_hash::FxHashSet;

use super::{Debug, EntryId, Node, Unit};
use crate::model::address::VirtAddr;

/// Searching the bytes of all entries this often takes about as long as parsing them once.
const MAX_SEARCHES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GlobalAddress {
    Static(VirtAddr),
    /// An offset in the binary's thread-local block.
    ThreadLocal(u64),
}

pub struct Global {
    pub name: String,
    pub of_type: EntryId,
    pub offset: u64,
}

#[derive(Default)]
pub(super) struct Index {
    variables: BTreeMap<GlobalAddress, EntryId>,
    scanned_units: FxHashSet<EntryId>,
    searched: FxHashSet<(dw::DwOp, u64)>,
}

impl Debug {
    /// `symbol` is the start of the one that covers the address. The unit of the code at `used_from` is tried before the rest,
    /// which in a large program are many.
    pub fn global_at(
        &self,
        address: GlobalAddress,
        symbol: u64,
        used_from: Option<VirtAddr>,
    ) -> Option<Global> {
        let operation: dw::DwOp = match address {
            GlobalAddress::Static(_) => dw::DW_OP_addr,
            GlobalAddress::ThreadLocal(_) => dw::DW_OP_const8u,
        };
        let others = || {
            let searched = &mut self.globals.borrow_mut().searched;
            if !searched.insert((operation, symbol)) {
                Vec::new()
            } else if searched.len() <= MAX_SEARCHES {
                self.sections.own_starts_with(operation, symbol)
            } else {
                self.sections.own_starts().collect()
            }
        };
        self.known_global(address).or_else(|| {
            let likely: Option<EntryId> = used_from.and_then(|code| self.unit_start_at(code));
            let units = likely.into_iter().chain(std::iter::once_with(others).flatten());
            units.filter_map(|start| self.scan_unit(start)).find_map(|()| self.known_global(address))
        })
    }

    fn known_global(&self, address: GlobalAddress) -> Option<Global> {
        let (start, id) =
            self.globals.borrow().variables.range(..=address).next_back().map(|(start, id)| (*start, *id))?;
        let offset = match (start, address) {
            (GlobalAddress::Static(start), GlobalAddress::Static(address)) => address - start,
            (GlobalAddress::ThreadLocal(start), GlobalAddress::ThreadLocal(address)) => address - start,
            _ => return None,
        };
        let node = self.node(id)?;
        let (of_type, mut name) = (self.type_of(&node)?, self.name(&node)?);
        if offset >= self.resolve(of_type)?.size {
            return None;
        }
        // Rust's `thread_local!` hides the user's name for the variable in its path.
        if name.starts_with("__RUST_STD_INTERNAL") || name == "VAL" {
            name = self.macro_name(&node).unwrap_or(name);
        }
        Some(Global { name, of_type, offset })
    }

    fn macro_name(&self, node: &Node) -> Option<String> {
        use gimli::Reader as _;
        let mangled = node.unit.string(node.entry.attr_value(dw::DW_AT_linkage_name)?)?;
        let path = crate::elf::demangle(&mangled.to_string_lossy().ok()?);
        Some(path.split_once("::{")?.0.rsplit("::").next()?.to_owned())
    }

    /// `Some` if the unit added to the index.
    fn scan_unit(&self, start: EntryId) -> Option<()> {
        let mut index = self.globals.borrow_mut();
        let known = index.variables.len();
        let mut unit = index.scanned_units.insert(start).then(|| self.sections.parse_unit(start))??;
        if unit.parsed.dwo_id.is_some() {
            unit = self.sections.parse_unit(self.sections.start_of(&unit.parsed)?)?;
        }
        let mut entries = unit.parsed.entries_raw(None).ok()?;
        while !entries.is_empty() {
            let id = unit.id_of(entries.next_offset());
            let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
            if abbreviation.tag() != dw::DW_TAG_variable {
                entries.skip_attributes(abbreviation.attributes()).ok()?;
                continue;
            }
            for specification in abbreviation.attributes() {
                let attribute = entries.read_attribute(*specification).ok()?;
                if attribute.name() == dw::DW_AT_location
                    && let Some(address) = self.fixed_address(&unit, &attribute)
                {
                    index.variables.insert(address, id);
                }
            }
        }
        (index.variables.len() > known).then_some(())
    }

    fn fixed_address(&self, unit: &Unit, place: &gimli::Attribute<super::Reader>) -> Option<GlobalAddress> {
        let mut operations = place.exprloc_value()?.operations(unit.parsed.encoding());
        let address = match (operations.next().ok()??, operations.next().ok()?) {
            (Operation::Address { address }, None) => address,
            (Operation::AddressIndex { index }, None) => unit.dwarf.address(&unit.parsed, index).ok()?,
            (Operation::UnsignedConstant { value }, Some(Operation::TLS)) => {
                return Some(GlobalAddress::ThreadLocal(value));
            }
            _ => return None,
        };
        // The linker leaves 0 in the variables that it drops.
        (address != 0).then_some(GlobalAddress::Static(VirtAddr(address)))
    }
}
