//! Prints the commands' reports.

mod table;

use std::{
    env,
    io::{self, Write},
};

use crate::base::terminal::is_capable;
pub(super) use table::{Cell, Colour, paragraph, table, time_left, wide_table};

/// Prints to stdout. Write errors are ignored, so that a closed pipe, as with `head`, does not
/// change the exit code.
pub(super) fn print(report: &str) {
    let _ = io::stdout().write_all(report.as_bytes());
}

pub(super) fn wants_colour() -> bool {
    is_capable(&io::stdout()) && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
