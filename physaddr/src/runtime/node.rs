//! Node.js, and the V8 within it.

use super::{HugePageSetting, Runtime};
use crate::model::chunk::Allocator;

pub const NODE: Runtime = Runtime {
    allocator: Some(Allocator::Node),
    is_own_binary: |name| name == "node" || name.starts_with("libnode.so"),
    huge_pages: Some(HugePageSetting::KernelOnly),
    perf_map: Some("node with --perf-basic-prof"),
    ..Runtime::NONE
};
