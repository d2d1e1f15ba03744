//! perf events and their record buffers.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::checked;
use super::memory::SharedWords;

#[derive(Clone, Copy, Debug)]
pub enum Scope {
    Cpu(u32),
    ThisThread,
    ThisThreadOn(u32),
    Task(u32),
}

pub struct Event(File);

impl Event {
    pub fn open(mut attr: perf_event_attr, scope: Scope, leader: Option<&Event>) -> io::Result<Self> {
        let (pid, cpu) = match scope {
            Scope::Cpu(cpu) => (-1, cpu as i32),
            Scope::ThisThread => (0, -1),
            Scope::Task(id) => (id as i32, -1),
            Scope::ThisThreadOn(cpu) => (0, cpu as i32),
        };
        attr.size = size_of::<perf_event_attr>() as u32;
        let group = leader.map_or(-1, |leader| leader.0.as_raw_fd());
        // SAFETY: `attr` is as long as it says.
        let fd =
            checked(unsafe { perf_event_open(&mut attr, pid, cpu, group, PERF_FLAG_FD_CLOEXEC.into()) })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { File::from_raw_fd(fd) }))
    }

    pub fn attach(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: the request takes a descriptor by value.
        checked(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program.as_raw_fd() as u32) }).map(drop)
    }

    /// Sends this event's records to another's buffer, on the same CPU.
    pub fn redirect_to(&self, other: &Self) -> io::Result<()> {
        // SAFETY: the request takes a descriptor by value.
        checked(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), other.0.as_raw_fd()) }).map(drop)
    }

    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: the request takes flags by value.
        checked(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: the request takes flags by value.
        checked(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// The event's own count, with that of the children that inherited it.
    pub fn count(&self) -> io::Result<u64> {
        let mut count = [0; 8];
        (&self.0).read_exact(&mut count)?;
        Ok(u64::from_ne_bytes(count))
    }
}

impl From<Event> for OwnedFd {
    fn from(event: Event) -> Self {
        event.0.into()
    }
}

/// An event with the buffer in which the kernel writes its records.
pub struct RecordBuffer {
    pub event: Event,
    memory: SharedWords,
    data_start: usize,
    data_bytes: usize,
}

impl AsRawFd for RecordBuffer {
    fn as_raw_fd(&self) -> RawFd {
        self.event.0.as_raw_fd()
    }
}

impl RecordBuffer {
    const HEAD: usize = 1024;
    const TAIL: usize = 1032;

    /// `bytes` is a power of two.
    pub fn new(event: Event, bytes: usize) -> io::Result<Self> {
        let data_start = rustix::param::page_size();
        let data_bytes = bytes.max(data_start);
        let memory = SharedWords::of(event.0.as_fd(), data_start + data_bytes)?;
        Ok(Self { event, memory, data_start, data_bytes })
    }

    /// Takes every whole record that is waiting.
    pub fn take(&mut self) -> Vec<u8> {
        let [head, tail]: [u64; 2] = self.memory.read(Self::HEAD);
        let mut records = vec![0; (head.wrapping_sub(tail) as usize).min(self.data_bytes)];
        let from = tail as usize % self.data_bytes;
        let until_wrap = records.len().min(self.data_bytes - from);
        let (before_wrap, after_wrap) = records.split_at_mut(until_wrap);
        self.memory.read_into(self.data_start + from, before_wrap);
        self.memory.read_into(self.data_start, after_wrap);
        self.memory.write(Self::TAIL, &head);
        records
    }
}
