//! YAML and JSON, read as Kubernetes' Go programs read them.

mod field;
mod tabs;
mod tree;

pub(crate) use field::Field;
pub(crate) use tree::{Node, parse};
