//! Takes looks, rounds and health replies, and says whether to restart the target. The sidecar and
//! the simulation both drive this.
//!
//! A round goes: [`Decider::begin`], the probes, the target's answer if [`Decider::wants_answer`],
//! the rechecks of disk and then of held, and [`Decider::end`]. Times are counted
//! from the sidecar's start.

use std::time::Duration;

use super::{
    counts::Counts,
    health_url::HealthUrl,
    limiter::{Request, RestartLimiter},
    round::Round,
    situation::Situation,
    tracker::{Change, Loaded, Look, Reading, Tracker},
    verdict::{Condition, Policy, Verdict, judge},
};
use crate::{
    base::finding::{Class, ProbeResult},
    process::health::Health,
};

/// How often held and disk are probed again, on new connections, in a round that calls for a restart.
/// Behind a load balancer, a single probe may just have met the one apiserver that is at fault.
pub(crate) const RECHECKS: usize = 3;
/// More failed probes than a liveness probe allows in practice. kubeadm's allows eight.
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
    /// The last time that the present target was asked, it said `ok`.
    last_answer_ok: bool,
}

/// What one round is to probe.
pub(crate) struct Plan<C> {
    pub(crate) held: Reading<C>,
    /// `None` when one probe serves both.
    pub(crate) disk: Option<Reading<C>>,
    pub(crate) generation: u64,
    /// Without a held, disk is probed in its place.
    has_held: bool,
    situation: Situation,
    after_change: bool,
}

/// What the reply from the target's port is worth.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PortTrust {
    /// The target's command line, or the operator, says that the port authorizes with this kubeconfig.
    Vouched,
    /// It may authorize with other credentials, or answer 403 without asking the apiserver.
    Guessed,
}

#[derive(Clone, Copy)]
pub(crate) struct RoundTiming {
    /// The interval started the round, and not a change.
    pub(crate) timed: bool,
    /// The target was asked.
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

    pub(crate) fn look(&mut self, look: Look<C>, now: Duration) -> Change {
        let change = self.tracker.look(look, now);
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

    /// Whether a change waits for its round.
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

    /// Whether to ask a target that can be asked. While all is well, that is only done as a
    /// `routine`: along with the reviews, and once a minute.
    pub(crate) fn wants_answer(&self, plan: &Plan<C>, round: &Round, routine: bool) -> bool {
        let all_well = self.last_answer_ok && round.probe == ProbeResult::Ok && !plan.after_change;
        // Before `unavailable` restarts it, the target may say that it reaches an apiserver.
        let may_ask = !is_outage(round) || self.counts.is_on(Condition::Unavailable);
        may_ask && (routine || !all_well)
    }

    /// Whether an answer stands, given the result of the round's probe of held.
    pub(crate) fn admits(
        &self,
        answer: ProbeResult,
        port: PortTrust,
        probe: ProbeResult,
        now: Duration,
    ) -> bool {
        let will_heal =
            answer == ProbeResult::CredentialsRejected && self.situation(now).about_to_reread;
        let confirms_probe = answer != ProbeResult::Ok && answer.class() == probe.class();
        !will_heal && (port == PortTrust::Vouched || confirms_probe)
    }

    /// Whether to probe disk again, up to [`RECHECKS`] times. The new result replaces the round's.
    pub(crate) fn rechecks_disk(&self, plan: &Plan<C>, round: &Round) -> bool {
        round.disk == ProbeResult::Ok && self.verdict(plan, round).shows(Condition::Curable)
    }

    /// The same for held, unless the target has confirmed its failure.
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

    /// Only timed rounds count towards `--failure-threshold`. A round is also left out if a file
    /// changed while it ran.
    ///
    /// Returns false if the round was about an earlier target, and is void.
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

    /// Drops an answer that may not cause a restart. Without a tracked target we cannot see a
    /// restart, so we could not stop it from repeating.
    fn as_evidence(&self, mut round: Round, situation: &Situation) -> Round {
        let spent = self.limiter.answer_is_spent() && round.rests_on_answer();
        // An authenticator that is down refuses every token, so in an outage a 401 proves nothing.
        let outage = round.sends_token
            && round.probe.class() == Class::Unavailable
            && round.answer == Some(ProbeResult::CredentialsRejected);
        if spent || outage || !situation.target.is_tracked() {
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
    pub(crate) fn doubt_health_url(&mut self) {
        if self.health_url == HealthUrl::Proven {
            self.health_url = HealthUrl::NeverPassed;
        }
    }

    /// Takes back whatever the rounds and the health replies have shown so far.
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

    /// A socket that outlives the restart which kubelet must have made was never the target's. This
    /// stops tracking it and returns true; the caller must then look for no socket again.
    /// `failures_served` counts the answers of `/healthz` since it last passed.
    pub(crate) fn disowns_socket(&mut self, failures_served: u32, now: Duration) -> bool {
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

    /// The first condition that would ask for a restart, but for the cooldown.
    pub(crate) fn waiting(&self, now: Duration) -> Option<Condition> {
        self.cooldown_left(now).and(self.counts.reached().find(|it| !it.is_always_on()))
    }

    pub(crate) fn cooldown_left(&self, now: Duration) -> Option<Duration> {
        self.limiter.cooldown_left(now)
    }

    /// A restart on the target's answer alone has been tried, and will not be again.
    pub(crate) fn answer_is_spent(&self) -> bool {
        self.limiter.answer_is_spent()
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

/// The target could only say that the apiserver is down, and would log errors for it.
fn is_outage(round: &Round) -> bool {
    [round.probe, round.disk].iter().all(|result| result.class() == Class::Unavailable)
}

#[cfg(test)]
mod tests;
