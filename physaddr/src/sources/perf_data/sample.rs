//! Parses `PERF_RECORD_SAMPLE`, whose fields depend on its event's attributes.

use bytes::Buf;
use perf_event_open_sys::bindings as perf;

use super::header::{Attr, Header};
use crate::model::address::VirtAddr;
use crate::model::event::Event;

const MAX_CALLERS: usize = 127;

#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub ip: VirtAddr,
    pub pid: u32,
    pub tid: u32,
    pub time_ns: u64,
    pub addr: u64,
    pub cpu: u16,
    pub is_ip_exact: bool,
    pub period: u64,
    pub latency: u32,
    pub data_src: u64,
    pub phys: u64,
    pub page_size: u64,
    pub callers: Box<[VirtAddr]>,
}

struct Fields<'a> {
    attr: &'a Attr,
    rest: &'a [u8],
}

impl Fields<'_> {
    fn word(&mut self) -> Option<u64> {
        self.rest.try_get_u64_le().ok()
    }

    /// 0 if the event does not record it.
    fn field(&mut self, field: u32) -> Option<u64> {
        if self.attr.has(field) { self.word() } else { Some(0) }
    }

    fn skip(&mut self, count: u64, bytes_each: u64) -> Option<()> {
        self.rest.split_off(..usize::try_from(count.checked_mul(bytes_each)?).ok()?).map(drop)
    }

    fn skip_counters(&mut self) -> Option<()> {
        let words = |formats: u32| u64::from((self.attr.read_format & u64::from(formats)).count_ones());
        let times = words(perf::PERF_FORMAT_TOTAL_TIME_ENABLED | perf::PERF_FORMAT_TOTAL_TIME_RUNNING);
        let each = 1 + words(perf::PERF_FORMAT_ID | perf::PERF_FORMAT_LOST);
        let counters = if words(perf::PERF_FORMAT_GROUP) == 1 { self.word()? } else { 1 };
        self.skip(times, 8)?;
        self.skip(counters, each * 8)
    }

    fn callers(&mut self) -> Option<Box<[VirtAddr]>> {
        let count = self.field(perf::PERF_SAMPLE_CALLCHAIN)?;
        let chain = self.rest;
        self.skip(count, 8)?;
        let addresses = chain.as_chunks().0[..count as usize].iter().map(|word| u64::from_le_bytes(*word));
        // The chain has markers between contexts, and starts with the sampled instruction.
        let callers = addresses.filter(|address| *address < perf::PERF_CONTEXT_MAX).skip(1);
        Some(callers.take(MAX_CALLERS).map(VirtAddr).collect())
    }

    fn skip_raw_and_branches(&mut self) -> Option<()> {
        if self.attr.has(perf::PERF_SAMPLE_RAW) {
            let size = self.rest.try_get_u32_le().ok()?;
            self.skip(size.into(), 1)?;
        }
        if self.attr.has(perf::PERF_SAMPLE_BRANCH_STACK) {
            let has = |kind: u32| u64::from(self.attr.branch_sample_type & u64::from(kind) != 0);
            let (index, counters) =
                (has(perf::PERF_SAMPLE_BRANCH_HW_INDEX), has(perf::PERF_SAMPLE_BRANCH_COUNTERS));
            let branches = self.word()?;
            self.skip(index, 8)?;
            self.skip(branches, 24 + 8 * counters)?;
        }
        Some(())
    }

    fn skip_registers(&mut self, field: u32, mask: u64) -> Option<()> {
        let is_present = self.field(field)? != 0;
        self.skip(u64::from(mask.count_ones()) * u64::from(is_present), 8)
    }
}

/// The event of a sample. With several events, perf puts the id in the same place for all.
pub fn attr_of<'a>(header: &'a Header, body: &[u8]) -> Option<&'a Attr> {
    let first = header.attrs.first()?;
    let before =
        perf::PERF_SAMPLE_IP | perf::PERF_SAMPLE_TID | perf::PERF_SAMPLE_TIME | perf::PERF_SAMPLE_ADDR;
    let position = match first {
        _ if header.attrs.len() == 1 => return Some(first),
        _ if first.has(perf::PERF_SAMPLE_IDENTIFIER) => 0,
        _ if first.has(perf::PERF_SAMPLE_ID) => (first.sample_type & u64::from(before)).count_ones() as usize,
        _ => return Some(first),
    };
    header.attrs.get(*header.attr_of_id.get(&u64::from_le_bytes(*body.as_chunks().0.get(position)?))?)
}

/// The time in the trailer of any other record; 0 if it has none.
pub fn trailer_time(header: &Header, body: &[u8]) -> u64 {
    let from_end =
        |words: usize| body.as_rchunks().1.iter().nth_back(words).map(|word| u64::from_le_bytes(*word));
    let first = header.attrs.first().filter(|attr| attr.has_trailer());
    let by_id = first
        .filter(|attr| attr.has(perf::PERF_SAMPLE_IDENTIFIER))
        .and_then(|_| header.attrs.get(*header.attr_of_id.get(&from_end(0)?)?));
    let Some(attr) = by_id.or(first).filter(|attr| attr.has(perf::PERF_SAMPLE_TIME)) else { return 0 };
    let after = [
        perf::PERF_SAMPLE_ID,
        perf::PERF_SAMPLE_STREAM_ID,
        perf::PERF_SAMPLE_CPU,
        perf::PERF_SAMPLE_IDENTIFIER,
    ];
    from_end(after.into_iter().filter(|field| attr.has(*field)).count()).unwrap_or(0)
}

pub fn parse(attr: &Attr, body: &[u8]) -> Option<Sample> {
    let mut fields = Fields { attr, rest: body };
    fields.field(perf::PERF_SAMPLE_IDENTIFIER)?;
    let mut sample = Sample { ip: VirtAddr(fields.field(perf::PERF_SAMPLE_IP)?), ..Sample::default() };
    let ids = fields.field(perf::PERF_SAMPLE_TID)?;
    (sample.pid, sample.tid) = (ids as u32, (ids >> 32) as u32);
    sample.time_ns = fields.field(perf::PERF_SAMPLE_TIME)?;
    sample.addr = fields.field(perf::PERF_SAMPLE_ADDR)?;
    fields.field(perf::PERF_SAMPLE_ID)?;
    fields.field(perf::PERF_SAMPLE_STREAM_ID)?;
    sample.cpu = if attr.has(perf::PERF_SAMPLE_CPU) { fields.word()? as u16 } else { Event::UNKNOWN_CPU };
    sample.period = match fields.field(perf::PERF_SAMPLE_PERIOD)? {
        0 if !attr.is_frequency() => attr.period.max(1),
        period => period.max(1),
    };
    if attr.has(perf::PERF_SAMPLE_READ) {
        fields.skip_counters()?;
    }
    sample.callers = fields.callers()?;
    fields.skip_raw_and_branches()?;
    fields.skip_registers(perf::PERF_SAMPLE_REGS_USER, attr.user_registers)?;
    let stack_bytes = fields.field(perf::PERF_SAMPLE_STACK_USER)?;
    fields.skip(if stack_bytes == 0 { 0 } else { stack_bytes.checked_add(8)? }, 1)?;
    sample.latency = fields.field(perf::PERF_SAMPLE_WEIGHT | perf::PERF_SAMPLE_WEIGHT_STRUCT)? as u32;
    sample.data_src = fields.field(perf::PERF_SAMPLE_DATA_SRC)?;
    fields.field(perf::PERF_SAMPLE_TRANSACTION)?;
    fields.skip_registers(perf::PERF_SAMPLE_REGS_INTR, attr.interrupt_registers)?;
    sample.phys = fields.field(perf::PERF_SAMPLE_PHYS_ADDR)?;
    fields.field(perf::PERF_SAMPLE_CGROUP)?;
    sample.page_size = fields.field(perf::PERF_SAMPLE_DATA_PAGE_SIZE)?;
    sample.is_ip_exact = attr.kind == perf::PERF_TYPE_SOFTWARE || attr.precision() >= 2;
    Some(sample)
}
