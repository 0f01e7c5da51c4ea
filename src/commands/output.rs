//! What a command prints for a person.

use std::{
    env,
    io::{self, IsTerminal, Write},
};

/// A reader that has gone, as `head` does, changes no exit code.
pub(super) fn print(report: &str) {
    let _ = io::stdout().write_all(report.as_bytes());
}

pub(super) fn wants_colour() -> bool {
    io::stdout().is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|name| name != "dumb")
}
