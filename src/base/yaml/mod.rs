//! YAML and JSON, read as Kubernetes' Go programs read them, and written so that they read it back.

mod events;
mod field;
mod tree;
mod write;

pub(crate) use events::{decode, events};
pub(crate) use field::Field;
pub(crate) use tree::{Node, parse};
pub(crate) use write::{write, write_flow};
