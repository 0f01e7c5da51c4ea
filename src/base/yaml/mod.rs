//! Reads YAML and JSON as Kubernetes' Go programs do, and writes YAML that they read back
//! unchanged.

mod events;
mod field;
mod tree;
mod write;

pub(crate) use events::{decode, events};
pub(crate) use field::Field;
pub(crate) use tree::{Node, parse};
pub(crate) use write::{write, write_flow};
