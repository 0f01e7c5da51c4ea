//! Takes the results of polls, probe rounds and health checks, and says whether to restart the
//! target. The sidecar and the simulation both drive this.
//!
//! A round has five steps: [`Decider::begin`], the probes, a question to the target if
//! [`Decider::wants_answer`], the rechecks (first of `disk`, then of `held`), and [`Decider::end`].
//! All times are measured from the sidecar's start.

use std::time::Duration;

use super::{
    counts::Counts,
    health_url::HealthUrl,
    limiter::{Request, RestartLimiter},
    round::Round,
    situation::Situation,
    tracker::{Change, Loaded, Poll, Reading, Tracker},
    verdict::{Condition, Policy, Verdict, judge},
};
use crate::{
    base::finding::{Class, ProbeResult},
    process::health::Health,
};

/// How many more times both sets of credentials are probed, on new connections, in a round that
/// calls for a restart. Behind a load balancer, a single probe may have reached the one faulty
/// apiserver.
pub(crate) const RECHECKS: usize = 3;
/// More failures in a row than a liveness probe tolerates in practice. kubeadm's tolerates eight.
const FAILURES_KUBELET_ALLOWS: u32 = 10;

pub(crate) struct Decider<C> {
    tracker: Tracker<C>,
    counts: Counts,
    limiter: RestartLimiter,
    health_url: HealthUrl,
    /// How many targets have been seen.
    generation: u64,
    /// Something has changed since the last round began.
    changed: bool,
    /// The current target answered `ok` the last time that it was asked.
    last_answer_ok: bool,
}

/// What one round is to probe.
pub(crate) struct Plan<C> {
    pub(crate) held: Reading<C>,
    /// `None` if the kubeconfig on disk has the same credentials as `held`, so that one probe tests
    /// both.
    pub(crate) disk: Option<Reading<C>>,
    pub(crate) generation: u64,
    /// False while the loaded credentials are unknown. `held` is then a copy of the kubeconfig on
    /// disk.
    has_held: bool,
    situation: Situation,
    after_change: bool,
}

/// How far a reply from the target's secure port can be trusted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PortTrust {
    /// The target's command line, or the operator, says that the port authorizes with this kubeconfig.
    Known,
    /// The port was guessed. It may authorize with other credentials, or answer 403 without asking
    /// the apiserver.
    Guessed,
}

#[derive(Clone, Copy)]
pub(crate) struct RoundTiming {
    /// The interval's timer started the round, rather than a change to the files or the target.
    pub(crate) timed: bool,
    /// The target was asked about its credentials in this round.
    pub(crate) asked: bool,
}

impl<C: Loaded> Decider<C> {
    pub(crate) fn new(policy: &Policy) -> Self {
        Self {
            tracker: Tracker::new(),
            counts: Counts::new(policy),
            limiter: RestartLimiter::new(policy.cooldown),
            health_url: HealthUrl::default(),
            generation: 0,
            changed: false,
            last_answer_ok: false,
        }
    }

    pub(crate) fn poll(&mut self, poll: Poll<C>, now: Duration) -> Change {
        let change = self.tracker.poll(poll, now);
        if change.new_target {
            self.generation += 1;
            self.last_answer_ok = false;
            self.counts.clear();
            self.health_url.new_target();
            self.limiter.new_target(now);
        }
        self.changed |= change != Change::default();
        if change.disk {
            self.counts.disk_changed();
        }
        self.counts.between_rounds(&self.situation(now));
        self.note_verdict(Request::OnOwnEvidence, now);
        change
    }

    /// Whether the files or the target have changed since the last round began.
    pub(crate) fn changed(&self) -> bool {
        self.changed
    }

    pub(crate) fn begin(&mut self, now: Duration) -> Plan<C> {
        let situation = self.situation(now);
        let disk = self.tracker.disk().clone();
        let (held, disk) = match self.tracker.held().cloned() {
            Some(held) => (Ok(held), (disk.is_err() || situation.disk.differs()).then_some(disk)),
            None => (disk, None),
        };
        let after_change = std::mem::take(&mut self.changed);
        let has_held = self.tracker.held().is_some();
        Plan { held, disk, has_held, generation: self.generation, situation, after_change }
    }

    /// Whether to ask the target about its credentials in this round. While all is well, it is
    /// asked only if `routine` is true: in rounds that include the access reviews, and at least
    /// once a minute.
    pub(crate) fn wants_answer(&self, plan: &Plan<C>, round: &Round, routine: bool) -> bool {
        let all_well = self.last_answer_ok && round.probe == ProbeResult::Ok && !plan.after_change;
        // Before `unavailable` restarts the target, let it say that it can still reach an
        // apiserver.
        let may_ask = !is_outage(round) || self.counts.is_on(Condition::Unavailable);
        may_ask && (routine || !all_well)
    }

    /// Whether the target's answer counts as evidence. `probe` is the result of the sidecar's own
    /// probe of the loaded credentials in the same round.
    pub(crate) fn accepts_answer(
        &self,
        answer: ProbeResult,
        port: PortTrust,
        probe: ProbeResult,
        now: Duration,
    ) -> bool {
        let will_heal =
            answer == ProbeResult::CredentialsRejected && self.situation(now).about_to_reread;
        let confirms_probe = answer != ProbeResult::Ok && answer.class() == probe.class();
        !will_heal && (port == PortTrust::Known || confirms_probe)
    }

    /// Whether to probe the kubeconfig on disk again, up to [`RECHECKS`] times. The new result
    /// replaces the one in the round.
    pub(crate) fn rechecks_disk(&self, plan: &Plan<C>, round: &Round) -> bool {
        round.disk == ProbeResult::Ok && self.verdict(plan, round).shows(Condition::Curable)
    }

    /// Whether to probe the loaded credentials again. There is no need if the target has confirmed
    /// that they fail.
    pub(crate) fn rechecks_held(&self, plan: &Plan<C>, round: &Round) -> bool {
        let calls_for_restart = |verdict: Verdict| {
            verdict.shows(Condition::Curable)
                || (verdict.shows(Condition::Broken) && self.counts.is_counting(Condition::Broken))
        };
        round.probe.class() == Class::Broken
            && !round.answer_fails()
            && calls_for_restart(self.verdict(plan, round))
    }

    fn verdict(&self, plan: &Plan<C>, round: &Round) -> Verdict {
        judge(&self.as_evidence(*round, &plan.situation), &plan.situation)
    }

    /// Records a finished round. It counts towards `--failure-threshold` only if the timer started
    /// it, and no file changed while it ran.
    ///
    /// Returns false if the round was discarded, because the target was replaced while it ran.
    pub(crate) fn end(
        &mut self,
        plan: &Plan<C>,
        round: Round,
        RoundTiming { timed, asked }: RoundTiming,
        now: Duration,
    ) -> bool {
        if plan.generation != self.generation {
            return false;
        }
        if asked || is_outage(&round) {
            self.last_answer_ok = round.answer == Some(ProbeResult::Ok);
        }
        if plan.has_held && round.probe == ProbeResult::Ok && !round.answer_fails() {
            self.tracker.note_held_works();
        }
        let situation = self.situation(now);
        self.limiter.round(&round, &situation);
        let round = self.as_evidence(round, &plan.situation);
        self.counts.round(&round, &plan.situation, timed && !self.changed);
        self.counts.between_rounds(&situation);
        let alone = round.rests_on_answer();
        self.note_verdict(if alone { Request::OnAnswerAlone } else { Request::OnOwnEvidence }, now);
        true
    }

    /// Drops a failing answer that must not cause a restart. For example, the restart of an
    /// untracked target cannot be seen, so nothing could stop it from being repeated.
    fn as_evidence(&self, mut round: Round, situation: &Situation) -> Round {
        let already_tried = self.limiter.answer_restart_failed() && round.rests_on_answer();
        // An authenticator that is down refuses every token, so in an outage a 401 proves nothing.
        let outage = round.sends_token
            && round.probe.class() == Class::Unavailable
            && round.answer == Some(ProbeResult::CredentialsRejected);
        if already_tried || outage || !situation.target.is_tracked() {
            round.answer = round.answer.filter(|answer| *answer == ProbeResult::Ok);
        }
        round
    }

    /// Returns whether the reply counts against the target.
    pub(crate) fn health(&mut self, health: &Health, now: Duration) -> bool {
        let failing = self.health_url.blames_target(health);
        self.counts.target_health(failing);
        self.note_verdict(Request::OnOwnEvidence, now);
        failing
    }

    /// From now on, treats `--target-health` as if it had never passed.
    pub(crate) fn reset_health_url(&mut self) {
        if self.health_url == HealthUrl::Proven {
            self.health_url = HealthUrl::NeverPassed;
        }
    }

    /// Forgets all the evidence for a restart that rounds and health checks have collected.
    pub(crate) fn withdraw(&mut self) {
        self.counts.clear();
    }

    fn note_verdict(&mut self, basis: Request, now: Duration) {
        let asks = self.restarts(now).next().map(|_| basis);
        let situation = self.situation(now);
        self.limiter.verdict(asks, &situation, now);
        if !situation.target.is_tracked() && self.limiter.restart_is_overdue(now) {
            self.limiter.presume_restart(now);
            self.health_url.new_target();
        }
    }

    /// If the socket is still open after kubelet must have restarted the target, it belongs to
    /// another program. This method then stops tracking it and returns true, and the caller must
    /// not search for a socket again. `failures_served` is how often `/healthz` has failed since it
    /// last passed.
    pub(crate) fn gives_up_on_socket(&mut self, failures_served: u32, now: Duration) -> bool {
        let disowns = self.situation(now).target.socket().is_some()
            && failures_served >= FAILURES_KUBELET_ALLOWS
            && self.limiter.restart_is_overdue(now);
        if disowns {
            self.tracker.stop_tracking();
            self.generation += 1;
            self.counts.clear();
            self.limiter.presume_restart(now);
        }
        disowns
    }

    /// The conditions that ask for a restart now.
    pub(crate) fn restarts(&self, now: Duration) -> impl Iterator<Item = Condition> {
        let cooling = self.cooldown_left(now).is_some();
        self.counts.reached().filter(move |condition| !cooling || condition.is_always_on())
    }

    /// The first condition that would ask for a restart if the cooldown were over.
    pub(crate) fn waiting(&self, now: Duration) -> Option<Condition> {
        self.cooldown_left(now)
            .and(self.counts.reached().find(|condition| !condition.is_always_on()))
    }

    pub(crate) fn cooldown_left(&self, now: Duration) -> Option<Duration> {
        self.limiter.cooldown_left(now)
    }

    /// Whether a restart that rested only on the target's answer has been tried without success. It
    /// is not repeated.
    pub(crate) fn answer_restart_failed(&self) -> bool {
        self.limiter.answer_restart_failed()
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation
    }

    pub(crate) fn situation(&self, now: Duration) -> Situation {
        self.tracker.situation(now)
    }

    pub(crate) fn held(&self) -> Option<&C> {
        self.tracker.held()
    }

    pub(crate) fn disk(&self) -> &Reading<C> {
        self.tracker.disk()
    }
}

/// Whether no apiserver can be reached. Asking the target would then tell nothing new, and would
/// fill its log with errors.
fn is_outage(round: &Round) -> bool {
    [round.probe, round.disk].iter().all(|result| result.class() == Class::Unavailable)
}

#[cfg(test)]
mod tests;
