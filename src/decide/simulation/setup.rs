//! What stays the same through one history: the sidecar's flags, and how the pod is built.

use std::time::Duration;

use fastrand::Rng;

use crate::decide::verdict::{Condition, Policy};

/// What the shipped manifests set. All times in the simulation are whole seconds.
pub(super) const COOLDOWN: u32 = 900;

#[derive(Clone, Debug)]
pub(super) struct Setup {
    pub(super) restart_on: &'static [Condition],
    pub(super) cooldown: u32,
    pub(super) by_signal: bool,
    pub(super) health_url: HealthUrl,
    pub(super) can_be_asked: bool,
    /// The sidecar shares the target's process namespace.
    pub(super) can_be_seen: bool,
    pub(super) single_file_mount: bool,
    /// A wrapper writes the kubeconfig at each start, and then becomes the target.
    pub(super) wrapper: bool,
    /// The target loads another kubeconfig than the sidecar reads, and that one never changes.
    pub(super) other_file: bool,
    pub(super) token_file: bool,
    pub(super) longest_back_off: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum HealthUrl {
    None,
    Right,
    WrongPort,
    WrongRoute,
}

impl Setup {
    pub(super) fn random(rng: &mut Rng) -> Self {
        use Condition::{Broken, Curable, Renewed, Unavailable};
        use HealthUrl::{None, Right, WrongPort, WrongRoute};
        let lists: [&[_]; 6] = [
            &[Broken],
            &[Broken, Renewed],
            &[Broken, Renewed],
            &[Curable],
            &[Renewed],
            &[Broken, Unavailable],
        ];
        let restart_on = rng.choice(lists).unwrap();
        let health_url = rng.choice([None, Right, Right, Right, WrongPort, WrongRoute]).unwrap();
        let mut one_in = |n: u8| rng.u8(..n) == 0;
        let can_be_seen = !one_in(8);
        Self {
            restart_on,
            cooldown: if one_in(2) { COOLDOWN } else { 0 },
            by_signal: one_in(3) && can_be_seen,
            health_url,
            can_be_asked: one_in(2),
            can_be_seen,
            single_file_mount: one_in(2),
            wrapper: one_in(8),
            other_file: one_in(16),
            token_file: one_in(4),
            longest_back_off: 300,
        }
    }

    pub(super) fn policy(&self) -> Policy {
        Policy { restart_on: self.restart_on.into(), threshold: 3, cooldown: clock(self.cooldown) }
    }
}

pub(super) fn clock(seconds: u32) -> Duration {
    Duration::from_secs(seconds.into())
}
