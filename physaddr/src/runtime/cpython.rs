//! CPython. Only its types are known.

use super::{Runtime, contains_any, starts_with_any};

pub const CPYTHON: Runtime = Runtime {
    is_own_binary: |name| name == "python" || starts_with_any(name, &["python2", "python3", "libpython"]),
    // An extension module gets the types from the installed headers, or from those of a source tree.
    is_own_type: |layout| {
        let headers = ["/include/python3", "/Include/object.h", "/Include/cpython/", "/Include/internal/"];
        layout.file.as_deref().is_some_and(|file| contains_any(file, &headers))
    },
    ..Runtime::NONE
};
