//! Reads the source around a report's hot lines. The target chooses the paths, so only what is plainly source, and
//! what the report's reader could read anyway, is let through.

use std::fs::OpenOptions;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::report::DiagnosisRow;
use crate::tasks::invoker::Invoker;
use crate::view::Excerpts;

const EXTENSIONS: [&str; 14] =
    ["c", "h", "cc", "cpp", "cxx", "hh", "hpp", "hxx", "inc", "rs", "go", "java", "f90", "zig"];
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_LINE_LETTERS: usize = 200;
const LINES_EACH_SIDE: u32 = 3;
/// For a file system that stalls.
const PATIENCE: Duration = Duration::from_secs(1);

fn read(path: &Path) -> Option<String> {
    let path = path.canonicalize().ok()?;
    if !EXTENSIONS.contains(&path.extension()?.to_str()?) {
        return None;
    }
    let reader = Invoker::behind_sudo().map_or(rustix::process::getuid().as_raw(), |invoker| invoker.uid);
    let allows = |part: &Path, bit: u32| {
        part.metadata().is_ok_and(|status| status.uid() == reader || status.mode() & bit != 0)
    };
    if !path.is_file()
        || !allows(&path, libc::S_IROTH)
        || !path.ancestors().skip(1).all(|folder| allows(folder, libc::S_IXOTH))
    {
        return None;
    }
    let file =
        OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&path).ok()?;
    // A folder on the way may have been swapped for a link since it was checked.
    let (opened, status) =
        (std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?, file.metadata().ok()?);
    if opened != path || !status.is_file() || (status.uid() != reader && status.mode() & libc::S_IROTH == 0) {
        return None;
    }
    let mut bytes: Vec<u8> = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn around(diagnoses: &[DiagnosisRow]) -> Excerpts {
    let frames = diagnoses.iter().flat_map(|row| &row.diagnosis.main.hotspot.code);
    let places: Vec<(Arc<str>, u32)> =
        frames.filter_map(|frame| frame.file.clone().zip(frame.source_line)).collect();
    let (sender, found) = mpsc::channel();
    let _ = std::thread::Builder::new().name("source".into()).spawn(move || {
        for (file, hot) in places {
            let text = read(Path::new(&*file)).unwrap_or_default();
            let near =
                (1u32..).zip(text.lines()).filter(|(number, _)| number.abs_diff(hot) <= LINES_EACH_SIDE);
            let lines: Vec<(u32, String)> =
                near.map(|(number, line)| (number, line.chars().take(MAX_LINE_LETTERS).collect())).collect();
            let _ = sender.send(((file, hot), lines));
        }
    });
    std::iter::from_fn(|| found.recv_timeout(PATIENCE).ok()).filter(|(_, lines)| !lines.is_empty()).collect()
}
