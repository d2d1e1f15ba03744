//! What the tests and benchmarks need in order to find physaddr and their tools, as the user or as root.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::build::Arch;
use crate::dist;
use crate::shell::{as_root, command, root};

pub struct Environment(Vec<(OsString, OsString)>);

impl Environment {
    /// Builds physaddr.
    pub fn new(tool_folders: &[PathBuf]) -> Result<Self> {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::join_paths(
            std::env::split_paths(&inherited).chain(tool_folders.iter().cloned()).chain(["/usr/sbin".into()]),
        )?;
        let is_ours = |name: &OsString| name.to_string_lossy().starts_with("PHYSADDR_");
        let mut environment = Self(std::env::vars_os().filter(|(name, _)| is_ours(name)).collect());
        let home = std::env::home_dir().unwrap_or_default();
        for (name, default) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
            environment.set(name, std::env::var_os(name).unwrap_or_else(|| home.join(default).into()));
        }
        environment.set("PHYSADDR_BIN", dist::write(Arch::HOST)?);
        environment.set("PATH", path);
        Ok(environment)
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.push((name.into(), value.into()));
    }

    pub fn as_user(&self, program: &Path) -> Command {
        let mut program = command(program);
        program.envs(self.0.iter().cloned());
        program
    }

    pub fn as_root(&self, program: &Path) -> Command {
        let mut env = as_root("env");
        // Without these, physaddr would hand the workloads back to the user, who cannot read pagemap, or ask their servers.
        env.args(["-u", "SUDO_UID", "-u", "SUDO_GID", "-u", "DEBUGINFOD_URLS"])
            .args(self.0.iter().map(|(name, value)| [name.as_os_str(), value].join("=".as_ref())))
            .arg(program)
            .current_dir(root().join("tests"));
        env
    }
}
