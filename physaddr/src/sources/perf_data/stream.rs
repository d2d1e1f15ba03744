//! The records of a perf.data, one by one, with compression undone.

use std::io::{self, BufRead, BufReader, Read};

use bytes::{Buf, BytesMut};
use zstd::stream::raw::{Decoder, Operation};

use crate::tasks::records::{HEADER_BYTES, Record};

const TRACING_DATA: u32 = 66;
const AUX_TRACE: u32 = 71;
const COMPRESSED: u32 = 81;
const COMPRESSED_ALIGNED: u32 = 83;
const ZSTD_BLOCK_HEADER_BYTES: usize = 3;

pub struct Stream {
    input: Box<dyn BufRead>,
    /// All compressed records form one zstd stream, and a record inside it can span two of them.
    decoder: Decoder<'static>,
    packed: BytesMut,
    unpacked: BytesMut,
    has_more_to_unpack: bool,
    is_inside_block: bool,
    /// Another file begins where this one ends.
    pub has_sequel: bool,
    current: Vec<u8>,
}

fn damaged() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

fn record_size(bytes: &[u8]) -> Option<usize> {
    Some(usize::from(bytes.get(6..HEADER_BYTES)?.get_u16_le()))
}

impl Stream {
    pub fn new(input: impl Read + 'static) -> io::Result<Self> {
        Ok(Self {
            input: Box::new(BufReader::with_capacity(1 << 16, input)),
            decoder: Decoder::new()?,
            packed: BytesMut::new(),
            unpacked: BytesMut::new(),
            has_more_to_unpack: false,
            is_inside_block: false,
            has_sequel: false,
            current: Vec::new(),
        })
    }

    /// `None` at a clean end.
    pub fn next(&mut self) -> io::Result<Option<Record<'_>>> {
        loop {
            if let Some(size) = record_size(&self.unpacked).filter(|size| *size <= self.unpacked.len()) {
                self.current.clear();
                self.current.extend_from_slice(&self.unpacked[..size]);
                self.unpacked.advance(size);
                break;
            } else if self.has_more_to_unpack {
                self.unpack()?;
            } else if self.input.fill_buf()?.is_empty() {
                return if self.owes_compressed_data() { Err(damaged()) } else { Ok(None) };
            } else if self.read_outer()? {
                break;
            }
        }
        Record::take(&mut self.current.as_slice()).map(Some).ok_or_else(damaged)
    }

    /// Whether the compressed data so far stops part-way through a block or a record.
    pub fn owes_compressed_data(&self) -> bool {
        self.is_inside_block || !self.unpacked.is_empty()
    }

    /// A step at a time, so that a compression bomb takes no more memory than any other input.
    fn unpack(&mut self) -> io::Result<()> {
        let mut plain = [0; 1 << 16];
        let status = self.decoder.run_on_buffers(&self.packed, &mut plain)?;
        self.packed.advance(status.bytes_read);
        self.unpacked.extend_from_slice(&plain[..status.bytes_written]);
        self.has_more_to_unpack = status.bytes_read + status.bytes_written > 0;
        if self.has_more_to_unpack {
            // perf never ends its frame, so after a whole block zstd asks for the next one's header.
            self.is_inside_block = !matches!(status.remaining, 0 | ZSTD_BLOCK_HEADER_BYTES);
        }
        Ok(())
    }

    /// Whether `current` now holds a record for the caller.
    fn read_outer(&mut self) -> io::Result<bool> {
        self.current.resize(HEADER_BYTES, 0);
        self.input.read_exact(&mut self.current)?;
        if self.current == super::MAGIC {
            (self.has_sequel, self.input) = (true, Box::new(io::empty()));
            return Ok(false);
        }
        self.current
            .resize(record_size(&self.current).filter(|size| *size >= HEADER_BYTES).ok_or_else(damaged)?, 0);
        self.input.read_exact(&mut self.current[HEADER_BYTES..])?;
        let Record { kind, mut body, .. } = Record::take(&mut self.current.as_slice()).ok_or_else(damaged)?;
        let following = match kind {
            TRACING_DATA => u64::from(body.try_get_u32_le()?),
            AUX_TRACE => body.try_get_u64_le()?,
            COMPRESSED | COMPRESSED_ALIGNED => {
                let length = if kind == COMPRESSED { body.len() } else { body.try_get_u64_le()? as usize };
                self.packed.extend_from_slice(body.get(..length).ok_or_else(damaged)?);
                self.has_more_to_unpack = true;
                0
            }
            _ => return Ok(true),
        };
        io::copy(&mut self.input.by_ref().take(following), &mut io::sink())?;
        Ok(false)
    }
}
