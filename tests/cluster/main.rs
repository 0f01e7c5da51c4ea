//! The static binary against the real programs. Run these with `scripts/cluster-tests`.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../lab/mod.rs"]
mod lab;
#[path = "../support/mod.rs"]
mod support;

mod added_by_hand;
mod answers;
mod check;
mod cures;
mod dns;
mod endpoints;
mod faults;
mod inject;
mod install;
mod kubelet;
mod manifests;
mod older;
mod parity;
mod playbooks;
mod prometheus;
mod release;
mod renew;
mod scan;
mod scheduler;
mod signal;
mod status;
