//! One binary with its debug information: the names of its code and data.

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::BinaryFiles;
use super::dwarf::{Debug, GlobalAddress};
use super::pointers::{Pointers, Types, Value};
use crate::elf::debug_files::DebugSearch;
use crate::elf::{Elf, Symbol, demangle, function_name, go};
use crate::isa::flow::Listing;
use crate::isa::{MemoryAccess, idioms};
use crate::model::address::VirtAddr;
use crate::model::names::{Frame, Idiom};
use crate::sys::thread_time_ns;
use crate::sys::worker::Cause;

const MAX_CACHED_FUNCTIONS: usize = 256;
/// A function that was looked up within this many is kept, since it may be every site's caller, and slow to work out.
const RECENT_LOOKUPS: u64 = 512;

/// A function's start, and whether types were used.
type FunctionKey = (VirtAddr, bool);

#[derive(Default)]
struct PointerCache {
    /// Each has the number of its latest look-up.
    functions: FxHashMap<FunctionKey, (Option<Rc<Pointers>>, u64)>,
    lookups: u64,
}

impl PointerCache {
    fn keep_recent(&mut self) {
        self.functions.retain(|_, (_, latest)| self.lookups - *latest < RECENT_LOOKUPS);
    }
}

/// How much of a binary is read, once reading all of it has failed.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, Debug)]
pub enum Depth {
    #[error("trying again without its DWARF")]
    Symbols,
    #[error("trying again without its DWARF or any debug file")]
    OwnSymbols,
    #[error("giving it up")]
    Nothing,
}

impl Depth {
    pub fn after_failure(tried: Option<Self>, cause: Cause) -> Self {
        match tried {
            None if cause != Cause::Stalled => Self::Symbols,
            None | Some(Self::Symbols) => Self::OwnSymbols,
            Some(Self::OwnSymbols | Self::Nothing) => Self::Nothing,
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Restriction {
    pub depth: Depth,
    pub cause: Cause,
}

pub struct Program {
    pub elf: Elf,
    /// The build id of a debug file that it needs, and that was not found.
    pub missing_id: Option<Vec<u8>>,
    /// It was linked by gold.
    pub(super) is_by_gold: bool,
    debug_file: Option<Elf>,
    pub debug: Option<Debug>,
    /// The CPU time that loading it took.
    pub load_ns: u64,
    go: Option<go::Table>,
    pointers: RefCell<PointerCache>,
}

impl Program {
    pub fn load(files: &BinaryFiles, depth: Option<Depth>, search: Option<&DebugSearch>) -> Option<Self> {
        let (path, root) = (Path::new(&*files.definition.path), files.root.as_ref());
        log::info!("{}: reading its names", path.display());
        let started_ns: u64 = thread_time_ns();
        let Some(elf) = files.elf.as_ref()?.reopen() else {
            log::info!("  it has been overwritten since it ran");
            return None;
        };
        let mut debug_file: Option<Elf> = None;
        if !elf.has_dwarf() && depth != Some(Depth::OwnSymbols) {
            debug_file = search
                .and_then(|search| search.debug_file(&elf, path, root))
                .or_else(|| elf.mini_debug_info());
        }
        let holder: &Elf = debug_file.as_ref().unwrap_or(&elf);
        let (debug, missing_id) = if depth.is_some() {
            (None, None)
        } else if holder.has_dwarf() {
            let supplement = search.and_then(|search| search.supplement(holder, path, root));
            let missing = if supplement.is_none() { holder.supplement_link() } else { None };
            let split_files = search.map(|search| search.split_files(path, root)).unwrap_or_default();
            (Debug::load(holder, supplement.as_ref(), split_files), missing.map(|(_, id)| id))
        } else {
            (None, elf.build_id.clone())
        };
        let go = go::Table::read(&elf).map(|table| table.with_inlining(&elf));
        log::info!(
            "  {} symbols, {}{}",
            holder.symbols().count(),
            if debug.is_some() { "DWARF" } else { "no DWARF" },
            if go.is_some() { ", Go's line table" } else { "" }
        );
        let is_by_gold: bool = elf.section_address(".note.gnu.gold-version").is_some();
        // Compressed sections have been copied, and the tables of symbols indexed.
        crate::sys::file_bytes::unmap_pages();
        let load_ns: u64 = thread_time_ns() - started_ns;
        Some(Self {
            elf,
            is_by_gold,
            missing_id,
            debug_file,
            debug,
            load_ns,
            go,
            pointers: RefCell::default(),
        })
    }

    pub fn has_lines(&self) -> bool {
        self.debug.is_some() || self.go.is_some()
    }

    /// Without DWARF, only a program's own thread-locals have names.
    pub fn can_name_pointees(&self) -> bool {
        self.debug.is_some() || (self.elf.is_runnable && self.elf.tls_start.is_some())
    }

    pub fn is_unchanged(&self) -> bool {
        self.elf.is_unchanged() && self.debug_file.as_ref().is_none_or(Elf::is_unchanged)
    }

    pub fn full_elf(&self) -> &Elf {
        self.debug_file.as_ref().unwrap_or(&self.elf)
    }

    /// The exported name first: a debug file also has a library's internal aliases.
    pub fn symbol_at(&self, address: VirtAddr) -> Option<Symbol> {
        self.elf.symbols().at(address).or_else(|| self.full_elf().symbols().at(address))
    }

    /// Innermost first; empty if nothing names the address.
    pub fn frames_at(&self, address: VirtAddr) -> Vec<Frame> {
        let mut frames = self.debug.as_ref().map(|debug| debug.frames_at(address)).unwrap_or_default();
        let mut outermost =
            self.symbol_at(address).map(|symbol| (symbol.name().into(), symbol.addresses.start));
        if let Some((start, go)) = self.go.as_ref().and_then(|table| table.frames_at(address)) {
            outermost = go.last().and_then(|frame| Some((frame.function.clone()?, start))).or(outermost);
            frames = if frames.is_empty() { go } else { frames };
        }
        let Some((name, start)) = outermost else { return frames };
        if frames.is_empty() {
            frames.push(Frame::default());
        }
        let code: Arc<str> = format!("{name}+{:#x}", address - start).into();
        frames.iter_mut().for_each(|frame| frame.code = code.clone());
        if let Some(last) = frames.last_mut()
            // GCC describes a lambda only as `operator()`.
            && last.function.as_deref().is_none_or(|own| own.starts_with("__") || own.starts_with("operator()"))
        {
            last.function = Some(function_name(&name).into());
        }
        frames
    }

    pub fn types(&self) -> Option<Types<'_>> {
        Some(Types { code: &self.elf, elf: self.full_elf(), debug: self.debug.as_ref()? })
    }

    pub(super) fn pointers(&self, address: VirtAddr, use_types: bool) -> Option<Rc<Pointers>> {
        let (function, types) = (self.elf.function_at(address)?, self.types().filter(|_| use_types));
        let cache: &mut PointerCache = &mut self.pointers.borrow_mut();
        if cache.functions.len() > MAX_CACHED_FUNCTIONS {
            cache.keep_recent();
        }
        cache.lookups += 1;
        let read = || (Pointers::of(&self.elf, function, types.as_ref()).map(Rc::new), 0);
        let (pointers, latest) =
            cache.functions.entry((function.start, types.is_some())).or_insert_with(read);
        *latest = cache.lookups;
        pointers.clone()
    }

    /// Of all that is not in use.
    pub fn empty_caches(&self) {
        self.pointers.borrow_mut().keep_recent();
        self.debug.iter().for_each(Debug::forget_units);
    }

    /// The address that the instruction uses, if it uses just one.
    pub fn pointer_at(&self, address: VirtAddr, use_types: bool) -> Option<Value> {
        let pointers = self.pointers(address, use_types)?;
        let position = pointers.listing.position(address.0)?;
        let [only] = pointers.values.get(&position)?.as_slice() else { return None };
        let is_misfit =
            |access: &MemoryAccess| self.types().is_some_and(|types| types.is_misfit(only, access));
        let mut accesses = pointers.listing[position].accesses.iter();
        (!accesses.any(|access| access.is_nil_check() || is_misfit(access))).then(|| only.clone())
    }

    pub fn idiom_at(&self, address: VirtAddr) -> Option<Idiom> {
        let idiom_in = |listing: &Listing| idioms::at(listing, listing.position(address.0)?);
        if self.can_name_pointees() {
            idiom_in(&self.pointers(address, true)?.listing)
        } else {
            idiom_in(&self.elf.listing(self.elf.function_at(address)?)?)
        }
    }

    /// The addresses of the symbols with this name, or of the field of a global that it leads to.
    pub fn find(&self, name: &str) -> Vec<Range<VirtAddr>> {
        let field_of = |symbol: Range<VirtAddr>, path: &str| {
            let debug = self.debug.as_ref()?;
            let global = debug.global_at(GlobalAddress::Static(symbol.start), symbol.start.0, None)?;
            let bytes = debug.bytes_at_path(global.of_type, path)?;
            Some(symbol.start + bytes.start..symbol.start + bytes.end)
        };
        let mut found = self.find_symbols(name);
        // A symbol of Go's has dots of its own.
        for (at, _) in name.match_indices(['.', '[']).filter(|(at, _)| *at > 0) {
            let (variable, path) = name.split_at(at);
            found.extend(self.find_symbols(variable).into_iter().filter_map(|symbol| field_of(symbol, path)));
        }
        found
    }

    /// The variables and functions with this name, mangled or not, with or without its path.
    fn find_symbols(&self, name: &str) -> Vec<Range<VirtAddr>> {
        let last_part = name.rsplit("::").next().unwrap_or(name);
        let is_path = |path: &str| path.is_empty() || path.ends_with("::");
        let is_it = |symbol: &Symbol| {
            let raw = String::from_utf8_lossy(&symbol.raw_name);
            raw == name || (raw.contains(last_part) && demangle(&raw).strip_suffix(name).is_some_and(is_path))
        };
        let symbols = self.full_elf().symbols().all().filter(is_it);
        let mut found: Vec<_> = symbols.map(|symbol| symbol.addresses).collect();
        found.dedup();
        found
    }
}
