//! The offsets, sizes and addresses of the JVM's own C++ structures.

use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, IntoBytes};

use crate::runtime::live::{Memory, Process};

/// Fields and code are kept differently in each release, and only these have been checked.
const VERSIONS: [i32; 7] = [11, 17, 21, 22, 23, 24, 25];
/// Fields that some releases have under another name: that name, and the one that is used here.
const ALIASES: [(&str, &str); 7] = [
    ("Universe::_narrow_klass._base", "CompressedKlassPointers::_base"),
    ("Universe::_narrow_klass._shift", "CompressedKlassPointers::_shift"),
    ("CompressedKlassPointers::_narrow_klass._base", "CompressedKlassPointers::_base"),
    ("CompressedKlassPointers::_narrow_klass._shift", "CompressedKlassPointers::_shift"),
    ("GenericGrowableArray::_len", "GrowableArrayBase::_len"),
    ("CompiledMethod::_method", "nmethod::_method"),
    ("CollectedHeap::_is_gc_active", "CollectedHeap::_is_stw_gc_active"),
];
const MAX_ENTRIES: u64 = 4096;

/// Each is a word in libjvm. First a table and its stride, then the offsets in an entry.
const SYMBOLS: [&str; 11] = [
    "gHotSpotVMStructs",
    "gHotSpotVMStructEntryArrayStride",
    "gHotSpotVMStructEntryTypeNameOffset",
    "gHotSpotVMStructEntryFieldNameOffset",
    "gHotSpotVMStructEntryIsStaticOffset",
    "gHotSpotVMStructEntryOffsetOffset",
    "gHotSpotVMStructEntryAddressOffset",
    "gHotSpotVMTypes",
    "gHotSpotVMTypeEntryArrayStride",
    "gHotSpotVMTypeEntryTypeNameOffset",
    "gHotSpotVMTypeEntrySizeOffset",
];

#[derive(Default)]
pub struct Tables {
    /// By `Type::field`: its offset, or a static one's address. By `Type`: its size. By `-XX:Flag`: its address.
    known: FxHashMap<String, u64>,
    pub version: i32,
}

/// A JVM's memory at one moment, with the tables by which to read it.
#[derive(Clone, Copy)]
pub struct Vm<'a> {
    pub tables: &'a Tables,
    pub memory: &'a dyn Memory,
}

impl Tables {
    pub fn read(process: &dyn Process) -> Option<Self> {
        let memory: &dyn Memory = &*process.memory();
        let words: Vec<u64> =
            process.symbols(&SYMBOLS)?.iter().map(|address| memory.read(*address)).collect::<Option<_>>()?;
        let [fields, field_stride, owner, name, is_static, offset, address] = *words.first_chunk()?;
        let [types, type_stride, type_name, size] = *words.last_chunk()?;
        let entries_of = |table: u64, stride: u64, text: u64| {
            let entries = (0..MAX_ENTRIES).map(|index| table.wrapping_add(index.wrapping_mul(stride)));
            let (entries, texts): (Vec<u64>, Vec<u64>) =
                entries.map_while(|entry| Some((entry, memory.pointer(entry, text)?))).unzip();
            entries.into_iter().zip(process.strings(texts)).collect::<Vec<(u64, String)>>()
        };
        let mut tables = Self::default();
        for ((entry, owner), (_, name)) in
            entries_of(fields, field_stride, owner).into_iter().zip(entries_of(fields, field_stride, name))
        {
            let value =
                if memory.read::<i32>(entry.wrapping_add(is_static))? != 0 { address } else { offset };
            tables.known.insert(format!("{owner}::{name}"), memory.read(entry.wrapping_add(value))?);
        }
        for (entry, name) in entries_of(types, type_stride, type_name) {
            tables.known.insert(name, memory.read(entry.wrapping_add(size))?);
        }
        for (alias, name) in ALIASES {
            if let Some(value) = tables.known.remove(alias) {
                tables.known.insert(name.to_owned(), value);
            }
        }
        let vm = tables.over(memory);
        let (first, stride) = (vm.pointer(0, "JVMFlag::flags")?, vm.get("JVMFlag")?);
        let flags: Vec<(String, u64)> = entries_of(first, stride, vm.get("JVMFlag::_name")?)
            .into_iter()
            .filter_map(|(entry, name)| Some((format!("-XX:{name}"), vm.pointer(entry, "JVMFlag::_addr")?)))
            .collect();
        let version: i32 = vm.field(0, "Abstract_VM_Version::_vm_major_version")?;
        tables.known.extend(flags);
        log::info!("a JVM of version {version}; names are known for {VERSIONS:?}");
        VERSIONS.contains(&version).then_some(Self { version, ..tables })
    }

    pub fn over<'a>(&'a self, memory: &'a dyn Memory) -> Vm<'a> {
        Vm { tables: self, memory }
    }
}

impl Vm<'_> {
    pub fn get(&self, name: &str) -> Option<u64> {
        self.tables.known.get(name).copied()
    }

    /// With an `object` of 0, a static one.
    pub fn field<T: FromBytes + IntoBytes>(&self, object: u64, name: &str) -> Option<T> {
        self.memory.read(object.wrapping_add(self.get(name)?))
    }

    pub fn pointer(&self, object: u64, name: &str) -> Option<u64> {
        self.memory.pointer(object, self.get(name)?)
    }

    pub fn is_set(&self, flag: &str) -> bool {
        self.field::<u8>(0, flag) == Some(1)
    }

    /// The name of the field of `owner` that starts at `offset`.
    pub fn field_at(&self, owner: &str, offset: u64) -> Option<&str> {
        let own = self.tables.known.iter().filter(|(_, own)| **own == offset);
        own.filter_map(|(name, _)| name.strip_prefix(owner)?.strip_prefix("::")).min()
    }

    /// The text of a `Symbol`.
    fn symbol(&self, symbol: u64) -> Option<String> {
        let mut text = vec![0; self.field::<u16>(symbol, "Symbol::_length")?.min(1024).into()];
        self.memory.fill(symbol.wrapping_add(self.get("Symbol::_body")?), &mut text)?;
        Some(String::from_utf8_lossy(&text).into_owned())
    }

    /// The text at an index of a constant pool.
    pub fn constant(&self, pool: u64, index: u32) -> Option<String> {
        let entry = self.get("ConstantPool")?.wrapping_add(u64::from(index) * 8);
        self.symbol(self.memory.pointer(pool, entry)?)
    }

    /// As the class file has it, such as `java/lang/String` or `[J`.
    pub fn class_name(&self, class: u64) -> Option<String> {
        self.symbol(self.pointer(class, "Klass::_name")?)
    }
}
