//! Facts about the machine, read under a root that tests can replace.

pub mod btf;
pub mod capabilities;
pub mod cgroups;
pub mod docker;
pub mod iomem;
pub mod numa;
pub mod pmu;
pub mod ram;

use std::path::{Path, PathBuf};

use crate::model::facts::MachineFacts;

/// The folder that holds `sys` and `proc`.
#[derive(Clone, Debug)]
pub struct Root(PathBuf);

impl Root {
    pub fn host() -> Self {
        Self::at("/")
    }

    pub fn at(path: impl AsRef<Path>) -> Self {
        Self(path.as_ref().to_owned())
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.join(path)
    }

    pub fn text(&self, path: &str) -> Option<String> {
        let bytes = std::fs::read(self.path(path)).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim_end_matches(['\n', '\0', ' ']).to_owned())
    }

    pub fn number<T: std::str::FromStr>(&self, path: &str) -> Option<T> {
        self.text(path)?.parse().ok()
    }

    pub fn names(&self, folder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let mut names: Vec<String> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// The numbers of the entries of `folder` that are named like `node3`, in order.
    pub fn numbered(&self, folder: &str, prefix: &str) -> Vec<u32> {
        let names = self.names(folder);
        let mut numbers: Vec<u32> =
            names.iter().filter_map(|name| name.strip_prefix(prefix)?.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    pub fn list(&self, path: &str) -> Option<Vec<u32>> {
        parse_list(&self.text(path)?)
    }

    pub fn online_cpus(&self) -> Vec<u32> {
        self.list("sys/devices/system/cpu/online").unwrap_or_default()
    }

    /// Whether two of the chosen CPUs are threads of one core.
    pub fn has_siblings(&self, is_chosen: impl Fn(u32) -> bool) -> bool {
        let siblings =
            |cpu: u32| self.list(&format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
        let mut cores = self.online_cpus().into_iter().filter_map(siblings);
        cores.any(|core| core.into_iter().filter(|cpu| is_chosen(*cpu)).count() > 1)
    }

    /// Online or not.
    pub fn present_cpus(&self) -> Vec<u32> {
        self.list("sys/devices/system/cpu/present").unwrap_or_else(|| self.online_cpus())
    }

    pub fn facts(&self) -> MachineFacts {
        let line_size = self.number("sys/devices/system/cpu/cpu0/cache/index0/coherency_line_size");
        let page_size = rustix::param::page_size() as u64;
        MachineFacts {
            arch: std::env::consts::ARCH.to_owned(),
            kernel: self.text("proc/sys/kernel/osrelease").unwrap_or_default(),
            is_guest: self.is_guest(),
            line_size: line_size.filter(|size| [64, 128, 256].contains(size)),
            caches: self.caches(),
            page_size,
            huge_pages: self.chosen("sys/kernel/mm/transparent_hugepage/enabled"),
            nodes: numa::nodes(self),
            node_ranges: numa::ranges(self, page_size),
            memory_ranges: iomem::parse(&self.text("proc/iomem").unwrap_or_default()),
        }
    }

    fn caches(&self) -> Vec<u64> {
        const FOLDER: &str = "sys/devices/system/cpu/cpu0/cache";
        let bytes = |index: u32| {
            self.text(&format!("{FOLDER}/index{index}/type")).filter(|kind| kind != "Instruction")?;
            let size = self.text(&format!("{FOLDER}/index{index}/size"))?;
            size.strip_suffix('K')?.parse::<u64>().ok()?.checked_mul(1024)
        };
        self.numbered(FOLDER, "index").into_iter().filter_map(bytes).collect()
    }

    /// The bracketed word of a file like `always [madvise] never`.
    pub fn chosen(&self, path: &str) -> Option<String> {
        Some(self.text(path)?.split_once('[')?.1.split_once(']')?.0.to_owned())
    }

    fn is_guest(&self) -> bool {
        // Only x86 has the CPU flag. EC2's bare-metal machines have the same vendor as its guests.
        let firmware =
            ["sys/class/dmi/id/sys_vendor", "sys/class/dmi/id/product_name", "proc/device-tree/compatible"]
                .map(|path| self.text(path).unwrap_or_default())
                .join(" ");
        let makers = ["QEMU", "KVM", "Amazon EC2", "Google", "Virtual", "VMware", "Xen", "dummy-virt"];
        let mut first_cpu = String::new();
        if let Ok(file) = std::fs::File::open(self.path("proc/cpuinfo")) {
            let _ = std::io::Read::read_to_string(&mut std::io::Read::take(file, 4096), &mut first_cpu);
        }
        first_cpu.contains(" hypervisor")
            || (makers.iter().any(|name| firmware.contains(name)) && !firmware.contains(".metal"))
    }
}

/// The most CPUs that Linux can be built for.
pub const MAX_CPUS: u32 = 8192;

/// A list in the kernel's form, `0-3,8`.
pub fn parse_list(text: &str) -> Option<Vec<u32>> {
    let mut members = std::collections::BTreeSet::new();
    for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last): (u32, u32) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        if first > last || last >= MAX_CPUS {
            return None;
        }
        members.extend(first..=last);
    }
    Some(members.into_iter().collect())
}
