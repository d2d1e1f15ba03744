//! Names a JVM's samples, a window after they were taken. Whatever may have moved in between gets no name.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Tables;
use super::heap::Heap;
use crate::model::address::VirtAddr;
use crate::model::data_name::DataName;
use crate::model::layout::{Layout, LayoutId};
use crate::runtime::live::{LiveNamer, Process};
use crate::sys::credit::Credit;
use crate::sys::monotonic_ns;

const MAX_METHODS: usize = 1 << 16;

#[derive(Default)]
struct Jvm {
    tables: Tables,
    /// The heap, if no collection was under way at the last look.
    heap: Option<Heap>,
    /// The number of collections at that look, and since when it has been that.
    collections: Option<u32>,
    unmoved_since_ns: u64,
    /// The latest compilation that was seen by the end of the last window. Later code may have replaced what was sampled.
    known_compilation: i32,
    /// The method and compilation that each instruction was last found in, for when the JVM has gone.
    methods: FxHashMap<VirtAddr, (Arc<str>, i32)>,
}

pub fn attach(process: &dyn Process) -> Option<Box<dyn LiveNamer>> {
    Some(Box::new(Jvm { tables: Tables::read(process)?, ..Jvm::default() }))
}

impl LiveNamer for Jvm {
    /// An object stays where it is between two collections. So an address is named only if the number of collections
    /// was the same before its sample and after this look.
    fn name_data(
        &mut self,
        process: &dyn Process,
        sampled: &[(VirtAddr, u64)],
        credit: &mut Credit,
    ) -> Vec<Option<DataName>> {
        let mut names: Vec<Option<DataName>> = vec![None; sampled.len()];
        if !process.is_alive() {
            return names;
        }
        let memory = process.memory();
        if let Some(heap) = &mut self.heap
            && self.tables.over(&*memory).collections() == self.collections
        {
            for (name, (virt, time_ns)) in names.iter_mut().zip(sampled) {
                if *time_ns >= self.unmoved_since_ns {
                    *name = credit.spend(|| heap.name(self.tables.over(&*memory), virt.0)).flatten();
                }
            }
        }
        let memory = process.memory();
        let collections = self.tables.over(&*memory).collections();
        if self.heap.is_none() || collections != self.collections {
            (self.collections, self.unmoved_since_ns) = (collections, monotonic_ns());
            self.heap = if collections.is_some() { Heap::read(self.tables.over(&*memory)) } else { None };
            names.fill(None);
        }
        names
    }

    fn layout(&self, id: LayoutId) -> Option<&Arc<Layout>> {
        self.heap.as_ref()?.layouts.get(&id)
    }

    fn name_code(
        &mut self,
        process: &dyn Process,
        sampled: &[VirtAddr],
        credit: &mut Credit,
    ) -> Vec<Option<Arc<str>>> {
        if self.methods.len() > MAX_METHODS {
            self.methods.clear();
        }
        let (memory, known_before) = (process.memory(), self.known_compilation);
        let name = |ip: &VirtAddr| {
            if process.is_alive() {
                let (method, compilation) =
                    credit.spend(|| self.tables.over(&*memory).code_at(process, ip.0))??;
                self.methods.insert(*ip, (method.into(), compilation));
            }
            let (method, compilation) = self.methods.get(ip)?;
            self.known_compilation = self.known_compilation.max(*compilation);
            (*compilation <= known_before).then(|| method.clone())
        };
        sampled.iter().map(name).collect()
    }
}
