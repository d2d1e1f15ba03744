//! Opens an HTML report in a real browser.

use crate::build::Scratch;
use crate::process::shell;

/// The page as Chromium has it once loaded.
pub fn in_chromium(scratch: &Scratch, page: &str) -> String {
    let quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync";
    // Chromium will not start as root with its sandbox.
    let sandbox = if rustix::process::geteuid().is_root() { "--no-sandbox" } else { "" };
    shell(&format!(
        "timeout 120 chromium --headless {sandbox} {quiet} --user-data-dir={} --dump-dom file://{page}",
        scratch.path("chromium")
    ))
    .succeeded()
    .stdout
}
