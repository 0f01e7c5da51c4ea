//! YAML and JSON, read as Kubernetes' Go programs read them, and written so that they read it back.

mod field;
mod tabs;
mod tree;
mod value;
mod write;

pub(crate) use field::Field;
pub(crate) use tree::{Node, decode, parse};
pub(crate) use value::to_json;
pub(crate) use write::write;
