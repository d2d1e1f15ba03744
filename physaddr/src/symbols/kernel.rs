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
            let (btf, id) = (btf()?, btf()?.struct_named(name)?);
            let path: Vec<Step> = btf.field_path(id, offset)?;
            (btf.size_of(id)? <= room && !path.is_empty()).then(|| DataName::new(name).then(path))
        };
        match object {
            KernelObject::Slab { cache, size, offset } => {
                let name =
                    CACHE_TYPES.iter().find(|(own, _)| *own == &**cache).map_or(&**cache, |(_, name)| name);
                in_struct(name, *size, *offset).or_else(|| {
                    // A cache of a general size holds anything, so its name is none for the data.
                    (!cache.contains("kmalloc"))
                        .then(|| DataName::new(&**cache).then([Step::Offset(*offset)]))
                })
            }
            KernelObject::Pipe { offset } => in_struct("pipe_inode_info", u64::MAX, *offset),
            KernelObject::PerCpu { offset } => {
                let variable =
                    btf()?.per_cpu_variables().find(|variable| variable.offsets.contains(offset))?;
                let path = btf()?.field_path(variable.of_type, offset - variable.offsets.start)?;
                Some(DataName::new(variable.name).then(path))
            }
            KernelObject::Global(address) => {
                let symbols = self.symbols.get_or_init(SymbolList::of_running_kernel);
                // Without CONFIG_KALLSYMS_ALL, data has only the linker's own marks, such as `_sdata`.
                let (name, offset) = symbols.at(*address).filter(|(name, _)| !name.starts_with('_'))?;
                Some(DataName::new(name).then((offset != 0).then_some(Step::Offset(offset))))
            }
        }
    }
}
