//! What a command prints for a person.

mod table;

use std::{
    env,
    io::{self, IsTerminal, Write},
};

pub(super) use table::{Cell, Colour, paragraph, table, time_left};

/// A reader that has gone, as `head` does, changes no exit code.
pub(super) fn print(report: &str) {
    let _ = io::stdout().write_all(report.as_bytes());
}

pub(super) fn wants_colour() -> bool {
    is_capable(&io::stdout()) && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

fn is_capable(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// One line on stderr that is overwritten, and erased at the end. Only a terminal gets it.
pub(super) struct Progress;

impl Progress {
    pub(super) fn show(&self, line: &str) {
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
