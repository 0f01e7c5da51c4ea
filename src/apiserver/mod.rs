//! Puts questions to the apiserver with a client's credentials, and says what the answers mean.

mod client;
pub(crate) mod cluster_info;
pub(crate) mod events;
mod evidence;
mod expiry;
mod explain;
mod file_faults;
mod flags;
mod kept;
pub(crate) mod plugin;
mod prober;
mod questions;
pub(crate) mod renewal;
mod right;

pub(crate) use client::{Client, Selector, escaped};
pub(crate) use evidence::{CertificateSummaries, CertificateSummary, Evidence};
pub(crate) use expiry::{Expiring, Expiry};
pub(crate) use flags::{ClientFlags, ProbeFlags};
pub(crate) use prober::{Outcome, Prober, Settings};
pub(crate) use right::Right;
