//! The certificates of the control plane that are in no kubeconfig.

pub(super) mod gather;
pub(crate) mod kubeadm;
mod listed;

pub(crate) use listed::{NodeCertificate, Role};
pub(super) use listed::{is_overdue, merge};
