//! A checksum stops accidents, so most inputs are the contents of frames, and are packed here.

use physaddr::sources::recording::{
    COUNT_BYTES, MAGIC, Reader, VERSION, chunk_json, pack_counts, pack_frame, run_json,
};

use super::{DIVIDER, check_file, parts};

const RELEASED: [&[u8]; 3] = [
    include_bytes!("../../fixtures/v2-x86_64.physaddr"),
    include_bytes!("../../fixtures/v1-x86_64.physaddr"),
    include_bytes!("../../fixtures/v1-arm64.physaddr"),
];

/// The view's number, and then a whole file, or the run's JSON followed by each chunk's JSON and counts.
pub fn seeds() -> Vec<Vec<u8>> {
    let unpacked = |file: &&[u8]| {
        let reader = Reader::new(&file[MAGIC.len()..]).unwrap();
        let mut parts = vec![run_json(&reader.run).unwrap()];
        parts.extend(
            reader.take(5).flat_map(|chunk| [chunk_json(&chunk).unwrap(), pack_counts(&chunk.events)]),
        );
        parts.join(DIVIDER)
    };
    RELEASED.iter().map(unpacked).chain([RELEASED[0].to_vec()]).map(|seed| [vec![0], seed].concat()).collect()
}

pub fn check(input: &[u8]) {
    let Some((&choice, input)) = input.split_first() else { return };
    if input.starts_with(MAGIC) {
        return check_file(input, choice);
    }
    let parts = parts(input);
    let mut file =
        [MAGIC.to_vec(), VERSION.to_le_bytes().to_vec(), pack_frame(parts[0], &[]).unwrap()].concat();
    for [json, counts] in parts[1..].as_chunks().0 {
        file.extend(pack_frame(json, &counts[..counts.len() / COUNT_BYTES * COUNT_BYTES]).unwrap());
    }
    check_file(&file, choice);
}
