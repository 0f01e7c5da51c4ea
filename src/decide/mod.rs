//! Whether to restart the target. Nothing here does I/O or reads a clock, so the simulation can
//! drive the same code as the sidecar.

pub(crate) mod decider;
#[cfg(test)]
mod simulation;
pub(crate) mod tracker;
pub(crate) mod verdict;
