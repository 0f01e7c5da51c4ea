//! Adds the sidecar to a pod's manifest, or takes it out. Nothing here does I/O.
//!
//! Injecting first takes out any sidecar that is there. Then `plan` works out a JSON patch from
//! the pod as it was, and the patch is applied. `record` is the annotation that lets `removal`
//! undo it.

mod container;
mod credentials;
mod documents;
mod error;
mod file;
mod json;
mod mounts;
mod options;
mod patch;
mod plan;
mod pod;
mod probe;
mod record;
mod removal;
mod target;
mod variables;

pub(crate) use documents::LIMIT;
pub(crate) use error::Error;
pub(crate) use file::{Injected, Manifest};
pub(crate) use mounts::Mounts;
pub(crate) use options::{Mode, Options};
pub(crate) use plan::Plan;
pub(crate) use variables::substitute;
