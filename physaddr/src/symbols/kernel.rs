//! Names the running kernel's data from its BTF and kallsyms.

use std::cell::LazyCell;
use std::sync::Arc;

use crate::machine::Root;
use crate::machine::btf::{self, Btf};
use crate::model::chunk::ObjectId;
use crate::model::data_name::{DataName, Step};
use crate::model::object::{KernelObject, Object};
use crate::symbols::symbol_lists::ListFiles;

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

/// The names of those that are the kernel's. Its BTF is read anew, which takes milliseconds, since it is megabytes to keep.
pub fn name_all(objects: &[(ObjectId, Object)], lists: &mut ListFiles) -> Vec<(ObjectId, Arc<DataName>)> {
    let bytes = LazyCell::new(|| btf::read(&Root::host()).unwrap_or_default());
    let btf = LazyCell::new(|| Btf::parse(&bytes));
    let named = |(id, object): &(ObjectId, Object)| {
        let Object::Kernel(object) = object else { return None };
        Some((*id, name(object, &|| btf.as_ref(), lists)?.into()))
    };
    objects.iter().filter_map(named).collect()
}

fn name<'a>(
    object: &KernelObject,
    btf: &dyn Fn() -> Option<&'a Btf<'a>>,
    lists: &mut ListFiles,
) -> Option<DataName> {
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
                (!cache.contains("kmalloc")).then(|| DataName::new(&**cache).then([Step::Offset(*offset)]))
            })
        }
        KernelObject::Pipe { offset } => in_struct("pipe_inode_info", u64::MAX, *offset),
        KernelObject::PerCpu { offset } => {
            let variable = btf()?.per_cpu_variables().find(|variable| variable.offsets.contains(offset))?;
            let path = btf()?.field_path(variable.of_type, offset - variable.offsets.start)?;
            Some(DataName::new(variable.name).then(path))
        }
        KernelObject::Global(address) => {
            let list = lists.of_kernel();
            // Without CONFIG_KALLSYMS_ALL, data has only the linker's own marks, such as `_sdata`.
            let (name, offset) = list.symbols.at(*address).filter(|(name, _)| !name.starts_with('_'))?;
            Some(DataName::new(name).then((offset != 0).then_some(Step::Offset(offset))))
        }
    }
}
