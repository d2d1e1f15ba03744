//! The HotSpot JVM. Its code and data are named while it runs, through the tables that it exports for debuggers.
//!
//! The JDK's `vmStructs.cpp` is the specification. Nothing here stops the JVM, so whatever is read may be changing.

mod classes;
mod code;
mod heap;
mod jvm;
mod tables;

use self::tables::{Tables, Vm};
use super::live::LiveNames;
use super::{HugePages, Runtime, starts_with_any};
use crate::model::chunk::Allocator;
use crate::model::layout::Language;

const LIBRARY: &str = "libjvm.so";
/// The name of an object's lock word and class pointer.
const HEADER: &str = "<header>";

pub const HOTSPOT: Runtime = Runtime {
    allocator: Some(Allocator::Java),
    is_own_binary: |name| name.starts_with(LIBRARY),
    is_own_type: |layout| {
        let folders = ["java/", "javax/", "jdk/", "sun/", "com/sun/"];
        layout.language == Language::Java
            && layout.file.as_deref().is_some_and(|file| starts_with_any(file, &folders))
    },
    // A monitor, and the base of `java.util.concurrent`'s locks.
    locks: &[HEADER, "AbstractQueuedSynchronizer"],
    counters: &["AtomicLong", "AtomicInteger"],
    huge_pages: Some(HugePages::Flag { program: "java", flag: "-XX:+UseTransparentHugePages" }),
    perf_map: Some("`jcmd PID Compiler.perfmap`"),
    live_names: Some(LiveNames { library: LIBRARY, attach: jvm::attach }),
    ..Runtime::NONE
};
