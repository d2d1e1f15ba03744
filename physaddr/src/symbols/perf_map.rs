//! Follows a JIT's `/tmp/perf-PID.map` as it grows. Its entries have no times, so each is dated by when it was read.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeMap;
use serde::{Deserialize, Serialize};

use crate::model::address::VirtAddr;
use crate::model::chunk::BinaryId;
use crate::sys::target_files::{FileRoot, Handle, Version};
use crate::sys::{monotonic_ns, monotonic_ns_at};

/// Nothing drains the ring during a reading, so a long map takes several.
const MAX_BYTES_AT_ONCE: u64 = 4 << 20;
/// Of all maps. Past it the least recently used are dropped, and read again from their start when needed.
const MAX_HELD_BYTES: usize = 256 << 20;
const MAX_NAME_BYTES: usize = 1024;
const MAX_CODE_BYTES: u64 = 16 << 20;
/// This much of what was last read is compared with the file, to see whether that has been written anew.
const COMPARED_BYTES: usize = 256;

/// The pid as the process sees it, its user, and its start in seconds of the Unix epoch.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PerfMap {
    pub pid: u32,
    pub uid: u32,
    pub started: i64,
}

impl PerfMap {
    pub fn path(self) -> String {
        format!("/tmp/perf-{}.map", self.pid)
    }

    /// The error says why it is not used.
    pub fn find(self, root: Option<&FileRoot>) -> Result<(Handle, Version), &'static str> {
        const ABSENT: &str = "is absent or empty, or is no regular file";
        let path: String = self.path();
        let handle = root.map_or_else(|| Handle::at(&path), |root| root.find(path.as_ref())).ok_or(ABSENT)?;
        let (status, version) = handle.status().zip(handle.version()).ok_or(ABSENT)?;
        // Anyone can write to `/tmp`, and an earlier process with this pid may have left its map there.
        if ![0, self.uid].contains(&status.st_uid) {
            Err("belongs to another user")
        } else if status.st_mtime < self.started - 1 {
            Err("is older than the process")
        } else {
            Ok((handle, version))
        }
    }
}

/// A file's time is that of the kernel's last tick before the write, and ticks come at least 100 times a second.
pub(super) fn written_by_ns((_, seconds, nanoseconds): Version) -> u64 {
    monotonic_ns_at(seconds, nanoseconds.into()).saturating_add(10_000_000)
}

pub(super) fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

pub(super) fn parse_entry(line: &str) -> Option<(Range<VirtAddr>, &str)> {
    let mut fields = line.splitn(3, ' ');
    let (start, size) = (hex(fields.next()?)?, hex(fields.next()?)?);
    Some((VirtAddr(start)..VirtAddr(start.checked_add(size.min(MAX_CODE_BYTES))?), fields.next()?))
}

/// The latest entry for an address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DatedEntry {
    pub name: Arc<str>,
    /// An earlier sample may be of other code that the map listed there.
    pub certain_since_ns: u64,
    /// It was written no later than this.
    pub written_ns: u64,
}

/// The most recently used last.
#[derive(Default)]
pub struct FollowedMaps(Vec<(BinaryId, FollowedMap)>);

impl FollowedMaps {
    /// Reads what has been added to a JIT's map, and gives the latest entry for each address.
    pub fn entries(
        &mut self,
        jit: BinaryId,
        map: PerfMap,
        root: Option<&FileRoot>,
        addresses: &[VirtAddr],
    ) -> Option<Vec<Option<DatedEntry>>> {
        let known: Option<usize> = self.0.iter().position(|(own, _)| *own == jit);
        let mut followed: FollowedMap = known.map(|position| self.0.remove(position).1).unwrap_or_default();
        let is_current: bool =
            !followed.is_given_up && followed.catch_up(map, root).is_some() && !followed.is_behind;
        let entries =
            is_current.then(|| addresses.iter().map(|at| followed.entries.get(at).cloned()).collect());
        if followed.heap_bytes() > MAX_HELD_BYTES {
            followed = FollowedMap { is_given_up: true, ..FollowedMap::default() };
        }
        self.0.push((jit, followed));
        while self.0.iter_mut().map(|(_, own)| own.heap_bytes()).sum::<usize>() > MAX_HELD_BYTES {
            self.0.remove(0);
        }
        entries
    }
}

#[derive(Default)]
struct FollowedMap {
    entries: RangeMap<VirtAddr, DatedEntry>,
    /// How far the file has been read, and the last of those bytes.
    position: u64,
    last_bytes: Vec<u8>,
    /// When the file was last found to have been written anew.
    restarted_ns: u64,
    /// What is still unread may replace any entry.
    is_behind: bool,
    /// It is too large, or one of its lines is.
    is_given_up: bool,
    name_bytes: usize,
}

impl FollowedMap {
    /// Reads what has been added. `None` if there is no such map.
    fn catch_up(&mut self, map: PerfMap, root: Option<&FileRoot>) -> Option<()> {
        let (handle, _) = map.find(root).ok()?;
        let mut file: File = handle.open()?;
        let mut bytes: Vec<u8> = read_from(&mut file, self.position - self.last_bytes.len() as u64)?;
        if !bytes.starts_with(&self.last_bytes) {
            *self = Self { restarted_ns: monotonic_ns(), ..Self::default() };
            bytes = read_from(&mut file, 0)?;
        }
        let (written_ns, now_ns) = (written_by_ns(handle.version()?), monotonic_ns());
        self.is_behind = bytes.len() as u64 == MAX_BYTES_AT_ONCE;
        // The last line may be only half written.
        bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
        let added: &[u8] = bytes.get(self.last_bytes.len()..)?;
        self.is_given_up = self.is_behind && added.is_empty();
        self.add(&String::from_utf8_lossy(added), written_ns.min(now_ns), now_ns);
        self.position += added.len() as u64;
        self.last_bytes = bytes.split_off(bytes.len().saturating_sub(COMPARED_BYTES));
        Some(())
    }

    fn add(&mut self, lines: &str, written_ns: u64, now_ns: u64) {
        for (addresses, name) in lines.lines().filter_map(parse_entry).filter(|(own, _)| !own.is_empty()) {
            let name: &str = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
            let mut certain_since_ns: u64 = self.restarted_ns;
            self.name_bytes += name.len();
            for (_, old) in self.entries.overlapping(&addresses) {
                let since_ns: u64 = if &*old.name == name { old.certain_since_ns } else { now_ns };
                certain_since_ns = certain_since_ns.max(since_ns);
            }
            self.entries.insert(addresses, DatedEntry { name: name.into(), certain_since_ns, written_ns });
        }
    }

    /// At least what it holds.
    fn heap_bytes(&mut self) -> usize {
        const ENTRY_BYTES: usize = 128;
        // The names of replaced entries have been freed.
        if self.name_bytes > self.entries.len() * MAX_NAME_BYTES {
            self.name_bytes = self.entries.iter().map(|(_, entry)| entry.name.len()).sum();
        }
        self.name_bytes + self.entries.len() * ENTRY_BYTES
    }
}

fn read_from(file: &mut File, position: u64) -> Option<Vec<u8>> {
    let mut bytes: Vec<u8> = Vec::new();
    file.seek(SeekFrom::Start(position)).ok()?;
    file.take(MAX_BYTES_AT_ONCE).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_that_replaces_another_is_certain_only_from_its_reading() {
        let mut map = FollowedMap::default();
        map.add("1000 20 first\n2000 10 stub\n3000 0 empty\n", 9, 10);
        map.add("1010 20 second one\n2000 10 stub\n1000 8 third\n", 19, 20);
        let at =
            |address| map.entries.get(&VirtAddr(address)).map(|entry| (&*entry.name, entry.certain_since_ns));
        assert_eq!(
            [0x1000, 0x1008, 0x1024, 0x2000, 0x3000].map(at),
            [Some(("third", 20)), Some(("first", 0)), Some(("second one", 20)), Some(("stub", 0)), None]
        );
    }
}
