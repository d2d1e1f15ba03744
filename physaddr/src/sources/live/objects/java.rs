//! Names a JVM's counts, a window after their samples. Whatever may have moved in between gets no name from its address.

use std::sync::Arc;

use physaddr_common::abi;
use rustc_hash::FxHashMap;

use super::Pair;
use super::memory::Snapshot;
use crate::capture::programs::Programs;
use crate::model::address::VirtAddr;
use crate::model::chunk::BinaryId;
use crate::model::data_name::DataName;
use crate::model::object::Object;
use crate::sources::attribute::Attributor;
use crate::sources::binaries::Binaries;
use crate::symbols::live::hotspot::{Heap, Library, SYMBOLS, Tables};
use crate::sys::credit::Credit;
use crate::sys::monotonic_ns;

/// A JVM that is starting has no tables yet. One that we do not know is asked again ever more seldom.
const MIN_RETRY_NS: u64 = 100_000_000;
const MAX_REMEMBERED: usize = 1 << 16;

#[derive(Clone, Copy)]
struct Libjvm {
    binary: BinaryId,
    bias: u64,
}

impl Library for (Libjvm, &mut Binaries) {
    fn strings(&mut self, addresses: Vec<u64>) -> Vec<String> {
        self.1.strings(
            self.0.binary,
            addresses.into_iter().map(|address| VirtAddr(address) - self.0.bias).collect(),
        )
    }
}

pub struct Jvm {
    library: Libjvm,
    tables: Tables,
    /// The number of collections, since when it has been that, and the heap since then.
    quiet: Option<(u32, u64, Heap)>,
    /// The latest compilation that was seen by the end of the last window. Later code may have replaced what was sampled.
    known_compilation: i32,
    /// What each instruction was last found in, for when the JVM has gone.
    methods: FxHashMap<VirtAddr, (Arc<str>, i32)>,
}

impl Jvm {
    /// `retry_ns` is when to look again.
    pub fn find(
        raw: &abi::Count,
        retry_ns: &mut u64,
        attributor: &mut Attributor,
        programs: &Programs,
    ) -> Option<Self> {
        let space = &*attributor.spaces.at(raw.key.pid, raw.first_ns);
        if raw.first_ns < *retry_ns || !space.is_alive() {
            return None;
        }
        let placed = space.layout.code().find(|placed| placed.region.path().ends_with("libjvm.so"))?;
        *retry_ns = raw.first_ns
            + (raw.first_ns.saturating_sub(placed.since_ns) / 2).clamp(MIN_RETRY_NS, 100 * MIN_RETRY_NS);
        let binaries = &mut attributor.catalog.binaries;
        let opened = binaries.of_region(space, placed);
        let library = Libjvm {
            binary: opened.id,
            bias: opened.segments.as_ref()?.bias(&placed.region.addresses, placed.region.offset)?,
        };
        let symbols: Vec<u64> = binaries
            .symbols(library.binary, &SYMBOLS)?
            .into_iter()
            .map(|symbol| (symbol + library.bias).0)
            .collect();
        let tables = Tables::read(
            &Snapshot::of_task(programs, raw.key.tables()),
            symbols.try_into().ok()?,
            &mut (library, &mut *binaries),
        )?;
        binaries.jit(space).names_itself.set(true);
        Some(Self { library, tables, quiet: None, known_compilation: 0, methods: FxHashMap::default() })
    }

    pub fn describe(
        &mut self,
        pairs: &mut [Pair<'_>],
        attributor: &mut Attributor,
        programs: &Programs,
        credit: &mut Credit,
    ) {
        if self.methods.len() > MAX_REMEMBERED {
            self.methods.clear();
        }
        let key = pairs[0].0.key;
        let is_alive = attributor.spaces.at(key.pid, pairs[0].0.first_ns).is_alive();
        let names = if is_alive { self.name_data(pairs, programs, credit) } else { Vec::new() };
        let (memory, catalog) = (Snapshot::of_task(programs, key.tables()), &mut attributor.catalog);
        let mut latest_compilation = self.known_compilation;
        for (position, (_, count)) in pairs.iter_mut().enumerate() {
            if let Some(Some(name)) = names.get(position)
                && let Some(access) = count.access_mut()
            {
                access.object = catalog.object(Object::Opaque, Some(name));
                let layouts = self
                    .quiet
                    .iter()
                    .flat_map(|(.., heap)| heap.layouts.get_key_value(&name.holders.first()?.layout));
                layouts.for_each(|(id, layout)| catalog.layout(*id, layout));
            }
            if !catalog.code_of(count.site).is_some_and(|code| catalog.binaries.is_jit(code.binary)) {
                continue;
            }
            let look =
                || self.tables.code_at(&memory, &mut (self.library, &mut catalog.binaries), count.ip.0);
            let found = match is_alive.then(|| credit.spend(look)) {
                Some(found) => found.flatten().map(|(method, compilation)| (method.into(), compilation)),
                None => self.methods.get(&count.ip).cloned(),
            };
            let Some((method, compilation)) = found else { continue };
            self.methods.insert(count.ip, (method.clone(), compilation));
            latest_compilation = latest_compilation.max(compilation);
            if compilation <= self.known_compilation {
                count.site = catalog.in_method(count.site, method);
            }
        }
        self.known_compilation = latest_compilation;
    }

    /// One for each count, unless a collection has come between its samples and the end of this look.
    fn name_data(
        &mut self,
        pairs: &[Pair<'_>],
        programs: &Programs,
        credit: &mut Credit,
    ) -> Vec<Option<DataName>> {
        let now = || Snapshot::of_task(programs, pairs[0].0.key.tables());
        let (memory, mut names) = (now(), Vec::new());
        let collections = self.tables.collections(&memory);
        if let Some((_, since_ns, heap)) =
            self.quiet.as_mut().filter(|(known, ..)| Some(*known) == collections)
        {
            let name = |(raw, count): &Pair<'_>| {
                let is_since = raw.first_ns >= *since_ns;
                let virt = count.access()?.virt;
                is_since.then(|| credit.spend(|| heap.name(&self.tables, &memory, virt.0)))??
            };
            names = pairs.iter().map(name).collect();
        }
        let memory = now();
        let collections = self.tables.collections(&memory);
        if self.quiet.as_ref().map(|(known, ..)| *known) != collections {
            self.quiet = collections
                .and_then(|count| Some((count, monotonic_ns(), Heap::read(&self.tables, &memory)?)));
            names.clear();
        }
        names
    }
}
