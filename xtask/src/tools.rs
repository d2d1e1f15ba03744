//! Installs the tools that the other commands need.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, bail};

use crate::shell::{Run, as_root, cache, cargo, command, find_program};
use crate::vm::debian::{self, Archive};

pub const LLVM_FOLDER: &str = "/usr/lib/llvm-22/bin";
const BPF_LINKER_VERSION: &str = "0.13.0";

/// Debian packages. On another distribution, it names them and carries on.
pub fn packages(names: &[&str]) -> Result<()> {
    if find_program("apt-get").is_none() {
        eprintln!("xtask: this needs what Debian calls {}", names.join(", "));
        return Ok(());
    }
    let is_installed = |name: &&str| {
        let query = command("dpkg-query").args(["-W", "-f=${Status}", name]).stderr(Stdio::null()).output();
        query.is_ok_and(|output| output.stdout.ends_with(b"ok installed"))
    };
    let missing: Vec<&str> = names.iter().copied().filter(|name| !is_installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("xtask: installing {}", missing.join(", "));
    // One unreachable source need not stop the install.
    let _ = as_root("apt-get").args(["update", "-qq"]).run();
    let install =
        ["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qq", "-y", "--no-install-recommends"];
    as_root("env").args(install).args(missing).stdout(Stdio::null()).run()
}

/// Unpacks a package's programs without installing it, which would start its service. Gives their folder.
pub fn unpacked(from: impl Into<Archive>, name: &str) -> Result<PathBuf> {
    let folder = cache()?.join(name);
    if !folder.exists() {
        debian::unpack(from, name, &folder)?;
    }
    Ok(folder)
}

/// A compiler or a runtime from conda-forge, in a version that Debian 12 lacks.
pub struct Toolchain {
    /// The variable that tells the tests where its program is.
    pub variable: &'static str,
    /// What micromamba is asked for, a version first.
    request: &'static [&'static str],
    program: &'static str,
    pub is_only_for_long_tests: bool,
}

impl Toolchain {
    const fn new(variable: &'static str, request: &'static [&'static str], program: &'static str) -> Self {
        Self { variable, request, program, is_only_for_long_tests: false }
    }

    const fn for_long_tests(self) -> Self {
        Self { is_only_for_long_tests: true, ..self }
    }

    /// Its program. `None` without micromamba.
    pub fn install(&self) -> Option<PathBuf> {
        let environment: PathBuf = cache().ok()?.join(self.request[0].replace('=', "-"));
        let program: PathBuf = environment.join(self.program);
        if !program.exists() {
            let mut conda = command("micromamba");
            conda.args(["create", "-yq", "-c", "conda-forge"]).args(self.request).arg("-p").arg(&environment);
            conda.stdout(Stdio::null()).run().ok()?;
        }
        Some(program)
    }
}

pub const TOOLCHAINS: [Toolchain; 7] = [
    Toolchain::new("PHYSADDR_JAVA_11", &["openjdk=11", "--no-deps"], "lib/jvm/bin/java").for_long_tests(),
    Toolchain::new("PHYSADDR_JAVA_21", &["openjdk=21", "--no-deps"], "lib/jvm/bin/java").for_long_tests(),
    Toolchain::new("PHYSADDR_JAVA_25", &["openjdk=25", "--no-deps"], "lib/jvm/bin/java"),
    Toolchain::new("PHYSADDR_GO", &["go=1.26", "--no-deps"], "go/bin/go"),
    Toolchain::new("PHYSADDR_NODE", &["nodejs=26"], "bin/node"),
    Toolchain::new("PHYSADDR_PYTHON", &["python=3.12", "numpy"], "bin/python"),
    Toolchain::new("PHYSADDR_FREE_THREADED_PYTHON", &["python-freethreading=3.14"], "bin/python"),
];

/// The standard library's source, for the targets that have no prebuilt one.
pub fn rust_source() -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let in_toolchain = Path::new(&command("rustc").args(["--print", "sysroot"]).read()?).join(LIBRARY);
    let version = rust_version()?;
    let environment = cache()?.join(format!("rust-src-{version}"));
    let found = || {
        [in_toolchain.clone(), environment.join(LIBRARY)]
            .into_iter()
            .find(|folder| folder.join("core").exists())
    };
    let mut rustup = command("rustup");
    rustup.args(["component", "add", "rust-src"]).stderr(Stdio::null());
    let mut conda = command("micromamba");
    conda
        .args(["create", "-yq", "-c", "conda-forge", "--no-deps", &format!("rust-src={version}"), "-p"])
        .arg(&environment);
    for mut installer in [rustup, conda] {
        if found().is_none() {
            // The next way is tried if this one fails.
            let _ = installer.stdout(Stdio::null()).run();
        }
    }
    match found() {
        Some(folder) => Ok(folder),
        None => bail!("the standard library's source is missing; run `rustup component add rust-src`"),
    }
}

pub fn rust_version() -> Result<String> {
    Ok(command("rustc").arg("--version").read()?.split(' ').nth(1).unwrap_or_default().to_owned())
}

/// Makes a cargo command build the standard library too. Gives the flag that keeps its path out of the result.
pub fn build_std(cargo: &mut Command, crates: &str) -> Result<String> {
    let source = rust_source()?;
    cargo
        .arg(format!("-Zbuild-std={crates}"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", &source);
    Ok(format!("--remap-path-prefix={}=/rustc/library", source.display()))
}

/// The flags that keep this machine's folders out of what is built.
pub fn path_remapping() -> Vec<String> {
    let home = std::env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cargo")))
        .unwrap_or_default();
    let registries = std::fs::read_dir(home.join("registry/src"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| (entry.path(), "/crates"));
    let prefixes = [(crate::shell::root().to_owned(), "/physaddr")].into_iter().chain(registries);
    prefixes.map(|(folder, name)| format!("--remap-path-prefix={}={name}", folder.display())).collect()
}

/// A `PATH` with bpf-linker and its LLVM first.
pub fn bpf_linker_path() -> Result<std::ffi::OsString> {
    packages(&["llvm-22", "llvm-22-dev", "libpolly-22-dev"])?;
    let own = cache()?.join(format!("bpf-linker-{BPF_LINKER_VERSION}"));
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths(
        [own.join("bin"), LLVM_FOLDER.into()].into_iter().chain(std::env::split_paths(&inherited)),
    )?;
    let version = command("bpf-linker").env("PATH", &path).arg("--version").output();
    if !version.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains(BPF_LINKER_VERSION)) {
        let install = [
            "install",
            "bpf-linker",
            "--version",
            BPF_LINKER_VERSION,
            "--no-default-features",
            "--features",
            "llvm-22",
            "--root",
        ];
        cargo().args(install).arg(own).env("PATH", &path).run()?;
    }
    Ok(path)
}
