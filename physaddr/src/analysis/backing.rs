//! What memory is mapped from. Data that has no name goes by that.

use std::sync::Arc;

use serde::Serialize;

use crate::model::address::{FileOffset, VirtAddr};
use crate::model::chunk::{BackingKind, Mapping};
use crate::model::data_name::{DataName, Step};
use crate::model::facts::json_name;
use crate::profile::Profile;
use crate::profile::line::Use;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Backing {
    pub kind: BackingKind,
    pub path: Option<Arc<str>>,
    pub inode: Option<u64>,
    pub offset: Option<FileOffset>,
}

pub fn backing(mapping: &Mapping, virt: VirtAddr) -> Option<Backing> {
    let kind = mapping.kind?;
    let offset = (kind != BackingKind::Kernel).then(|| mapping.offset_of(virt));
    Some(Backing { kind, path: mapping.path.clone(), inode: mapping.file.map(|file| file.inode), offset })
}

pub fn kind_of(profile: &Profile, key: &Use) -> Option<BackingKind> {
    profile.tables.mappings[key.mapping].kind
}

impl Backing {
    /// Of the aligned block of `bytes` that the use is in.
    pub fn around(profile: &Profile, key: &Use, bytes: u64) -> Option<Self> {
        backing(&profile.tables.mappings[key.mapping], key.virt.align_down(bytes))
    }

    pub fn name(&self) -> String {
        match (self.path.as_deref(), self.inode) {
            (Some("/dev/zero"), _) => "[shared anonymous]".to_owned(),
            (Some(path), Some(id)) if path.starts_with("/SYSV") => format!("[sysv {id}]"),
            (Some(path), _) => path.to_owned(),
            (None, _) => format!("[{}]", json_name(self.kind)),
        }
    }

    pub fn name_or_unknown(backing: Option<&Self>) -> String {
        backing.map_or_else(|| "[unknown]".to_owned(), Self::name)
    }

    /// With its offset, such as `[heap]+0x40`.
    pub fn data_name(backing: Option<&Self>) -> DataName {
        let offset = backing.and_then(|backing| backing.offset).map(|offset| Step::Offset(offset.0));
        DataName::new(Self::name_or_unknown(backing)).then(offset)
    }

    pub fn label(backing: Option<&Self>) -> String {
        Self::data_name(backing).to_string()
    }
}
