//! Reads BTF.

use std::ops::Range;

use bytes::Buf;

use crate::model::data_name::Step;

const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const TYPEDEF: u32 = 8;
const RESTRICT: u32 = 11;
const FUNCTION: u32 = 12;
const SECTION: u32 = 15;
const TYPE_TAG: u32 = 18;
/// Malformed types can form cycles.
const MAX_DEPTH: usize = 32;

struct Type<'a> {
    name: u32,
    info: u32,
    size_or_type: u32,
    rest: &'a [u8],
}

impl<'a> Type<'a> {
    fn kind(&self) -> u32 {
        self.info >> 24 & 0x1f
    }

    /// `None` for a newer kind, whose length is unknown. The structs that matter come early.
    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let [name, info, size_or_type] = triples(bytes.split_off(..12)?).next()?;
        let (parsed, members) = (Self { name, info, size_or_type, rest: &[] }, (info & 0xff_ffff) as usize);
        let extra: usize = match parsed.kind() {
            1 | 14 | 17 => 4,
            3 => 12,
            STRUCT | UNION | SECTION | 19 => 12 * members,
            6 | 13 => 8 * members,
            2 | 7..=12 | 16 | 18 => 0,
            _ => return None,
        };
        Some(Self { rest: bytes.split_off(..extra)?, ..parsed })
    }
}

pub struct Variable<'a> {
    pub name: &'a str,
    pub of_type: u32,
    pub offsets: Range<u64>,
}

pub struct Btf<'a> {
    /// Where each type starts in `section`. Type 1 comes first.
    starts: Vec<u32>,
    /// The ids of the structs, which are a tenth of all types.
    structs: Vec<u32>,
    section: &'a [u8],
    strings: &'a [u8],
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut header = bytes.strip_prefix(&0xeb9f_u16.to_le_bytes())?.get(2..22)?;
        let body = bytes.get(header.get_u32_le() as usize..)?;
        let mut section = || body.get(header.get_u32_le() as usize..)?.get(..header.get_u32_le() as usize);
        let (section, strings) = (section()?, section()?);
        let (mut rest, mut starts, mut structs) = (section, Vec::new(), Vec::new());
        while let (start, Some(parsed)) = (section.len() - rest.len(), Type::take(&mut rest)) {
            starts.push(start as u32);
            structs.extend((parsed.kind() == STRUCT).then_some(starts.len() as u32));
        }
        Some(Self { starts, structs, section, strings })
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let text = self.strings.get(offset as usize..).and_then(|text| text.strip_prefix(name.as_bytes()));
        text.is_some_and(|rest| rest.first() == Some(&0))
    }

    fn name(&self, offset: u32) -> Option<&'a str> {
        std::ffi::CStr::from_bytes_until_nul(self.strings.get(offset as usize..)?).ok()?.to_str().ok()
    }

    fn get(&self, id: u32) -> Option<Type<'a>> {
        Type::take(&mut &self.section[*self.starts.get((id as usize).checked_sub(1)?)? as usize..])
    }

    /// Past typedefs and qualifiers.
    fn resolve(&self, id: u32) -> Option<Type<'a>> {
        let chain = std::iter::successors(self.get(id), |named| self.get(named.size_or_type));
        chain.take(MAX_DEPTH).find(|found| !matches!(found.kind(), TYPEDEF..=RESTRICT | TYPE_TAG))
    }

    pub fn struct_named(&self, name: &str) -> Option<u32> {
        self.structs
            .iter()
            .copied()
            .find(|id| self.get(*id).is_some_and(|found| self.is_named(found.name, name)))
    }

    pub fn function_named(&self, name: &str) -> Option<u32> {
        self.find(FUNCTION, name)
    }

    pub fn size_of(&self, mut id: u32) -> Option<u64> {
        let mut count = 1u64;
        for _ in 0..MAX_DEPTH {
            let found = self.resolve(id)?;
            let [element, _, length] = match found.kind() {
                ARRAY => triples(found.rest).next()?,
                POINTER => return count.checked_mul(8),
                _ => return count.checked_mul(found.size_or_type.into()),
            };
            (id, count) = (element, count.checked_mul(length.into())?);
        }
        None
    }

    pub fn per_cpu_variables(&self) -> impl Iterator<Item = Variable<'a>> {
        let section = self.find(SECTION, ".data..percpu").and_then(|id| self.get(id));
        triples(section.map_or(&[], |section| section.rest)).filter_map(|[id, offset, size]| {
            let (variable, start) = (self.get(id)?, u64::from(offset));
            Some(Variable {
                name: self.name(variable.name)?,
                of_type: variable.size_or_type,
                offsets: start..start + u64::from(size),
            })
        })
    }

    /// It ends at a union, a bit field, or a type such as a lock whose members nobody would look for.
    pub fn field_path(&self, mut id: u32, mut offset: u64) -> Option<Vec<Step>> {
        const WHOLE: [&str; 7] =
            ["mutex", "spinlock", "raw_spinlock", "rw_semaphore", "refcount_struct", "lockref", "list_head"];
        let mut path = Vec::new();
        self.size_of(id).filter(|size| offset < *size)?;
        for _ in 0..MAX_DEPTH {
            let (found, is_typedef) = (self.resolve(id)?, self.get(id)?.kind() == TYPEDEF);
            let name = self.name(found.name)?;
            let (step, inner, start) = match found.kind() {
                ARRAY => {
                    let [element, ..] = triples(found.rest).next()?;
                    let size = self.size_of(element)?;
                    (Some(Step::Index(Some(offset.checked_div(size)? as i64))), element, offset / size * size)
                }
                STRUCT if WHOLE.contains(&name) || (is_typedef && name.is_empty()) => break,
                STRUCT => {
                    let has_bit_fields = found.info >> 31 == 1;
                    let mut members =
                        triples(found.rest).filter(|[.., bits]| !has_bit_fields || bits >> 24 == 0);
                    let holds = |[_, inner, bits]: &[u32; 3]| {
                        let start = u64::from(bits / 8);
                        start <= offset && self.size_of(*inner).is_some_and(|size| offset - start < size)
                    };
                    let Some([name, inner, bits]) = members.find(holds) else { break };
                    let name = self.name(name).filter(|name| !name.is_empty());
                    (name.map(|name| Step::Field(name.into())), inner, u64::from(bits / 8))
                }
                _ => break,
            };
            path.extend(step);
            (id, offset) = (inner, offset - start);
        }
        Some(path)
    }

    fn find(&self, kind: u32, name: &str) -> Option<u32> {
        let is_it = |found: Type<'_>| found.kind() == kind && self.is_named(found.name, name);
        (1..=self.starts.len() as u32).rfind(|id| self.get(*id).is_some_and(is_it))
    }

    pub fn offset_of_path(&self, mut id: u32, path: &str) -> Option<u32> {
        let mut total = 0u32;
        for name in path.split('.') {
            let (offset, member_type) = self.member(id, name, &mut 256)?;
            (total, id) = (total.checked_add(offset)?, member_type);
        }
        Some(total)
    }

    /// `visits` bounds the search, since malformed types can form cycles.
    fn member(&self, id: u32, name: &str, visits: &mut u32) -> Option<(u32, u32)> {
        *visits = visits.checked_sub(1)?;
        let owner = self.get(id)?;
        match owner.kind() {
            TYPEDEF..=RESTRICT => return self.member(owner.size_or_type, name, visits),
            STRUCT | UNION => {}
            _ => return None,
        }
        let offset_mask = if owner.info >> 31 == 1 { 0xff_ffff } else { u32::MAX };
        triples(owner.rest).find_map(|[member_name, member_type, bits]| {
            let offset = (bits & offset_mask) / 8;
            if member_name != 0 {
                return self.is_named(member_name, name).then_some((offset, member_type));
            }
            let (inner, inner_type) = self.member(member_type, name, visits)?;
            Some((offset.checked_add(inner)?, inner_type))
        })
    }
}

fn triples(bytes: &[u8]) -> impl Iterator<Item = [u32; 3]> {
    bytes.as_chunks::<12>().0.iter().map(|triple| zerocopy::transmute!(*triple))
}
