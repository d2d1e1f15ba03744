//! Records the corpus again: `record-corpus [PART OF A NAME…]`.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;

use physaddr_tests::build::{Scratch, build_elsewhere, project};
use physaddr_tests::corpus::{self, Entry};
use physaddr_tests::process::{Background, command, physaddr, run};

/// Gives the recording's size.
fn record(entry: &Entry) -> u64 {
    let scratch = Scratch::default();
    let (fresh, kept) = (scratch.path("recording"), corpus::recording(&entry.name));
    let words: Vec<String> = (entry.prepare)(&scratch);
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let mut record = physaddr(&format!("record -o {fresh} {}", entry.flags), &[]);
    if entry.flags.ends_with("-p") {
        let target = Background::until(&mut command(&words), "");
        run(record.arg(target.pid().to_string())).succeeded();
    } else {
        run(record.arg("--").args(words).current_dir(scratch.path(""))).succeeded();
    }
    let folder = Path::new(&kept).parent().unwrap();
    std::fs::create_dir_all(folder).unwrap();
    let bytes = std::fs::copy(&fresh, &kept).unwrap();
    // physaddr wrote it for root alone.
    let owner = project("tests").metadata().unwrap();
    std::fs::set_permissions(&kept, std::fs::Permissions::from_mode(0o644)).unwrap();
    for path in [folder, Path::new(&kept)] {
        chown(path, Some(owner.uid()), Some(owner.gid())).unwrap();
    }
    bytes
}

fn main() {
    let filters: Vec<String> = std::env::args().skip(1).collect();
    let mut entries: Vec<Entry> = corpus::entries();
    entries.retain(|entry| filters.is_empty() || filters.iter().any(|part| entry.name.contains(part)));
    if entries.is_empty() {
        eprintln!("no recording matches; tests/corpus/expected.txt has their names");
        std::process::exit(2);
    }
    // A recording has the paths of its program and its sources, which must not tell where the project was.
    let stage = Scratch::default();
    for folder in ["tests", "demo"] {
        symlink(project(folder), stage.path(folder)).unwrap();
    }
    build_elsewhere(stage.path("").into());
    for entry in &entries {
        println!("{:>4} kB  {}", record(entry) / 1000, entry.name);
    }
    println!("Now run `cargo xtask test corpus::`.");
}
