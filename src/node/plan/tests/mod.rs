//! Each test describes a node with the [`model`], and holds the plan against the steps it expects.

mod model;
mod properties;
mod tables;
