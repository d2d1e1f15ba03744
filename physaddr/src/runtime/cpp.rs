//! The C++ standard library.

use super::Runtime;
use super::library_types::Types;

pub const CPP: Runtime = Runtime {
    libraries: &["libstdc++"],
    is_library_source: |file| file.contains("/include/c++/"),
    namespaces: &["std", "__gnu_cxx"],
    types: Types {
        members: &[
            (&["_Sp_counted_base<"], &["_M_use_count"], "use_count"),
            (&["_Sp_counted_base<"], &["_M_weak_count"], "weak_count"),
        ],
        counted_pointers: &[(
            &["__shared_ptr<", "__weak_ptr<", "_Sp_counted_ptr_inplace<", "_Sp_counted_ptr<"],
            "shared_ptr",
        )],
        containers: &[
            (&["_Hashtable<", "unordered_map<"], "unordered_map"),
            (&["_Rb_tree<", "map<"], "map"),
            (&["vector<", "_Vector_base<"], "vector"),
            (&["deque<"], "deque"),
            (&["list<"], "list"),
            (&["basic_string<"], "basic_string"),
        ],
        ..Types::NONE
    },
    reference_counts: &["shared_ptr<"],
    ..Runtime::NONE
};
