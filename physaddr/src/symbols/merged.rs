//! Functions with the same code, which a compiler or a linker has merged into one. Its debug information is that of
//! only one of them, whose types may not be those of the data.

use super::pointers::{Fit, Value};
use super::program::Program;
use crate::elf::function_name;
use crate::isa::{Anchor, Flow, Instruction};
use crate::model::address::VirtAddr;
use crate::model::names::Frame;
use crate::model::text::short_function;

/// rustc merges by default, and keeps no symbol or debug information of the functions that it drops.
pub enum Merged {
    /// These all have a symbol at the code.
    Listed(Vec<String>),
    /// The caller's argument shows that it called a function that was dropped.
    Dropped,
    /// Another struct's function could have the same code, and no caller shows which was called.
    Possibly,
}

impl Merged {
    /// In place of the frame of the function that was kept. Its source line may be another function's.
    pub fn frame(&self, kept: &Frame) -> Frame {
        let own: String = short_function(kept.function.as_deref().unwrap_or(&kept.code));
        let function: String = match self {
            Self::Listed(names) if names.len() <= 3 => names.join(" or "),
            Self::Listed(names) => format!("{own} or {} others", names.len() - 1),
            Self::Dropped => format!("a function merged with {own}"),
            Self::Possibly => format!("{own} or one merged with it"),
        };
        Frame { function: Some(function.into()), code: kept.code.clone(), ..Frame::default() }
    }
}

impl Program {
    /// `pointer` is the address that the code uses, and `fit` how the caller's argument agrees with its type.
    pub fn merged_at(&self, code: VirtAddr, pointer: Option<&Value>, fit: Fit) -> Option<Merged> {
        let names: Vec<String> = self.distinct_names_at(code);
        if names.len() > 1 {
            return Some(Merged::Listed(names));
        }
        let types = self.types()?;
        if fit == Fit::Holds || !types.debug.is_optimised_rust(code) {
            None
        } else if fit == Fit::Unrelated {
            Some(Merged::Dropped)
        } else {
            (self.could_have_a_twin(code) && types.has_lookalike(pointer?, code)).then_some(Merged::Possibly)
        }
    }

    /// Without mere aliases, such as `__libc_malloc` for `malloc`.
    fn distinct_names_at(&self, code: VirtAddr) -> Vec<String> {
        const MAX_SYMBOLS: usize = 256;
        let symbols = self.full_elf().symbols();
        let Some(own) = symbols.at(code) else { return Vec::new() };
        let mut names: Vec<String> = Vec::new();
        for symbol in symbols.starting_at(own.addresses.start).iter().rev().take(MAX_SYMBOLS) {
            let name: String = function_name(&symbol.name()).to_owned();
            let is_alias = |known: &String| {
                let (longer, shorter) =
                    if name.len() > known.len() { (&name, known) } else { (known, &name) };
                longer
                    .strip_suffix(shorter.as_str())
                    .is_some_and(|start| start.is_empty() || start.starts_with('_'))
            };
            if !names.iter().any(is_alias) {
                names.push(name);
            }
        }
        names.sort_unstable();
        names
    }

    /// A function that refers to a constant of its own, as for the place of a panic, equals no other. The code of a
    /// thread or a task is inlined in a closure, whose caller never says more than it does itself.
    fn could_have_a_twin(&self, code: VirtAddr) -> bool {
        let uses_constant = |instruction: &Instruction| {
            let mut sums =
                instruction.assigned_sums().chain(instruction.accesses.iter().map(|own| own.address));
            instruction.flow == Flow::Next && sums.any(|sum| sum.anchor == Anchor::Code)
        };
        let is_closure =
            |frame: &Frame| frame.function.as_deref().is_some_and(|name| name.contains("{closure"));
        self.pointers(code, true).is_some_and(|own| !own.listing.iter().any(uses_constant))
            && !self.frames_at(code).iter().any(is_closure)
    }
}
