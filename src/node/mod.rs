//! This node: its static pods, clients and certificates, and how to change them safely.

pub(crate) mod clients;
mod folder;
pub(crate) mod install;
pub(crate) mod installed;
pub(crate) mod interrupts;
mod kubelet_settings;
pub(crate) mod plan;
pub(crate) mod processes;
pub(crate) mod progress;
pub(crate) mod report;
mod restart;
pub(crate) mod startable;
pub(crate) mod static_pods;
mod swap;
mod trial;
pub(crate) mod uninstall;
pub(crate) mod view;
