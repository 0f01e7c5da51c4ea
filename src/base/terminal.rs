//! Output that is shown only on a terminal.

use std::{
    env,
    io::{self, IsTerminal, Write},
};

/// Whether the stream is a terminal that understands escape sequences.
pub(crate) fn is_capable(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// A progress line on stderr. Each update overwrites it, and it is erased at the end. It is shown
/// only if stderr is a terminal.
pub(crate) struct Progress;

impl Progress {
    pub(crate) fn show(&self, line: &str) {
        if is_capable(&io::stderr()) {
            let _ = write!(io::stderr(), "\r\x1b[K{line}");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.show("");
    }
}
