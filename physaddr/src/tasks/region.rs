//! One mapping of a process, as the kernel describes it.

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use crate::model::address::{FileOffset, VirtAddr};
use crate::model::chunk::BackingKind;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Region {
    pub addresses: Range<VirtAddr>,
    pub offset: FileOffset,
    pub device: u64,
    pub inode: u64,
    /// Of the inode, where known. See [`super::inodes`].
    pub generation: u64,
    pub name: Rc<[u8]>,
    /// A sample found it, and `name` is only the end of its file's path.
    pub lacks_path: bool,
    /// A perf.data may have this in place of the device and inode.
    pub build_id: Option<Rc<[u8]>>,
    pub shared: bool,
    pub writable: bool,
    pub executable: bool,
    pub hugetlb: bool,
}

impl Region {
    pub fn path(&self) -> &Path {
        let name = self.name.strip_suffix(b" (deleted)").unwrap_or(&self.name);
        Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(name))
    }

    /// Whether or not either has been deleted since. Either may be only the end of the path.
    pub fn has_name(&self, name: &[u8]) -> bool {
        let own: &[u8] = self.path().as_os_str().as_encoded_bytes();
        let other: &[u8] = name.strip_suffix(b" (deleted)").unwrap_or(name);
        own.ends_with(other) || other.ends_with(own)
    }

    pub fn offset_of(&self, address: VirtAddr) -> FileOffset {
        self.offset + (address - self.addresses.start)
    }

    pub fn has_file(&self) -> bool {
        let path = self.path().as_os_str();
        let is_anonymous = ["//anon", "/dev/zero", "/anon_hugepage"].iter().any(|name| path == *name);
        self.shared || (self.name.starts_with(b"/") && !is_anonymous)
    }

    /// Only the 64-bit vDSO. A 32-bit process has a different one, below 4 GiB.
    pub fn is_vdso(&self) -> bool {
        *self.name == *b"[vdso]" && self.addresses.start.0 > u32::MAX.into()
    }

    pub fn is_system_v(&self) -> bool {
        self.shared && self.name.starts_with(b"/SYSV")
    }

    pub fn kind(&self, is_on_tmpfs: bool) -> BackingKind {
        let starts = |prefix: &str| self.name.starts_with(prefix.as_bytes());
        let shared_memory = ["/dev/shm/", "/SYSV", "/memfd:", "/dev/zero", "[anon_shmem"];
        if self.hugetlb || starts("/anon_hugepage") {
            BackingKind::Hugetlb
        } else if self.shared && (is_on_tmpfs || shared_memory.into_iter().any(starts)) {
            BackingKind::Shared
        } else if self.has_file() {
            BackingKind::File
        } else if starts("[heap]") {
            BackingKind::Heap
        } else if starts("[stack") {
            BackingKind::Stack
        } else {
            BackingKind::Anonymous
        }
    }

    /// Whether an address in both has the same backing in both.
    pub fn has_backing_of(&self, other: &Self) -> bool {
        let placement = |region: &Self| {
            let has_inode: bool = region.has_file() || region.device != 0;
            has_inode.then(|| (region.inode, region.shared, region.offset_of(VirtAddr(0))))
        };
        // A deleted file's inode number is soon another's. Beneath overlayfs, a sample finds another device.
        let is_same_file = || {
            self.has_name(&other.name) && (self.device != other.device || self.generation == other.generation)
        };
        placement(self) == placement(other) && (!(self.lacks_path || other.lacks_path) || is_same_file())
    }

    /// For the same memory. A sample finds no path, and no name of an anonymous mapping.
    pub fn has_better_name_than(&self, other: &Self) -> bool {
        !self.lacks_path && (other.lacks_path || (other.name.is_empty() && !self.name.is_empty()))
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        self.has_backing_of(other) && self.executable == other.executable
    }
}
