//! Messages between physaddr and a worker, with the file descriptors that they hold.

use std::cell::RefCell;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The kernel takes up to `SCM_MAX_FD`, 253, with one byte.
const DESCRIPTORS_PER_BYTE: usize = 128;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(DESCRIPTORS_PER_BYTE));

thread_local! {
    /// Those of the message in hand, whose bytes hold only their positions here.
    static DESCRIPTORS: RefCell<Vec<Descriptor>> = const { RefCell::new(Vec::new()) };
}

/// A file descriptor that can be part of a message.
#[derive(Clone, Debug, derive_more::From)]
#[from(OwnedFd)]
pub struct Descriptor(Arc<OwnedFd>);

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Serialize for Descriptor {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let position: usize = DESCRIPTORS.with_borrow(Vec::len);
        DESCRIPTORS.with_borrow_mut(|all| all.push(self.clone()));
        position.serialize(out)
    }
}

impl<'de> Deserialize<'de> for Descriptor {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let position = usize::deserialize(input)?;
        DESCRIPTORS
            .with_borrow(|all| all.get(position).cloned())
            .ok_or_else(|| D::Error::custom("too many open files"))
    }
}

/// Writes the number of bytes and of descriptors, the descriptors, and the bytes.
pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let packed = postcard::to_stdvec(message);
    let descriptors: Vec<Descriptor> = DESCRIPTORS.take();
    let bytes: Vec<u8> = packed.map_err(io::Error::other)?;
    socket.write_all(
        [bytes.len(), descriptors.len()].map(|count| (count as u32).to_ne_bytes()).as_flattened(),
    )?;
    for part in descriptors.chunks(DESCRIPTORS_PER_BYTE) {
        let borrowed: Vec<BorrowedFd<'_>> = part.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&borrowed));
        rustix::io::retry_on_intr(|| {
            sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())
        })?;
    }
    socket.write_all(&bytes)
}

pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<T> {
    let mut header = [[0; 4]; 2];
    socket.read_exact(header.as_flattened_mut())?;
    let [length, count] = header.map(|number| u32::from_ne_bytes(number) as usize);
    let mut descriptors: Vec<Descriptor> = Vec::new();
    for _ in 0..count.div_ceil(DESCRIPTORS_PER_BYTE) {
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        rustix::io::retry_on_intr(|| {
            recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                descriptors.extend(received.map(Descriptor::from));
            }
        }
    }
    let mut bytes = vec![0; length];
    socket.read_exact(&mut bytes)?;
    DESCRIPTORS.set(descriptors);
    let message = postcard::from_bytes(&bytes);
    DESCRIPTORS.take();
    message.map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_descriptors_than_the_kernel_takes_at_once_arrive_in_order() {
        let files =
            ["/", "/proc"].map(|path| Descriptor::from(OwnedFd::from(std::fs::File::open(path).unwrap())));
        let sent: Vec<Descriptor> =
            (0..300).map(|index| files[usize::from(index % 7 == 0)].clone()).collect();
        let (near, far) = UnixStream::pair().unwrap();
        send(&near, &("text", &sent)).unwrap();
        let (text, received): (String, Vec<Descriptor>) = receive(&far).unwrap();
        let devices = |all: &[Descriptor]| {
            all.iter().map(|file| rustix::fs::fstat(file).unwrap().st_dev).collect::<Vec<_>>()
        };
        assert_eq!((text.as_str(), devices(&received)), ("text", devices(&sent)));
    }
}
