//! One file for each loop. No loop waits for another, so a slow loop delays only itself.

pub(super) mod dns;
pub(super) mod events;
pub(super) mod health;
pub(super) mod polls;
pub(super) mod rounds;
pub(super) mod signals;
