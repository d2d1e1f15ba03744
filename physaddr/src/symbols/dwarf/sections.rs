//! The sections that hold a binary's entries: its own, its `dwz` supplement's, its type units', and its split units'.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use elsa::FrozenVec;
use gimli::{DebugTypeSignature, Dwarf, DwarfPackage, DwoId, Reader as _, SectionId, UnitHeader, UnitType};
use rustc_hash::FxHashMap;

use super::{EntryId, Reader, Unit};
use crate::elf::Elf;
use crate::elf::debug_files::SplitFiles;
use crate::sys::file_bytes::StableBytes;

const MAIN: usize = 0;
pub const SUPPLEMENT: usize = 1;

struct Section {
    dwarf: Arc<Dwarf<Reader>>,
    /// In order of offset.
    headers: Vec<UnitHeader<Reader>>,
    /// Of split DWARF: the unit in the binary that stands for it.
    skeleton: Option<Rc<Unit>>,
}

#[derive(Default)]
pub struct Sections {
    all: FrozenVec<Box<Section>>,
    /// Each with whether it has been used since units were last forgotten.
    units: RefCell<FxHashMap<EntryId, (Rc<Unit>, bool)>>,
    signatures: RefCell<FxHashMap<DebugTypeSignature, EntryId>>,
    split_files: SplitFiles,
    package: OnceCell<Option<DwarfPackage<Reader>>>,
    skeletons: OnceCell<FxHashMap<DwoId, EntryId>>,
    /// The split unit of each skeleton that has been looked at.
    split_units: RefCell<FxHashMap<DwoId, Option<EntryId>>>,
}

pub fn in_main(offset: usize) -> EntryId {
    EntryId { section: MAIN, offset }
}

fn contents(elf: &Elf, name: Option<&str>) -> gimli::Result<Reader> {
    reader(name.and_then(|name| elf.section(name)).unwrap_or_default().1)
}

fn reader(bytes: bytes::Bytes) -> gimli::Result<Reader> {
    Ok(Reader::new(StableBytes(bytes), gimli::LittleEndian))
}

fn load(elf: &Elf) -> Option<Dwarf<Reader>> {
    let is_used = |id: SectionId| {
        !matches!(id, SectionId::DebugMacinfo | SectionId::DebugMacro | SectionId::DebugNames)
    };
    Dwarf::load(|id| contents(elf, is_used(id).then(|| id.name()))).ok()
}

impl Sections {
    pub fn load(elf: &Elf, supplement: Option<&Elf>, split_files: SplitFiles) -> Option<Self> {
        let mut dwarf = load(elf)?;
        if let Some(supplement) = supplement.and_then(load) {
            dwarf.set_sup(supplement);
        }
        let sections = Self { split_files, ..Self::default() };
        let dwarf = Arc::new(dwarf);
        sections.add(&dwarf, false, None);
        let empty = || Dwarf::load(|_| contents(elf, None)).ok().map(Arc::new);
        sections.add(&dwarf.sup.clone().or_else(empty)?, false, None);
        sections.add(&dwarf, true, None);
        Some(sections)
    }

    pub fn main(&self) -> &Arc<Dwarf<Reader>> {
        &self.all[MAIN].dwarf
    }

    /// DWARF 4 keeps type units in a section of their own. Gives the first unit that is no type's.
    fn add(
        &self,
        dwarf: &Arc<Dwarf<Reader>>,
        is_of_types: bool,
        skeleton: Option<Rc<Unit>>,
    ) -> Option<EntryId> {
        let (mut units, mut type_units, section) = (dwarf.units(), dwarf.type_units(), self.all.len());
        let next = || if is_of_types { type_units.next() } else { units.next() }.ok()?;
        let headers: Vec<UnitHeader<Reader>> = std::iter::from_fn(next).collect();
        let mut first: Option<EntryId> = None;
        for header in &headers {
            match header.type_() {
                UnitType::Type { type_signature, type_offset }
                | UnitType::SplitType { type_signature, type_offset } => {
                    let offset = header.offset().0.wrapping_add(type_offset.0);
                    self.signatures.borrow_mut().insert(type_signature, EntryId { section, offset });
                }
                _ => _ = first.get_or_insert(EntryId { section, offset: header.offset().0 }),
            }
        }
        self.all.push(Box::new(Section { dwarf: dwarf.clone(), headers, skeleton }));
        first
    }

    pub fn type_with(&self, signature: DebugTypeSignature) -> Option<EntryId> {
        let known = || self.signatures.borrow().get(&signature).copied();
        known().or_else(|| {
            let dwarf = Arc::new(self.package.get()?.as_ref()?.find_tu(signature, self.main()).ok()??);
            self.add(&dwarf, true, None);
            self.add(&dwarf, false, None);
            known()
        })
    }

    fn starts_in(&self, section: usize) -> impl Iterator<Item = EntryId> {
        self.all[section].headers.iter().map(move |header| EntryId { section, offset: header.offset().0 })
    }

    /// The units of the binary itself, of which some may be skeletons.
    pub fn own_starts(&self) -> impl Iterator<Item = EntryId> {
        self.starts_in(MAIN)
    }

    /// Those of them that may have this operation with this operand. A unit has the number itself, unless it is in a table.
    pub fn own_starts_with(&self, operation: gimli::DwOp, operand: u64) -> Vec<EntryId> {
        let dwarf: &Dwarf<Reader> = self.main();
        if !gimli::Section::reader(&dwarf.debug_addr).is_empty() {
            return self.own_starts().collect();
        }
        let location: Vec<u8> = [&[operation.0][..], &operand.to_le_bytes()].concat();
        let places = memchr::memmem::find_iter(gimli::Section::reader(&dwarf.debug_info).bytes(), &location);
        let mut starts =
            Vec::from_iter(places.filter_map(|offset| Some(self.header_holding(in_main(offset))?.0)));
        starts.dedup();
        starts
    }

    /// With the unit's start.
    fn header_holding(&self, id: EntryId) -> Option<(EntryId, &UnitHeader<Reader>)> {
        let headers: &[UnitHeader<Reader>] = &self.all.get(id.section)?.headers;
        let header =
            &headers[headers.partition_point(|header| header.offset().0 <= id.offset).checked_sub(1)?];
        Some((EntryId { offset: header.offset().0, ..id }, header))
    }

    /// Every unit, of any split file too.
    pub fn all_starts(&self) -> Vec<EntryId> {
        self.skeletons().keys().for_each(|id| _ = self.split_unit(*id));
        (0..self.all.len()).flat_map(|section| self.starts_in(section)).collect()
    }

    /// The unit is not kept, since a search may go through all of them.
    pub fn parse_unit(&self, holding: EntryId) -> Option<Rc<Unit>> {
        let (Section { dwarf, skeleton, .. }, (start, header)) =
            (self.all.get(holding.section)?, self.header_holding(holding)?);
        if let Some((known, _)) = self.units.borrow().get(&start) {
            return Some(known.clone());
        }
        let mut parsed = dwarf.unit(header.clone()).ok()?;
        if let Some(skeleton) = skeleton {
            parsed.copy_relocated_attributes(&skeleton.parsed);
        }
        let (library_spans, scopes, functions, lines, inlined) = Default::default();
        Some(Rc::new(Unit {
            start,
            dwarf: dwarf.clone(),
            parsed,
            library_spans,
            scopes,
            functions,
            lines,
            inlined,
        }))
    }

    pub fn unit_holding(&self, id: EntryId) -> Option<Rc<Unit>> {
        let unit = self.parse_unit(id)?;
        self.units.borrow_mut().insert(unit.start, (unit.clone(), true));
        Some(unit)
    }

    /// Not those in use, since one unit can be a whole program's, and take a second to read.
    pub fn forget_units(&self) {
        self.units.borrow_mut().retain(|_, (_, is_used)| std::mem::take(is_used));
    }

    /// Where the entries of one of the binary's own units are.
    pub fn start_of(&self, unit: &gimli::Unit<Reader>) -> Option<EntryId> {
        unit.dwo_id.map_or(Some(in_main(unit.header.offset().0)), |id| self.split_unit(id))
    }

    fn skeletons(&self) -> &FxHashMap<DwoId, EntryId> {
        // Only split DWARF has to have a table of addresses.
        let is_possible = || !gimli::Section::reader(&self.main().debug_addr).is_empty();
        let id_of = |start: EntryId| Some((self.parse_unit(start)?.parsed.dwo_id?, start));
        self.skeletons.get_or_init(|| self.own_starts().filter(|_| is_possible()).filter_map(id_of).collect())
    }

    fn split_unit(&self, id: DwoId) -> Option<EntryId> {
        if let Some(known) = self.split_units.borrow().get(&id) {
            return *known;
        }
        let read = || {
            let skeleton = self.unit_holding(*self.skeletons().get(&id)?)?;
            let dwarf = Arc::new(self.read_from_package(id).or_else(|| self.read_own_file(&skeleton))?);
            self.add(&dwarf, true, Some(skeleton.clone()));
            self.add(&dwarf, false, Some(skeleton))
        };
        let found = read();
        self.split_units.borrow_mut().insert(id, found);
        found
    }

    fn read_from_package(&self, id: DwoId) -> Option<Dwarf<Reader>> {
        let package = self.package.get_or_init(|| {
            let elf = self.split_files.package()?;
            DwarfPackage::load(|id| contents(&elf, id.dwo_name()), contents(&elf, None).ok()?).ok()
        });
        package.as_ref()?.find_cu(id, self.main()).ok()?
    }

    fn read_own_file(&self, Unit { parsed: skeleton, dwarf: parent, .. }: &Unit) -> Option<Dwarf<Reader>> {
        let text = |text: Reader| Some(text.to_string_lossy().ok()?.into_owned());
        let name = text(parent.attr_string(skeleton, skeleton.dwo_name().ok()??).ok()?)?;
        let folder = skeleton.comp_dir.clone().and_then(text).unwrap_or_default();
        self.split_files.units(folder.as_ref(), name.as_ref()).find_map(|elf| {
            let joined = |id: SectionId| {
                reader(id.dwo_name().and_then(|name| elf.joined_sections(name)).unwrap_or_default())
            };
            let mut dwarf = Dwarf::load(joined).ok()?;
            dwarf.make_dwo(parent);
            let is_ours = |header| dwarf.unit(header).is_ok_and(|unit| unit.dwo_id == skeleton.dwo_id);
            dwarf.units().map_while(Result::ok).any(is_ours).then_some(dwarf)
        })
    }
}
