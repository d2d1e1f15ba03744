//! Symbols that come as text: a JIT's `/tmp/perf-PID.map`, and `/proc/kallsyms`.

use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::rc::Rc;
use std::thread::JoinHandle;

use rustc_hash::FxHashMap;

use super::ListSource;
use super::perf_map::{PerfMap, hex, parse_entry, written_by_ns};
use crate::model::address::VirtAddr;
use crate::model::chunk::BinaryId;
use crate::sys::target_files::{FileRoot, Version};

const MAX_BYTES: u64 = 64 << 20;
const MAX_SYMBOLS: usize = 1 << 20;
/// Of all lists. Past it they are dropped, and read again when needed.
const MAX_HELD_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct ListFile {
    pub symbols: SymbolList,
    version: Version,
}

impl ListFile {
    pub fn written_ns(&self) -> u64 {
        written_by_ns(self.version)
    }
}

#[derive(Default)]
pub struct ListFiles {
    /// Each with the number of the request for which it was last looked at.
    maps: FxHashMap<BinaryId, (u64, Option<Rc<ListFile>>)>,
    kernel: Option<Rc<ListFile>>,
    reading_kernel: Option<JoinHandle<SymbolList>>,
}

impl ListFiles {
    /// The kernel takes about as long to list its symbols as a binary's names take to read, so the two are done at once.
    pub fn expect_kernel(&mut self) {
        if self.kernel.is_none() && self.reading_kernel.is_none() {
            self.reading_kernel = std::thread::Builder::new().spawn(SymbolList::of_running_kernel).ok();
        }
    }

    pub fn of_kernel(&mut self) -> Rc<ListFile> {
        let read = || {
            let early: Option<SymbolList> = self.reading_kernel.take().and_then(|thread| thread.join().ok());
            let symbols: SymbolList = early.unwrap_or_else(SymbolList::of_running_kernel);
            log::info!("/proc/kallsyms: {} symbols with an address", symbols.symbols.len());
            Rc::new(ListFile { symbols, ..ListFile::default() })
        };
        self.kernel.get_or_insert_with(read).clone()
    }

    /// A map that keeps growing is read once for each request, not for each frame.
    pub fn get(
        &mut self,
        binary: BinaryId,
        source: ListSource,
        root: Option<&FileRoot>,
        request: u64,
    ) -> Option<Rc<ListFile>> {
        let ListSource::PerfMap(map) = source else { return Some(self.of_kernel()) };
        let (checked, mut list) = self.maps.remove(&binary).unwrap_or_default();
        if checked != request {
            let read = self.perf_map(root, map, list);
            if checked == 0
                && let Err(objection) = &read
            {
                log::info!("{} {objection}", map.path());
            }
            list = read.ok();
        }
        self.maps.insert(binary, (request, list.clone()));
        list
    }

    fn perf_map(
        &mut self,
        root: Option<&FileRoot>,
        map: PerfMap,
        known: Option<Rc<ListFile>>,
    ) -> Result<Rc<ListFile>, &'static str> {
        let (handle, version) = map.find(root)?;
        if let Some(known) = known.filter(|known| known.version == version) {
            return Ok(known);
        }
        let held = self.maps.values().filter_map(|(_, list)| list.as_ref());
        if held.map(|list| list.symbols.heap_bytes()).sum::<usize>() > MAX_HELD_BYTES {
            self.maps.clear();
        }
        let symbols = SymbolList::perf_map(handle.open().ok_or("cannot be opened")?);
        log::info!("{}: {} symbols", map.path(), symbols.symbols.len());
        Ok(Rc::new(ListFile { symbols, version }))
    }
}

#[derive(Default)]
pub struct SymbolList {
    text: String,
    /// Addresses, and the name's place in `text`; by address.
    symbols: Vec<(Range<VirtAddr>, Range<u32>)>,
    longest: u64,
}

impl SymbolList {
    fn read(input: impl Read, parse: impl Fn(&str) -> Option<(Range<VirtAddr>, &str)>) -> Self {
        let (mut input, mut line) = (BufReader::with_capacity(64 << 10, input.take(MAX_BYTES)), Vec::new());
        let (mut text, mut symbols) = (String::new(), Vec::new());
        // What was read before an error is still good.
        while symbols.len() < MAX_SYMBOLS
            && input.read_until(b'\n', &mut line).is_ok()
            && line.pop() == Some(b'\n')
        {
            if let Some((addresses, name)) = parse(String::from_utf8_lossy(&line).trim_end_matches('\r')) {
                let start = text.len() as u32;
                text += &name[..name.floor_char_boundary(1024)];
                symbols.push((addresses, start..text.len() as u32));
            }
            line.clear();
        }
        symbols.sort_unstable_by_key(|(addresses, name)| (addresses.start, name.start));
        let longest = symbols.iter().map(|(addresses, _)| addresses.end - addresses.start).max().unwrap_or(0);
        Self { text, symbols, longest }
    }

    pub fn perf_map(input: impl Read) -> Self {
        Self::read(input, parse_entry)
    }

    pub fn of_running_kernel() -> Self {
        std::fs::File::open("/proc/kallsyms").map(Self::kallsyms).unwrap_or_default()
    }

    /// Empty when the reader may not see the addresses.
    fn kallsyms(input: impl Read) -> Self {
        let mut list = Self::read(input, |line| {
            let mut fields = line.split_ascii_whitespace();
            let start = hex(fields.next()?).filter(|start| (*start as i64) < 0).map(VirtAddr)?;
            // Half of them can be for the padding before each function. Those only end the one before.
            let name: &str = fields.nth(1)?;
            Some((
                start..start,
                if name.starts_with("__pfx_") || name.starts_with("__cfi_") { "" } else { name },
            ))
        });
        // It gives no sizes. After a module's last symbol, the next may be far away.
        list.longest = 64 << 10;
        for index in 1..list.symbols.len() {
            let next = list.symbols[index].0.start;
            let addresses = &mut list.symbols[index - 1].0;
            addresses.end = if next - addresses.start <= list.longest { next } else { addresses.start };
        }
        list.symbols.retain(|(_, name)| !name.is_empty());
        list.symbols.shrink_to_fit();
        list
    }

    pub fn heap_bytes(&self) -> usize {
        self.text.len() + size_of_val(self.symbols.as_slice())
    }

    pub fn is_empty(&self) -> bool {
        self.symbols.is_empty()
    }

    /// The name and the offset into it. A JIT reuses addresses, and a map that is read this late has no times to choose by.
    pub fn at(&self, address: VirtAddr) -> Option<(&str, u64)> {
        let after = self.symbols.partition_point(|(addresses, _)| addresses.start <= address);
        let near = self.symbols[..after]
            .iter()
            .rev()
            .take_while(|(addresses, _)| address - addresses.start < self.longest);
        let mut covering = near.filter(|(addresses, _)| addresses.contains(&address));
        let (addresses, name) = covering.next()?;
        let text = |place: &Range<u32>| &self.text[place.start as usize..place.end as usize];
        covering.all(|(_, other)| text(other) == text(name)).then(|| (text(name), address - addresses.start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_that_a_jit_used_twice_has_no_name() {
        let list = SymbolList::perf_map("1000 20 first\n1010 20 second one\n2000 10 cut sho".as_bytes());
        let found = [0x1004, 0x1014, 0x1024, 0x2000].map(|address| list.at(VirtAddr(address)));
        assert_eq!(found, [Some(("first", 4)), None, Some(("second one", 0x14)), None]);
    }

    /// A caller that checks the type of an indirect call reads it from there.
    #[test]
    fn the_padding_before_a_kernel_function_is_no_part_of_the_one_above() {
        let text = "ffffffff81000000 T above\nffffffff81000010 T __cfi_below\nffffffff81000020 T below\n\
                    ffffffff81000030 T __pfx_last\n";
        let list = SymbolList::kallsyms(text.as_bytes());
        let found = [0x0f, 0x1c, 0x2f].map(|offset| list.at(VirtAddr(0xffff_ffff_8100_0000 + offset)));
        assert_eq!(found, [Some(("above", 0xf)), None, Some(("below", 0xf))]);
    }

    #[test]
    fn a_kernel_symbol_ends_at_the_next_unless_that_is_far() {
        let text = "ffffffff81000000 T start\nffffffff81000100 t last\nffffffffc0000000 t other\t[module]\n";
        let list = SymbolList::kallsyms(text.as_bytes());
        assert_eq!(list.at(VirtAddr(0xffff_ffff_8100_00ff)), Some(("start", 0xff)));
        assert_eq!(list.at(VirtAddr(0xffff_ffff_8100_0200)), None);
        assert!(SymbolList::kallsyms("0000000000000000 T start\n".as_bytes()).is_empty());
    }
}
