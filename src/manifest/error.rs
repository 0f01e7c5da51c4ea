//! Why a manifest cannot be changed.

use std::fmt;

use crate::base::text;

/// One line that says what is wrong, and names the flag that would fix it if there is one.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Error(String);

impl Error {
    pub(crate) fn new(why: impl AsRef<str>) -> Self {
        Self(text::one_line(why.as_ref()))
    }

    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        Self::new(format!("{place}: {self}"))
    }
}

pub(super) fn refuse<T>(why: impl AsRef<str>) -> Result<T, Error> {
    Err(Error::new(why))
}

/// Collects refusals, so that one message can name every flag that is missing.
#[derive(Default)]
pub(super) struct Refusals(Vec<String>);

impl Refusals {
    pub(super) fn add(&mut self, why: &str) {
        self.0.push(why.into());
    }

    /// Returns the value of a success. For a failure, it stores the error and returns a default
    /// value.
    pub(super) fn collect<T: Default>(&mut self, result: Result<T, Error>) -> T {
        result.inspect_err(|error| self.add(&error.0)).unwrap_or_default()
    }

    pub(super) fn into_result(self) -> Result<(), Error> {
        if self.0.is_empty() { Ok(()) } else { refuse(self.0.join(". Also, ")) }
    }
}
