//! Finds the runtime in a process that can name its own code and data, and asks it about each window's events.

use std::cell::RefCell;

use physaddr_common::abi::Count;

use super::memory::Snapshot;
use crate::capture::programs::Programs;
use crate::model::address::VirtAddr;
use crate::model::chunk::Image;
use crate::model::event::Event;
use crate::model::object::Object;
use crate::runtime::live::{LiveNamer, Memory, Process};
use crate::sources::attribute::Attributor;
use crate::sources::binaries::Binaries;
use crate::sys::credit::Credit;

/// A runtime that is starting cannot be read yet. One of an unknown version is tried again ever more seldom.
const MIN_RETRY_NS: u64 = 100_000_000;
const MAX_RETRY_NS: u64 = 10_000_000_000;

struct Running<'a> {
    programs: &'a Programs,
    /// As in a count's key.
    tables: u64,
    is_alive: bool,
    /// The runtime's own, as this process has mapped it.
    library: Image,
    binaries: RefCell<&'a mut Binaries>,
}

impl Process for Running<'_> {
    fn is_alive(&self) -> bool {
        self.is_alive
    }

    fn memory(&self) -> Box<dyn Memory + '_> {
        Box::new(Snapshot::of_task(self.programs, self.tables))
    }

    fn symbols(&self, names: &[&str]) -> Option<Vec<u64>> {
        let in_file = self.binaries.borrow_mut().symbols(self.library.binary, names)?;
        Some(in_file.into_iter().map(|symbol| (symbol + self.library.bias.0).0).collect())
    }

    fn strings(&self, addresses: Vec<u64>) -> Vec<String> {
        let in_file = addresses.into_iter().map(|address| VirtAddr(address) - self.library.bias.0);
        self.binaries.borrow_mut().strings(self.library.binary, in_file.collect())
    }
}

#[derive(Default)]
pub struct ProcessNames {
    namer: Option<(Image, Box<dyn LiveNamer>)>,
    /// Without one, when to look again.
    retry_ns: u64,
}

impl ProcessNames {
    fn attach(&mut self, count: &Count, attributor: &mut Attributor, programs: &Programs) -> Option<()> {
        let (space, binaries) =
            (&*attributor.spaces.at(count.key.pid, count.first_ns), &mut attributor.catalog.binaries);
        if self.namer.is_some() || count.first_ns < self.retry_ns || !space.is_alive() {
            return None;
        }
        let mut known = crate::runtime::ALL.iter().filter_map(|runtime| runtime.live_names.as_ref());
        let (names, placed) = known.find_map(|names| {
            Some((names, space.maps.code().find(|placed| placed.region.path().ends_with(names.library))?))
        })?;
        let age_ns = count.first_ns.saturating_sub(placed.since_ns);
        self.retry_ns = count.first_ns + (age_ns / 2).clamp(MIN_RETRY_NS, MAX_RETRY_NS);
        let opened = binaries.of_region(space, placed);
        let library = Image { binary: opened.id, bias: VirtAddr(opened.bias(placed)?) };
        let tables = count.key.tables();
        let process = Running { programs, tables, is_alive: true, library, binaries: RefCell::new(binaries) };
        self.namer = Some((library, (names.attach)(&process)?));
        binaries.jit(space).names_itself.set(true);
        Some(())
    }

    /// Each event comes with the count that it was made from.
    pub fn describe(
        &mut self,
        events: &mut [(&Count, &mut Event)],
        attributor: &mut Attributor,
        programs: &Programs,
        credit: &mut Credit,
    ) {
        let Some(&(first, _)) = events.first() else { return };
        self.attach(first, attributor, programs);
        let Some((library, namer)) = &mut self.namer else { return };
        let is_alive = attributor.spaces.at(first.key.pid, first.first_ns).is_alive();
        let catalog = &mut attributor.catalog;
        let in_jit: Vec<usize> =
            (0..events.len()).filter(|at| catalog.jit_code_of(events[*at].1.site).is_some()).collect();
        let code: Vec<VirtAddr> = in_jit.iter().map(|at| events[*at].1.ip).collect();
        let data: Vec<(VirtAddr, u64)> =
            events.iter().filter_map(|(count, event)| Some((event.access()?.virt, count.first_ns))).collect();

        let binaries = RefCell::new(&mut catalog.binaries);
        let process = Running { programs, tables: first.key.tables(), is_alive, library: *library, binaries };
        let names = namer.name_data(&process, &data, credit);
        let methods = namer.name_code(&process, &code, credit);

        for (access, name) in events.iter_mut().filter_map(|(_, event)| event.access_mut()).zip(names) {
            let Some(name) = name else { continue };
            access.object = catalog.object(Object::Opaque, Some(&name));
            if let Some(holder) = name.holders.first()
                && let Some(layout) = namer.layout(holder.layout)
            {
                catalog.layout(holder.layout, layout);
            }
        }
        for (at, method) in in_jit.into_iter().zip(methods) {
            if let Some(method) = method {
                events[at].1.site = catalog.in_method(events[at].1.site, method);
            }
        }
    }
}
