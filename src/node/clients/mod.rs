//! The apiserver's clients on this node, with what each holds and would load.

mod client;
pub(super) mod examine;
pub(super) mod files;
pub(super) mod guard;
mod health;
mod holdings;
mod kubelet;

pub(crate) use client::{Client, Guard, Presence, Renewer};
#[cfg(test)]
pub(super) use client::{Probed, Sidecar};
