//! The setting that gives some memory huge pages, for each allocator and runtime. Memory with none gets no diagnosis of
//! small pages.

use super::backing::kind_of;
use crate::model::chunk::{Allocator, BackingKind};
use crate::model::facts::Source;
use crate::profile::Profile;
use crate::profile::line::Use;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HugePages {
    pub setting: Setting,
    /// The kernel's transparent huge pages are off, and the setting needs them on request.
    pub needs_madvise_mode: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    SharedMemory,
    /// The runtime leaves it to the kernel, whose mode must be `always`.
    KernelMode,
    /// A program, and its flag.
    Flag(&'static str, &'static str),
    /// An allocator, and the assignment for its environment.
    Environment(&'static str, &'static str),
    /// An allocator, and the variable that takes a path on hugetlbfs.
    HugetlbfsPath(&'static str, &'static str),
}

pub fn for_use(profile: &Profile, key: &Use) -> Option<HugePages> {
    let tables = &profile.tables;
    let mode: Option<&str> = profile.run.machine.huge_pages.as_deref();
    let is_go = tables.site_names[key.site].frame.file.as_deref().is_some_and(|file| file.ends_with(".go"));
    let setting = match kind_of(profile, key)? {
        // First touches do not show how the memory is used later.
        _ if profile.run.source == Source::Faults => return None,
        BackingKind::Shared => Setting::SharedMemory,
        BackingKind::Anonymous | BackingKind::Heap => match tables.process_of(key.thread).allocator {
            _ if is_go => Setting::KernelMode,
            Some(Allocator::Node) => Setting::KernelMode,
            Some(Allocator::Java) => Setting::Flag("java", "-XX:+UseTransparentHugePages"),
            Some(Allocator::Jemalloc) => Setting::Environment("jemalloc", "MALLOC_CONF=thp:always"),
            Some(Allocator::Tcmalloc) => Setting::HugetlbfsPath("tcmalloc", "TCMALLOC_MEMFS_MALLOC_PATH"),
            Some(Allocator::Mimalloc) => Setting::Environment("mimalloc", "MIMALLOC_LARGE_OS_PAGES=1"),
            None => Setting::Environment("malloc", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"),
        },
        _ => return None,
    };
    match setting {
        Setting::KernelMode if mode == Some("always") => None,
        Setting::KernelMode | Setting::SharedMemory => Some(HugePages { setting, needs_madvise_mode: false }),
        _ => Some(HugePages { setting, needs_madvise_mode: mode == Some("never") }),
    }
}
