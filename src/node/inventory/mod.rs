//! Everything that `scan` and `renew` need to know about this node, as plain data.
//!
//! [`sources`] decides which files are the node's own, and [`credentials`] reads them into a [`Pki`].
//! [`clients`] and [`named_certificates`] find out what each program has loaded.

mod authorities;
mod certificate_flags;
pub(crate) mod certificate_row;
pub(crate) mod clients;
pub(crate) mod cluster;
mod credentials;
mod data;
pub(crate) mod etcd;
mod named_certificates;
mod own_files;
pub(crate) mod pki;
pub(crate) mod pods_with_kubeconfig;
mod predecessor;
pub(crate) mod problem;
pub(crate) mod sources;
mod subjects;
mod take;

pub(crate) use data::Inventory;
pub(crate) use take::{Request, Scope, take};
