//! A Java class: its name, the shape of its objects, and its fields.

use std::sync::Arc;

use super::{HEADER, Vm};
use crate::model::data_name::{DataName, Step};
use crate::model::layout::{Holder, Language, Layout, LayoutId, Member, MemberKind};

const STATIC: u32 = 8;
const MODIFIERS: [(u32, &str); 5] =
    [(1, "public "), (2, "private "), (4, "protected "), (0x10, "final "), (0x40, "volatile ")];
const MAX_ANCESTORS: usize = 64;
const MAX_FIELDS: u32 = 4096;

pub struct Class {
    /// As Java source has it, without its package. For an array, that of its elements.
    pub name: String,
    pub shape: Shape,
    fields: Vec<Field>,
    /// Of the instance fields that it and each of its ancestors declare.
    pub layouts: Vec<(LayoutId, Arc<Layout>)>,
}

#[derive(Clone, Copy)]
pub enum Shape {
    Instance {
        bytes: u64,
    },
    /// A `java.lang.Class`, which also holds the static fields of the class that it stands for.
    Mirror,
    Array {
        header_bytes: u64,
        element_shift: u32,
    },
}

struct Field {
    name: DataName,
    offset: u64,
    is_static: bool,
    bytes: u64,
    declaration: String,
}

/// A field as its class lists it: the constants that hold its name and its type, its offset, and its access flags.
type Listed = [u32; 4];

impl Class {
    /// `None` unless a class is there, which its mirror shows by pointing back.
    pub fn read(vm: Vm<'_>, class: u64, reference_bytes: u64) -> Option<Self> {
        let mirror = vm.memory.pointer(vm.pointer(class, "Klass::_java_mirror")?, 0)?;
        Self::of_mirror(vm, mirror).filter(|own| *own == class)?;
        let (name, layout) = (vm.class_name(class)?, vm.field::<i32>(class, "Klass::_layout_helper")?);
        if layout < 0 {
            let shape =
                Shape::Array { header_bytes: (layout >> 16 & 0xff) as u64, element_shift: layout as u32 & 3 };
            let name = source_name(name.strip_prefix('[')?);
            return Some(Self { name, shape, fields: Vec::new(), layouts: Vec::new() });
        }
        let lineage = std::iter::successors(Some(class), |class| vm.pointer(*class, "Klass::_super"));
        let (mut fields, mut layouts) = (Vec::new(), Vec::new());
        for ancestor in lineage.take(MAX_ANCESTORS) {
            let mut own = fields_of(vm, ancestor, reference_bytes)?;
            let size = vm.field::<i32>(ancestor, "Klass::_layout_helper")? as u64 & !7;
            layouts.extend(lay_out(&vm.class_name(ancestor)?, &mut own, size));
            fields.extend(own.into_iter().filter(|field| !field.is_static || ancestor == class));
        }
        let bytes = layout as u64 & !7;
        let shape = if name == "java/lang/Class" { Shape::Mirror } else { Shape::Instance { bytes } };
        Some(Self { name: simple_name(&name).to_owned(), shape, fields, layouts })
    }

    pub fn of_mirror(vm: Vm<'_>, mirror: u64) -> Option<u64> {
        vm.memory.pointer(mirror, vm.field::<u32>(0, "java_lang_Class::_klass_offset")?.into())
    }

    pub fn field_at(&self, offset: u64, is_static: bool) -> Option<DataName> {
        let holds =
            |field: &&Field| field.is_static == is_static && offset.wrapping_sub(field.offset) < field.bytes;
        Some(self.fields.iter().find(holds)?.name.clone())
    }
}

/// The layout of one class's own instance fields, to which their names then refer.
fn lay_out(class: &str, fields: &mut [Field], size: u64) -> Option<(LayoutId, Arc<Layout>)> {
    let mut fields: Vec<&mut Field> = fields.iter_mut().filter(|field| !field.is_static).collect();
    let member = |name: &str, kind: MemberKind, [offset, size]: [u64; 2], declaration: &str| Member {
        name: name.into(),
        kind,
        offset,
        size,
        align: size.clamp(1, 8),
        is_aligned: false,
        declaration: declaration.into(),
    };
    let start = fields.iter().map(|field| field.offset).min()?;
    let header = member(HEADER, MemberKind::Implicit, [0, start], "the header and any inherited fields");
    let own = fields.iter().map(|field| {
        member(&field.name.short(), MemberKind::Field, [field.offset, field.bytes], &field.declaration)
    });
    let layout = Layout {
        name: fields[0].name.root.clone(),
        is_typedef: false,
        language: Language::Java,
        size,
        // A layout's name has no package, and the path of the class file does.
        file: Some(format!("{class}.class").into()),
        source_line: None,
        members: [header].into_iter().chain(own).collect(),
    };
    let id = layout.id();
    for field in &mut fields {
        field.name.holders.push(Holder { layout: id, offset: field.offset, is_exact: true });
    }
    Some((id, layout.into()))
}

fn fields_of(vm: Vm<'_>, class: u64, reference_bytes: u64) -> Option<Vec<Field>> {
    let (owner, pool) = (vm.class_name(class)?, vm.pointer(class, "InstanceKlass::_constants")?);
    let listed = match vm.pointer(class, "InstanceKlass::_fieldinfo_stream") {
        Some(stream) => from_stream(vm, stream)?,
        None => from_array(vm, class)?,
    };
    let describe = |[name, signature, offset, flags]: Listed| {
        let (name, signature) = (vm.constant(pool, name)?, vm.constant(pool, signature)?);
        let bytes = match signature.bytes().next()? {
            b'J' | b'D' => 8,
            b'I' | b'F' => 4,
            b'S' | b'C' => 2,
            b'B' | b'Z' => 1,
            _ => reference_bytes,
        };
        let modifiers: String =
            MODIFIERS.iter().filter(|(flag, _)| flags & flag != 0).map(|(_, word)| *word).collect();
        Some(Field {
            declaration: format!("{modifiers}{} {name}", source_name(&signature)),
            name: DataName::new(simple_name(&owner)).then([Step::Field(name.into())]),
            offset: offset.into(),
            is_static: flags & STATIC != 0,
            bytes,
        })
    };
    Some(listed.into_iter().filter_map(describe).collect())
}

/// The JVM's own arrays start with their length.
const ARRAY_DATA: u64 = 4;

/// Java 11 and 17 have six 16-bit words for each, and two bits of tag below the offset.
fn from_array(vm: Vm<'_>, class: u64) -> Option<Vec<Listed>> {
    let count = u32::from(vm.field::<u16>(class, "InstanceKlass::_java_fields_count")?);
    let array = vm.pointer(class, "InstanceKlass::_fields")?;
    let read = |index: u32| {
        let words: [u16; 6] = vm.memory.read(array.wrapping_add(ARRAY_DATA + u64::from(index) * 12))?;
        let [flags, name, signature, _, low, high] = words.map(u32::from);
        Some([name, signature, (high << 16 | low) >> 2, flags])
    };
    (0..count.min(MAX_FIELDS)).map(read).collect()
}

/// Java 21 and later pack them as numbers of one to five bytes.
fn from_stream(vm: Vm<'_>, stream: u64) -> Option<Vec<Listed>> {
    /// The flags for an initial value, a generic signature and a contention group, which each add a number.
    const OPTIONAL: u32 = 1 | 1 << 2 | 1 << 4;
    let mut bytes = (ARRAY_DATA..).map_while(|at| vm.memory.read::<u8>(stream.wrapping_add(at)));
    let mut next = || unsigned5(&mut bytes);
    let (count, _injected) = (next()?, next()?);
    let mut read = |_| {
        let listed = [next()?, next()?, next()?, next()?];
        (0..(next()? & OPTIONAL).count_ones()).try_for_each(|_| next().map(drop))?;
        Some(listed)
    };
    (0..count.min(MAX_FIELDS)).map(&mut read).collect()
}

/// No byte is 0, and one of 192 or more is followed by another that weighs 64 times as much.
fn unsigned5(bytes: &mut impl Iterator<Item = u8>) -> Option<u32> {
    let mut sum = 0u32;
    for position in 0..5 {
        let byte = bytes.next()?;
        sum = sum.wrapping_add(u32::from(byte.checked_sub(1)?) << (6 * position));
        if byte < 192 {
            break;
        }
    }
    Some(sum)
}

fn simple_name(class: &str) -> &str {
    // A lambda's class has its address appended.
    let class = class.split_once("+0x").map_or(class, |(name, _)| name);
    class.rsplit('/').next().unwrap_or(class)
}

fn source_name(signature: &str) -> String {
    let element = signature.trim_start_matches('[');
    let name: &str = match element {
        "J" => "long",
        "I" => "int",
        "D" => "double",
        "F" => "float",
        "S" => "short",
        "C" => "char",
        "B" => "byte",
        "Z" => "boolean",
        class => simple_name(class.strip_prefix('L').unwrap_or(class).trim_end_matches(';')),
    };
    name.to_owned() + &"[]".repeat(signature.len() - element.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_numbers_take_more_bytes_from_191_on() {
        let read = |bytes: &[u8]| unsigned5(&mut bytes.iter().copied());
        assert_eq!(
            [&[1][..], &[191], &[192, 1], &[255, 2], &[0]].map(read),
            [Some(0), Some(190), Some(191), Some(318), None]
        );
    }

    #[test]
    fn signatures_read_as_source() {
        assert_eq!(["J", "[I", "Ljava/util/Map$Entry;"].map(source_name), ["long", "int[]", "Map$Entry"]);
    }
}
