//! The machines that the kernel tests run on.

use crate::build::Arch;

pub struct Guest {
    pub name: String,
    pub series: &'static str,
    pub flavour: &'static str,
    pub arch: Arch,
    cpu: &'static str,
    has_kaslr: bool,
    cpus: u32,
    /// It runs only the tests whose names have this.
    only: Option<&'static str>,
}

pub fn all(arch: Arch) -> Vec<Guest> {
    let (kernels, cpus, kaslr): (&[(&str, &str)], _, &[bool]) = match arch {
        Arch::X86_64 => (
            &[("6.1", "amd64"), ("6.12", "amd64")],
            [("5-level", "max"), ("4-level", "max,la57=off")],
            &[true, false],
        ),
        Arch::Arm64 => (
            &[("6.1", "arm64"), ("6.12", "arm64"), ("6.12", "arm64-16k")],
            [("52-bit-cpu", "max,pauth-impdef=on,sve=off"), ("48-bit-cpu", "neoverse-n1")],
            &[true],
        ),
    };
    let mut guests = Vec::new();
    for &(series, flavour) in kernels {
        for ((shape, cpu), &has_kaslr) in
            cpus.iter().flat_map(|cpu| kaslr.iter().map(move |has_kaslr| (cpu, has_kaslr)))
        {
            let name = format!("{series}-{flavour}-{shape}-{}", if has_kaslr { "kaslr" } else { "nokaslr" });
            guests.push(Guest { name, series, flavour, arch, cpu, has_kaslr, cpus: 2, only: None });
        }
    }
    for series in ["5.10", "7.3"].into_iter().filter(|_| arch == Arch::X86_64) {
        let (name, flavour) = (format!("{series}-amd64-4-level-kaslr"), "amd64");
        guests.push(Guest {
            name,
            series,
            flavour,
            arch,
            cpu: cpus[1].1,
            has_kaslr: true,
            cpus: 2,
            only: None,
        });
    }
    let (series, flavour) = kernels[1];
    let name = format!("{series}-{flavour}-16-cpus");
    guests.push(Guest {
        name,
        series,
        flavour,
        arch,
        cpu: cpus[1].1,
        has_kaslr: true,
        cpus: 16,
        only: Some("probes,many_cpus"),
    });
    guests
}

impl Guest {
    /// Two nodes with half of the CPUs each, a 1G page, and on x86 a range of persistent memory.
    /// The last of many CPUs has no tick.
    pub fn options(&self, filters: &[String]) -> Vec<String> {
        let (machine, own_words) = match self.arch {
            Arch::X86_64 => ("q35", "console=ttyS0 memmap=128M!4G iomem=relaxed"),
            // The default interrupt controller, GICv2, serves only 8 CPUs.
            Arch::Arm64 => ("virt,gic-version=3", "console=ttyAMA0"),
        };
        let kaslr = if self.has_kaslr { "" } else { "nokaslr" };
        let tickless = if self.cpus > 2 { format!("nohz_full={}", self.cpus - 1) } else { String::new() };
        // From Linux 7.0 that includes physaddr's hooks.
        let preemption = if self.series.starts_with("7.") { "preempt=full" } else { "" };
        let words = format!(
            "{own_words} {preemption} {kaslr} {tickless} quiet panic=-1 numa_balancing=disable hugepagesz=1G hugepages=1 FILTERS={}",
            self.only.map_or_else(|| filters.join(","), str::to_owned)
        );
        let mut options = format!("-M {machine} -cpu {} -m 6G -smp {},sockets=2", self.cpu, self.cpus);
        for node in 0..2 {
            let [first, last] = [node * self.cpus / 2, (node + 1) * self.cpus / 2 - 1];
            options += &format!(" -object memory-backend-ram,id=ram{node},size=3G");
            options += &format!(" -numa node,nodeid={node},cpus={first}-{last},memdev=ram{node}");
        }
        options.split(' ').chain(["-append", &words]).map(str::to_owned).collect()
    }
}
