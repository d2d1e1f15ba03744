//! Runs cargo-fuzz on each parser. The parsers are safe Rust, so this uses no sanitizer, and stable Rust will do.

use anyhow::{Result, ensure};

use crate::shell::{Run, cache, cargo, root};
use crate::tools;

const CARGO_FUZZ_VERSION: &str = "0.13";

#[derive(clap::Args)]
pub struct Args {
    /// How long to run each target
    #[arg(long, default_value_t = 600)]
    seconds: u32,
    /// The targets in fuzz/targets to run. All by default
    targets: Vec<String>,
}

fn all_targets() -> Result<Vec<String>> {
    let paths = std::fs::read_dir(root().join("fuzz/targets"))?.flatten().map(|entry| entry.path());
    Ok(paths.filter_map(|path| Some(path.file_stem()?.to_str()?.to_owned())).collect())
}

pub fn run(args: &Args) -> Result<()> {
    tools::packages(&["g++"])?;
    let folder = cache()?.join(format!("cargo-fuzz-{CARGO_FUZZ_VERSION}"));
    if !folder.join("bin").exists() {
        cargo()
            .args([
                "install",
                "cargo-fuzz",
                "--debug",
                "--version",
                &format!("~{CARGO_FUZZ_VERSION}"),
                "--root",
            ])
            .arg(&folder)
            .run()?;
    }
    let mut failed = if args.targets.is_empty() { all_targets()? } else { args.targets.clone() };
    failed.retain(|target| {
        let mut fuzz = crate::shell::command(folder.join("bin/cargo-fuzz"));
        fuzz.args(["run", "--sanitizer", "none", "--features", "engine", "--codegen-units", "16"])
            .args(["--target-dir", "target/fuzz", target, "--", "-timeout=20", "-print_final_stats=1"])
            .arg(format!("-max_total_time={}", args.seconds))
            // Some targets write files for each input.
            .env("TMPDIR", "/dev/shm")
            .env("CARGO_PROFILE_RELEASE_STRIP", "false");
        fuzz.run().is_err()
    });
    ensure!(failed.is_empty(), "failed: {}; the inputs are in fuzz/artifacts", failed.join(", "));
    Ok(())
}
