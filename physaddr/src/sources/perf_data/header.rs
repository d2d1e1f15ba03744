//! What a perf.data says of its events and its machine.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytes::Buf;
use perf_event_open_sys::bindings as perf;
use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, IntoBytes};

use crate::machine::{numa, parse_list};
use crate::model::facts::{MachineFacts, Node, PhysRange, Source};
use crate::tasks::records::{Record, until_nul};

const BUILD_IDS: u64 = 2;
const KERNEL_RELEASE: u64 = 4;
const ARCH: u64 = 6;
const NUMA_TOPOLOGY: u64 = 14;
const PMU_NAMES: u64 = 16;
const MEMORY_TOPOLOGY: u64 = 22;
const FOLDER_FORMAT: u64 = 24;
const MAX_SECTION_BYTES: u64 = 64 << 20;
const MAX_EVENTS: usize = 4096;

/// The start of `perf_event_attr`, with the parts that shape a sample.
#[derive(Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Attr {
    pub kind: u32,
    _size: u32,
    pub config: u64,
    pub period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    flags: u64,
    _wakeup_and_configs: [u64; 3],
    pub branch_sample_type: u64,
    pub user_registers: u64,
    _stack_and_clock: u64,
    pub interrupt_registers: u64,
}

impl Attr {
    pub fn has(&self, field: u32) -> bool {
        self.sample_type & u64::from(field) != 0
    }

    pub fn is_frequency(&self) -> bool {
        self.flags >> 10 & 1 == 1
    }

    pub fn precision(&self) -> u64 {
        self.flags >> 15 & 3
    }

    /// Whether records other than samples end with the sample's identity.
    pub fn has_trailer(&self) -> bool {
        self.flags >> 18 & 1 == 1
    }
}

#[derive(Default)]
pub struct Header {
    pub attrs: Vec<Attr>,
    pub attr_of_id: FxHashMap<u64, usize>,
    pub build_ids: FxHashMap<PathBuf, Vec<u8>>,
    pub machine: MachineFacts,
    /// Another file follows the last section.
    pub has_sequel: bool,
    /// Its samples are in other files.
    pub is_folder: bool,
    /// It holds Arm SPE's own packets.
    pub has_spe_trace: bool,
    ibs_type: Option<u32>,
    spe_types: Vec<u32>,
}

fn string<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let length = bytes.try_get_u32_le().ok()? as usize;
    std::str::from_utf8(until_nul(bytes.split_off(..length)?)).ok()
}

/// The bytes that an (offset, size) pair names, if the file really has them.
fn section(file: &File, mut place: &[u8]) -> Option<Vec<u8>> {
    let (offset, size) = (place.try_get_u64_le().ok()?, place.try_get_u64_le().ok()?);
    let is_present = size <= MAX_SECTION_BYTES && offset.checked_add(size)? <= file.metadata().ok()?.len();
    let mut bytes = is_present.then(|| vec![0; size as usize])?;
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}

impl Header {
    /// For the seekable form. Also gives the offset and size of the records.
    pub fn read(file: &File) -> Option<(Self, u64, u64)> {
        let mut fixed = [0; 104];
        file.read_exact_at(&mut fixed, 0).ok()?;
        let words: [u64; 13] = zerocopy::transmute!(fixed);
        let (attr_size, data_offset, data_size) = (words[2] as usize, words[5], words[6]);
        let mut header = Self::default();
        if attr_size < 80 {
            return None;
        }
        for entry in section(file, &fixed[24..])?.chunks_exact(attr_size).take(MAX_EVENTS) {
            let (attr, ids) = entry.split_at(attr_size - 16);
            header.add_attr(attr, &section(file, ids)?);
        }
        let features = (0..256).filter(|bit| data_size != 0 && words[9 + bit / 64] >> (bit % 64) & 1 == 1);
        let mut end = data_offset.saturating_add(data_size);
        for (index, feature) in features.enumerate() {
            let mut place = [0; 16];
            let at = data_offset.saturating_add(data_size).saturating_add(index as u64 * 16);
            if file.read_exact_at(&mut place, at).is_err() {
                break;
            }
            let [offset, size]: [u64; 2] = zerocopy::transmute!(place);
            end = end.max(offset.saturating_add(size));
            if feature as u64 <= MEMORY_TOPOLOGY
                && let Some(bytes) = section(file, &place)
            {
                header.add_feature(feature as u64, &bytes);
            }
        }
        header.is_folder = words[9] >> FOLDER_FORMAT & 1 == 1;
        let mut next = [0; 8];
        header.has_sequel = file.read_exact_at(&mut next, end).is_ok()
            && [super::MAGIC, crate::sources::recording::MAGIC].contains(&&next);
        Some((header, data_offset, data_size))
    }

    pub fn add_attr(&mut self, attr: &[u8], ids: &[u8]) {
        const MAX_IDS: usize = 1 << 20;
        if self.attrs.len() < MAX_EVENTS {
            let ids = ids.as_chunks().0.iter().take(MAX_IDS.saturating_sub(self.attr_of_id.len()));
            self.attr_of_id.extend(ids.map(|id| (u64::from_le_bytes(*id), self.attrs.len())));
            // An older perf writes fewer of the fields.
            let length = attr.len().min(size_of::<Attr>()) / 8 * 8;
            self.attrs.push_mut(Attr::default()).as_mut_bytes()[..length].copy_from_slice(&attr[..length]);
        }
    }

    /// A feature that does not parse is left unknown.
    pub fn add_feature(&mut self, feature: u64, mut bytes: &[u8]) -> Option<()> {
        match feature {
            BUILD_IDS => Record::all(bytes).for_each(|record| self.add_build_id(record)),
            KERNEL_RELEASE => self.machine.kernel = string(&mut bytes)?.to_owned(),
            ARCH => self.machine.arch = string(&mut bytes)?.to_owned(),
            NUMA_TOPOLOGY => {
                for _ in 0..bytes.try_get_u32_le().ok()?.min(1024) {
                    let id = bytes.try_get_u32_le().ok()? as u16;
                    bytes.split_off(..16)?;
                    self.machine.nodes.push(Node { id, cpus: parse_list(string(&mut bytes)?)?, tier: None });
                }
            }
            PMU_NAMES => {
                for _ in 0..bytes.try_get_u32_le().ok()? {
                    let kind = bytes.try_get_u32_le().ok()?;
                    match string(&mut bytes)? {
                        "ibs_op" => self.ibs_type = Some(kind),
                        name if name.starts_with("arm_spe") => self.spe_types.push(kind),
                        _ => {}
                    }
                }
            }
            MEMORY_TOPOLOGY => self.machine.node_ranges = numa::unambiguous(memory_blocks(bytes)?),
            _ => {}
        }
        Some(())
    }

    pub fn add_build_id(&mut self, record: Record<'_>) {
        const HAS_SIZE: u32 = 1 << 15;
        if let Some((id, path)) = record.body.get(4..).and_then(|body| body.split_at_checked(24)) {
            let length = if record.misc & HAS_SIZE != 0 { usize::from(id[20]).min(20) } else { 20 };
            let path = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(until_nul(path));
            self.build_ids.insert(path.into(), id[..length].to_vec());
        }
    }

    /// `perf inject` keeps the SPE event, with no samples, beside those that it makes.
    pub fn is_from_spe(&self) -> bool {
        self.attrs.iter().any(|attr| self.spe_types.contains(&attr.kind))
    }

    /// With other options than `--itrace=M`, perf makes a sample under several events of each access.
    pub fn needs_spe_decoding(&self) -> bool {
        let is_made =
            |attr: &&Attr| attr.kind == perf::PERF_TYPE_HARDWARE && attr.has(perf::PERF_SAMPLE_ADDR);
        self.has_spe_trace || (self.is_from_spe() && self.attrs.iter().filter(is_made).count() > 1)
    }

    /// The event that says the most about memory. The file is read as that event's kind alone.
    pub fn best_event(&self) -> Option<(Source, &Attr)> {
        let with_addresses = self.attrs.iter().filter_map(|attr| Some((self.source_of(attr)?, attr)));
        with_addresses.min_by_key(|(source, _)| *source as u8)
    }

    /// `None` for an event whose samples have no data address.
    pub fn source_of(&self, attr: &Attr) -> Option<Source> {
        let faults = [
            perf::PERF_COUNT_SW_PAGE_FAULTS,
            perf::PERF_COUNT_SW_PAGE_FAULTS_MIN,
            perf::PERF_COUNT_SW_PAGE_FAULTS_MAJ,
        ];
        match attr.kind {
            _ if !attr.has(perf::PERF_SAMPLE_ADDR) => None,
            perf::PERF_TYPE_SOFTWARE => {
                faults.map(u64::from).contains(&attr.config).then_some(Source::Faults)
            }
            perf::PERF_TYPE_TRACEPOINT => None,
            kind if self.spe_types.contains(&kind) => None,
            kind if Some(kind) == self.ibs_type => Some(Source::Ibs),
            _ if attr.precision() > 0
                && attr.has(perf::PERF_SAMPLE_DATA_SRC)
                && self.machine.arch != "aarch64" =>
            {
                Some(Source::Pebs)
            }
            _ => Some(Source::Other),
        }
    }
}

fn memory_blocks(mut bytes: &[u8]) -> Option<Vec<PhysRange<u16>>> {
    const MAX_BLOCKS: usize = 1 << 20;
    let mut word = || bytes.try_get_u64_le().ok();
    let (_version, block_size, nodes) = (word()?, word()?, word()?);
    let mut blocks = Vec::new();
    for _ in 0..nodes {
        let (node, _, bits) = (word()?, word()?, word()?);
        for first in (0..bits).step_by(64) {
            let present = word()?;
            for bit in (0..64).filter(|bit| present >> bit & 1 == 1).take(MAX_BLOCKS - blocks.len()) {
                blocks.push(numa::span(first + bit, 1, block_size, node as u16)?);
            }
        }
    }
    Some(blocks)
}
