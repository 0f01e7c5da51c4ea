//! Keeps a restart that did not help from being repeated.

use std::time::Duration;

use super::{
    round::Round,
    situation::Situation,
    verdict::{Condition, Policy},
};
use crate::base::finding::ProbeResult;

/// No restart of an untracked target can be seen. By this time kubelet will have made one.
const PRESUMED_RESTARTED_AFTER: Duration = Duration::from_secs(120);

pub(super) struct RestartLimiter {
    cooldown: Duration,
    renewed_is_on: bool,
    cooldown_until: Duration,
    /// A restart of the present target was asked for, and it has not worked since.
    request: Option<Request>,
    /// Since when a restart has been asked for without a break.
    asking_since: Option<Duration>,
    /// The last restart rested on the target's answer alone, and nothing has changed since.
    answer_is_spent: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Request {
    OnOwnEvidence,
    OnAnswerAlone,
}

impl RestartLimiter {
    pub(super) fn new(policy: &Policy) -> Self {
        Self {
            cooldown: policy.cooldown,
            renewed_is_on: policy.restart_on.contains(&Condition::Renewed),
            cooldown_until: Duration::ZERO,
            request: None,
            asking_since: None,
            answer_is_spent: false,
        }
    }

    pub(super) fn cooldown_left(&self, now: Duration) -> Option<Duration> {
        self.cooldown_until.checked_sub(now).filter(|left| !left.is_zero())
    }

    /// True after a restart on the answer alone, until disk changes or the target says `ok`. The
    /// target may load another file than the sidecar reads, and would then be restarted for ever.
    pub(super) fn answer_is_spent(&self) -> bool {
        self.answer_is_spent
    }

    /// Call this whenever the verdict may have changed, with the restart that it now asks for.
    /// Returns true at the moment when an untracked target is presumed to have been restarted.
    pub(super) fn verdict(
        &mut self,
        asks: Option<Request>,
        situation: &Situation,
        now: Duration,
    ) -> bool {
        self.asking_since = asks.and(self.asking_since.or(Some(now)));
        if situation.target.is_tracked() {
            // A target that has already ended fails its health check too. That is no request.
            self.request = self.request.max(situation.target.process().and(asks));
            return false;
        }
        let overdue = self.asking_since.take_if(|since| now >= *since + PRESUMED_RESTARTED_AFTER);
        if overdue.is_some() {
            self.cooldown_until = now + self.cooldown;
        }
        overdue.is_some()
    }

    /// Call this before [`Self::verdict`], which renews a request that still stands.
    pub(super) fn round(&mut self, round: &Round, situation: &Situation) {
        let answered_ok = round.answer == Some(ProbeResult::Ok);
        if answered_ok || situation.disk.differs() || situation.disk.is_detached() {
            self.answer_is_spent = false;
        }
        // A target that is shutting down gives no answer, which must not pass for a recovery.
        let works = match self.request {
            Some(Request::OnAnswerAlone) => answered_ok,
            _ => round.held() == ProbeResult::Ok,
        };
        // `renewed` restarts a target that works, so one that is still stale has not recovered.
        let awaits_renewal = self.renewed_is_on && situation.target_is_stale();
        if works && !awaits_renewal && situation.target.process().is_some() {
            self.request = None;
        }
    }

    pub(super) fn new_target(&mut self, now: Duration) {
        if let Some(request) = self.request.take() {
            self.cooldown_until = now + self.cooldown;
            self.answer_is_spent |= request == Request::OnAnswerAlone;
        }
    }
}
