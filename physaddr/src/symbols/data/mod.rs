//! Names data. Each [`DataNamer`] knows one source of names, such as a language's debug information or its runtime's
//! tables. A new language is one more file here, and one more entry in [`NAMERS`].

mod caller;
mod dwarf;
pub mod kernel;
mod symbols;

use super::pointers::Value;
use super::program::Program;
use super::reader::Programs;
use crate::model::address::VirtAddr;
use crate::model::chunk::{Location, Site};
use crate::model::data_name::DataName;

/// The first that gives a name wins.
const NAMERS: [&dyn DataNamer; 3] = [&caller::ByCaller, &dwarf::ByDwarf, &symbols::BySymbol];

/// Why a namer has no name. `-v` prints it.
type NoName = &'static str;

const UNREAD: NoName = "the code has no binary that could be read";

/// A name must be certain. In doubt, give the reason instead.
trait DataNamer {
    /// What `-v` calls it.
    fn source(&self) -> &'static str;

    /// Names the data of an access from its code alone, so the name holds for every address that it uses.
    fn name_access(&self, programs: &mut Programs<'_>, site: &Site) -> Result<DataName, NoName> {
        let program = programs.get(site.code.binary).ok_or(UNREAD)?;
        let pointer = program
            .pointer_at(site.code.address, true)
            .ok_or("the instruction has no single traceable address")?;
        self.name_pointee(&program, &pointer, site.code.address)
    }

    /// Names what a pointer points at, given what the flow of values knows of it at `code`.
    fn name_pointee(
        &self,
        _program: &Program,
        _pointer: &Value,
        _code: VirtAddr,
    ) -> Result<DataName, NoName> {
        Err("it names no pointers")
    }

    /// Names the data at one of a binary's own addresses. `used_from` is code there that uses it.
    fn name_variable(
        &self,
        _program: &Program,
        _address: VirtAddr,
        _used_from: Option<VirtAddr>,
    ) -> Option<DataName> {
        None
    }
}

/// The error says what was tried, and why each failed.
pub fn name_access(programs: &mut Programs<'_>, site: &Site) -> Result<DataName, String> {
    let mut reasons: Vec<String> = Vec::new();
    for namer in NAMERS {
        match namer.name_access(programs, site) {
            Ok(name) => return Ok(name),
            Err(UNREAD) => return Err(UNREAD.to_owned()),
            Err(reason) => reasons.push(format!("{}: {reason}", namer.source())),
        }
    }
    Err(reasons.join("; "))
}

fn name_pointee(program: &Program, pointer: &Value, code: VirtAddr) -> Option<DataName> {
    NAMERS.iter().find_map(|namer| namer.name_pointee(program, pointer, code).ok())
}

pub fn name_variable(programs: &mut Programs<'_>, variable: Location, code: Location) -> Option<DataName> {
    let (program, address) = (programs.get(variable.binary)?, variable.address);
    // Without a symbol there, searching all debug information would be wasted.
    if program.symbol_at(address).is_none() || program.elf.function_at(address).is_some() {
        return None;
    }
    let used_from = (code.binary == variable.binary).then_some(code.address);
    NAMERS.iter().find_map(|namer| namer.name_variable(&program, address, used_from))
}
