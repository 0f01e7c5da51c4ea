//! Holds each restart, and each restart that does not come, against the truth.
//!
//! All that it learns from the sidecar is what an operator could: whether its container runs, and
//! the reason that it gives for a restart.

use super::{
    excuse::{Case, Container, Excuse, Harm, NEWS_TAKES},
    setup::HealthUrl,
    tally::Tally,
    world::{Target, World},
};
use crate::{
    base::finding::ProbeResult,
    decide::{tracker::Loaded, verdict::Condition},
};

/// The grace for a reread, three slow rounds, and kubelet's four probes.
const RESTART_DUE_WITHIN: u32 = 90 + 30 + 40;
const DETACHED_GRACE: u32 = 120;
/// The least time from the end of a slow round to the second timed round after it.
const EVIDENCE_TAKES: u32 = 5;

/// The time for which one condition has been true of the present target.
#[derive(Clone, Copy, Default)]
struct Spell {
    first: Option<u32>,
    last: Option<u32>,
    /// For how many seconds in a row it has called for a restart.
    due_for: u32,
}

#[derive(Default)]
pub(super) struct Oracle {
    /// In the order of [`Condition::ALL`].
    spells: [Spell; 5],
    /// When the present target loaded its file.
    target: u32,
    /// `/healthz` has failed for the present target.
    was_blamed: bool,
    /// Until then the sidecar may be cooling down.
    may_cool_until: u32,
    /// When this sidecar last had a target restarted whose trouble lasted to its end.
    last_restart: Option<(u32, Condition)>,
    /// The times of this sidecar's wrong restarts since the last event.
    wrong_restarts: Vec<u32>,
}

impl Oracle {
    /// Whether no restart is on its way, and none can still be waiting for a cooldown.
    pub(super) fn is_at_rest(&self, now: u32) -> bool {
        let could_restart = self.target.max(self.may_cool_until);
        !self.was_blamed && now > could_restart + RESTART_DUE_WITHIN + DETACHED_GRACE
    }

    /// Call this whenever `/healthz` fails.
    pub(super) fn note_blame(&mut self) {
        self.was_blamed = true;
    }

    /// Call this every second in which a target runs.
    pub(super) fn watch(
        &mut self,
        world: &World,
        target: &Target,
        sidecar: Option<Container>,
        tally: &mut Tally,
    ) -> Result<(), String> {
        let (setup, now) = (world.setup, world.cluster.now);
        if target.loaded != self.target {
            if std::mem::take(&mut self.was_blamed) {
                self.may_cool_until = now + setup.cooldown;
            }
            (self.target, self.spells) = (target.loaded, Default::default());
        }
        let is_calm = world.events.last().is_none_or(|(time, _)| *time != now);
        let can_act = is_calm && target.ends.is_none() && sidecar.is_some();
        let truths = self.truths(world, target);
        if target.ends.is_some() {
            // A freeze that is about to end no longer shows in a health reply.
            let thaws = now + NEWS_TAKES >= target.frozen_until;
            self.last_restart.take_if(|(_, condition)| {
                !truths[*condition as usize] || (*condition == Condition::Target && thaws)
            });
        }
        for index in 0..truths.len() {
            let (condition, spell) = (Condition::ALL[index], &mut self.spells[index]);
            if !truths[index] {
                spell.due_for = 0;
                continue;
            }
            (spell.first, spell.last) = (spell.first.or(Some(now)), Some(now));
            let Some(sidecar) = sidecar.filter(|_| can_act) else {
                spell.due_for = 0;
                continue;
            };
            let harm = match condition {
                // Being at risk allows a restart, but only a failure calls for one.
                Condition::Curable => {
                    (result(world, target) != ProbeResult::Ok).then_some(Harm::MissedCure)
                }
                Condition::Target => {
                    (setup.health_url == HealthUrl::Right).then_some(Harm::MissedCure)
                }
                Condition::Broken if truths[Condition::Unavailable as usize] => None,
                _ => (setup.restart_on.contains(&condition)
                    && now >= self.may_cool_until
                    && world.would_load().is_some())
                .then_some(Harm::MissedOptIn),
            };
            spell.due_for = if harm.is_some() { spell.due_for + 1 } else { 0 };
            let deadline = RESTART_DUE_WITHIN + if sidecar.detached { DETACHED_GRACE } else { 0 };
            if let Some(harm) = harm.filter(|_| spell.due_for == deadline) {
                let excuse = Case { harm, condition, world, target, sidecar }.excuse();
                tally.excuse(harm, excuse.ok_or_else(|| format!("{condition:?} got no restart"))?);
            }
        }
        Ok(())
    }

    /// Which conditions are true, in the order of [`Condition::ALL`].
    fn truths(&self, world: &World, target: &Target) -> [bool; 5] {
        let cluster = &world.cluster;
        let (result, renewal) = (result(world, target), working_renewal(world, target));
        let unavailable = matches!(result, ProbeResult::Unreachable | ProbeResult::NotReady);
        // Credentials that were refused just before an outage stay broken through it.
        let was_refused = self.spells[Condition::Broken as usize]
            .last
            .is_some_and(|last| cluster.now <= last + NEWS_TAKES);
        let refused =
            matches!(result, ProbeResult::CredentialsRejected | ProbeResult::ServerUntrusted)
                || (was_refused && unavailable);
        let at_risk = cluster.result(&cluster.with_token(target.config), false) != ProbeResult::Ok;
        let frozen = cluster.now < target.frozen_until;
        [at_risk && renewal, refused, renewal, unavailable, frozen]
    }

    /// Judges a restart. `asked` is `None` if kubelet's last probe found no sidecar.
    pub(super) fn restart(
        &mut self,
        world: &World,
        target: &Target,
        asked: Option<(Container, Condition)>,
        tally: &mut Tally,
    ) -> Result<(), String> {
        let now = world.cluster.now;
        let helps = working_renewal(world, target) || now < target.frozen_until;
        tally.restart(asked.map(|(_, condition)| condition), helps);
        let Some((sidecar, condition)) = asked else {
            tally.excuse(Harm::WrongRestart, Excuse::SidecarDown);
            return Ok(());
        };
        // A new sidecar knows nothing of earlier restarts.
        let previous = self.last_restart.replace((now, condition)).map(|(time, _)| time);
        let previous = previous.filter(|time| *time >= sidecar.started);
        let waits = !matches!(condition, Condition::Curable | Condition::Target);
        let is_early = waits && previous.is_some_and(|time| now < time + world.setup.cooldown);

        let Spell { first, last, .. } = self.spells[condition as usize];
        // A health reply may take 10 s longer than a round.
        let news_takes = NEWS_TAKES + if condition == Condition::Target { 10 } else { 0 };
        let is_true = last.is_some_and(|last| now <= last + news_takes);
        // Two looks find a file with which no target would start.
        let is_fatal = world.would_load().is_none() && now > world.file.changed + 2;
        let is_allowed = !is_early && (!is_fatal || condition == Condition::Target);
        if is_true && is_allowed && first.is_some_and(|first| now >= first + EVIDENCE_TAKES) {
            return Ok(());
        }
        let excuse = Case { harm: Harm::WrongRestart, condition, world, target, sidecar }
            .excuse()
            .ok_or_else(|| format!("{condition:?} restarted the target, and should not have"))?;
        tally.excuse(Harm::WrongRestart, excuse);
        self.wrong_restarts.push(now);
        let last_event = world.events.last().map_or(0, |(time, _)| *time);
        self.wrong_restarts.retain(|time| *time > sidecar.started.max(last_event + NEWS_TAKES));
        if self.wrong_restarts.len() > excuse.restarts_in_a_row(condition) {
            return Err(format!("{condition:?} loops, under {excuse:?}"));
        }
        Ok(())
    }
}

/// What the target's work gets. A token that it is about to reread is no fault of its own, and
/// neither is an authenticator that is down.
fn result(world: &World, target: &Target) -> ProbeResult {
    let cluster = &world.cluster;
    match cluster.result(&cluster.with_token(target.config), target.connected) {
        ProbeResult::CredentialsRejected if cluster.refuses_all_tokens() => ProbeResult::NotReady,
        result => result,
    }
}

/// Whether a restart would load other credentials, and those work.
fn working_renewal(world: &World, target: &Target) -> bool {
    world.would_load().is_some_and(|config| {
        config.differs(&target.config) && world.cluster.result(&config, false) == ProbeResult::Ok
    })
}
