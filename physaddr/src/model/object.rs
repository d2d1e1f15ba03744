//! What a look at the memory around a sampled address has found there.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::address::VirtAddr;

/// A namer turns each into a [`super::data_name::DataName`], where it can. A recording holds only that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Object {
    /// Its name came with it, or it has none.
    #[default]
    Opaque,
    Kernel(KernelObject),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum KernelObject {
    Slab { cache: Arc<str>, size: u64, offset: u64 },
    Pipe { offset: u64 },
    PerCpu { offset: u64 },
    Global(VirtAddr),
}
