//! Keeps a restart that did not help from being repeated.

use std::time::Duration;

use super::{round::Round, situation::Situation};
use crate::base::finding::ProbeResult;

/// Once `/healthz` has failed for this long, kubelet will have restarted the target.
const PRESUMED_RESTARTED_AFTER: Duration = Duration::from_secs(120);

pub(super) struct RestartLimiter {
    cooldown: Duration,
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
    pub(super) fn new(cooldown: Duration) -> Self {
        Self {
            cooldown,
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
    /// target may see other files than the sidecar does, and would then be restarted for ever.
    pub(super) fn answer_is_spent(&self) -> bool {
        self.answer_is_spent
    }

    /// Call this whenever the verdict may have changed, with the restart that it now asks for.
    pub(super) fn verdict(&mut self, asks: Option<Request>, situation: &Situation, now: Duration) {
        self.asking_since = asks.and(self.asking_since.or(Some(now)));
        // A target that has already ended fails its health check too. That is no request.
        if situation.target.is_running() {
            self.request = self.request.max(asks);
        }
    }

    /// Whether kubelet has had time to act on the restart that is asked for.
    pub(super) fn restart_is_overdue(&self, now: Duration) -> bool {
        self.asking_since.is_some_and(|since| now >= since + PRESUMED_RESTARTED_AFTER)
    }

    /// For a target whose restart cannot be seen.
    pub(super) fn presume_restart(&mut self, now: Duration) {
        (self.request, self.asking_since) = (None, None);
        self.cooldown_until = now + self.cooldown;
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
        if works && situation.target.is_running() {
            (self.request, self.cooldown_until) = (None, Duration::ZERO);
        }
    }

    /// The cooldown starts here, and ends early as soon as the new target works.
    pub(super) fn new_target(&mut self, now: Duration) {
        self.asking_since = None;
        if let Some(request) = self.request.take() {
            self.cooldown_until = now + self.cooldown;
            self.answer_is_spent |= request == Request::OnAnswerAlone;
        }
    }
}
