//! What one round found, and how the target's own answer weighs against the sidecar's probe.

use crate::base::finding::{Class, ProbeResult};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Round {
    /// The sidecar's own probe of held, on a new connection.
    pub(crate) probe: ProbeResult,
    /// That probe is broken, but the kept connection works.
    pub(crate) kept_works: bool,
    /// Held includes a token or a password.
    pub(crate) sends_token: bool,
    /// The probe of disk.
    pub(crate) disk: ProbeResult,
    /// What the target said about its own credentials in this round.
    pub(crate) answer: Option<ProbeResult>,
}

impl Round {
    /// Held's result. The answer outranks the probe, but an `ok` only shows that one of the
    /// target's connections works. It does not disprove a missing right, or that new ones fail.
    pub(crate) fn held(&self) -> ProbeResult {
        match (self.answer, self.probe.class()) {
            (Some(ProbeResult::Ok), Class::Unavailable) => ProbeResult::Ok,
            (Some(ProbeResult::Ok) | None, _) => self.probe,
            (Some(answer), _) => answer,
        }
    }

    /// Held is broken, but the target may still be working on an old connection.
    pub(crate) fn at_risk(&self) -> bool {
        self.held().class() == Class::Broken
            && match self.answer {
                None => self.kept_works,
                Some(ProbeResult::Ok) => true,
                // The apiserver checks a client on every request, so no old connection helps.
                Some(ProbeResult::CredentialsRejected) => false,
                // The target's review has its own connection, and its others may live on.
                Some(_) => {
                    self.kept_works || matches!(self.probe.class(), Class::Ok | Class::Denied)
                }
            }
    }

    /// The target reports a failure, and the probe of held did not find broken credentials.
    pub(super) fn rests_on_answer(&self) -> bool {
        self.answer.is_some_and(|answer| answer != ProbeResult::Ok)
            && self.probe.class() != Class::Broken
    }
}
