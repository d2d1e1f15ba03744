//! Fetches QEMU from Debian's backports.
//!
//! x86 kernels patch their own code through a breakpoint. Debian 12's own QEMU 7.2 can translate that breakpoint
//! on one CPU while another removes it, and the guest then dies with "Oops: int3". QEMU 8.1 fixed that race.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::debian::Archive;
use crate::build::Arch;
use crate::shell::command;
use crate::tools;

const BACKPORTS: Archive = Archive { arch: Arch::HOST, suite: Some("bookworm-backports") };
/// What it links to, beyond the libraries that apt itself needs.
const LIBRARIES: &[&str] = &[
    "libaio1",
    "libbpf1",
    "libcapstone4",
    "libfdt1",
    "libfuse3-3",
    "libglib2.0-0",
    "libibverbs1",
    "libjpeg62-turbo",
    "libnuma1",
    "libpixman-1-0",
    "libpmem1",
    "libpng16-16",
    "librdmacm1",
    "libsasl2-2",
    "libslirp0",
    "liburing2",
    "libvdeplug2",
];

pub struct Qemu {
    program: PathBuf,
    firmware: [PathBuf; 2],
}

impl Qemu {
    pub fn fetch(arch: Arch) -> Result<Self> {
        tools::packages(LIBRARIES)?;
        let package = if arch == Arch::Arm64 { "qemu-system-arm" } else { "qemu-system-x86" };
        Ok(Self {
            program: tools::unpacked(BACKPORTS, package)?.join(format!("usr/bin/qemu-system-{}", arch.gnu())),
            firmware: [
                tools::unpacked(BACKPORTS, "qemu-system-data")?.join("usr/share/qemu"),
                tools::unpacked(BACKPORTS, "seabios")?.join("usr/share/seabios"),
            ],
        })
    }

    /// With no network and no screen. The console is its standard output.
    pub fn command(&self) -> Command {
        let mut qemu = command(&self.program);
        for folder in &self.firmware {
            qemu.arg("-L").arg(folder);
        }
        qemu.args(["-accel", "tcg", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"]);
        qemu
    }
}
