//! What is shown only on a terminal.

use std::{
    env,
    io::{self, IsTerminal, Write},
};

pub(crate) fn is_capable(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// One line on stderr that is overwritten, and erased at the end. Only a terminal gets it.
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
