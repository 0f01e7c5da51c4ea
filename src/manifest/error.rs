//! Why a manifest cannot be changed.

use std::fmt;

use crate::base::text;

/// One line that says what is wrong, and names the flag that would settle it if there is one.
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
