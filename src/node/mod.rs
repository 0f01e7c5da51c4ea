//! This node: its static pods, clients and certificates, and how to change them safely.

pub(crate) mod certificates;
pub(crate) mod clients;
mod folder;
mod host;
pub(crate) mod install;
pub(crate) mod installed;
pub(crate) mod interrupts;
mod kubelet_settings;
mod mounters;
pub(crate) mod plan;
mod processes;
pub(crate) mod programs;
pub(crate) mod progress;
pub(crate) mod renew;
pub(crate) mod report;
mod restart;
mod settings;
pub(crate) mod startable;
pub(crate) mod static_pods;
pub(crate) mod survey;
mod swap;
#[cfg(test)]
mod test_ca;
mod timer;
mod trial;
pub(crate) mod uninstall;
pub(crate) mod view;
