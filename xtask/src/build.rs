//! Builds physaddr and its tests. There is one configuration, so the tests run the binary that ships.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::shell::{self, Run, command, find_program};
use crate::{bpf, tools};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Arch {
    #[value(name = "x86_64", aliases = ["amd64", "x86-64"])]
    X86_64,
    #[value(alias = "aarch64")]
    Arm64,
}

impl Arch {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::X86_64 };

    pub fn name(self) -> &'static str {
        ["x86_64", "arm64"][self as usize]
    }

    /// As Debian and OCI name it.
    pub fn debian(self) -> &'static str {
        ["amd64", "arm64"][self as usize]
    }

    /// As GCC, QEMU and Rust name it.
    pub fn gnu(self) -> &'static str {
        ["x86_64", "aarch64"][self as usize]
    }
}

pub fn c_compiler(arch: Arch) -> Result<Command> {
    let name = if arch == Arch::HOST { "cc".to_owned() } else { format!("{}-linux-gnu-gcc", arch.gnu()) };
    if arch != Arch::HOST {
        tools::packages(&[
            &format!("gcc-{}-linux-gnu", arch.gnu().replace('_', "-")),
            &format!("libc6-dev-{}-cross", arch.debian()),
        ])?;
    } else if find_program(&name).is_none() {
        tools::packages(&["gcc", "libc6-dev"])?;
    }
    Ok(command(name))
}

/// Runs a cargo command for the static target, and gives the executables that it built, by name.
pub fn executables(arch: Arch, arguments: &[&str]) -> Result<Vec<(String, PathBuf)>> {
    bpf::rebuild_if_stale()?;
    let triple = format!("{}-unknown-linux-gnu", arch.gnu());
    let compiler = c_compiler(arch)?;
    let mut cargo = shell::cargo();
    cargo.args(arguments).args(["--release", "--target", &triple]);
    let mut flags = vec!["-Ctarget-feature=+crt-static".to_owned()];
    flags.extend(tools::path_remapping());
    if (arch, Arch::HOST) == (Arch::X86_64, Arch::X86_64) {
        // There rustc links with LLD, which can keep one copy of the generic functions that have the same code.
        flags.push("-Clink-arg=-Wl,--icf=all".to_owned());
    }
    if arch != Arch::HOST {
        // Building the standard library changes how build scripts run, and would evict the host's build.
        cargo.args(["--target-dir", "target/cross"]);
        flags.push(format!("-Clinker={}", compiler.get_program().display()));
        if !PathBuf::from(command("rustc").args(["--print", "target-libdir", "--target", &triple]).read()?)
            .exists()
        {
            flags.push(tools::build_std(&mut cargo, "std")?);
        }
    }
    executables_of(cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
}

/// Runs a cargo command. The name of a test's executable ends with " tests".
pub fn executables_of(cargo: &mut Command) -> Result<Vec<(String, PathBuf)>> {
    let messages = cargo.args(["--locked", "--message-format=json-render-diagnostics"]).read()?;
    let executable = |line: &str| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        let suffix = if message["profile"]["test"] == true { " tests" } else { "" };
        Some((
            format!("{}{suffix}", message["target"]["name"].as_str()?),
            message["executable"].as_str()?.into(),
        ))
    };
    Ok(messages.lines().filter_map(executable).collect())
}

pub fn pick(built: &[(String, PathBuf)], name: &str) -> Result<PathBuf> {
    built
        .iter()
        .find(|(own, _)| own == name)
        .map(|(_, path)| path.clone())
        .with_context(|| format!("cargo built no {name}"))
}

pub fn physaddr(arch: Arch) -> Result<PathBuf> {
    pick(&executables(arch, &["build", "-p", "physaddr"])?, "physaddr")
}
