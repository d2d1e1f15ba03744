//! The environment variables that change how an allocator or a collector treats memory. Each runtime's file has its own.

use super::{ALL, Runtime, Words, go, starts_with_any};
use crate::model::chunk::{Mapping, Process};
use crate::model::names::Frame;
use crate::model::setup::Setup;

/// The variables that hold a list of options, each with what separates those.
const LISTS: [(&str, char); 8] = [
    ("GLIBC_TUNABLES", ':'),
    ("MALLOC_CONF", ','),
    ("JE_MALLOC_CONF", ','),
    ("_RJEM_MALLOC_CONF", ','),
    ("JAVA_TOOL_OPTIONS", ' '),
    ("JDK_JAVA_OPTIONS", ' '),
    ("_JAVA_OPTIONS", ' '),
    ("NODE_OPTIONS", ' '),
];
/// No option that is looked for has a longer value.
const MAX_OPTION_BYTES: usize = 64;
const MAX_OPTIONS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    KeepFreedMemory,
    HugePages,
    FewerCollections,
}

/// What a setting is wanted for.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub process: &'a Process,
    /// `None` if the input does not say.
    pub setup: Option<&'a Setup>,
    pub mapping: &'a Mapping,
    /// The memory is used by another thread than the first.
    pub is_in_thread: bool,
    pub peak_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    pub name: &'static str,
    pub value: String,
    /// The process has it already, with other options that must stay.
    pub extends: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub goal: Goal,
    /// What reads it, such as `malloc`.
    pub reader: &'static str,
    pub variables: Vec<Variable>,
}

pub struct Tuning {
    pub reader: &'static str,
    /// Any of these shows that it is in a binary, whatever that is called.
    pub symbols: Words,
    pub version_symbols: Words,
    /// How the options start that would show its advice to have been followed.
    pub options: Words,
    /// Each variable's name and value. None if no setting works for the subject, or if it is in force already.
    pub variables: fn(Goal, &Subject<'_>) -> Vec<(&'static str, String)>,
}

impl Subject<'_> {
    pub(super) fn has_symbol(&self, name: &str) -> bool {
        self.setup.is_some_and(|setup| setup.symbols.iter().any(|own| own == name))
    }

    /// What follows `start` in the last option that has it.
    pub(super) fn option(&self, start: &str) -> Option<&str> {
        self.setup?.options.iter().rev().find_map(|option| option.strip_prefix(start))
    }

    fn has(&self, runtime: &Runtime) -> bool {
        (runtime.allocator.is_some() && runtime.allocator == self.process.allocator)
            || runtime.tuning.iter().flat_map(|tuning| tuning.symbols).any(|name| self.has_symbol(name))
    }

    /// The one that has `malloc`. An input that does not say is taken to be of glibc.
    pub fn allocator(&self) -> Option<&'static Runtime> {
        let mut allocators = ALL.iter().filter(|runtime| !runtime.malloc_prefixes.is_empty());
        let found = allocators.clone().find(|runtime| self.has(runtime));
        found.or(allocators.next_back().filter(|_| self.setup.is_none()))
    }

    /// The one whose heap the code at `frame` uses.
    pub fn manager(&self, frame: &Frame) -> Option<&'static Runtime> {
        // A stripped Go program shows only in its source files.
        if frame.file.as_deref().is_some_and(go::is_source) {
            return Some(&go::GO);
        }
        ALL.iter()
            .find(|runtime| runtime.collector.is_some() && self.has(runtime))
            .or_else(|| self.allocator())
    }
}

impl Runtime {
    pub fn name(&self) -> Option<&'static str> {
        Some(self.tuning.as_ref()?.reader)
    }

    pub fn setting(&self, goal: Goal, subject: &Subject<'_>) -> Option<Setting> {
        let tuning: &Tuning = self.tuning.as_ref()?;
        let variable = |(name, value)| Variable { name, value, extends: subject.option(name) == Some("") };
        let variables: Vec<Variable> = (tuning.variables)(goal, subject).into_iter().map(variable).collect();
        (!variables.is_empty()).then_some(Setting { goal, reader: tuning.reader, variables })
    }
}

/// The variable's value once it has `value` too. In a list, the later option wins.
pub fn after(name: &str, old: &str, value: &str) -> String {
    match LISTS.iter().find(|(list, _)| *list == name) {
        Some((_, separator)) if !old.is_empty() => format!("{old}{separator}{value}"),
        _ => value.to_owned(),
    }
}

fn tunings() -> impl Iterator<Item = &'static Tuning> {
    ALL.iter().filter_map(|runtime| runtime.tuning.as_ref())
}

/// For [`Setup::symbols`].
pub fn telling_symbols() -> Vec<&'static str> {
    tunings().flat_map(|tuning| [tuning.symbols, tuning.version_symbols]).flatten().copied().collect()
}

/// For [`Setup::options`], from a process's environment and its arguments. The rest of those may be secret.
pub fn options_among<'a>(words: impl Iterator<Item = &'a str>) -> Vec<String> {
    let is_wanted = |option: &&str| {
        option.len() <= MAX_OPTION_BYTES && tunings().any(|own| starts_with_any(option, own.options))
    };
    let mut options: Vec<&str> = Vec::new();
    for word in words {
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        match LISTS.iter().find(|(list, _)| *list == name) {
            Some((_, separator)) => {
                options.extend([name].into_iter().chain(value.split(*separator).filter(is_wanted)))
            }
            None => options.extend(Some(word).filter(is_wanted)),
        }
    }
    options.into_iter().take(MAX_OPTIONS).map(str::to_owned).collect()
}
