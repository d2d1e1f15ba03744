//! Fetches Debian packages of any architecture through a private apt state, without installing them.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::build::Arch;
use crate::shell::{Run, cache, command};

/// The system's own release of Debian, or another from the same mirror.
#[derive(Clone, Copy)]
pub struct Archive {
    pub arch: Arch,
    pub suite: Option<&'static str>,
}

impl From<Arch> for Archive {
    fn from(arch: Arch) -> Self {
        Self { arch, suite: None }
    }
}

fn mirror() -> Result<String> {
    let uris =
        command("apt-get").args(["indextargets", "--no-release-info", "--format", "$(REPO_URI)"]).read()?;
    let main = uris.lines().find(|uri| uri.trim_end_matches('/').ends_with("/debian"));
    Ok(main.context("apt has no Debian mirror; add one to its sources")?.to_owned())
}

fn apt(program: &str, Archive { arch, suite }: Archive) -> Result<Command> {
    let state = cache()?.join(format!("apt-{}{}", suite.unwrap_or_default(), arch.debian()));
    let sources = state.join("sources.list");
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
        if suite.is_some() {
            apt.args([
                "-o",
                "Dir::Etc::SourceParts=-",
                "-o",
                &format!("Dir::Etc::SourceList={}", sources.display()),
            ]);
        }
        apt
    };
    let marker = state.join("status");
    let age =
        marker.metadata().and_then(|status| status.modified()).ok().and_then(|time| time.elapsed().ok());
    if age.is_none_or(|age| age.as_secs() > 86400) {
        std::fs::create_dir_all(state.join("lists/partial"))?;
        std::fs::write(marker, "")?;
        if let Some(suite) = suite {
            std::fs::write(&sources, format!("deb {} {suite} main\n", mirror()?))?;
        }
        // A source that lacks this architecture fails, and the others are enough.
        let _ = with_state("apt-get").args(["update", "-qq"]).stderr(Stdio::null()).run();
    }
    Ok(with_state(program))
}

pub fn unpack(from: impl Into<Archive>, package: &str, into: &Path) -> Result<()> {
    let download = into.with_added_extension("download");
    let _ = std::fs::remove_dir_all(&download);
    std::fs::create_dir_all(&download)?;
    apt("apt-get", from.into())?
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
        .args(["-type", "f", "-size", "+1k", "-name", pattern, "-not", "-path", "*/share/*"])
        .read()?;
    found.lines().next().map(PathBuf::from).with_context(|| format!("no {pattern} in {}", folder.display()))
}

/// A RAM disk for swap, and a file system on persistent memory. A kernel may have some of them built in.
const MODULES: [&str; 10] = [
    "brd",
    "libnvdimm",
    "nd_btt",
    "nd_pmem",
    "nd_e820",
    "crc16",
    "crc32c_generic",
    "mbcache",
    "jbd2",
    "ext4",
];

/// The newest kernel of a series such as 6.1, as a folder with `vmlinuz` and `modules`.
pub fn kernel(arch: Arch, series: &str, flavour: &str) -> Result<PathBuf> {
    let folder = cache()?.join(format!("linux-{series}-{flavour}"));
    if folder.join("vmlinuz").exists() && folder.join("modules").exists() {
        return Ok(folder);
    }
    // Newer releases have one package for the kernel, and one for its modules.
    let (suite, prefix, suffix) = match series {
        "5.10" => (Some("bullseye"), "linux-image", "-unsigned"),
        "7.3" => (Some("trixie-backports"), "linux-binary-unsigned", ""),
        _ => (None, "linux-image", "-unsigned"),
    };
    let pattern =
        format!("^{prefix}-{}\\.[0-9]+[-+][0-9a-z.]+-{flavour}{suffix}$", series.replace('.', "\\."));
    let archive = Archive { arch, suite };
    let listing = apt("apt-cache", archive)?.args(["search", "--names-only", &pattern]).read()?;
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
    unpack(archive, package, &tree)?;
    if let Some(release) = package.strip_prefix("linux-binary-unsigned-") {
        unpack(archive, &format!("linux-modules-{release}"), &tree.join("modules"))?;
    }
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(folder.join("modules"))?;
    for name in MODULES {
        let Ok(packed) = find(&tree, &format!("{name}.ko*")) else { continue };
        let module = std::fs::File::create(folder.join(format!("modules/{name}.ko")))?;
        // Passing `-f` lets an uncompressed module through as it is.
        command("xz").arg("-dcf").arg(packed).stdout(module).run()?;
    }
    std::fs::copy(find(&tree, "vmlinuz*")?, folder.join("vmlinuz"))?;
    std::fs::remove_dir_all(tree)?;
    Ok(folder)
}
