//! The apiserver's clients on this node, with the credentials that each has loaded (`held`) and
//! those that it would load after a restart (`disk`).

mod client;
pub(super) mod examine;
pub(super) mod files;
pub(super) mod guard;
mod health;
pub(super) mod kubelet;
mod loaded;

pub(crate) use client::{Client, Guard, Presence, Renewer};
#[cfg(test)]
pub(crate) use client::{Probed, Sidecar};
