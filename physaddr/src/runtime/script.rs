//! Interpreters whose perf map names the functions of a script, so that an access can be charged to one of those.

use super::{ALL, Words, contains_any, loaded};
use crate::model::chunk::{ScriptCaller, file_name};
use crate::model::names::Frame;

pub struct Interpreter {
    /// How to have it write its perf map.
    pub hint: &'static str,
    /// The function that an entry of that map stands for, if it is one of a script's. The frame has no `code` yet.
    pub(super) function: fn(&str) -> Option<Frame>,
    /// Whether a function with this name and source file is of its standard library.
    pub(super) is_standard: fn(&str, &str) -> bool,
    /// The folders that hold installed packages, with their scripts and their binaries.
    pub(super) package_folders: Words,
    /// The entry for code that runs a script's function without showing which, and a hint at how to have it shown.
    pub(super) opaque_entry: Option<(&'static str, &'static str)>,
    pub stubs: Option<Stubs>,
}

/// Code through which an interpreter calls each function, and which may keep no frame pointer.
pub struct Stubs {
    /// They lie in mappings of this size, which are not writable.
    pub arena_bytes: u64,
    /// With the return address.
    pub frame_bytes: u64,
}

fn all() -> impl Iterator<Item = &'static Interpreter> {
    ALL.iter().filter_map(|runtime| runtime.interpreter.as_ref())
}

/// The one in a process that has loaded these files.
pub fn detect(file_names: &[&str]) -> Option<&'static Interpreter> {
    loaded(file_names).find_map(|runtime| runtime.interpreter.as_ref())
}

/// The frame for an entry of any JIT's perf map. It has no `code` yet.
pub fn frame_of(entry: &str) -> Frame {
    let in_script = all().find_map(|interpreter| (interpreter.function)(entry));
    in_script.unwrap_or_else(|| Frame { function: Some(entry.into()), ..Frame::default() })
}

/// Whether the binary is an interpreter, or part of a package that was installed for one.
pub fn is_interpreters_binary(path: &str) -> bool {
    detect(&[file_name(path)]).is_some() || all().any(|own| contains_any(path, own.package_folders))
}

/// One frame of a stack, as a perf map knows it.
#[derive(Clone, Copy)]
pub enum Listing<'a> {
    Entry(&'a str),
    /// It is in a binary, which the map need not list.
    Native,
    /// It is JIT code with no certain entry.
    Unknown,
}

impl Interpreter {
    /// The entry to charge, among frames that come innermost first: the user's own function, or failing that a
    /// library's. The search ends at any frame that could be the user's and has no name.
    pub fn caller<'a>(&self, frames: impl Iterator<Item = Listing<'a>>) -> Option<ScriptCaller> {
        let mut in_library: Option<ScriptCaller> = None;
        for frame in frames {
            let entry: &str = match (frame, self.opaque_entry) {
                (Listing::Entry(entry), Some((opaque, hint))) if entry == opaque => {
                    return in_library.or(Some(ScriptCaller::Hidden(Some(hint.into()))));
                }
                (Listing::Entry(entry), _) => entry,
                (Listing::Native, _) => continue,
                (Listing::Unknown, _) => break,
            };
            let Some(Frame { function, file, .. }) = (self.function)(entry) else { continue };
            let file: &str = file.as_deref().unwrap_or_default();
            if !(self.is_standard)(function.as_deref().unwrap_or_default(), file)
                && !contains_any(file, self.package_folders)
            {
                return Some(ScriptCaller::Listed(entry.into()));
            }
            in_library.get_or_insert_with(|| ScriptCaller::Listed(entry.into()));
        }
        in_library
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::text::place;

    #[test]
    fn entries_read_as_a_function_in_a_file() {
        for (entry, expected) in [
            ("py::Cart.total:/srv/my shop/cart.py", "Cart.total cart.py"),
            ("py::<module>:<string>", "<module> <string>"),
            ("JS:*countUp /srv/tally.js:5:17", "countUp tally.js:5"),
            ("JS:o+'get size file:///srv/my%20cart.mjs:12:3", "get size my cart.mjs:12"),
            ("JS:open node:fs:1:2", "open node:fs:1"),
            ("LazyCompile:~ /srv/app.js:3:9", "<anonymous> app.js:3"),
            ("Eval:~ /srv/app.js:1:1", "<top level> app.js:1"),
            ("JS:sum-0-turbofan", "sum-0-turbofan"),
            ("Builtin:JSEntry", "Builtin:JSEntry"),
        ] {
            assert_eq!(place(&frame_of(entry)), expected);
        }
    }

    #[test]
    fn the_users_function_is_found_past_libraries_and_never_past_an_unknown_frame() {
        use Listing::{Entry, Native, Unknown};
        let (python, node) = (detect(&["python3.12"]).unwrap(), detect(&["node"]).unwrap());
        let (numpy, own) = ("py::_sum:/v/lib/python3.12/site-packages/numpy/m.py", "py::cols:/srv/np.py");
        let listed = |entry: &str| Some(ScriptCaller::Listed(entry.into()));
        let standard = Entry("py::dumps:/usr/lib/python3.12/json/__init__.py");
        assert_eq!(python.caller([Native, Entry(numpy), standard, Entry(own)].into_iter()), listed(own));
        assert_eq!(python.caller([Entry(numpy), Unknown, Entry(own)].into_iter()), listed(numpy));
        assert_eq!(
            python.caller([Entry(numpy), Entry("py::<module>:/v/bin/tool")].into_iter()),
            listed(numpy)
        );
        let job = "py::run:/home/dev/bin/job";
        assert_eq!(python.caller([Entry(numpy), Entry(job)].into_iter()), listed(job));
        let own = "JS:^main /srv/app.js:1:1";
        let frames = |builtin| [Entry(builtin), Entry(own)].into_iter();
        assert_eq!(node.caller(frames("Builtin:AtomicsAdd")), listed(own));
        assert!(matches!(
            node.caller(frames("Builtin:InterpreterEntryTrampoline")),
            Some(ScriptCaller::Hidden(_))
        ));
    }
}
