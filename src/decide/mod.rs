//! Decides whether to restart the target, which is the client that the sidecar guards. Nothing here
//! does I/O or reads a clock, so the simulation can drive the same code as the sidecar.

mod counts;
pub(crate) mod decider;
mod health_url;
mod limiter;
pub(crate) mod round;
#[cfg(test)]
mod simulation;
pub(crate) mod situation;
pub(crate) mod tracker;
pub(crate) mod verdict;
