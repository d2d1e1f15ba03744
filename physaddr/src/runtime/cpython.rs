//! CPython. From 3.12 on, `-X perf` has it call each function through a stub that its perf map lists.

use super::script::{Interpreter, Stubs};
use super::{Runtime, contains_any, starts_with_any};
use crate::model::chunk::file_name;
use crate::model::names::Frame;

pub const CPYTHON: Runtime = Runtime {
    is_own_binary: |name| name == "python" || starts_with_any(name, &["python2", "python3", "libpython"]),
    // An extension module gets the types from the installed headers, or from those of a source tree.
    is_own_type: |layout| {
        let headers = ["/include/python3", "/Include/object.h", "/Include/cpython/", "/Include/internal/"];
        layout.file.as_deref().is_some_and(|file| contains_any(file, &headers))
    },
    interpreter: Some(Interpreter {
        hint: "to see your own Python functions, run Python 3.12 or later with -X perf, or with PYTHONPERFSUPPORT=1, which reaches its subprocesses too",
        function,
        is_standard,
        package_folders: &["/site-packages/", "/dist-packages/", "/lib-dynload/"],
        opaque_entry: None,
        // In 3.12 and early 3.13, the stub on x86-64 only aligns the stack.
        stubs: Some(Stubs { arena_bytes: 64 << 10, frame_bytes: 16 }),
    }),
    ..Runtime::NONE
};

/// `perf_trampoline.c` writes `py::NAME:FILE`.
fn function(entry: &str) -> Option<Frame> {
    let (name, file) = entry.strip_prefix("py::")?.split_once(':')?;
    Some(Frame { function: Some(name.into()), file: Some(file.into()), ..Frame::default() })
}

/// An installed program's launcher counts too, since all that it does is to call a package.
fn is_standard(function: &str, file: &str) -> bool {
    let is_launcher: bool =
        function == "<module>" && !file_name(file).contains('.') && file.contains("/bin/");
    file.starts_with("<frozen ") || contains_any(file, &["/lib/python3.", "/lib64/python3."]) || is_launcher
}
