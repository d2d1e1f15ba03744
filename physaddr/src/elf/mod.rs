//! An ELF file: its layout and identity, and from those its symbols and functions.

pub mod debug_files;
mod file;
mod frameless;
mod functions;
pub mod go;
mod imports;
mod landing_pads;
mod probe_sites;
mod sections;
mod segments;
mod symbols;

use std::cell::OnceCell;
use std::fs::File;
use std::hash::Hasher;

use bytes::Bytes;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader, SectionHeader};
use object::{Architecture, LittleEndian, Object, elf};
use physaddr_common::arch::Arch;

pub use self::file::ElfFile;
pub use self::functions::{Function, ReturnAddress, UnwindRow, Unwinding};
pub use self::probe_sites::{ProbeSites, WantedFunction};
use self::segments::Segment;
pub use self::segments::Segments;
pub use self::symbols::{Symbol, Symbols, demangle, function_name};
use crate::isa::{self, Isa};
use crate::model::address::{FileOffset, VirtAddr};

const MAX_CHECKSUM_BYTES: usize = 2 << 30;

type Parsed<'a> = ElfFile64<'a, LittleEndian>;

pub struct Elf {
    bytes: Bytes,
    pub isa: &'static dyn Isa,
    pub build_id: Option<Vec<u8>>,
    pub segments: Segments,
    /// Where the thread-local block starts, from the thread pointer, if this is the executable.
    pub tls_start: Option<i64>,
    /// It has an entry point, as few libraries do.
    pub is_runnable: bool,
    fingerprint: u64,
    symbols: OnceCell<Symbols>,
    functions: OnceCell<functions::Table>,
}

impl Elf {
    pub fn open(file: &File) -> Option<Self> {
        Self::parse(crate::sys::file_bytes::map(file).ok()?)
    }

    pub fn parse(bytes: Bytes) -> Option<Self> {
        let parsed = has_ordinary_tables(&bytes)?.then(|| Parsed::parse(&*bytes))?.ok()?;
        let isa = isa::of(match parsed.architecture() {
            Architecture::X86_64 => Arch::X86_64,
            Architecture::Aarch64 => Arch::Arm64,
            _ => return None,
        });
        let of_type = |kind| {
            parsed.elf_program_headers().iter().filter(move |header| header.p_type(LittleEndian) == kind)
        };
        let segments = of_type(elf::PT_LOAD).map(|header| Segment {
            address: VirtAddr(header.p_vaddr(LittleEndian)),
            offset: FileOffset(header.p_offset(LittleEndian)),
            file_size: header.p_filesz(LittleEndian),
            memory_size: header.p_memsz(LittleEndian),
            executable: header.p_flags(LittleEndian).contains(elf::PF_X),
        });
        let tls = of_type(elf::PT_TLS).next();
        Some(Self {
            isa,
            build_id: parsed.build_id().ok().flatten().and_then(build_id_of),
            segments: Segments(segments.collect()),
            tls_start: tls.map(|tls| isa.tls_start(tls.p_memsz(LittleEndian), tls.p_align(LittleEndian))),
            is_runnable: parsed.entry() != 0,
            fingerprint: fingerprint(&bytes),
            symbols: OnceCell::new(),
            functions: OnceCell::new(),
            bytes: bytes.clone(),
        })
    }

    fn parsed(&self) -> Option<Parsed<'_>> {
        Parsed::parse(&*self.bytes).ok()
    }

    /// False once the file has been overwritten in place, when its names would be another program's.
    pub fn is_unchanged(&self) -> bool {
        fingerprint(&self.bytes) == self.fingerprint
    }

    /// `None` for a file so long, if only by its holes, that this would take minutes.
    pub fn checksum(&self) -> Option<u32> {
        (self.bytes.len() <= MAX_CHECKSUM_BYTES).then(|| crc32fast::hash(&self.bytes))
    }

    /// From `address` to the end of its segment.
    pub fn bytes_at(&self, address: VirtAddr) -> Option<&[u8]> {
        let segment = self.segments.0.iter().find(|segment| address - segment.address < segment.file_size)?;
        let whole = self.bytes.get(segment.offset.0 as usize..)?.get(..segment.file_size as usize)?;
        whole.get((address - segment.address) as usize..)
    }

    /// What a mapping of the code at `address` shows, which may start before its segment and end after it.
    pub fn mapped_at<T: zerocopy::FromBytes + zerocopy::IntoBytes>(&self, address: VirtAddr) -> Option<T> {
        let end = address.saturating_add(size_of::<T>() as u64);
        let overlaps = |segment: &&Segment| {
            segment.executable
                && segment.address < end
                && address < segment.address.saturating_add(segment.file_size)
        };
        let segment = self.segments.0.iter().find(overlaps)?;
        let rest = self.bytes.get((segment.offset + (address - segment.address)).0 as usize..)?;
        let (mut value, length) = (T::new_zeroed(), rest.len().min(size_of::<T>()));
        value.as_mut_bytes()[..length].copy_from_slice(&rest[..length]);
        Some(value)
    }

    pub fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| Symbols::read(self).unwrap_or_default())
    }
}

fn build_id_of(bytes: &[u8]) -> Option<Vec<u8>> {
    (2..=64).contains(&bytes.len()).then(|| bytes.to_vec())
}

/// Whether the segments, sections and notes are few enough, since each search for one reads them all.
fn has_ordinary_tables(bytes: &[u8]) -> Option<bool> {
    const MAX_SEGMENTS: usize = 1024;
    const MAX_SECTIONS: usize = 1 << 16;
    const MAX_NAME_BYTES: usize = 4 << 20;
    const MAX_NOTE_BYTES: u64 = 64 << 20;
    let header = elf::FileHeader64::<LittleEndian>::parse(bytes).ok()?;
    let segments =
        header.program_headers(LittleEndian, bytes).ok().filter(|table| table.len() <= MAX_SEGMENTS)?;
    let sections = header.sections(LittleEndian, bytes).ok().filter(|table| table.len() <= MAX_SECTIONS)?;
    let note_segments = segments.iter().filter(|segment| segment.p_type(LittleEndian) == elf::PT_NOTE);
    let note_sections = sections.iter().filter(|section| section.sh_type(LittleEndian) == elf::SHT_NOTE);
    let note_bytes = note_segments
        .map(|segment| segment.p_filesz(LittleEndian))
        .chain(note_sections.map(|section| section.sh_size(LittleEndian)))
        .fold(0, u64::saturating_add);
    let mut name_bytes = 0;
    for section in sections.iter() {
        name_bytes += sections.section_name(LittleEndian, section).ok()?.len();
        if name_bytes > MAX_NAME_BYTES {
            return Some(false);
        }
    }
    Some(note_bytes <= MAX_NOTE_BYTES)
}

/// The first page has the build id, and the section table changes with nearly any rebuild.
fn fingerprint(bytes: &[u8]) -> u64 {
    let table = elf::FileHeader64::<LittleEndian>::parse(bytes)
        .map_or(0, |header| header.e_shoff(LittleEndian) as usize);
    let mut hasher = rustc_hash::FxHasher::default();
    for part in [bytes, bytes.get(table..).unwrap_or_default()] {
        hasher.write(&part[..part.len().min(4096)]);
    }
    hasher.finish()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
