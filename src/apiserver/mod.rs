//! Puts questions to the apiserver with a client's credentials, and says what the answers mean.

pub(crate) mod events;
mod evidence;
mod kept;
pub(crate) mod plugin;
mod prober;
mod questions;
mod right;

pub(crate) use evidence::Evidence;
pub(crate) use prober::{Outcome, Prober, Settings};
pub(crate) use right::Right;
