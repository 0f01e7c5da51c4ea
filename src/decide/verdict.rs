//! Pure: restart or not, and why. Hold it against the table in `docs/decisions.md`.

use std::time::Duration;

use crate::{
    base::finding::{Class, Kind},
    decide::tracker::{Presence, Situation},
};

/// After this long, a detached file has most likely been replaced, not just removed.
const DETACHED_GRACE: Duration = Duration::from_secs(120);

/// In the order in which one is given as the reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Curable,
    Broken,
    Renewed,
    Unavailable,
    Target,
}

impl Condition {
    pub(crate) const ALL: [Self; 5] =
        [Self::Curable, Self::Broken, Self::Renewed, Self::Unavailable, Self::Target];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Curable => "curable",
            Self::Broken => "broken",
            Self::Renewed => "renewed",
            Self::Unavailable => "unavailable",
            Self::Target => "target",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub(crate) restart_on: Vec<Condition>,
    pub(crate) threshold: u32,
    pub(crate) cooldown: Duration,
}

/// What one round saw.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Round {
    pub(crate) held: Kind,
    pub(crate) at_risk: bool,
    pub(crate) disk: Kind,
}

pub(crate) struct Verdict {
    /// Each condition that is on, with the number of rounds that have shown it.
    counts: Vec<(Condition, u32)>,
    threshold: u32,
    /// Held has changed since the last round that showed `broken`.
    evidence_outdated: bool,
}

/// The table.
fn shows(condition: Condition, round: Round, situation: &Situation) -> bool {
    let held = round.held.class();
    let disk_ok = round.disk == Kind::Ok;
    // A guess about held and a guess about the host's file do not add up to evidence.
    let proven_broken = held == Class::Broken && !round.at_risk && !situation.unseen;
    let hidden_cure = proven_broken && probably_replaced(situation);
    match condition {
        Condition::Curable => {
            let failing = matches!(held, Class::Broken | Class::Denied)
                || (held == Class::Unavailable && situation.routes_differ);
            (situation.differs && disk_ok && failing) || hidden_cure
        }
        Condition::Broken => proven_broken,
        Condition::Renewed => ((situation.differs || situation.late) && disk_ok) || hidden_cure,
        Condition::Unavailable => held == Class::Unavailable,
        Condition::Target => false,
    }
}

/// The target is not there to be restarted, or would not start again.
fn suspended(disk: Option<Kind>, situation: &Situation) -> bool {
    let would_not_load = matches!(disk, Some(Kind::KubeconfigInvalid | Kind::Unreadable));
    situation.presence == Presence::Gone || (would_not_load && !probably_replaced(situation))
}

fn probably_replaced(situation: &Situation) -> bool {
    situation.detached_for.is_some_and(|time| time >= DETACHED_GRACE)
}

impl Verdict {
    pub(crate) fn new(policy: &Policy) -> Self {
        let on = |condition: &Condition| {
            matches!(condition, Condition::Curable | Condition::Target)
                || policy.restart_on.contains(condition)
        };
        Self {
            counts: Condition::ALL.into_iter().filter(on).map(|on| (on, 0)).collect(),
            threshold: policy.threshold,
            evidence_outdated: false,
        }
    }

    /// `adds` is false for a round that a change set off.
    pub(crate) fn round(&mut self, round: Round, situation: &Situation, adds: bool) {
        let suspended = suspended(Some(round.disk), situation);
        // One bad apiserver behind a load balancer must not undo the count.
        let outage = round.held.class() == Class::Unavailable && !self.evidence_outdated;
        for (condition, count) in &mut self.counts {
            *count = match condition {
                Condition::Target => *count,
                _ if suspended => 0,
                _ if shows(*condition, round, situation) => count.saturating_add(adds.into()),
                Condition::Broken if outage => *count,
                _ => 0,
            };
        }
        self.evidence_outdated = false;
    }

    /// Between rounds: a suspension takes effect at once.
    pub(crate) fn follow(&mut self, situation: &Situation, held_changed: bool) {
        self.evidence_outdated |= held_changed;
        if suspended(situation.disk_problem, situation) {
            self.update(|condition, count| if condition == Condition::Target { count } else { 0 });
        }
    }

    pub(crate) fn target_health(&mut self, failing: bool) {
        self.update(|condition, count| match condition {
            Condition::Target if failing => count.saturating_add(1),
            Condition::Target => 0,
            _ => count,
        });
    }

    /// A verdict about one process is never served for its successor.
    pub(crate) fn clear(&mut self) {
        self.update(|_, _| 0);
    }

    pub(crate) fn counting(&self) -> impl Iterator<Item = Condition> {
        let counts = self.counts.iter().filter(|(_, count)| *count >= self.threshold);
        counts.map(|(condition, _)| *condition)
    }

    fn update(&mut self, next: impl Fn(Condition, u32) -> u32) {
        for (condition, count) in &mut self.counts {
            *count = next(*condition, *count);
        }
    }
}

#[cfg(test)]
mod tests;
