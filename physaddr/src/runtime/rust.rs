//! Rust's standard library, and parking_lot.

use super::library_types::Types;
use super::{Runtime, contains_any};

pub const RUST: Runtime = Runtime {
    is_library_source: |file| {
        // `/rust/deps` has the crates that the standard library is built from, such as its hash table.
        let standard = ["/rustc/", "/rustlib/src/"];
        let locks = ["/lock_api-", "/parking_lot-", "/parking_lot_core-"];
        file.starts_with("/rust/deps/") || contains_any(file, &standard) || contains_any(file, &locks)
    },
    namespaces: &[
        "std",
        "core",
        "alloc",
        "hashbrown",
        "lock_api",
        "parking_lot",
        "parking_lot_core",
        "__rustc",
    ],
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
    // parking_lot's threads sleep on words of their own.
    sleeps_on_argument: &[
        "futex::Mutex::lock_contended",
        "futex::RwLock::read_contended",
        "futex::RwLock::write_contended",
    ],
    reference_counts: &["Arc<"],
    ..Runtime::NONE
};
