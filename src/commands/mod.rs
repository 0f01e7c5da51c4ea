//! Each command: arguments in, a report and an exit code out.

pub(crate) mod check;
mod client;
pub(crate) mod endpoints;
mod fatal;
pub(crate) mod inject;
pub(crate) mod install;
mod node_flags;
mod output;
pub(crate) mod renew;
pub(crate) mod scan;
pub(crate) mod sidecar;
pub(crate) mod signals;
pub(crate) mod status;

pub(crate) use fatal::Fatal;
