//! This node: its static pods, clients and certificates, and how to change them safely.

pub(crate) mod static_pods;
