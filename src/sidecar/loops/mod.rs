//! One file for each loop. None waits for another, so one that is slow delays no other.

pub(super) mod dns;
pub(super) mod events;
pub(super) mod health;
pub(super) mod looks;
pub(super) mod rounds;
pub(super) mod signals;
