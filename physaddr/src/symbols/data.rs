//! Names data from a binary's DWARF and symbols. A name must be certain: in doubt, give the reason instead.

use super::dwarf::GlobalAddress;
use super::pointers::{Origin, Value};
use super::program::Program;
use super::reader::Naming;
use crate::elf::Symbol;
use crate::model::address::VirtAddr;
use crate::model::chunk::{Location, Site};
use crate::model::data_name::{DataName, Step};

/// The error says why there is no name. `-v` prints it.
type Named = Result<DataName, &'static str>;

/// Names the data of an access from its code alone, so the name holds for every address that it uses. The error says
/// what was tried, and why each failed.
pub fn name_access(naming: &mut Naming<'_>, site: &Site) -> Result<DataName, String> {
    let program = naming.program(site.code.binary).ok_or("the code has no binary that could be read")?;
    let code: VirtAddr = site.code.address;
    let pointer = program.pointer_at(code, true).ok_or("the instruction has no single traceable address");
    let own = match &pointer {
        Ok(pointer) => name_pointee(&program, pointer, code),
        Err(reason) => Err([*reason; 2]),
    };
    match (by_caller(naming, &program, site), own) {
        // A bare `*pointer` says less than the callee's own types may.
        (Ok(name), _) if name.has_field() => Ok(name),
        (_, Ok(name)) | (Ok(name), _) => Ok(name),
        (Err(caller), Err([dwarf, symbols])) => {
            Err(format!("the caller: {caller}; DWARF: {dwarf}; thread-local symbols: {symbols}"))
        }
    }
}

/// Where an instruction uses one of its function's arguments, the caller knows what that is a part of.
fn by_caller(naming: &mut Naming<'_>, callee: &Program, site: &Site) -> Named {
    let (caller, code) = (site.callers.first().ok_or("it is not known")?, site.code.address);
    let Some(Value { origin: Origin::Argument(index), offset, stride }) = callee.pointer_at(code, false)
    else {
        return Err("the address does not come from an argument");
    };
    let calling = naming.program(caller.binary).ok_or("it has no binary that could be read")?;
    let argument = calling
        .argument(caller.address, index, callee, code)
        .ok_or("it did not call this function directly")?;
    let pointer = argument.moved(offset, stride);
    name_pointee(&calling, &pointer, caller.address).or(Err("its argument has no name there"))
}

/// Names what a pointer points at, given what the flow of values knows of it at `code`. The error has DWARF's reason,
/// and then that of the symbols.
fn name_pointee(program: &Program, pointer: &Value, code: VirtAddr) -> Result<DataName, [&'static str; 2]> {
    by_type(program, pointer, code)
        .or_else(|dwarf| by_thread_local(program, pointer).map_err(|symbols| [dwarf, symbols]))
}

fn by_type(program: &Program, pointer: &Value, code: VirtAddr) -> Named {
    let types = program.types().ok_or("the binary has none")?;
    types.name(pointer, code).ok_or(match pointer.origin {
        Origin::Zero | Origin::Argument(_) | Origin::Frame => "no variable gives the pointer a type here",
        Origin::Image | Origin::ThreadPointer => "it describes no global there",
        Origin::Pointee(..) | Origin::Element(..) | Origin::Local(..) => {
            "the type has no certain field at that offset, or is a library's"
        }
    })
}

fn by_thread_local(program: &Program, pointer: &Value) -> Named {
    if pointer.origin != Origin::ThreadPointer || pointer.stride != 0 {
        return Err("the address is at no fixed offset from the thread pointer");
    }
    let offset = pointer.offset.wrapping_sub(program.elf.tls_start.ok_or("the binary has none")?) as u64;
    let symbol = program.full_elf().symbols().thread_local_at(offset).ok_or("none covers the address")?;
    Ok(within_symbol(symbol, VirtAddr(offset)))
}

fn within_symbol(symbol: &Symbol, address: VirtAddr) -> DataName {
    let offset = address - symbol.addresses.start;
    DataName::new(symbol.name()).then((offset != 0).then_some(Step::Offset(offset)))
}

/// Names the data at one of a binary's own addresses. `code` uses it.
pub fn name_variable(naming: &mut Naming<'_>, variable: Location, code: Location) -> Option<DataName> {
    let (program, address) = (naming.program(variable.binary)?, variable.address);
    // Without a symbol there, searching all debug information would be wasted.
    let symbol = program.symbol_at(address)?;
    if program.elf.function_at(address).is_some() {
        return None;
    }
    let used_from = (code.binary == variable.binary).then_some(code.address);
    if let Some(debug) = &program.debug
        && let Some(global) = debug.global_at(GlobalAddress::Static(address), used_from)
        && let Some(path) = debug.field_path(global.of_type, global.offset, 0)
    {
        let name = DataName::new(global.name).then(path);
        return Some(DataName { holders: debug.holders(global.of_type, global.offset, 0), ..name });
    }
    Some(within_symbol(symbol, address))
}
