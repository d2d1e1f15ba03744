//! An ELF file's symbols, and the names of the functions that it imports.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::Range;

use bytes::Bytes;
use object::{
    LittleEndian, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, Relocation, RelocationFlags,
    RelocationTarget, SymbolKind, elf,
};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Elf, Parsed};
use crate::model::address::VirtAddr;

const MAX_NAME_CHARS: usize = 1024;
const MAX_MANGLED_NAME_BYTES: usize = 64 << 10;
const MAX_ALIASES: usize = 1024;
const MAX_HASHED_BYTES: usize = 128;
const MAX_SYMBOLS: usize = 4 << 20;
/// Any number of symbols can share one long name, whose end is searched for each time.
const MAX_NAME_BYTES: usize = 1 << 30;

#[derive(Clone)]
pub struct Symbol {
    pub addresses: Range<VirtAddr>,
    pub raw_name: Bytes,
    /// Its address is that of a resolver, which picks the code at load time.
    pub is_indirect: bool,
}

impl Symbol {
    pub fn name(&self) -> String {
        demangle(&String::from_utf8_lossy(&self.raw_name))
    }
}

/// A symbol as it is kept. Its name stays in the file until it is asked for, since a large program's names take tens of megabytes.
struct Entry {
    start: VirtAddr,
    size: u64,
    /// An offset in its table's strings.
    name: u32,
    is_dynamic: bool,
    is_indirect: bool,
}

#[derive(Default)]
pub struct Symbols {
    /// By address.
    placed: Vec<Entry>,
    /// Their addresses are offsets in the thread-local block.
    thread_local: Vec<Entry>,
    /// Of the full table, and of the dynamic one.
    strings: [Bytes; 2],
    /// The hash of each dynamic symbol's name, and its place in `placed`.
    exports: OnceCell<Vec<(u32, u32)>>,
    /// The slots of the global offset table, with the name of the dynamic symbol that each gets.
    imports: FxHashMap<VirtAddr, u32>,
    /// The slots that lead to its own thread-locals, with the offset in their block.
    thread_slots: FxHashMap<VirtAddr, u64>,
    /// The slots that lead to its own functions and data. Nothing changes them once they are loaded.
    own_slots: FxHashMap<VirtAddr, VirtAddr>,
}

impl Elf {
    /// Those of the names that it defines. It builds no table, which for a large program takes long.
    pub fn defined_among(&self, names: &[String]) -> Vec<String> {
        let Some(parsed) = self.parsed() else { return Vec::new() };
        let all = parsed.symbols().take(MAX_SYMBOLS).chain(parsed.dynamic_symbols().take(MAX_SYMBOLS));
        let defined =
            all.filter(|symbol| !symbol.is_undefined()).map_while(|symbol| symbol.name_bytes().ok());
        let mut bytes_left: usize = MAX_NAME_BYTES;
        let within_limit = defined.take_while(|name| {
            bytes_left.checked_sub(name.len()).inspect(|left| bytes_left = *left).is_some()
        });
        let found = within_limit.filter_map(|name| names.iter().find(|own| own.as_bytes() == name));
        BTreeSet::from_iter(found).into_iter().cloned().collect()
    }
}

impl Symbols {
    pub(super) fn read(elf: &Elf) -> Option<Self> {
        let parsed = elf.parsed()?;
        let tables = [parsed.elf_symbol_table(), parsed.elf_dynamic_symbol_table()];
        let strings = tables.map(|table| {
            let bytes = parsed.section_by_index(table.string_section()).and_then(|section| section.data());
            elf.bytes.slice_ref(bytes.unwrap_or_default())
        });
        let mut symbols = Self { strings, ..Self::default() };
        let all = parsed.symbols().take(MAX_SYMBOLS).map(|symbol| (symbol, false));
        let all = all.chain(parsed.dynamic_symbols().take(MAX_SYMBOLS).map(|symbol| (symbol, true)));
        for (symbol, is_dynamic) in all.filter(|(symbol, _)| !symbol.is_undefined() && symbol.size() > 0) {
            let entry = Entry {
                start: VirtAddr(symbol.address()),
                size: symbol.size(),
                name: symbol.elf_symbol().st_name.get(LittleEndian),
                is_dynamic,
                is_indirect: symbol.elf_symbol().st_type() == elf::STT_GNU_IFUNC,
            };
            match symbol.kind() {
                SymbolKind::Text | SymbolKind::Data => symbols.placed.push(entry),
                SymbolKind::Tls => symbols.thread_local.push(entry),
                _ => {}
            }
        }
        for list in [&mut symbols.placed, &mut symbols.thread_local] {
            list.sort_unstable_by_key(|entry| entry.start);
        }
        let table =
            parsed.section_by_name(".got").map(|own| own.address()..own.address().saturating_add(own.size()));
        for (slot, relocation) in parsed.dynamic_relocations().into_iter().flatten().take(MAX_SYMBOLS) {
            if let RelocationTarget::Symbol(index) = relocation.target()
                && let Some(Ok(symbol)) =
                    parsed.dynamic_symbol_table().map(|table| table.symbol_by_index(index))
            {
                symbols.imports.insert(VirtAddr(slot), symbol.elf_symbol().st_name.get(LittleEndian));
            }
            if let RelocationFlags::Elf { r_type: elf::R_X86_64_RELATIVE | elf::R_AARCH64_RELATIVE } =
                relocation.flags()
                && table.as_ref().is_some_and(|table| table.contains(&slot))
            {
                symbols.own_slots.insert(VirtAddr(slot), VirtAddr(relocation.addend() as u64));
            }
            if let Some(offset) = thread_offset(elf, &parsed, slot, &relocation) {
                symbols.thread_slots.insert(VirtAddr(slot), offset);
            }
        }
        Some(symbols)
    }

    pub fn thread_local_in(&self, slot: VirtAddr) -> Option<u64> {
        self.thread_slots.get(&slot).copied()
    }

    /// Without its version.
    fn name(&self, offset: u32, is_dynamic: bool) -> Option<&[u8]> {
        let rest: &[u8] = self.strings[usize::from(is_dynamic)].get(offset as usize..)?;
        let name: &[u8] = &rest[..memchr::memchr(0, &rest[..rest.len().min(MAX_MANGLED_NAME_BYTES)])?];
        Some(&name[..memchr::memchr(b'@', name).filter(|at| *at > 0).unwrap_or(name.len())])
    }

    fn symbol(&self, entry: &Entry) -> Option<Symbol> {
        let raw_name =
            self.strings[usize::from(entry.is_dynamic)].slice_ref(self.name(entry.name, entry.is_dynamic)?);
        let addresses = entry.start..entry.start.saturating_add(entry.size);
        Some(Symbol { addresses, raw_name, is_indirect: entry.is_indirect })
    }

    /// Any number of symbols can share one long name, so this ends once it has read too much.
    fn each<'a>(&'a self, entries: impl Iterator<Item = &'a Entry>) -> impl Iterator<Item = Symbol> {
        let mut bytes_left: usize = MAX_NAME_BYTES;
        let within_limit = move |symbol: &Option<Symbol>| {
            let bytes: usize = symbol.as_ref().map_or(MAX_MANGLED_NAME_BYTES, |own| own.raw_name.len());
            bytes_left.checked_sub(bytes).inspect(|left| bytes_left = *left).is_some()
        };
        entries.map(|entry| self.symbol(entry)).take_while(within_limit).flatten()
    }

    /// The most public last.
    fn aliases(&self, entries: &[Entry], start: VirtAddr) -> Vec<Symbol> {
        let rest: &[Entry] = &entries[entries.partition_point(|entry| entry.start < start)..];
        let mut aliases =
            Vec::from_iter(self.each(rest.iter().take(MAX_ALIASES).take_while(|entry| entry.start == start)));
        aliases.sort_by_key(|symbol| {
            let underscores = symbol.raw_name.iter().take_while(|byte| **byte == b'_').count();
            std::cmp::Reverse((underscores, symbol.raw_name.len(), symbol.raw_name.clone()))
        });
        aliases
    }

    /// Never the nearest symbol: in a stripped file that would be another function's name.
    fn covering(&self, entries: &[Entry], address: VirtAddr) -> Option<Symbol> {
        let below: &[Entry] = &entries[..entries.partition_point(|entry| entry.start <= address)];
        let start: VirtAddr =
            below.iter().rev().take(8).find(|entry| address - entry.start < entry.size)?.start;
        self.aliases(entries, start).into_iter().rfind(|symbol| symbol.addresses.contains(&address))
    }

    pub fn at(&self, address: VirtAddr) -> Option<Symbol> {
        self.covering(&self.placed, address)
    }

    pub fn named(&self, raw_name: &str) -> Option<VirtAddr> {
        Some(
            self.all()
                .find(|symbol| symbol.raw_name == raw_name.as_bytes() && !symbol.is_indirect)?
                .addresses
                .start,
        )
    }

    /// The most public last.
    pub fn starting_at(&self, address: VirtAddr) -> Vec<Symbol> {
        self.aliases(&self.placed, address)
    }

    /// Whether exactly one symbol starts there.
    pub fn is_sole_name(&self, address: VirtAddr) -> bool {
        let mut names = self.starting_at(address).into_iter().map(|symbol| symbol.raw_name);
        names.next().is_some_and(|first| names.all(|name| name == first))
    }

    /// The address in this file that the loader puts in a slot of the global offset table.
    pub fn own_address_in(&self, slot: VirtAddr) -> Option<VirtAddr> {
        self.own_slots.get(&slot).copied()
    }

    pub fn thread_local_at(&self, offset: u64) -> Option<Symbol> {
        self.covering(&self.thread_local, VirtAddr(offset))
    }

    pub fn count(&self) -> usize {
        self.placed.len()
    }

    /// By address.
    pub fn all(&self) -> impl Iterator<Item = Symbol> {
        self.each(self.placed.iter())
    }

    /// The symbols that another binary gets when it imports this name.
    pub fn exported_as(&self, name: &[u8]) -> impl Iterator<Item = Symbol> {
        let hash = |text: &[u8]| {
            let start: &[u8] = &text[..text.len().min(MAX_HASHED_BYTES)];
            FxBuildHasher.hash_one(&start[..memchr::memchr2(0, b'@', start).unwrap_or(start.len())]) as u32
        };
        let exports: &[(u32, u32)] = self.exports.get_or_init(|| {
            let dynamic = (0..).zip(&self.placed).filter(|(_, entry)| entry.is_dynamic);
            let hashed =
                |(at, own): (u32, &Entry)| Some((hash(self.strings[1].get(own.name as usize..)?), at));
            let mut exports = Vec::from_iter(dynamic.filter_map(hashed));
            exports.sort_unstable();
            exports
        });
        let wanted: u32 = hash(name);
        let rest = exports[exports.partition_point(|(own, _)| *own < wanted)..].iter();
        let entries =
            rest.take_while(move |(own, _)| *own == wanted).map(|(_, at)| &self.placed[*at as usize]);
        self.each(entries).filter(move |symbol| symbol.raw_name == name)
    }

    pub fn import_in(&self, slot: VirtAddr) -> Option<&[u8]> {
        self.name(*self.imports.get(&slot)?, true)
    }
}

/// `None` unless the relocation is for a thread-local of this file.
fn thread_offset(file: &Elf, parsed: &Parsed<'_>, slot: u64, relocation: &Relocation) -> Option<u64> {
    let RelocationFlags::Elf { r_type } = relocation.flags() else { return None };
    let is_module = [elf::R_X86_64_DTPMOD64, elf::R_AARCH64_TLS_DTPMOD].contains(&r_type);
    let of_offsets =
        [elf::R_X86_64_TPOFF64, elf::R_X86_64_TLSDESC, elf::R_AARCH64_TLS_TPREL, elf::R_AARCH64_TLSDESC];
    let start = match relocation.target() {
        _ if !is_module && !of_offsets.contains(&r_type) => return None,
        RelocationTarget::Symbol(index) => Some(parsed.dynamic_symbol_table()?.symbol_by_index(index).ok()?)
            .filter(|symbol| !symbol.is_undefined())?
            .address(),
        // The linker has put the offset in the next slot.
        _ if is_module => u64::from_le_bytes(*file.bytes_at(VirtAddr(slot) + 8)?.first_chunk()?),
        _ => 0,
    };
    Some(start.wrapping_add_signed(relocation.addend()))
}

/// Without a Rust hash or C++ parameters.
pub fn demangle(name: &str) -> String {
    let cpp = || {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        let mut text = Bounded(String::new());
        // The name comes before the types of the result and the parameters, which it cannot always parse.
        cpp_demangle::Symbol::with_tail(name).ok()?.0.structured_demangle(&mut text, &options).ok()?;
        Some(text.0)
    };
    let plain = match rustc_demangle::try_demangle(name) {
        Ok(rust) if !name.starts_with("_ZN") || name.contains("17h") => Some(format!("{rust:#}")),
        _ if name.starts_with("_Z") => cpp(),
        _ => None,
    };
    plain.as_deref().unwrap_or(name).chars().take(MAX_NAME_CHARS).collect()
}

/// Without what a compiler appends to the copies and the parts that it makes of a function, as in `parse.isra.0`.
pub fn function_name(symbol: &str) -> &str {
    const MARKS: [&str; 9] = [
        ".cold",
        ".constprop.",
        ".isra.",
        ".llvm.",
        ".localalias",
        ".lto_priv.",
        ".part.",
        ".__uniq.",
        " [clone ",
    ];
    let is_mark = |at: usize| {
        // Go has dots in its names.
        let rest: &str = &symbol[at..];
        let ends_word = |after: &str| !after.starts_with(|letter: char| letter.is_alphabetic());
        MARKS.iter().any(|mark| rest.strip_prefix(mark).is_some_and(ends_word))
    };
    symbol
        .match_indices(['.', ' '])
        .map(|(at, _)| at)
        .find(|at| is_mark(*at))
        .map_or(symbol, |at| &symbol[..at])
}

/// Back-references let a short mangled name expand exponentially.
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > 16 * MAX_NAME_CHARS { Err(std::fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_goes_by_the_name_in_its_source() {
        for (symbol, name) in [
            (
                "_ZSt9__fill_a1IPiiEN9__gnu_cxx11__enable_ifIXsrSt11__is_scalarIT0_E7__valueEvE6__typeET_S8_RKS4_",
                "std::__fill_a1<int*, int>",
            ),
            ("_ZL5parsePKc.constprop.0", "parse"),
            ("parse.isra.0.cold", "parse"),
            ("main.coldStart", "main.coldStart"),
        ] {
            assert_eq!(function_name(&demangle(symbol)), name);
        }
    }
}
