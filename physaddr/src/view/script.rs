//! `physaddr script`: one line of JSON for each event that has samples.

use std::io::{self, Write};

use physaddr_common::data_src::DataSrc;
use physaddr_common::skip::Skip;
use serde::Serialize;

use crate::model::address::{PageSize, PhysAddr, VirtAddr};
use crate::model::chunk::op_name;
use crate::model::event::{Address, Event, Sample};
use crate::model::facts::Run;
use crate::model::tables::Tables;

#[derive(Serialize)]
struct Line<'a> {
    time_ns: u64,
    window_ns: u64,
    cpu: Option<u16>,
    pid: u32,
    tid: u32,
    comm: &'a str,
    ip: Option<VirtAddr>,
    virt: Option<VirtAddr>,
    phys: Option<PhysAddr>,
    page_size: Option<PageSize>,
    node: Option<u16>,
    op: Option<&'static str>,
    size: Option<u8>,
    samples: u32,
    weight: u64,
    skipped: Option<&'static str>,
    #[serde(flatten)]
    hardware: Option<Hardware>,
}

#[derive(Serialize)]
struct Hardware {
    data_src: String,
    level: &'static str,
    hitm: bool,
    latency_total_cycles: u64,
}

pub fn write(
    out: &mut dyn Write,
    run: &Run,
    tables: &Tables,
    event: &Event,
    sample: &Sample,
) -> io::Result<()> {
    let thread = &tables.threads[event.thread];
    let (virt, phys, page_size) = match sample.address {
        Address::Known(access) => (Some(access.virt), access.phys, access.page_size),
        Address::Successor(..) => (None, None, None),
        Address::Missing { page_size, .. } => (None, None, page_size),
    };
    let (size, op) = sample.address.size_and_op();
    let level = sample.evidence.level().unwrap_or_default();
    let hardware = (level.data_src != 0).then(|| Hardware {
        data_src: format!("{:#x}", level.data_src),
        level: DataSrc(level.data_src).level().name(),
        hitm: DataSrc(level.data_src).hitm(),
        latency_total_cycles: level.latency,
    });
    let line = Line {
        time_ns: event.time_ns,
        window_ns: if run.aggregated { run.window_ns } else { 0 },
        cpu: (event.cpu != Event::UNKNOWN_CPU).then_some(event.cpu),
        pid: tables.processes[thread.process].pid,
        tid: thread.tid,
        comm: &thread.comm,
        ip: (virt.is_some() || event.ip.0 != 0).then_some(event.ip),
        virt,
        phys,
        page_size,
        node: phys.and_then(|phys| run.machine.node_of(phys)),
        op: op_name(op),
        size: (size != 0).then_some(size),
        samples: sample.samples,
        weight: sample.weight,
        skipped: sample.address.skip().map(Skip::name),
        hardware,
    };
    super::json::write(out, &line)
}
