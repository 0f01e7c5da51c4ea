//! Keeps a restart that did not help from being repeated.

use std::time::Duration;

use super::{round::Round, situation::Situation};
use crate::base::finding::ProbeResult;

/// Once `/healthz` has failed for this long, kubelet will have restarted the target.
const PRESUMED_RESTARTED_AFTER: Duration = Duration::from_secs(120);

pub(super) struct RestartLimiter {
    cooldown: Duration,
    cooldown_until: Duration,
    /// Set if a restart of the current target was requested, and the target has not worked since.
    request: Option<Request>,
    /// Since when a restart has been asked for without a break.
    asking_since: Option<Duration>,
    /// The last restart rested on the target's answer alone, and nothing has changed since.
    answer_restart_failed: bool,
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
            answer_restart_failed: false,
        }
    }

    pub(super) fn cooldown_left(&self, now: Duration) -> Option<Duration> {
        self.cooldown_until.checked_sub(now).filter(|left| !left.is_zero())
    }

    /// True after a restart that rested only on the target's answer, until the kubeconfig on disk
    /// changes or the target answers `ok`. The target may see different files from the sidecar, and
    /// would otherwise be restarted for ever.
    pub(super) fn answer_restart_failed(&self) -> bool {
        self.answer_restart_failed
    }

    /// Call this whenever the verdict may have changed, with the restart that it now asks for.
    pub(super) fn verdict(&mut self, asks: Option<Request>, situation: &Situation, now: Duration) {
        self.asking_since = asks.and(self.asking_since.or(Some(now)));
        // A target that has already exited fails its health check too. That does not count as a
        // request for a restart.
        if situation.target.is_running() {
            self.request = self.request.max(asks);
        }
    }

    /// Whether kubelet has had time to act on the restart that is asked for.
    pub(super) fn restart_is_overdue(&self, now: Duration) -> bool {
        self.asking_since.is_some_and(|since| now >= since + PRESUMED_RESTARTED_AFTER)
    }

    /// Starts the cooldown for a target whose restart cannot be observed.
    pub(super) fn presume_restart(&mut self, now: Duration) {
        self.request = None;
        self.asking_since = None;
        self.cooldown_until = now + self.cooldown;
    }

    /// Call this before [`Self::verdict`], which renews a request that still stands.
    pub(super) fn round(&mut self, round: &Round, situation: &Situation) {
        let answered_ok = round.answer == Some(ProbeResult::Ok);
        if answered_ok || situation.disk.differs() || situation.disk.is_detached() {
            self.answer_restart_failed = false;
        }
        // A target that is shutting down gives no answer, which must not be mistaken for a
        // recovery.
        let works = match self.request {
            Some(Request::OnAnswerAlone) => answered_ok,
            _ => round.held() == ProbeResult::Ok,
        };
        if works && situation.target.is_running() {
            self.request = None;
            self.cooldown_until = Duration::ZERO;
        }
    }

    /// Starts the cooldown if the sidecar asked for this restart. It ends early as soon as the new
    /// target works.
    pub(super) fn new_target(&mut self, now: Duration) {
        self.asking_since = None;
        if let Some(request) = self.request.take() {
            self.cooldown_until = now + self.cooldown;
            self.answer_restart_failed |= request == Request::OnAnswerAlone;
        }
    }
}
