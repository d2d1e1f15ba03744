//! Names data from a binary's DWARF and symbols. A name must be certain: in doubt, give the reason instead.

use std::rc::Rc;

use super::dwarf::GlobalAddress;
use super::merged::Merged;
use super::pointers::{Fit, Origin, Value};
use super::program::Program;
use super::reader::Naming;
use crate::elf::Symbol;
use crate::model::address::VirtAddr;
use crate::model::chunk::{Location, Site};
use crate::model::data_name::{DataName, Step};
use crate::runtime::sleeps_on_argument;

/// The error says why there is no name. `-v` prints it.
type Named = Result<DataName, &'static str>;

const NO_ARGUMENT: &str = "the address does not come from an argument";
const MERGED: &str = "the code may be that of several functions, and no caller shows which";
const MERGED_BRANCH: &str = "the code may be that of several branches, which use different structs";

/// What the code of an access says, which holds for every address that it uses.
pub struct AccessName {
    /// The error says what was tried, and why each failed.
    pub data: Result<DataName, String>,
    pub merged: Option<Merged>,
}

/// An argument, as the nearest caller that has a name for it knows it.
struct Passed {
    program: Rc<Program>,
    argument: Value,
    /// The caller has its type from a cast, and may have cast it again for the call.
    is_cast: bool,
    /// Of the accessed bytes.
    name: DataName,
}

/// A function's own declared type decides. Its caller may add what that is a part of, or stand in where the function
/// has no type for it, as in a library.
pub fn name_access(naming: &mut Naming<'_>, site: &Site, is_library: bool) -> AccessName {
    let Some(program) = naming.program(site.code.binary) else {
        return AccessName { data: Err("the code has no binary that could be read".into()), merged: None };
    };
    let code: VirtAddr = site.code.address;
    // Following a function's pointers takes far longer than all else.
    let can_name =
        |caller: &Location| naming.program(caller.binary).is_some_and(|own| own.can_name_pointees());
    if !program.can_name_pointees() && !site.callers.iter().any(can_name) {
        let data = Err("DWARF: the binary has none, nor has any caller's".into());
        return AccessName { data, merged: program.merged_at(code, None, Fit::Undeclared) };
    }
    let untyped = program.pointer_at(code, false);
    if program.is_after_system_call(code) {
        let lock = match untyped {
            Some(_) => Err("a wait there could not be told from the instruction's own access"),
            None => lock_waited_for(naming, &site.callers),
        };
        return AccessName { data: lock.map(|passed| passed.name).map_err(str::to_owned), merged: None };
    }
    let pointer = program.pointer_at(code, true);
    let (passed, fit) = match &untyped {
        Some(untyped) => by_caller(naming, &program, site, untyped, pointer.as_ref().filter(|_| !is_library)),
        None => (Err(NO_ARGUMENT), Fit::Undeclared),
    };
    // Any parameter can show which of several merged functions was called.
    let function_fit: Fit = match program.typed_parameter(code) {
        Some((untyped, declared)) if fit == Fit::Undeclared && !is_library => {
            by_caller(naming, &program, site, &untyped, Some(&declared)).1
        }
        _ => fit,
    };
    let merged: Option<Merged> = program.merged_at(code, pointer.as_ref(), function_fit);
    let own = match &pointer {
        None => Err(["the instruction has no single traceable address"; 2]),
        Some(pointer) if merged.is_some() && !pointer.is_global() && function_fit != Fit::Holds => {
            Err([MERGED; 2])
        }
        Some(pointer) if program.is_in_merged_branch(code, pointer) => Err([MERGED_BRANCH; 2]),
        Some(pointer) => name_pointee(&program, pointer, code),
    };
    let passed: Named = match fit {
        Fit::Undeclared | Fit::Holds => passed.map(|passed| passed.name),
        Fit::Unrelated if merged.is_some() => passed.map(|passed| passed.name),
        Fit::Unrelated | Fit::Unclear => Err("it passed another type than is declared"),
    };
    let data = match (passed, own) {
        // A bare `*pointer` says less than the callee's own types may.
        (Ok(name), _) if name.has_field() => Ok(name),
        (_, Ok(name)) | (Ok(name), _) => Ok(name),
        (Err(caller), Err([dwarf, symbols])) => {
            Err(format!("the caller: {caller}; DWARF: {dwarf}; thread-local symbols: {symbols}"))
        }
    };
    AccessName { data, merged }
}

/// Where an address comes from one of its function's arguments, the caller knows what that is a part of. `untyped` is
/// the address in terms of the argument, and `declared` by the callee's own types.
fn by_caller(
    naming: &mut Naming<'_>,
    callee: &Program,
    site: &Site,
    untyped: &Value,
    declared: Option<&Value>,
) -> (Result<Passed, &'static str>, Fit) {
    let passed: Result<Passed, &str> = passed_to(naming, callee, site, untyped);
    let (Ok(caller), Some(declared)) = (&passed, declared) else { return (passed, Fit::Undeclared) };
    let (Some(own), Some(callers)) = (callee.types(), caller.program.types()) else {
        return (passed, Fit::Undeclared);
    };
    let start: Value = caller.argument.moved(untyped.offset.wrapping_sub(declared.offset), 0);
    match own.fit(declared, &callers, &start) {
        Fit::Unrelated if caller.is_cast => (passed, Fit::Unclear),
        fit => (passed, fit),
    }
}

fn passed_to(
    naming: &mut Naming<'_>,
    callee: &Program,
    site: &Site,
    untyped: &Value,
) -> Result<Passed, &'static str> {
    let caller: &Location = site.callers.first().ok_or("it is not known")?;
    let Value { origin: Origin::Argument(index), offset, stride } = *untyped else { return Err(NO_ARGUMENT) };
    let calling = naming.program(caller.binary).ok_or("it has no binary that could be read")?;
    if !calling.calls(caller.address, callee, site.code.address, index) {
        return Err("it did not call this function directly");
    }
    name_argument(naming, &site.callers, index, (offset, stride))
}

/// A thread that sleeps within a call such as `pthread_mutex_lock` does so on the lock that was passed.
fn lock_waited_for(naming: &mut Naming<'_>, callers: &[Location]) -> Result<Passed, &'static str> {
    let takes_lock = |caller: &Location| {
        let callee: Option<String> =
            naming.program(caller.binary).and_then(|own| own.callee_name(caller.address));
        callee.is_some_and(|name| sleeps_on_argument(&name))
    };
    let position: usize =
        callers.iter().position(takes_lock).ok_or("no caller is seen to wait for a lock")?;
    name_argument(naming, &callers[position..], 0, (0, 0))
}

/// Names the bytes at an offset and a stride from an argument of the first call. A caller that only hands its own
/// argument on, and has no field for it, leaves that to the next.
fn name_argument(
    naming: &mut Naming<'_>,
    callers: &[Location],
    index: usize,
    (offset, stride): (i64, u64),
) -> Result<Passed, &'static str> {
    const UNNAMED: &str = "its argument has no name there";
    let [Location { binary, address }, outer @ ..] = callers else { return Err(UNNAMED) };
    let program: Rc<Program> = naming.program(*binary).ok_or(UNNAMED)?;
    let argument: Value = program.argument(*address, index, true).ok_or(UNNAMED)?;
    let pointer: Value = argument.moved(offset, stride);
    let is_certain =
        pointer.is_global() || program.merged_at(*address - 1, Some(&pointer), Fit::Undeclared).is_none();
    let name: Option<DataName> =
        if is_certain { name_pointee(&program, &pointer, *address).ok() } else { None };
    if !name.as_ref().is_some_and(DataName::has_field)
        && let Some(next) = outer.first()
        && let Some(handed @ Value { origin: Origin::Argument(own), .. }) =
            program.argument(*address, index, false)
        && naming
            .program(next.binary)
            .is_some_and(|calling| calling.calls(next.address, &program, *address - 1, own))
        && let Value { offset: whole, stride, .. } = handed.moved(offset, stride)
        && let Ok(passed) = name_argument(naming, outer, own, (whole, stride))
    {
        return Ok(Passed { argument: passed.argument.moved(handed.offset, handed.stride), ..passed });
    }
    let is_cast: bool = program.is_cast(*address - 1, &argument);
    Ok(Passed { program, argument, is_cast, name: name.ok_or(UNNAMED)? })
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
    Ok(within_symbol(&symbol, VirtAddr(offset)))
}

fn within_symbol(symbol: &Symbol, address: VirtAddr) -> DataName {
    let offset = address - symbol.addresses.start;
    DataName::new(symbol.name()).then((offset != 0).then_some(Step::Offset(offset)))
}

/// Names the data at one of a binary's own addresses. `code` uses it.
pub fn name_variable(naming: &mut Naming<'_>, variable: Location, code: Location) -> Option<DataName> {
    let (program, address) = (naming.program(variable.binary)?, variable.address);
    let symbol = program.symbol_at(address)?;
    if program.elf.function_at(address).is_some() {
        return None;
    }
    let used_from = (code.binary == variable.binary).then_some(code.address);
    if let Some(debug) = &program.debug
        && let Some(global) =
            debug.global_at(GlobalAddress::Static(address), symbol.addresses.start.0, used_from)
        && let Some(path) = debug.field_path(global.of_type, global.offset, 0)
    {
        let name = DataName::new(global.name).then(path);
        return Some(DataName { holders: debug.holders(global.of_type, global.offset, 0), ..name });
    }
    Some(within_symbol(&symbol, address))
}
