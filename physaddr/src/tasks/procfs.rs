//! What `/proc` says of a live process.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::makedev;

use super::maps::{Extent, Reading};
use super::region::Region;
use crate::machine::{Root, cgroups};
use crate::model::address::{FileOffset, VirtAddr};
use crate::sys::process::next_mapping;

fn text(pid: u32, file: &str) -> Option<String> {
    Root::host().text(&format!("proc/{pid}/{file}"))
}

/// Which regions a reading keeps. Code and those that hold one of `addresses` are always among them.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// In order.
    pub addresses: &'a [VirtAddr],
    pub max_others: usize,
    /// The code is known already.
    pub is_addresses_only: bool,
}

impl Wanted<'_> {
    pub const ALL: Self = Self { addresses: &[], max_others: usize::MAX, is_addresses_only: false };

    fn first_from(&self, start: VirtAddr) -> Option<&VirtAddr> {
        self.addresses.get(self.addresses.partition_point(|address| *address < start))
    }

    fn offer(&self, mut region: Region, reading: &mut Reading) {
        let next = self.first_from(region.addresses.start);
        let is_needed = region.executable || next.is_some_and(|address| region.addresses.contains(address));
        if !is_needed && reading.regions.len() >= self.max_others {
            if reading.extent == Extent::Whole {
                reading.extent = Extent::CodeAndAddresses;
            }
            return;
        }
        if let Some(last) = reading.regions.last().filter(|last| last.name == region.name) {
            region.name = last.name.clone();
        }
        reading.regions.push(region);
    }
}

pub fn regions(pid: u32, wanted: Wanted<'_>) -> io::Result<Reading> {
    let reading = regions_at(&format!("/proc/{pid}/maps"), wanted)?;
    // A leader that has exited shows nothing while its other threads run on.
    if reading.regions.is_empty()
        && has_exited(pid)
        && let Some(tid) = threads(pid).into_iter().find(|tid| *tid != pid)
    {
        return regions_at(&format!("/proc/{pid}/task/{tid}/maps"), wanted);
    }
    Ok(reading)
}

/// The code that the kernel maps into every 64-bit process, as this one has it.
pub fn own_vdso() -> Option<Vec<u8>> {
    let vdso = regions_at("/proc/self/maps", Wanted::ALL).ok()?.regions.into_iter().find(Region::is_vdso)?;
    let mut bytes = vec![0; (vdso.addresses.end - vdso.addresses.start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, vdso.addresses.start.0).ok()?;
    Some(bytes)
}

fn regions_at(path: &str, wanted: Wanted<'_>) -> io::Result<Reading> {
    let (maps, time_ns) = (File::open(path)?, crate::sys::monotonic_ns());
    query_regions(&maps, wanted, Reading::empty(time_ns)).or_else(|_| {
        let mut reading = Reading::empty(time_ns);
        for line in BufReader::new(&maps).split(b'\n') {
            parse_region(&line?).into_iter().for_each(|region| wanted.offer(region, &mut reading));
        }
        Ok(reading)
    })
}

/// Unlike the text, this has exact names, tells hugetlb mappings apart, and can go straight to an address.
fn query_regions(maps: &File, wanted: Wanted<'_>, mut reading: Reading) -> io::Result<Reading> {
    let (mut name, mut from) = ([0; 4096], VirtAddr(0));
    if wanted.is_addresses_only {
        reading.extent = Extent::Addresses;
    }
    loop {
        if wanted.is_addresses_only {
            let Some(next) = wanted.first_from(from) else { return Ok(reading) };
            from = *next;
        }
        let (found, name) = match next_mapping(maps, from.0, &mut name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(reading),
            other => other?,
        };
        from = VirtAddr(found.end);
        let region = Region {
            addresses: VirtAddr(found.start)..VirtAddr(found.end),
            offset: FileOffset(found.offset),
            device: makedev(found.major, found.minor),
            inode: found.inode,
            name: name.into(),
            writable: found.flags & 2 != 0,
            executable: found.flags & 4 != 0,
            shared: found.flags & 8 != 0,
            // Device DAX has large pages too.
            hugetlb: found.page_size > rustix::param::page_size() as u64 && !name.starts_with(b"/dev/dax"),
            ..Region::default()
        };
        wanted.offer(region, &mut reading);
    }
}

/// A line of `/proc/PID/maps`.
fn parse_region(line: &[u8]) -> Option<Region> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut word = || std::str::from_utf8(fields.next()?).ok();
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let ((start, end), access, offset) = (word()?.split_once('-')?, word()?, hex(word()?)?);
    let ((major, minor), inode) = (word()?.split_once(':')?, word()?.parse().ok()?);
    Some(Region {
        addresses: VirtAddr(hex(start)?)..VirtAddr(hex(end)?),
        offset: FileOffset(offset),
        device: makedev(hex(major)? as u32, hex(minor)? as u32),
        inode,
        name: fields.next().unwrap_or_default().trim_ascii_start().into(),
        shared: access.contains('s'),
        writable: access.contains('w'),
        executable: access.contains('x'),
        ..Region::default()
    })
}

pub fn comm(pid: u32, tid: u32) -> Option<Arc<str>> {
    let name = std::fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into())
}

pub fn threads(pid: u32) -> Vec<u32> {
    Root::host().numbered(&format!("proc/{pid}/task"), "")
}

/// The last number on a line of `/proc/PID/status`.
pub fn status_number(pid: u32, field: &str) -> Option<u32> {
    last_number(&text(pid, "status")?, field)
}

fn last_number(table: &str, field: &str) -> Option<u32> {
    let numbers = table.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    numbers.split_whitespace().rev().find_map(|word| word.parse().ok())
}

/// By its number in proc(5). The name before these fields can hold anything.
fn stat_field(pid: u32, number: usize) -> Option<u64> {
    text(pid, "stat")?.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse().ok()
}

/// Unlike `/proc`, this cannot be mounted to hide other users' processes. No signal is sent.
pub fn exists(pid: u32) -> bool {
    use rustix::process::{Pid, test_kill_process};
    Pid::from_raw(pid as i32).is_some_and(|pid| test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

pub fn has_exited(tid: u32) -> bool {
    text(tid, "stat")
        .is_none_or(|stat| stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(['Z', 'X'])))
}

/// A process's first thread may exit before its others.
pub fn is_running(pid: u32) -> bool {
    !has_exited(pid) || threads(pid).len() > 1
}

pub fn cpu_ticks(pid: u32) -> Option<u64> {
    Some(stat_field(pid, 14)? + stat_field(pid, 15)?)
}

/// Its resident anonymous memory, and the part of that on huge pages. The kernel walks its page tables for this.
pub fn anonymous_and_huge_bytes(pid: u32) -> Option<[u64; 2]> {
    let sums: String = text(pid, "smaps_rollup")?;
    let bytes = |field: &str| Some(u64::from(last_number(&sums, field)?) << 10);
    let reserved: u64 = bytes("Private_Hugetlb")?;
    Some([bytes("Anonymous")? + reserved, bytes("AnonHugePages")? + reserved])
}

/// The minor and major faults of all its threads, and the most memory that it has had at once.
pub fn faults_and_peak_bytes(pid: u32) -> Option<[u64; 2]> {
    let peak_kib: u32 = status_number(pid, "VmHWM")?;
    Some([stat_field(pid, 10)? + stat_field(pid, 12)?, u64::from(peak_kib) << 10])
}

pub fn program(pid: u32) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{pid}/exe")).ok()
}

/// As it was started, with a zero byte between any two.
pub fn environment_and_arguments(pid: u32) -> String {
    ["environ", "cmdline"].map(|file| text(pid, file).unwrap_or_default()).join("\0")
}

pub fn heap_start(pid: u32) -> Option<VirtAddr> {
    stat_field(pid, 47).filter(|start| *start != 0).map(VirtAddr)
}

/// The process's user, and its start in seconds of the Unix epoch.
pub fn owner_and_start(pid: u32) -> Option<(u32, i64)> {
    use rustix::time::{ClockId, clock_gettime};
    let ticks: u64 = stat_field(pid, 22)?;
    let boot = clock_gettime(ClockId::Realtime).tv_sec - clock_gettime(ClockId::Boottime).tv_sec;
    Some((status_number(pid, "Uid")?, boot + (ticks / rustix::param::clock_ticks_per_second()) as i64))
}

/// Each process with its parent.
fn parents() -> Vec<(u32, u32)> {
    let with_parent = |pid: u32| Some((pid, stat_field(pid, 4)? as u32));
    Root::host().numbered("proc", "").into_iter().filter_map(with_parent).collect()
}

/// `found` and all that descend from them, without any that is `excluded` and its own.
fn descend(mut found: Vec<u32>, excluded: &[u32]) -> BTreeSet<u32> {
    let (parents, mut members) = (parents(), BTreeSet::<u32>::new());
    while let Some(pid) = found.pop() {
        if !excluded.contains(&pid) && members.insert(pid) {
            found.extend(parents.iter().filter(|(_, parent)| *parent == pid).map(|(child, _)| *child));
        }
    }
    members
}

/// These processes and all that descend from them, without physaddr and its own.
pub fn with_descendants(found: Vec<u32>) -> BTreeSet<u32> {
    descend(found, &[std::process::id()])
}

/// All that descend from physaddr, without `excluded` and their own.
pub fn own_descendants(excluded: &[u32]) -> BTreeSet<u32> {
    let mut members: BTreeSet<u32> = descend(vec![std::process::id()], excluded);
    members.remove(&std::process::id());
    members
}

/// The ids of its container and of its pod. The outer `None` means that the process is gone.
pub fn container(pid: u32) -> Option<[Option<Arc<str>>; 2]> {
    let paths = text(pid, "cgroup")?;
    Some([
        paths.lines().find_map(cgroups::container_in).map(Arc::from),
        paths.lines().find_map(cgroups::pod_in).map(Arc::from),
    ])
}

pub fn ipc_namespace(pid: u32) -> Option<u64> {
    std::fs::metadata(format!("/proc/{pid}/ns/ipc")).ok().map(|namespace| namespace.ino())
}

/// The type of the filesystem that the process has mounted from `device`.
pub fn filesystem(pid: u32, device: u64) -> Option<String> {
    let wanted = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
    let mounts = text(pid, "mountinfo")?;
    let line = mounts.lines().find(|line| line.split(' ').nth(2) == Some(&wanted));
    Some(line.and_then(|line| line.split_once(" - ")?.1.split(' ').next()).unwrap_or_default().to_owned())
}
