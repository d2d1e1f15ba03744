//! Says what physaddr is doing while there is nothing else to see.

use std::io::{IsTerminal, Write};

/// One line on stderr, if that is a terminal. It is wiped when dropped.
pub struct Progress {
    pub is_shown: bool,
}

impl Progress {
    pub fn on_stderr() -> Self {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self { is_shown: std::io::stderr().is_terminal() && !is_dumb }
    }

    pub fn show(&self, text: &str) {
        if self.is_shown {
            // The cursor goes back to the start, so that the command's own output overwrites the line.
            let _ = write!(std::io::stderr(), "\r\x1b[K{text}\r");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.show("");
    }
}
