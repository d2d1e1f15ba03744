//! The parts of the `bpf` system call that aya 0.14 does not offer.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::generated::bpf_attach_type::BPF_TRACE_UPROBE_MULTI;
use aya_obj::generated::bpf_prog_type::BPF_PROG_TYPE_KPROBE;
use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_insn, bpf_prog_info};

use super::checked;

/// # Safety
/// The pointers that `fill` sets must be valid for what the command does with them.
unsafe fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<libc::c_int> {
    // SAFETY: it holds only numbers, and the kernel wants the unused ones zero.
    let mut attr: bpf_attr = unsafe { std::mem::zeroed() };
    fill(&mut attr);
    // SAFETY: `attr` is as long as stated, and the caller vouches for its pointers.
    checked(unsafe { libc::syscall(libc::SYS_bpf, command as u32, &raw mut attr, size_of::<bpf_attr>()) } as _)
}

fn address_of<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

/// How often the kernel has skipped a program because it was already running on that CPU. 0 before Linux 5.12.
pub fn recursion_misses(program: BorrowedFd<'_>) -> io::Result<u64> {
    // SAFETY: it holds only numbers.
    let mut info: bpf_prog_info = unsafe { std::mem::zeroed() };
    // SAFETY: the kernel writes at most `info_len` bytes of `info`, whose own pointers are null.
    unsafe {
        bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, |attr| {
            attr.info.bpf_fd = program.as_raw_fd() as u32;
            attr.info.info_len = size_of::<bpf_prog_info>() as u32;
            attr.info.info = address_of(&raw mut info);
        })?;
    }
    Ok(info.recursion_misses)
}

/// Loads a program for [`link_uprobes`].
pub fn load_for_uprobe_links(instructions: &[bpf_insn], license: &CStr) -> io::Result<OwnedFd> {
    // SAFETY: the kernel only reads both, and the descriptor that it gives is new.
    unsafe {
        let fd = bpf(bpf_cmd::BPF_PROG_LOAD, |attr| {
            let load = &mut attr.__bindgen_anon_3;
            (load.prog_type, load.expected_attach_type) =
                (BPF_PROG_TYPE_KPROBE as u32, BPF_TRACE_UPROBE_MULTI as u32);
            (load.insns, load.insn_cnt) = (address_of(instructions.as_ptr()), instructions.len() as u32);
            load.license = address_of(license.as_ptr());
        })?;
        Ok(OwnedFd::from_raw_fd(fd))
    }
}

/// Runs the program at each of these offsets of a file, in one process, until the link is closed (Linux 6.6 and later).
pub fn link_uprobes(program: BorrowedFd<'_>, path: &CStr, offsets: &[u64], pid: u32) -> io::Result<OwnedFd> {
    // SAFETY: the kernel only reads the path and `cnt` offsets, and the descriptor that it gives is new.
    unsafe {
        let fd = bpf(bpf_cmd::BPF_LINK_CREATE, |attr| {
            attr.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
            attr.link_create.attach_type = BPF_TRACE_UPROBE_MULTI as u32;
            let probes = &mut attr.link_create.__bindgen_anon_3.uprobe_multi;
            (probes.path, probes.offsets) = (address_of(path.as_ptr()), address_of(offsets.as_ptr()));
            (probes.cnt, probes.pid) = (offsets.len() as u32, pid);
        })?;
        Ok(OwnedFd::from_raw_fd(fd))
    }
}
