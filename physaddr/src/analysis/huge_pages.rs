//! The setting that gives some memory huge pages, for each allocator and runtime. Memory with none gets no diagnosis of
//! small pages.

use super::backing::kind_of;
use crate::model::chunk::BackingKind;
use crate::model::facts::Source;
use crate::profile::Profile;
use crate::profile::line::Use;
use crate::runtime::{HugePageSetting, huge_pages};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HugePages {
    SharedMemory,
    /// `needs_madvise_mode` says that the kernel's transparent huge pages are off, and the setting needs them on request.
    Heap {
        setting: HugePageSetting,
        needs_madvise_mode: bool,
    },
}

pub fn for_use(profile: &Profile, key: &Use) -> Option<HugePages> {
    let (tables, mode) = (&profile.tables, profile.run.machine.huge_pages.as_deref());
    let setting = huge_pages(tables.process_of(key.thread), &tables.site_names[key.site].frame);
    let is_kernel_only = setting == HugePageSetting::KernelOnly;
    match kind_of(profile, key)? {
        // First touches do not show how the memory is used later.
        _ if profile.run.source == Source::Faults => None,
        BackingKind::Shared => Some(HugePages::SharedMemory),
        _ if is_kernel_only && mode == Some("always") => None,
        BackingKind::Anonymous | BackingKind::Heap => {
            Some(HugePages::Heap { setting, needs_madvise_mode: !is_kernel_only && mode == Some("never") })
        }
        _ => None,
    }
}
