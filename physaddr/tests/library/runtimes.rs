//! Which types, and which settings, are a runtime's.

use physaddr::model::chunk::{Binary, BinaryKind, Process};
use physaddr::model::layout::Language::{self, C, Cpp, Go, Java, Rust};
use physaddr::model::layout::Layout;
use physaddr::model::names::Frame;
use physaddr::runtime::{
    HugePageSetting, detect_allocator, huge_pages, is_library, is_runtime_code, is_runtime_type,
};

/// The language, the type, the file that declares it, and the binary that uses it.
fn is_runtimes((language, name, file, path): (Language, &str, &str, &str)) -> bool {
    let (name, file) = (name.into(), (!file.is_empty()).then(|| file.into()));
    let layout =
        Layout { name, is_typedef: false, language, size: 8, file, source_line: None, members: Vec::new() };
    let binary = Binary { kind: BinaryKind::Elf, path: path.into(), build_id: None };
    is_runtime_type(&layout.name, Some(&layout)) || is_runtime_code(&binary, None)
}

#[test]
fn the_types_of_a_runtime_or_a_standard_library_are_told_from_the_users() {
    for case in [
        (Java, "Striped64$Cell", "", "[jit]"),
        (Cpp, "Klass<Stream>", "", "[jit]"),
        (C, "malloc_state", "./malloc/malloc.c", "/lib/libc.so.6"),
        (C, "timespec", "/usr/include/x86_64-linux-gnu/bits/types/struct_timespec.h", "/srv/app"),
        (C, "_gil_runtime_state", "pycore_gil.h", "/usr/bin/python3.11"),
        (C, "_object", "/opt/conda/include/python3.12/object.h", "/opt/conda/_multiarray_umath.so"),
        (Cpp, "G1ConcurrentMark", "g1ConcurrentMark.hpp", "/opt/jdk/lib/server/libjvm.so"),
        (Cpp, "Heap", "heap.h", "/usr/bin/node"),
        (Java, "AtomicLong", "java/util/concurrent/atomic/AtomicLong.class", "[jit]"),
        (Java, "Cleaner", "jdk/internal/ref/Cleaner.class", "[jit]"),
        (Go, "runtime.schedt", "", "/srv/app"),
        (Go, "sync.RWMutex", "", "/srv/app"),
        (Go, "net/http.conn", "", "/srv/app"),
    ] {
        assert!(is_runtimes(case), "{case:?}");
    }
    for case in [
        (C, "ledger", "/src/ledger.c", "/lib/libc.so.6"),
        (C, "counter", "/src/module.c", "/srv/counter.cpython-311-x86_64-linux-gnu.so"),
        (Rust, "Shared", "", "/srv/node-agent"),
        (Java, "AtomicLong", "com/example/AtomicLong.class", "[jit]"),
        (Java, "Meters", "javadoc/Meters.class", "[jit]"),
        (Go, "main.table[sync/atomic.Int64]", "", "/srv/app"),
        (Go, "go.uber.org/zap.Logger", "", "/srv/app"),
    ] {
        assert!(!is_runtimes(case), "{case:?}");
    }
}

#[test]
fn the_huge_page_setting_is_that_of_whatever_manages_the_heap() {
    let setting = |files: &[&str], source: &str| {
        let process = Process { allocator: detect_allocator(files), ..Process::default() };
        match huge_pages(&process, &Frame { file: Some(source.into()), ..Frame::default() }) {
            HugePageSetting::KernelOnly => "the kernel's",
            HugePageSetting::Flag { flag: name, .. }
            | HugePageSetting::Variable { name, .. }
            | HugePageSetting::HugetlbfsPath { name, .. } => name,
        }
    };
    assert_eq!(setting(&["libc.so.6"], "main.c"), "GLIBC_TUNABLES");
    assert_eq!(setting(&["python3", "libjemalloc.so.2"], "main.c"), "MALLOC_CONF");
    assert_eq!(setting(&["libtcmalloc.so.4"], "main.c"), "TCMALLOC_MEMFS_MALLOC_PATH");
    assert_eq!(setting(&["libjemalloc.so.2", "libjvm.so"], ""), "-XX:+UseTransparentHugePages");
    assert_eq!([setting(&["node"], ""), setting(&["libjemalloc.so.2"], "main.go")], ["the kernel's"; 2]);
}

#[test]
fn the_frames_of_a_standard_library_are_told_from_the_users() {
    let frame = |(function, file): (&str, &str)| Frame {
        function: Some(function.into()),
        file: (!file.is_empty()).then(|| file.into()),
        ..Frame::default()
    };
    for case in [
        ("hashbrown::raw::RawTable<T>::find", "/rust/deps/hashbrown-0.16.1/src/raw/mod.rs"),
        ("<std::sys::sync::mutex::futex::Mutex>::lock_contended", ""),
        ("<&alloc::vec::Vec<app::Row> as core::fmt::Debug>::fmt", ""),
        ("<usize as core::fmt::Display>::fmt", ""),
        ("__rustc::__rust_alloc", ""),
        ("internal/sync.(*Mutex).Lock", "/usr/local/go/src/internal/sync/mutex.go"),
        ("runtime.mapassign_fast64", "internal/runtime/maps/runtime_fast64.go"),
        ("sync.(*RWMutex).RLock", "sync/rwmutex.go"),
        ("aeshashbody", "runtime/asm_amd64.s"),
    ] {
        assert!(is_library(&frame(case)), "{case:?}");
    }
    for case in [
        ("<app::Row as core::fmt::Debug>::fmt", ""),
        ("app::serve", "/home/dev/rust/deps/app/src/main.rs"),
        ("example.com/shop/internal/sync.Merge", "example.com/shop/internal/sync/merge.go"),
        ("main.run", "/home/dev/src/runtime/main.go"),
    ] {
        assert!(!is_library(&frame(case)), "{case:?}");
    }
}
