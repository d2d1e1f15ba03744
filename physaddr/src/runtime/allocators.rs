//! The allocators that take the place of the C library's.

use super::{HugePageSetting, Runtime};
use crate::model::chunk::Allocator;

pub const JEMALLOC: Runtime = Runtime {
    allocator: Some(Allocator::Jemalloc),
    is_own_binary: |name| name.starts_with("libjemalloc"),
    // Rust's crate bundles it under the second.
    malloc_prefixes: &["je_", "_rjem_"],
    huge_pages: Some(HugePageSetting::Variable {
        allocator: "jemalloc",
        name: "MALLOC_CONF",
        value: "thp:always",
    }),
    ..Runtime::NONE
};

pub const TCMALLOC: Runtime = Runtime {
    allocator: Some(Allocator::Tcmalloc),
    is_own_binary: |name| name.starts_with("libtcmalloc"),
    malloc_prefixes: &["tc_"],
    huge_pages: Some(HugePageSetting::HugetlbfsPath {
        allocator: "tcmalloc",
        name: "TCMALLOC_MEMFS_MALLOC_PATH",
    }),
    ..Runtime::NONE
};

pub const MIMALLOC: Runtime = Runtime {
    allocator: Some(Allocator::Mimalloc),
    is_own_binary: |name| name.starts_with("libmimalloc"),
    malloc_prefixes: &["mi_"],
    huge_pages: Some(HugePageSetting::Variable {
        allocator: "mimalloc",
        name: "MIMALLOC_LARGE_OS_PAGES",
        value: "1",
    }),
    ..Runtime::NONE
};
