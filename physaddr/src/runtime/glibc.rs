//! The C library, its allocator, and the compiler's own headers and helpers.

use super::library_types::Types;
use super::{HugePageSetting, Runtime, contains_any, starts_with_any};
use crate::model::layout::Language;

pub const HUGE_PAGES: HugePageSetting = HugePageSetting::Variable {
    allocator: "malloc",
    name: "GLIBC_TUNABLES",
    value: "glibc.malloc.hugetlb=1",
};

/// Readers and writers both release a lock with this.
pub const RWLOCK_RELEASE: &str = "pthread_rwlock_unlock";

pub const GLIBC: Runtime = Runtime {
    // It is given no `is_own_binary`, since its code works on the user's structs too, as when it locks their mutexes.
    libraries: &["libc.so", "libc-", "libpthread", "ld-"],
    is_library_source: |file| contains_any(file, &["/usr/include/", "/usr/lib/gcc/", "/lib/clang/"]),
    // The compiler's helpers for arm64's atomics.
    function_prefixes: &["__aarch64_"],
    is_own_type: |layout| {
        let names = [
            "malloc_state",
            "malloc_chunk",
            "malloc_par",
            "_heap_info",
            "link_map",
            "pthread",
            "new_sem",
            "sem_t",
        ];
        layout.language == Language::C
            && (names.contains(&&*layout.name)
                || starts_with_any(&layout.name, &["pthread_", "tcache_", "rtld_", "_IO_"]))
    },
    types: Types {
        prefixes: &["__pthread_"],
        is_typedef: |name| name.starts_with("pthread_") || name == "sem_t",
        ..Types::NONE
    },
    own_names: &["malloc_state", "main_arena", "_IO_FILE"],
    // `std::shared_mutex` calls these too.
    read_locks: &[
        "pthread_rwlock_rd",
        "pthread_rwlock_tryrd",
        "pthread_rwlock_timedrd",
        "pthread_rwlock_clockrd",
    ],
    // A wait for a condition is missing: it sleeps on its mutex too.
    sleeps_on_argument: &[
        "pthread_mutex_lock",
        "pthread_mutex_timedlock",
        "pthread_mutex_clocklock",
        "pthread_rwlock_rdlock",
        "pthread_rwlock_timedrdlock",
        "pthread_rwlock_clockrdlock",
        "pthread_rwlock_wrlock",
        "pthread_rwlock_timedwrlock",
        "pthread_rwlock_clockwrlock",
        "pthread_barrier_wait",
        "mtx_lock",
        "mtx_timedlock",
        "sem_wait",
        "sem_timedwait",
        "sem_clockwait",
    ],
    malloc_prefixes: &[""],
    ..Runtime::NONE
};
