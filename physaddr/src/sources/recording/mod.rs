//! The recording format. `docs/recording-format.md` describes it.

mod convert;
mod counts;
mod data_name;
mod wire;

use std::io::{self, Read, Write};

use anyhow::{Context, Result, anyhow, bail};
use bytes::Buf;

use self::convert::Wire;
pub use self::counts::{COUNT_BYTES, pack_counts};
use self::counts::{VERSION_1_COUNT_BYTES, get_count};
use crate::model::chunk::{Chunk, Warning};
use crate::model::event::Event;
use crate::model::facts::Run;

pub const MAGIC: &[u8; 8] = b"PHYSADDR";
pub const VERSION: u32 = 3;
const MAX_FRAME_BYTES: u64 = 256 << 20;

pub struct Writer<W: Write>(W);

impl<W: Write> Writer<W> {
    pub fn new(mut out: W, run: &Run) -> io::Result<Self> {
        out.write_all(&[MAGIC.as_slice(), &VERSION.to_le_bytes()].concat())?;
        let mut writer = Self(out);
        writer.frame(&run_json(run)?, &[])?;
        Ok(writer)
    }

    /// The chunk is with the operating system on return, so it outlives a killed recorder.
    pub fn add(&mut self, chunk: &Chunk) -> io::Result<()> {
        self.frame(&chunk_json(chunk)?, &chunk.events)
    }

    fn frame(&mut self, json: &[u8], events: &[Event]) -> io::Result<()> {
        self.0.write_all(&pack_frame(json, &pack_counts(events))?)?;
        self.0.flush()
    }
}

pub fn run_json(run: &Run) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(&wire::Run::of(run))
}

pub fn chunk_json(chunk: &Chunk) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(&wire::Chunk::of(chunk))
}

pub fn pack_frame(json: &[u8], counts: &[u8]) -> io::Result<Vec<u8>> {
    let packed = zstd::bulk::compress(&[&(json.len() as u32).to_le_bytes(), json, counts].concat(), 1)?;
    let length = (packed.len() as u32).to_le_bytes();
    Ok([&length, &checksum(&length, &packed).to_le_bytes(), packed.as_slice()].concat())
}

fn checksum(length: &[u8], packed: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(length);
    hasher.update(packed);
    hasher.finalize()
}

#[derive(Debug, thiserror::Error)]
enum Damage {
    #[error("ends early, as when the recorder is killed or the disk fills")]
    Cut,
    #[error("is damaged")]
    Corrupt,
    #[error("cannot be read further ({0})")]
    Unreadable(#[from] io::Error),
}

pub struct Reader<R: Read> {
    input: R,
    pub run: Run,
    end_ns: u64,
    is_done: bool,
}

impl<R: Read> Reader<R> {
    /// `input` starts just after the magic.
    pub fn new(mut input: R) -> Result<Self> {
        let mut version = [0; 4];
        input.read_exact(&mut version).context("the recording ends within its header; record it again")?;
        let format_version = u32::from_le_bytes(version);
        match format_version {
            1..=VERSION => {}
            0 => bail!("the recording's header is damaged; copy or record it again"),
            newer => bail!(
                "the recording has format version {newer} and this physaddr reads up to {VERSION}; install a newer physaddr"
            ),
        }
        let run = read_frame(&mut input)
            .and_then(|plain| split_frame::<wire::Run>(&plain, COUNT_BYTES).map(|(run, _)| run.into_model()));
        let run = run.map_err(|damage| {
            anyhow!("the recording {damage}, within its header; copy or record it again")
        })?;
        Ok(Self { input, run: Run { format_version, ..run }, end_ns: 0, is_done: false })
    }

    fn read_chunk(&mut self) -> Result<Chunk, Damage> {
        let count_bytes = if self.run.format_version == 1 { VERSION_1_COUNT_BYTES } else { COUNT_BYTES };
        let plain = read_frame(&mut self.input)?;
        let (chunk, counts) = split_frame::<wire::Chunk>(&plain, count_bytes)?;
        let events = counts.chunks_exact(count_bytes).map(|count| get_count(count, self.run.source));
        let mut chunk = Chunk { events: events.collect(), ..chunk.into_model() };
        if chunk.is_last && self.input.read_exact(&mut [0]).is_ok() {
            chunk.warnings.push(Warning::trailing_data());
        }
        Ok(chunk)
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Chunk;

    /// Damage ends the stream with a chunk that holds only a warning.
    fn next(&mut self) -> Option<Chunk> {
        if self.is_done {
            return None;
        }
        let chunk = self.read_chunk().unwrap_or_else(|damage| {
            let message =
                format!("the recording {damage}; this is its first {:.1} s", self.end_ns as f64 / 1e9);
            let warnings = vec![Warning::new("recording-incomplete", message)];
            Chunk { warnings, is_last: true, ..Chunk::default() }
        });
        (self.end_ns, self.is_done) = (chunk.end_ns, chunk.is_last);
        Some(chunk)
    }
}

/// Buffers grow with the bytes that are really there, never by what a length claims.
fn read_frame(input: &mut impl Read) -> Result<Vec<u8>, Damage> {
    let mut take = |length: u64| {
        let mut bytes = Vec::new();
        input.by_ref().take(length).read_to_end(&mut bytes)?;
        if bytes.len() as u64 == length { Ok(bytes) } else { Err(Damage::Cut) }
    };
    let header = take(8)?;
    let (length, mut expected) = header.split_at(4);
    let packed_bytes = u64::from({ length }.get_u32_le());
    if packed_bytes > MAX_FRAME_BYTES {
        return Err(Damage::Corrupt);
    }
    let packed = take(packed_bytes)?;
    let mut plain = Vec::new();
    let is_whole = checksum(length, &packed) == expected.get_u32_le()
        && (zstd::Decoder::with_buffer(packed.as_slice())?.take(MAX_FRAME_BYTES).read_to_end(&mut plain))
            .is_ok_and(|bytes| (bytes as u64) < MAX_FRAME_BYTES);
    if is_whole { Ok(plain) } else { Err(Damage::Corrupt) }
}

fn split_frame<T: serde::de::DeserializeOwned>(
    mut plain: &[u8],
    count_bytes: usize,
) -> Result<(T, &[u8]), Damage> {
    let length = plain.try_get_u32_le().map_err(|_| Damage::Corrupt)?;
    let (json, counts) = plain.split_at_checked(length as usize).ok_or(Damage::Corrupt)?;
    let parsed = serde_json::from_slice(json).ok().filter(|_| counts.len() % count_bytes == 0);
    Ok((parsed.ok_or(Damage::Corrupt)?, counts))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recorded_counts_are_written_back_byte_for_byte() {
        let corpus = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/corpus");
        let mut compared: usize = 0;
        for name in ["demo/confirmed", "locks/sleepers", "locks/go", "locks/cpp-O0"] {
            let file = std::fs::read(corpus.join(name).with_extension("physaddr")).unwrap();
            let mut reader = Reader::new(&file[MAGIC.len()..]).unwrap();
            while let Ok(plain) = read_frame(&mut reader.input) {
                let (_, counts) = split_frame::<wire::Chunk>(&plain, COUNT_BYTES).unwrap();
                for count in counts.chunks(COUNT_BYTES) {
                    assert_eq!(pack_counts(&[get_count(count, reader.run.source)]), count);
                    compared += 1;
                }
            }
        }
        assert!(compared > 1000);
    }
}
