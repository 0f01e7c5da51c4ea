//! Inspects a client's process: finds it, reads its command line and mounts, queries its port, and
//! signals it.

pub(crate) mod answer;
pub(crate) mod command_line;
pub(crate) mod container;
pub(crate) mod health;
pub(crate) mod mounts;
pub(crate) mod signal;
pub(crate) mod socket;
pub(crate) mod table;

pub(crate) use table::Process;
