//! Names the running kernel's data from its BTF and kallsyms.

use std::cell::OnceCell;

use crate::machine::Root;
use crate::machine::btf::{self, Btf};
use crate::model::data_name::{DataName, Step};
use crate::model::object::KernelObject;
use crate::symbols::symbol_lists::SymbolList;

/// The slab caches that are not named after their struct.
const CACHE_TYPES: [(&str, &str); 16] = [
    ("filp", "file"),
    ("files_cache", "files_struct"),
    ("fs_cache", "fs_struct"),
    ("signal_cache", "signal_struct"),
    ("sighand_cache", "sighand_struct"),
    ("cred_jar", "cred"),
    ("inode_cache", "inode"),
    ("sock_inode_cache", "socket_alloc"),
    ("ext4_inode_cache", "ext4_inode_info"),
    ("shmem_inode_cache", "shmem_inode_info"),
    ("skbuff_head_cache", "sk_buff"),
    ("eventpoll_epi", "epitem"),
    ("TCP", "tcp_sock"),
    ("UDP", "udp_sock"),
    ("UNIX", "unix_sock"),
    ("UNIX-STREAM", "unix_sock"),
];

#[derive(Default)]
pub struct KernelNames {
    btf: OnceCell<Option<Btf<'static>>>,
    symbols: OnceCell<SymbolList>,
}

impl KernelNames {
    pub fn name(&self, object: &KernelObject) -> Option<DataName> {
        // A worker keeps it for as long as it lives.
        let btf = || self.btf.get_or_init(|| Btf::parse(btf::read(&Root::host()).ok()?.leak())).as_ref();
        let in_struct = |name: &str, room: u64, offset: u64| {
            let id = btf()?
                .struct_named(name)
                .filter(|id| btf().and_then(|btf| btf.size_of(*id)).is_some_and(|size| size <= room))?;
            Some(DataName::new(name).then(btf()?.field_path(id, offset).filter(|path| !path.is_empty())?))
        };
        match object {
            KernelObject::Slab { cache, size, offset } => {
                let name =
                    CACHE_TYPES.iter().find(|(own, _)| *own == &**cache).map_or(&**cache, |(_, name)| name);
                // A cache of a general size holds anything, so its name is none for the data.
                let by_cache = || {
                    (!cache.contains("kmalloc"))
                        .then(|| DataName::new(&**cache).then([Step::Offset(*offset)]))
                };
                in_struct(name, *size, *offset).or_else(by_cache)
            }
            KernelObject::Pipe { offset } => in_struct("pipe_inode_info", u64::MAX, *offset),
            KernelObject::PerCpu { offset } => {
                let variable =
                    btf()?.per_cpu_variables().find(|variable| variable.offsets.contains(offset))?;
                Some(
                    DataName::new(variable.name)
                        .then(btf()?.field_path(variable.of_type, offset - variable.offsets.start)?),
                )
            }
            KernelObject::Global(address) => {
                let read =
                    || std::fs::File::open("/proc/kallsyms").map(SymbolList::kallsyms).unwrap_or_default();
                // Without CONFIG_KALLSYMS_ALL, data has only the linker's own marks, such as `_sdata`.
                let (name, offset) =
                    self.symbols.get_or_init(read).at(*address).filter(|(name, _)| !name.starts_with('_'))?;
                Some(DataName::new(name).then((offset != 0).then_some(Step::Offset(offset))))
            }
        }
    }
}
