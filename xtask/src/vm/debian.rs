//! Fetches Debian packages of any architecture through a private apt state, without installing them.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::build::Arch;
use crate::shell::{Run, cache, command};

fn apt(program: &str, arch: Arch) -> Result<Command> {
    let state = cache()?.join(format!("apt-{}", arch.debian()));
    let with_state = |program: &str| {
        let mut apt = command(program);
        let (arch, state) = (arch.debian(), state.display());
        let options = [
            format!("APT::Architecture={arch}"),
            format!("APT::Architectures={arch}"),
            format!("Dir::State::Lists={state}/lists"),
            format!("Dir::State::status={state}/status"),
            format!("Dir::Cache={state}"),
            "APT::Sandbox::User=root".to_owned(),
        ];
        apt.args(options.iter().flat_map(|option| ["-o", option]));
        apt
    };
    let marker = state.join("status");
    let age =
        marker.metadata().and_then(|status| status.modified()).ok().and_then(|time| time.elapsed().ok());
    if age.is_none_or(|age| age.as_secs() > 86400) {
        std::fs::create_dir_all(state.join("lists/partial"))?;
        std::fs::write(marker, "")?;
        // A source that lacks this architecture fails, and the others are enough.
        let _ = with_state("apt-get").args(["update", "-qq"]).stderr(Stdio::null()).run();
    }
    Ok(with_state(program))
}

pub fn unpack(arch: Arch, package: &str, into: &Path) -> Result<()> {
    let download = into.with_added_extension("download");
    let _ = std::fs::remove_dir_all(&download);
    std::fs::create_dir_all(&download)?;
    apt("apt-get", arch)?
        .args(["download", "-qq", package])
        .current_dir(&download)
        .stderr(Stdio::null())
        .run()?;
    let file = std::fs::read_dir(&download)?.next().context("apt downloaded nothing")??.path();
    command("dpkg-deb").arg("-x").arg(file).arg(download.join("tree")).run()?;
    std::fs::rename(download.join("tree"), into)?;
    Ok(std::fs::remove_dir_all(download)?)
}

/// A static busybox.
pub fn busybox(arch: Arch) -> Result<PathBuf> {
    let folder = cache()?.join(format!("busybox-{}", arch.debian()));
    if !folder.exists() {
        unpack(arch, "busybox-static", &folder)?;
    }
    find(&folder, "busybox")
}

fn find(folder: &Path, pattern: &str) -> Result<PathBuf> {
    let found = command("find")
        .arg(folder)
        .args(["-type", "f", "-size", "+2k", "-name", pattern, "-not", "-path", "*/share/*"])
        .read()?;
    found.lines().next().map(PathBuf::from).with_context(|| format!("no {pattern} in {}", folder.display()))
}

/// The newest kernel of a series such as 6.1, as a folder with `vmlinuz` and the RAM disk's module.
pub fn kernel(arch: Arch, series: &str, flavour: &str) -> Result<PathBuf> {
    let folder = cache()?.join(format!("linux-{series}-{flavour}"));
    if folder.join("vmlinuz").exists() {
        return Ok(folder);
    }
    let pattern =
        format!("^linux-image-{}\\.[0-9]+[-+][0-9a-z.]+-{flavour}-unsigned$", series.replace('.', "\\."));
    let listing = apt("apt-cache", arch)?.args(["search", "--names-only", &pattern]).read()?;
    let numbers = |name: &&str| {
        name.split(|letter: char| !letter.is_ascii_digit())
            .filter_map(|number| number.parse().ok())
            .collect::<Vec<u32>>()
    };
    let package = listing.lines().filter_map(|line| line.split(' ').next()).max_by_key(numbers);
    let package = package.with_context(|| {
        format!("apt has no Linux {series} for {flavour}; Debian 12 with its security updates has")
    })?;
    eprintln!("xtask: fetching {package}");
    let tree = folder.with_added_extension("tree");
    let _ = std::fs::remove_dir_all(&tree);
    unpack(arch, package, &tree)?;
    std::fs::create_dir_all(&folder)?;
    // Passing `-f` lets an uncompressed module through as it is.
    command("xz")
        .arg("-dcf")
        .arg(find(&tree, "brd.ko*")?)
        .stdout(std::fs::File::create(folder.join("brd.ko"))?)
        .run()?;
    std::fs::copy(find(&tree, "vmlinuz-*")?, folder.join("vmlinuz"))?;
    std::fs::remove_dir_all(tree)?;
    Ok(folder)
}
