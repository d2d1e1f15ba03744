//! Functions or branches with the same code, which a compiler or a linker has merged into one. Its debug information is that of
//! only one of them, whose types may not be those of the data.

use std::collections::BTreeSet;

use super::pointers::{Fit, Value};
use super::program::Program;
use crate::elf::{Symbol, demangle, function_name};
use crate::isa::{Anchor, Flow, Instruction};
use crate::model::address::VirtAddr;
use crate::model::names::Frame;
use crate::model::text::short_function;

const MAX_NAMES: usize = 256;

/// rustc merges by default, and keeps no symbol or debug information of the functions that it drops.
pub enum Merged {
    /// These are all known to be at the code. Unless the list is whole, there may be more.
    Listed { names: Vec<String>, is_whole: bool },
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
            Self::Listed { names, is_whole } => {
                let short: BTreeSet<String> = names.iter().map(|name| short_function(name)).collect();
                match short.len() {
                    // They are overloads, or copies of one template.
                    1 => own,
                    2 | 3 if *is_whole => Vec::from_iter(short).join(" or "),
                    _ => format!("{own} or one merged with it"),
                }
            }
            Self::Dropped => format!("a function merged with {own}"),
            Self::Possibly => format!("{own} or one merged with it"),
        };
        Frame { function: Some(function.into()), code: kept.code.clone(), ..Frame::default() }
    }
}

/// Whether two symbols are for one function, as `__libc_malloc` and `malloc` are, or a constructor's variants.
fn are_aliases(first: &str, second: &str) -> bool {
    let is_mangled = |name: &str| name.starts_with("_Z") || name.starts_with("_R");
    if is_mangled(first) && is_mangled(second) {
        let mut pairs = first.as_bytes().windows(2).zip(second.as_bytes().windows(2));
        return first.len() == second.len()
            && pairs.all(|(own, other)| own[1] == other[1] || matches!(own[0], b'C' | b'D'));
    }
    let (first, second) = (demangle(first), demangle(second));
    let start: Option<&str> = first.strip_suffix(&*second).or_else(|| second.strip_suffix(&*first));
    start.is_some_and(|start| start.is_empty() || start.starts_with('_') || start.ends_with("::"))
}

impl Program {
    /// `pointer` is the address that the code uses, and `fit` how the caller's argument agrees with its type.
    pub fn merged_at(&self, code: VirtAddr, pointer: Option<&Value>, fit: Fit) -> Option<Merged> {
        let names: Vec<String> = self.distinct_names_at(code);
        if names.len() > 1 {
            return Some(Merged::Listed { names, is_whole: !self.is_by_gold });
        }
        let types = self.types()?;
        if fit == Fit::Holds || !types.debug.is_rust(code) || !self.pointers(code, true)?.is_optimised {
            return None;
        } else if fit == Fit::Unrelated {
            return Some(Merged::Dropped);
        }
        let (of_type, offset) =
            if self.could_have_a_twin(code) { types.typed_place(pointer?) } else { None }?;
        let mut lookalikes: Vec<String> = types.debug.lookalikes(of_type, offset, code);
        if !lookalikes.is_empty() {
            let namesakes: Vec<String> = self.namesakes_of(code);
            let mentions = |function: &String, name: &str| {
                function
                    .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
                    .any(|word| word == name)
            };
            lookalikes.retain(|name| !namesakes.iter().any(|function| mentions(function, name)));
        }
        (!lookalikes.is_empty()).then_some(Merged::Possibly)
    }

    /// Whether the instruction may serve two branches that use different structs, and `pointer` is typed by only one.
    /// LLVM gives such an instruction no line, and GCC leaves the other branch's pointer with no place.
    pub fn is_in_merged_branch(&self, code: VirtAddr, pointer: &Value) -> bool {
        let (Some(types), Some(pointers)) = (self.types(), self.pointers(code, true)) else { return false };
        let Some((of_type, offset)) = types.typed_place(pointer) else { return false };
        let has_no_line =
            || types.debug.frames_at(code).first().is_some_and(|frame| frame.source_line.is_none());
        let mut rivals = pointers.vanished_rivals.iter().filter(|(kept, _)| *kept == of_type);
        (pointers.cast_types.contains(&of_type) && has_no_line())
            || rivals.any(|(_, rival)| types.debug.look_alike(of_type, *rival, offset))
    }

    /// One name for each function, which two overloads may have in common.
    fn distinct_names_at(&self, code: VirtAddr) -> Vec<String> {
        let symbols = self.full_elf().symbols();
        let Some(start) = symbols.at(code).map(|own| own.addresses.start) else { return Vec::new() };
        // gold drops the symbol of a static function that it merges, and keeps its debug information, if it has any.
        let described = self
            .debug
            .iter()
            .filter(|_| self.is_by_gold)
            .flat_map(|debug| debug.functions_starting_at(start));
        let listed = symbols
            .starting_at(start)
            .into_iter()
            .rev()
            .map(|own| String::from_utf8_lossy(&own.raw_name).into_owned());
        let mut distinct: Vec<String> = Vec::new();
        for name in listed.chain(described).take(MAX_NAMES) {
            if !distinct.iter().any(|known| are_aliases(function_name(known), function_name(&name))) {
                distinct.push(name);
            }
        }
        distinct.iter().map(|name| function_name(&demangle(name)).to_owned()).collect()
    }

    /// The other Rust functions with the same last name, such as a trait's other methods, with their generic arguments.
    /// Each has code of its own, so it was not merged into this one.
    fn namesakes_of(&self, code: VirtAddr) -> Vec<String> {
        let (Some(debug), symbols) = (&self.debug, self.full_elf().symbols()) else { return Vec::new() };
        let own: String = debug.plain_name_at(code).unwrap_or_default();
        let own: &str = own.split('<').next().unwrap_or_default();
        // Both manglings write a name after its length.
        let mangled: String = format!("{}{own}", own.len());
        let is_namesake = |symbol: &Symbol| {
            !symbol.addresses.contains(&code) && String::from_utf8_lossy(&symbol.raw_name).contains(&mangled)
        };
        let describe = |symbol: Symbol| {
            Some(format!("{} {}", symbol.name(), debug.plain_name_at(symbol.addresses.start)?))
        };
        symbols.all().filter(is_namesake).take(MAX_NAMES).filter_map(describe).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overloads_are_two_functions_and_a_constructors_variants_are_one() {
        assert!(are_aliases("_ZN4HitsC1Ev", "_ZN4HitsC2Ev") && are_aliases("malloc", "__libc_malloc"));
        assert!(!are_aliases("_Z3addP4Hits", "_Z3addP4Miss") && !are_aliases("add", "fetch_add"));
    }
}
