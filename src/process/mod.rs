//! A client as a process: finding it, its command line and mounts, and its own port.

pub(crate) mod answer;
pub(crate) mod command_line;
pub(crate) mod container;
pub(crate) mod health;
pub(crate) mod mounts;
pub(crate) mod signal;
pub(crate) mod socket;
pub(crate) mod table;

pub(crate) use table::Process;
