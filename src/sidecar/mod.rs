//! The running sidecar. Its loops feed the decider and publish a snapshot, which the HTTP server
//! reads.

mod change_log;
mod flags;
mod loops;
pub(crate) mod server;
mod settings;
mod shared;
mod snapshot;
#[cfg(test)]
mod soak;
mod status;
mod supervisor;
mod watcher;

pub(crate) use flags::Flags;
pub(crate) use loops::polls::Remount;
pub(crate) use settings::{AskTarget, RestartBy, Settings, TargetProcess};
pub(crate) use snapshot::Snapshot;
pub(crate) use status::Status;
pub(crate) use supervisor::Sidecar;
