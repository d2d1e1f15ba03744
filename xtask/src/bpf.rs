//! Builds the BPF object. It is committed, so that `cargo install` needs stable Rust alone.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

use crate::shell::{self, Run, root};
use crate::tools;

const OBJECT: &str = "physaddr/bpf/physaddr.o";
const SOURCES_HASH: &str = "physaddr/bpf/sources.sha256";
const BUILD_FOLDER: &str = "target/bpf-build";

pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn sources_hash() -> Result<String> {
    let mut paths: Vec<PathBuf> = Vec::new();
    for package in ["physaddr-common", "physaddr-ebpf"] {
        paths.push(root().join(package).join("Cargo.toml"));
        paths
            .extend(std::fs::read_dir(root().join(package).join("src"))?.flatten().map(|entry| entry.path()));
    }
    paths.sort();
    Ok(sha256(&paths.iter().map(std::fs::read).collect::<Result<Vec<_>, _>>()?.concat()) + "\n")
}

pub fn cargo(verb: &str) -> Result<Command> {
    let mut cargo = shell::cargo();
    cargo.args([
        verb,
        "--locked",
        "-p",
        "physaddr-ebpf",
        "--profile",
        "bpf",
        "--target",
        "bpfel-unknown-none",
        "--target-dir",
        BUILD_FOLDER,
    ]);
    // aya asks for an architecture. The programs use nothing that depends on it.
    let mut flags = vec!["--cfg=bpf_target_arch=\"x86_64\"".to_owned(), "-Clink-arg=--btf".to_owned()];
    flags.extend(tools::path_remapping());
    flags.push(tools::build_std(&mut cargo, "core")?);
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).env("PATH", tools::bpf_linker_path()?);
    // It outranks the profile, and an incremental build gives other code.
    cargo.env("CARGO_INCREMENTAL", "0");
    Ok(cargo)
}

pub fn rebuild(only_check: bool) -> Result<()> {
    cargo("build")?.run()?;
    let built = root().join(BUILD_FOLDER).join("bpfel-unknown-none/bpf/physaddr-ebpf");
    let stripped = built.with_extension("o");
    let mut objcopy = shell::command("llvm-objcopy");
    objcopy.env("PATH", tools::bpf_linker_path()?).arg("--strip-debug").args([&built, &stripped]).run()?;
    for (path, contents) in [(OBJECT, std::fs::read(stripped)?), (SOURCES_HASH, sources_hash()?.into_bytes())]
    {
        if !holds(Path::new(path), &contents) {
            ensure!(
                !only_check,
                "{path} is not what the sources give; run `cargo xtask bpf` and commit the result"
            );
            std::fs::write(root().join(path), contents)?;
        }
    }
    Ok(())
}

fn holds(path: &Path, contents: &[u8]) -> bool {
    std::fs::read(root().join(path)).is_ok_and(|old| old == contents)
}

pub fn rebuild_if_stale() -> Result<()> {
    if holds(Path::new(SOURCES_HASH), sources_hash()?.as_bytes()) { Ok(()) } else { rebuild(false) }
}
