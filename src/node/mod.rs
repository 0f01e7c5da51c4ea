//! This node: what is on it, what has to change, and how to change it safely.
//!
//! `scan` and `renew` share one path. They take an [`inventory`] of the [`host`], and make a [`plan`]
//! from it. `scan` prints the plan's steps, and `renew` has [`apply`] carry them out.

pub(crate) mod apply;
pub(crate) mod host;
pub(crate) mod install;
pub(crate) mod inventory;
pub(crate) mod plan;
#[cfg(test)]
mod test_ca;
