//! Keeps a wrong `--target-health` from restarting a healthy target.

use crate::process::health::Health;

/// What the replies so far show about the URL.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum HealthUrl {
    #[default]
    NeverPassed,
    /// The URL has never passed, and its failures have counted against the current target.
    OnTrial,
    /// The URL has never passed, and either it returned a 4xx or a restart did not help. No reply
    /// counts as evidence from now on, because a wrong path on a component's port returns 403, and
    /// 500 while the apiserver is down.
    ProbablyWrong,
    Proven,
}

impl HealthUrl {
    /// A URL that has never passed gets one restart, and no more.
    pub(super) fn new_target(&mut self) {
        if *self == Self::OnTrial {
            *self = Self::ProbablyWrong;
        }
    }

    /// Whether this reply is evidence against the target.
    pub(super) fn blames_target(&mut self, health: &Health) -> bool {
        match (*self, health) {
            (_, Health::Passing) => *self = Self::Proven,
            (Self::NeverPassed | Self::OnTrial, Health::Status(400..500, _)) => {
                *self = Self::ProbablyWrong;
            }
            (Self::NeverPassed, Health::Silent(_) | Health::Status(500.., _)) => {
                *self = Self::OnTrial;
            }
            _ => {}
        }
        match (*self, health) {
            (_, Health::Passing | Health::Unknown(_)) | (Self::ProbablyWrong, _) => false,
            (Self::NeverPassed | Self::OnTrial, _) => {
                matches!(health, Health::Silent(_) | Health::Status(500.., _))
            }
            (Self::Proven, _) => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_url_that_has_passed_is_believed_in_everything() {
        let status = |code| Health::Status(code, String::new());
        let (silent, closed) = (Health::Silent(String::new()), Health::Closed(String::new()));
        let mut url = HealthUrl::default();
        for (step, (health, blames)) in [
            (closed.clone(), false),
            (silent.clone(), true),
            (status(500), true),
            (status(403), false),
            (status(500), false),
            (silent, false),
            (Health::Passing, false),
            (status(403), true),
            (closed, true),
            (Health::Unknown(String::new()), false),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(url.blames_target(&health), blames, "step {step}");
        }
    }

    #[test]
    fn a_url_that_has_never_passed_gets_one_restart() {
        let (mut url, silent) = (HealthUrl::default(), Health::Silent(String::new()));
        url.new_target();
        assert!(url.blames_target(&silent));
        url.new_target();
        assert!(!url.blames_target(&silent));
    }
}
