//! The functions and source lines at an address, through inlining.

use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use gimli::{AttributeValue, Reader as _, constants as dw};

use super::code_index::{Holder, Ranges};
use super::{Debug, EntryId, MAX_HOPS, Node, Reader, Unit};
use crate::elf::demangle;
use crate::model::address::VirtAddr;
use crate::model::names::Frame;

/// Code that is inlined more deeply has only its symbol.
const MAX_FRAMES: usize = 256;
const MAX_PATH_BYTES: usize = 4096;

/// A file's number in its unit, and a line.
pub(super) type Line = (u32, u32);
/// The inlined calls in one function, each with its depth.
pub(super) type Inlined = Ranges<(isize, EntryId)>;

impl Unit {
    pub(super) fn line_at(&self, address: u64) -> Option<Line> {
        let read = || {
            let mut rows = self.parsed.line_program.clone().map(gimli::IncompleteLineProgram::rows);
            let (mut previous, mut is_dropped) = (None::<(u64, Line)>, false);
            let next = || {
                let (_, row) = rows.as_mut()?.next_row().ok()??;
                // The linker starts the code that it drops at 0.
                is_dropped = if previous.is_none() { row.address() == 0 } else { is_dropped };
                let line: Line = (row.file_index() as u32, row.line().map_or(0, |line| line.get() as u32));
                let ended =
                    std::mem::replace(&mut previous, (!row.end_sequence()).then_some((row.address(), line)));
                Some(ended.filter(|_| !is_dropped).map(|(start, line)| (start..row.address(), line)))
            };
            let mut lines: Vec<(Range<u64>, Line)> = Vec::new();
            for (code, line) in std::iter::from_fn(next).flatten().filter(|(code, _)| !code.is_empty()) {
                match lines.last_mut() {
                    Some((last, same)) if last.end == code.start && *same == line => last.end = code.end,
                    _ => lines.push((code, line)),
                }
            }
            lines.into_iter().collect()
        };
        Some(self.lines.get_or_init(read).at(address).next()?.1)
    }

    fn path_of(&self, file: u32) -> Option<String> {
        let header = self.parsed.line_program.as_ref()?.header();
        // Before DWARF 5, file 0 is none.
        let file = header.file(file.into()).filter(|_| file != 0 || header.version() >= 5)?;
        let folder = file.directory(header).filter(|_| file.directory_index() != 0);
        let parts: [Option<Reader>; 3] = [
            self.parsed.comp_dir.clone(),
            folder.and_then(|own| self.string(own)),
            Some(self.string(file.path_name())?),
        ];
        let text = |part: Reader| Some(part.to_string_lossy().ok()?.into_owned());
        let path: PathBuf = parts.into_iter().flatten().filter_map(text).collect();
        let path: &str = path.to_str()?;
        Some(path[..path.floor_char_boundary(MAX_PATH_BYTES)].to_owned())
    }
}

impl Node {
    fn text_of(&self, name: dw::DwAt) -> Option<String> {
        Some(self.unit.string(self.entry.attr_value(name)?)?.to_string_lossy().ok()?.into_owned())
    }

    /// Of an inlined function.
    fn call_site(&self) -> Option<Line> {
        let AttributeValue::FileIndex(file) = self.entry.attr_value(dw::DW_AT_call_file)? else {
            return None;
        };
        Some((file as u32, self.number(dw::DW_AT_call_line).unwrap_or(0) as u32))
    }
}

impl Debug {
    /// Innermost first. The frames have no `code` yet.
    pub fn frames_at(&self, address: VirtAddr) -> Vec<Frame> {
        let Some(Holder { unit, function, .. }) = self.holder_at(address) else { return Vec::new() };
        let frame = |function: Option<&Node>, line: Option<Line>| Frame {
            function: function.and_then(|node| self.symbol_of(node)).map(|name| demangle(&name).into()),
            file: line.and_then(|(file, _)| unit.path_of(file)).map(Into::into),
            source_line: line.map(|(_, line)| line).filter(|line| *line != 0),
            ..Frame::default()
        };
        let mut line: Option<Line> = unit.line_at(address.0);
        let Some(function) = function.and_then(|id| self.node(id)) else { return vec![frame(None, line)] };
        let calls: Vec<EntryId> = self.inlined_at(&function, address);
        if calls.len() >= MAX_FRAMES {
            return Vec::new();
        }
        let calls = calls.into_iter().filter_map(|id| self.node(id));
        let in_caller = |node: Node| frame(Some(&node), std::mem::replace(&mut line, node.call_site()));
        calls.chain([function.clone()]).map(in_caller).collect()
    }

    /// Innermost first.
    fn inlined_at(&self, function: &Node, address: VirtAddr) -> Vec<EntryId> {
        let id: EntryId = function.unit.id_of(function.entry.offset());
        let read = || {
            Rc::new(function.unit.code_of_all(dw::DW_TAG_inlined_subroutine, Some(id)).into_iter().collect())
        };
        let all: Rc<Inlined> = function.unit.inlined.borrow_mut().entry(id).or_insert_with(read).clone();
        let mut calls: Vec<(isize, EntryId)> = all.at(address.0).map(|(_, call)| call).collect();
        // A call's entry comes before those of the calls within it. Where two claim one address, the first has it.
        calls.sort_by_key(|(_, id)| id.offset);
        let nested: usize = calls.windows(2).take_while(|pair| pair[0].0 < pair[1].0).count() + 1;
        calls.into_iter().take(nested).rev().map(|(_, id)| id).collect()
    }

    /// The function's mangled name, or else its plain one.
    fn symbol_of(&self, function: &Node) -> Option<String> {
        let names = [dw::DW_AT_linkage_name, dw::DW_AT_MIPS_linkage_name, dw::DW_AT_name];
        let declarations = std::iter::successors(Some(function.clone()), |node| self.origin_of(node));
        declarations.take(MAX_HOPS).find_map(|node| names.into_iter().find_map(|name| node.text_of(name)))
    }

    /// Of the function itself, without its scopes. Rust has its generic arguments there, and in no older symbol.
    pub fn plain_name_at(&self, address: VirtAddr) -> Option<String> {
        self.name(&self.node(self.function_at(address)?)?)
    }

    /// The symbol of each function that any unit describes as starting at the address.
    pub fn functions_starting_at(&self, address: VirtAddr) -> Vec<String> {
        let functions = self.units_at(address).flat_map(|unit| Vec::from_iter(unit.functions_at(address.0)));
        let nodes = functions.filter(|(start, _)| *start == address.0).filter_map(|(_, id)| self.node(id));
        let linkage_name =
            |node: &Node| self.holder_of(node, dw::DW_AT_linkage_name)?.text_of(dw::DW_AT_linkage_name);
        nodes.filter_map(|node| linkage_name(&node).or_else(|| self.name(&node))).collect()
    }
}
