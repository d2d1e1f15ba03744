//! Finds what the BPF programs need in the kernel's BTF.

mod types;

use anyhow::{Context, Result, anyhow};

use physaddr_common::abi::{ABSENT, Offsets};
use zerocopy::FromZeros;

pub use self::types::Btf;
use super::Root;

#[derive(Clone, Copy)]
pub struct KernelTypes {
    pub offsets: Offsets,
    /// Absent before Linux 6.2.
    pub cast: Option<Cast>,
    /// The size of `pt_regs`.
    pub registers_bytes: u32,
    /// Before Linux 5.11, maps count as locked memory.
    pub are_maps_locked: bool,
    pub slabs: Option<SlabOffsets>,
    pub pipes: Option<PipeOffsets>,
    /// Of each CPU's own variables.
    pub per_cpu_bytes: u64,
}

/// The way from an address to its slab cache.
#[derive(Clone, Copy)]
pub struct SlabOffsets {
    /// The size of `struct page`.
    pub page_bytes: u64,
    pub stack_area: u64,
    pub area_pages: u64,
    pub page_head: u64,
    pub slab_cache: u64,
    pub cache_name: u64,
    pub cache_stride: u64,
    pub cache_users: u64,
    pub cache_left_pad: u64,
}

/// The way from a task to the pipes that it has open.
#[derive(Clone, Copy)]
pub struct PipeOffsets {
    pub task_files: u64,
    pub files_table: u64,
    pub table_length: u64,
    pub table_files: u64,
    pub file_inode: u64,
    pub inode_mode: u64,
    pub inode_pipe: u64,
}

/// The ids with which a program can turn an address into a pointer to a word.
#[derive(Clone, Copy)]
pub struct Cast {
    pub function: u32,
    pub word_type: u32,
}

/// Of the running kernel. Its BTF is several megabytes, and is read only once.
pub fn host_types() -> Result<KernelTypes> {
    static KNOWN: std::sync::OnceLock<KernelTypes> = std::sync::OnceLock::new();
    if let Some(known) = KNOWN.get() {
        return Ok(*known);
    }
    let types = kernel_types(&read(&Root::host())?)?;
    Ok(*KNOWN.get_or_init(|| types))
}

pub fn read(root: &Root) -> Result<Vec<u8>> {
    std::fs::read(root.path("sys/kernel/btf/vmlinux")).map_err(|error| {
        anyhow!("cannot read the kernel's BTF, /sys/kernel/btf/vmlinux ({error}); mount /sys, or boot a kernel built with CONFIG_DEBUG_INFO_BTF=y")
    })
}

pub fn kernel_types(bytes: &[u8]) -> Result<KernelTypes> {
    let btf = Btf::parse(bytes)
        .context("the kernel's BTF is malformed; boot a kernel built with CONFIG_DEBUG_INFO_BTF=y")?;
    let find = |name: &'static str| {
        let (btf, id) = (&btf, btf.struct_named(name));
        move |path: &str| {
            let offset = id.and_then(|id| btf.offset_of_path(id, path));
            offset.with_context(|| {
                format!("the kernel's BTF has no {name}.{path}; physaddr needs Linux 5.10 or later")
            })
        }
    };
    let (task, mm, pid, sample) =
        (find("task_struct"), find("mm_struct"), find("pid"), find("perf_sample_data"));
    let variables = Vec::from_iter(btf.per_cpu_variables());
    let per_cpu =
        |name: &str| Some(variables.iter().find(|variable| variable.name == name)?.offsets.start as u32);
    // Each CPU's run queue is among its own variables, and so leads to the others.
    let to_run_queue = || {
        let (task_cfs_rq, cfs_rq_rq) = (task("se.cfs_rq").ok()?, find("cfs_rq")("rq").ok()?);
        Some([task_cfs_rq, cfs_rq_rq, per_cpu("runqueues")?, per_cpu("this_cpu_off")?])
    };
    let [task_cfs_rq, cfs_rq_rq, per_cpu_run_queue, per_cpu_base] = to_run_queue().unwrap_or([ABSENT; 4]);
    let to_mappings = || {
        let (vma, file, inode) = (find("vm_area_struct"), find("file"), find("inode"));
        anyhow::Ok(Offsets {
            mm_tree_root: mm("mm_mt.ma_root")?,
            mm_tree_flags: mm("mm_mt.ma_flags")?,
            node_slots: find("maple_range_64")("slot")?,
            gap_node_slots: find("maple_arange_64")("slot")?,
            vma_start: vma("vm_start")?,
            vma_end: vma("vm_end")?,
            vma_mm: vma("vm_mm")?,
            vma_flags: vma("vm_flags").or_else(|_| vma("flags"))?,
            vma_page_offset: vma("vm_pgoff")?,
            vma_file: vma("vm_file")?,
            file_inode: file("f_inode")?,
            file_dentry: file("f_path.dentry")?,
            inode_number: inode("i_ino")?,
            inode_generation: inode("i_generation")?,
            inode_super_block: inode("i_sb")?,
            block_device: find("super_block")("s_dev")?,
            dentry_name: find("dentry")("d_name.name")?,
            dentry_name_length: find("dentry")("d_name.len")?,
            ..Offsets::new_zeroed()
        })
    };
    let offsets = Offsets {
        task_cfs_rq,
        cfs_rq_rq,
        per_cpu_run_queue,
        per_cpu_base,
        task_mm: task("mm")?,
        task_flags: task("flags")?,
        task_pid: task("pid")?,
        task_tgid: task("tgid")?,
        task_thread_pid: task("thread_pid")?,
        task_group_leader: task("group_leader")?,
        task_real_parent: task("real_parent")?,
        task_signal: task("signal")?,
        task_fs_base: task("thread.fsbase").unwrap_or(ABSENT),
        signal_live: find("signal_struct")("live")?,
        mm_pgd: mm("pgd")?,
        mm_untag_mask: mm("context.untag_mask").unwrap_or(ABSENT),
        pid_level: pid("level")?,
        pid_numbers: pid("numbers")?,
        sample_flags: sample("sample_flags").unwrap_or(ABSENT),
        sample_addr: sample("addr")?,
        sample_period: sample("period")?,
        sample_weight: sample("weight")?,
        sample_data_src: sample("data_src")?,
        task_stack: task("stack")?,
        // A kernel without these has no cgroup to ask for.
        task_cgroups: task("cgroups").unwrap_or(ABSENT),
        css_set_cgroup: find("css_set")("dfl_cgrp").unwrap_or(ABSENT),
        cgroup_node: find("cgroup")("kn").unwrap_or(ABSENT),
        cgroup_parent: find("cgroup")("self.parent").unwrap_or(ABSENT),
        kernfs_id: find("kernfs_node")("id").unwrap_or(ABSENT),
        ..to_mappings().unwrap_or(Offsets { mm_tree_root: ABSENT, ..Offsets::new_zeroed() })
    };
    let word_type = btf.struct_named("perf_sample_data").filter(|_| offsets.sample_flags == 0);
    let cast = btf.function_named("bpf_rdonly_cast").zip(word_type);
    let size_of = |name: &str| btf.size_of(btf.struct_named(name)?);
    let registers_bytes = size_of("pt_regs").context("the kernel's BTF has no pt_regs; report this")? as u32;
    let offset = |name: &'static str, path: &str| find(name)(path).ok().map(u64::from);
    let slabs = || {
        Some(SlabOffsets {
            page_bytes: size_of("page")?,
            stack_area: offset("task_struct", "stack_vm_area")?,
            area_pages: offset("vm_struct", "pages")?,
            page_head: offset("page", "compound_head").or_else(|| offset("page", "compound_info"))?,
            slab_cache: offset("slab", "slab_cache").or_else(|| offset("page", "slab_cache"))?,
            cache_name: offset("kmem_cache", "name")?,
            cache_stride: offset("kmem_cache", "size")?,
            cache_users: offset("kmem_cache", "refcount")?,
            cache_left_pad: offset("kmem_cache", "red_left_pad")?,
        })
    };
    let pipes = || {
        Some(PipeOffsets {
            task_files: offset("task_struct", "files")?,
            files_table: offset("files_struct", "fdt")?,
            table_length: offset("fdtable", "max_fds")?,
            table_files: offset("fdtable", "fd")?,
            file_inode: offset("file", "f_inode")?,
            inode_mode: offset("inode", "i_mode")?,
            inode_pipe: offset("inode", "i_pipe")?,
        })
    };
    Ok(KernelTypes {
        offsets,
        registers_bytes,
        slabs: slabs(),
        pipes: pipes(),
        per_cpu_bytes: variables.iter().map(|variable| variable.offsets.end).max().unwrap_or(0),
        are_maps_locked: find("bpf_map")("memory.user").is_ok(),
        cast: cast.map(|(function, word_type)| Cast { function, word_type }),
    })
}
