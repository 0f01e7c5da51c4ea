//! What stays the same through one history: the sidecar's flags, and how the pod is built.
//! All times in the simulation are whole seconds.

use std::time::Duration;

use fastrand::Rng;

use crate::decide::verdict::{Condition, Policy};

pub(super) const YEAR: u32 = 365 * 86_400;

#[derive(Clone, Debug)]
pub(super) struct Setup {
    pub(super) restart_on: &'static [Condition],
    pub(super) cooldown: u32,
    pub(super) by_signal: bool,
    pub(super) health_url: HealthUrl,
    pub(super) view: View,
    /// The target's port authorizes with its kubeconfig. Otherwise it always answers 403.
    pub(super) can_be_asked: bool,
    pub(super) single_file_mount: bool,
    /// A wrapper writes the kubeconfig at each start, and then becomes the target.
    pub(super) wrapper: bool,
    /// The target loads another kubeconfig than the sidecar reads, and that one never changes.
    pub(super) other_file: bool,
    pub(super) token_file: bool,
    /// If false, something other than its kubeconfig keeps the target from starting a second time.
    pub(super) starts_again: bool,
    /// The validity period of the cluster's certificates.
    pub(super) life: u32,
    /// Some certificates last only minutes, whatever the validity period of the others.
    pub(super) lives_vary: bool,
}

/// What the sidecar sees of the target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum View {
    Process,
    Socket,
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum HealthUrl {
    None,
    Right,
    WrongPort,
    WrongRoute,
}

impl Setup {
    /// The sidecar's default flags, in a random pod that shares its processes.
    pub(super) fn random(rng: &mut Rng) -> Self {
        use HealthUrl::{None, Right, WrongPort, WrongRoute};
        let health_url = rng.choice([None, None, Right, Right, WrongPort, WrongRoute]).unwrap();
        let life = rng.choice([240, 900, YEAR, YEAR, YEAR]).unwrap();
        let mut one_in = |n: u8| rng.u8(..n) == 0;
        Self {
            restart_on: &[Condition::Broken],
            cooldown: 900,
            by_signal: false,
            health_url,
            view: View::Process,
            can_be_asked: one_in(2),
            single_file_mount: one_in(2),
            wrapper: one_in(8),
            other_file: one_in(16),
            token_file: one_in(4),
            starts_again: !one_in(4),
            life,
            lives_vary: false,
        }
    }

    pub(super) fn policy(&self) -> Policy {
        Policy { restart_on: self.restart_on.into(), threshold: 3, cooldown: clock(self.cooldown) }
    }
}

pub(super) fn clock(seconds: u32) -> Duration {
    Duration::from_secs(seconds.into())
}
