//! This node: its static pods, clients and certificates, and how to change them safely.

pub(crate) mod clients;
mod folder;
pub(crate) mod install;
pub(crate) mod interrupts;
pub(crate) mod plan;
pub(crate) mod processes;
pub(crate) mod progress;
mod restart;
pub(crate) mod startable;
pub(crate) mod static_pods;
mod swap;
pub(crate) mod uninstall;
pub(crate) mod view;
