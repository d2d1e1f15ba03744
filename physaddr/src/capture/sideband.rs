//! Reads the kernel's records of mappings, names, forks and exits, and of throttling.

use std::os::fd::AsRawFd;
use std::task::{Context, Poll};

use anyhow::Result;
use perf_event_open_sys::bindings as perf;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::io::unix::AsyncFd;

use super::events::{Events, buffer_for, describe_failure, open_on_each, software_attr};
use super::programs::Programs;
use super::unmaps::Unmaps;
use crate::sys::perf::{Event, RecordBuffer};
use crate::sys::{monotonic_ns, register};
use crate::tasks::records::Record;
use crate::tasks::spaces::{Spaces, TaskEvent};

/// Two instances fit in the memory that a user without CAP_IPC_LOCK may lock for each CPU.
const BUFFER_BYTES: usize = 256 << 10;
/// An mmap record with the longest path.
const MAX_RECORD_BYTES: usize = 4200;

#[derive(Default)]
pub struct Sideband {
    buffers: Vec<(u32, AsyncFd<RecordBuffer>)>,
    /// They add the data mappings to those buffers, and can be paused. The kernel gives them the code's again too.
    data_events: Vec<(u32, Event)>,
    pub is_inherited: bool,
    pub unmaps: Option<Unmaps>,
    polled_ns: u64,
    /// From when on the next poll is to doubt what is known.
    gap_ns: Option<u64>,
    /// Read, but newer than the read's start: another CPU may have an earlier record that we missed.
    held: Vec<TaskEvent>,
    throttled_since: FxHashMap<u32, u64>,
    pub throttled_ns: u64,
    pub throttled_cpus: FxHashSet<u32>,
    pub bytes: u64,
}

fn take_wakeup(source: &AsyncFd<impl AsRawFd>, context: &mut Context<'_>) -> bool {
    let Poll::Ready(Ok(mut guard)) = source.poll_read_ready(context) else { return false };
    guard.clear_ready();
    true
}

impl Sideband {
    pub fn open(cpus: &[u32], is_inherited: bool) -> Result<Self> {
        let mut attr = software_attr(perf::PERF_COUNT_SW_DUMMY);
        attr.set_mmap2(1);
        attr.set_sample_id_all(1);
        attr.sample_type = perf::PERF_SAMPLE_TIME.into();
        let mut data_attr = attr;
        data_attr.set_mmap_data(1);
        attr.set_mmap(1);
        attr.set_mmap_data(is_inherited.into());
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_task(1);
        attr.set_watermark(1);
        attr.wakeup_watermark = BUFFER_BYTES as u32 / 8;
        attr.set_disabled(is_inherited.into());
        let failure = |error| describe_failure("the event that follows mappings", &error);
        let mut sideband = Self { is_inherited, polled_ns: monotonic_ns(), ..Self::default() };
        for (cpu, event) in open_on_each(attr, cpus, is_inherited).map_err(failure)? {
            let buffer: RecordBuffer = buffer_for(event, BUFFER_BYTES)?;
            if !is_inherited {
                for (_, data) in open_on_each(data_attr, &[cpu], false).map_err(failure)? {
                    data.redirect_to(&buffer.event).and_then(|()| data.enable()).map_err(failure)?;
                    sideband.data_events.push((cpu, data));
                }
            }
            sideband.buffers.push((cpu, register(buffer)?));
        }
        Ok(sideband)
    }

    /// Whatever the old buffer still holds is dropped.
    pub fn reopen(&mut self, cpu: u32) -> Result<()> {
        self.buffers.retain(|(own, _)| *own != cpu);
        self.data_events.retain(|(own, _)| *own != cpu);
        let fresh = Self::open(&[cpu], false)?;
        self.buffers.extend(fresh.buffers);
        self.data_events.extend(fresh.data_events);
        Ok(())
    }

    /// Leaves only the records of code, names, forks and exits.
    pub(super) fn pause_data(&mut self) {
        self.unmaps.iter_mut().for_each(Unmaps::detach);
        // This fails only for a CPU that has gone offline.
        self.data_events.iter().for_each(|(_, event)| drop(event.disable()));
    }

    /// Samples go on finding their mappings, so a failure loses little.
    pub(super) fn resume_data(&mut self, programs: &mut Programs) {
        self.unmaps.iter_mut().for_each(|unmaps| drop(unmaps.attach(programs)));
        self.data_events.iter().for_each(|(_, event)| drop(event.enable()));
    }

    /// Changes were missed during a pause, and from `since_ns` on no sample says so.
    pub(super) fn note_gap(&mut self, since_ns: u64) {
        self.gap_ns = Some(since_ns);
    }

    /// A sampling event writes only throttling records, and needs a buffer for those.
    pub fn hear_throttling(&self, events: &Events) {
        for (cpu, event) in events.all() {
            if let Some((_, buffer)) = self.buffers.iter().find(|(own, _)| own == cpu) {
                // Without it the run is still right, and only this warning is lost.
                let _ = event.redirect_to(&buffer.get_ref().event);
            }
        }
    }

    /// Returns once some CPU's buffer has begun to fill.
    pub async fn woken(&self) {
        std::future::poll_fn(|context| {
            let mut is_woken = self.unmaps.as_ref().is_some_and(|unmaps| take_wakeup(&unmaps.ring, context));
            for (_, buffer) in &self.buffers {
                is_woken |= take_wakeup(buffer, context);
            }
            if is_woken { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// If records were lost, gives the time up to which none was.
    pub fn poll(&mut self, spaces: &mut Spaces) -> Option<u64> {
        let (now, mut whole_until_ns) = (monotonic_ns(), None);
        let previous_ns = std::mem::replace(&mut self.polled_ns, now);
        if let Some(unmaps) = &mut self.unmaps {
            self.bytes += unmaps.read(&mut self.held);
            whole_until_ns = unmaps.has_lost_any().then_some(previous_ns);
        }
        for (cpu, buffer) in &mut self.buffers {
            let records = buffer.get_mut().take();
            self.bytes += records.len() as u64;
            for record in Record::all(&records) {
                let [first, last] = [record.body.first_chunk(), record.body.last_chunk()]
                    .map(|word| word.copied().map_or(0, u64::from_le_bytes));
                match record.kind {
                    perf::PERF_RECORD_THROTTLE => drop(self.throttled_since.insert(*cpu, first)),
                    perf::PERF_RECORD_UNTHROTTLE => {
                        self.throttled_cpus.insert(*cpu);
                        self.throttled_ns +=
                            self.throttled_since.remove(cpu).map_or(0, |since| first.saturating_sub(since));
                    }
                    _ => self.held.extend(record.task_event(last)),
                }
            }
            // The kernel reports a loss only with the next record that fits, which may be long after.
            if records.len() > BUFFER_BYTES - MAX_RECORD_BYTES {
                let last_ns = records.last_chunk().copied().map_or(previous_ns, u64::from_le_bytes);
                whole_until_ns = Some(whole_until_ns.unwrap_or(now).min(last_ns));
            }
        }
        self.held.sort_by_key(|event| event.time_ns);
        let ready = self.held.partition_point(|event| event.time_ns <= now);
        self.held.drain(..ready).for_each(|event| spaces.apply(event));
        whole_until_ns.into_iter().chain(self.gap_ns.take()).min()
    }
}
