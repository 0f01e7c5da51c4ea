//! What one round found, and how the target's own answer weighs against the probe.

use crate::{
    apiserver::Outcome,
    base::finding::{Class, ProbeResult},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Round {
    /// The probe of held, on a new connection.
    pub(crate) probe: ProbeResult,
    /// That probe is broken, but the kept connection works.
    pub(crate) kept_works: bool,
    /// Held includes a token or a password.
    pub(crate) sends_token: bool,
    /// The probe of disk.
    pub(crate) disk: ProbeResult,
    /// What the target said about its own credentials in this round.
    pub(crate) answer: Option<ProbeResult>,
    /// The target was asked on a guessed port, and its reply did not confirm a failure.
    pub(crate) unconfirmed: bool,
    pub(crate) held_validity: Validity,
    pub(crate) disk_validity: Validity,
    pub(crate) same_user: bool,
}

/// What credentials show by themselves, whatever the apiserver does.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Validity {
    /// When the first of their certificates expires, in seconds since 1970.
    ends: Option<i64>,
    /// One of those has under a tenth of its life left, and under 10 minutes.
    about_to_end: bool,
    /// They have expired, or are unfit for a client.
    has_fault: bool,
}

impl Round {
    /// A round without an answer. Where one probe serves both held and disk, give it twice.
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
    pub(crate) fn lives_on_old_connection(&self) -> bool {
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

    /// The target itself reports a failure.
    pub(super) fn answer_fails(&self) -> bool {
        self.answer.is_some_and(|answer| answer != ProbeResult::Ok)
    }

    /// The target reports a failure, and the probe of held did not find broken credentials.
    pub(super) fn rests_on_answer(&self) -> bool {
        self.answer_fails() && self.probe.class() != Class::Broken
    }
}

impl Validity {
    /// `lives` has the start and the end of each certificate.
    pub(super) fn new(lives: &[(i64, i64)], now: i64) -> Self {
        let about_to_end = |&(start, end): &(i64, i64)| {
            (0..600).contains(&(end - now)) && 10 * (end - now) < end - start
        };
        Self {
            ends: lives.iter().map(|(_, end)| *end).min(),
            about_to_end: lives.iter().any(about_to_end),
            has_fault: lives.iter().any(|(_, end)| *end < now),
        }
    }

    fn of(Outcome { evidence, .. }: &Outcome) -> Self {
        let lives = evidence.expiring_certificates().map(|it| (it.not_before, it.not_after));
        let by_dates = Self::new(&lives.collect::<Vec<_>>(), evidence.time);
        Self { has_fault: !evidence.file_faults.is_empty(), ..by_dates }
    }

    pub(super) fn is_about_to_end(self) -> bool {
        self.about_to_end
    }

    pub(super) fn has_fault(self) -> bool {
        self.has_fault
    }

    pub(super) fn outlasts(self, other: Self) -> bool {
        self.ends.unwrap_or(i64::MAX) > other.ends.unwrap_or(i64::MAX)
    }
}

#[cfg(test)]
impl Round {
    /// Both are one user's, and neither expires.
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
