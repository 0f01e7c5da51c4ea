//! Utilities that all other modules use. Nothing here knows about Kubernetes components.

pub(crate) mod blocking;
pub(crate) mod file;
pub(crate) mod finding;
pub(crate) mod flags;
pub(crate) mod log;
pub(crate) mod path;
mod secret;
mod side_by_side;
pub(crate) mod terminal;
pub(crate) mod text;
pub(crate) mod yaml;

pub(crate) use secret::Secret;
pub(crate) use side_by_side::side_by_side;
