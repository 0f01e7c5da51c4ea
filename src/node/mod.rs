//! This node: its static pods, clients and certificates, and how to change them safely.

pub(crate) mod clients;
pub(crate) mod plan;
pub(crate) mod processes;
pub(crate) mod static_pods;
pub(crate) mod view;
