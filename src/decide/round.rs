//! What one round found, and how the target's own answer weighs against the probe.

use crate::{
    apiserver::Outcome,
    base::finding::{Class, ProbeResult},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Round {
    /// The result of probing the loaded credentials on a new connection.
    pub(crate) probe: ProbeResult,
    /// That probe found broken credentials, but the sidecar's long-lived connection still works.
    pub(crate) kept_works: bool,
    /// The loaded credentials include a token or a password.
    pub(crate) sends_token: bool,
    /// The result of probing the kubeconfig on disk.
    pub(crate) disk: ProbeResult,
    /// What the target said about its own credentials in this round.
    pub(crate) answer: Option<ProbeResult>,
    /// The target was asked on a guessed port, and its reply did not confirm a failure.
    pub(crate) unconfirmed: bool,
    pub(crate) held_validity: Validity,
    pub(crate) disk_validity: Validity,
    pub(crate) same_user: bool,
}

/// What can be told about credentials from their files alone, without asking the apiserver.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Validity {
    /// When the first of their certificates expires, in seconds since 1970.
    expires: Option<i64>,
    /// One of the certificates has less than 10 minutes left, and less than a tenth of its validity
    /// period.
    about_to_expire: bool,
    /// The credentials have expired, or cannot be used by a client.
    has_fault: bool,
}

impl Round {
    /// Builds a round that has no answer from the target. If one probe tested both sets of
    /// credentials, pass its outcome twice.
    pub(crate) fn of(held: &Outcome, disk: &Outcome) -> Self {
        Self {
            probe: held.finding.result,
            kept_works: held.at_risk,
            sends_token: held.evidence.sends_token,
            disk: disk.finding.result,
            answer: None,
            unconfirmed: false,
            held_validity: Validity::of(held),
            disk_validity: Validity::of(disk),
            same_user: held.evidence.user_name() == disk.evidence.user_name(),
        }
    }

    /// The result for the loaded credentials. The target's answer outranks the probe. But an `ok`
    /// shows only that one of the target's connections works, so it disproves neither a missing
    /// RBAC permission nor that new connections fail.
    pub(crate) fn held(&self) -> ProbeResult {
        match (self.answer, self.probe.class()) {
            (Some(ProbeResult::Ok), Class::Unavailable) => ProbeResult::Ok,
            (Some(ProbeResult::Ok) | None, _) => self.probe,
            (Some(answer), _) => answer,
        }
    }

    /// Whether the loaded credentials are broken for new connections, while the target may still be
    /// working on an old one.
    pub(crate) fn lives_on_old_connection(&self) -> bool {
        self.held().class() == Class::Broken
            && match self.answer {
                None => self.kept_works,
                Some(ProbeResult::Ok) => true,
                // The apiserver checks a client on every request, so no old connection helps.
                Some(ProbeResult::CredentialsRejected) => false,
                // The target sends its reviews on a separate connection, so its other connections
                // may still work.
                Some(_) => {
                    self.kept_works || matches!(self.probe.class(), Class::Ok | Class::Denied)
                }
            }
    }

    /// Whether the target itself reports a failure.
    pub(super) fn answer_fails(&self) -> bool {
        self.answer.is_some_and(|answer| answer != ProbeResult::Ok)
    }

    /// Whether the target reports a failure that the sidecar's own probe did not find.
    pub(super) fn rests_on_answer(&self) -> bool {
        self.answer_fails() && self.probe.class() != Class::Broken
    }
}

impl Validity {
    /// `periods` has the validity period of each certificate, as its start and its end.
    pub(super) fn new(periods: &[(i64, i64)], now: i64) -> Self {
        let about_to_expire = |&(start, end): &(i64, i64)| {
            (0..600).contains(&(end - now)) && 10 * (end - now) < end - start
        };
        Self {
            expires: periods.iter().map(|(_, end)| *end).min(),
            about_to_expire: periods.iter().any(about_to_expire),
            has_fault: periods.iter().any(|(_, end)| *end < now),
        }
    }

    fn of(Outcome { evidence, .. }: &Outcome) -> Self {
        let periods = evidence
            .expiring_certificates()
            .map(|certificate| (certificate.not_before, certificate.not_after));
        let by_dates = Self::new(&periods.collect::<Vec<_>>(), evidence.time);
        Self { has_fault: !evidence.file_faults.is_empty(), ..by_dates }
    }

    pub(super) fn is_about_to_end(self) -> bool {
        self.about_to_expire
    }

    pub(super) fn has_fault(self) -> bool {
        self.has_fault
    }

    pub(super) fn outlasts(self, other: Self) -> bool {
        self.expires.unwrap_or(i64::MAX) > other.expires.unwrap_or(i64::MAX)
    }
}

#[cfg(test)]
impl Round {
    /// A round in which both sets of credentials belong to the same user, and neither expires.
    pub(super) fn with(probe: ProbeResult, disk: ProbeResult) -> Self {
        Self {
            probe,
            kept_works: false,
            sends_token: false,
            disk,
            answer: None,
            unconfirmed: false,
            held_validity: Validity::default(),
            disk_validity: Validity::default(),
            same_user: true,
        }
    }
}
