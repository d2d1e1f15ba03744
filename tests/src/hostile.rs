//! A workload whose thread, file and symbol names hold everything that could escape from text.

use crate::build::{Scratch, probe};
use crate::process::{command, run};

pub const THREAD_NAMES: [&str; 2] = ["\x1b[2J<b>\"\n\u{202e}", "=1+1,'\u{9b}\\"];

/// Two processes that share a line falsely.
pub fn workload(scratch: &Scratch, milliseconds: &str) -> Vec<String> {
    let (program, ring) = (scratch.path("probe"), scratch.path("<img src=x>\x1b[31m"));
    let rename = "--redefine-sym=file_pair=@<script>\x1b]0;x\x07";
    run(&mut command(&["objcopy", "--strip-debug", rename, &probe(), &program])).succeeded();
    // The file's name ends with bytes that are not UTF-8.
    let script = r#"exec $0 named "$1$(printf '\377\376')" "$2" "$3" $4"#;
    ["sh", "-c", script, &program, &ring, THREAD_NAMES[0], THREAD_NAMES[1], milliseconds]
        .map(str::to_owned)
        .into()
}

#[track_caller]
pub fn assert_plain(text: &str) {
    assert!(
        !text.contains(|letter: char| (letter.is_control() && letter != '\n') || letter == '\u{202e}'),
        "{text:?}"
    );
}
