//! Adds the sidecar to a pod's manifest, or takes it out. Nothing here does I/O.
//!
//! Injecting first removes any sidecar that is already there. Then `plan` derives the sidecar from
//! the original pod, and `patch` adds it, along with the `record` that lets `removal` undo the
//! change. All of these work on parsed values. Finally, `edit` changes the file's text to match.

mod change;
mod container;
mod credentials;
mod documents;
mod edit;
mod error;
mod file;
pub(crate) mod flags;
mod hand_edit;
mod json;
mod mounts;
mod options;
mod patch;
mod plan;
mod pod;
mod ports;
mod probe;
mod record;
mod removal;
mod spans;
mod target;
mod variables;

pub(crate) use container::required_right;
pub(crate) use documents::LIMIT;
pub(crate) use error::Error;
pub(crate) use file::{Injected, Manifest};
pub(crate) use hand_edit::HandEdit;
pub(crate) use mounts::Mounts;
pub(crate) use options::{Mode, Options};
pub(crate) use plan::Plan;
