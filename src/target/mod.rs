//! The watched client: its process, its mounts and its own health.

pub(crate) mod health;
pub(crate) mod mounts;
pub(crate) mod process;

pub(crate) use process::Process;
