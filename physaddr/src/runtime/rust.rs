//! Rust's standard library, and parking_lot.

use super::library_types::Types;
use super::{Runtime, contains_any};

pub const RUST: Runtime = Runtime {
    is_library_source: |file| {
        contains_any(file, &["/rustc/", "/rustlib/src/", "/lock_api-", "/parking_lot-", "/parking_lot_core-"])
    },
    namespaces: &["std", "core", "alloc", "hashbrown", "lock_api", "parking_lot"],
    types: Types {
        prefixes: &["&[", "&mut [", "*const [", "*mut ["],
        names: &["&str", "&mut str"],
        members: &[
            (&["ArcInner<", "RcInner<", "RcBox<"], &["strong"], "strong"),
            (&["ArcInner<", "RcInner<", "RcBox<"], &["weak"], "weak"),
            (&["Mutex<", "RwLock<"], &["inner", "poison", "raw"], "lock"),
        ],
        counted_pointers: &[(&["ArcInner<"], "Arc"), (&["RcInner<", "RcBox<"], "Rc")],
        containers: &[
            (&["Vec<", "RawVec<"], "Vec"),
            (&["VecDeque<"], "VecDeque"),
            (&["HashMap<", "RawTable<("], "HashMap"),
            (&["BTreeMap<"], "BTreeMap"),
        ],
        ..Types::NONE
    },
    read_locks: &["RwLock::read", "RwLock::try_read", "RwLockReadGuard", "lock_shared"],
    reference_counts: &["Arc<"],
    ..Runtime::NONE
};
