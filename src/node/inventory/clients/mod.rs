//! The apiserver's clients on this node, with what each holds and would load.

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
