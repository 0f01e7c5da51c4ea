//! Which conditions a round shows. Hold this file against the tables in `docs/decisions.md`.

use std::time::Duration;

use super::{
    round::Round,
    situation::{Disk, Provenance, Situation, Target},
};
use crate::base::finding::{Class, ProbeResult};

/// A reason to restart the target. If several count, the first is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Condition {
    Curable,
    Broken,
    Renewed,
    Unavailable,
    Target,
}

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub(crate) restart_on: Vec<Condition>,
    pub(crate) threshold: u32,
    pub(crate) cooldown: Duration,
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

    /// These need no `--restart-on`, and never wait for the cooldown.
    pub(super) fn is_always_on(self) -> bool {
        matches!(self, Self::Curable | Self::Target)
    }

    pub(super) fn shows_in(self, round: &Round, situation: &Situation) -> bool {
        !suspended(Some(round.disk), situation)
            && match self {
                Self::Curable => curable(round, situation),
                Self::Broken => broken(round, situation),
                Self::Renewed => renewed(round, situation),
                Self::Unavailable => round.held().class() == Class::Unavailable,
                // The target's health is asked apart from the rounds.
                Self::Target => false,
            }
    }
}

/// Held fails, and a restart would load credentials that work.
fn curable(round: &Round, situation: &Situation) -> bool {
    let (held, disk_ok) = (round.held().class(), round.disk == ProbeResult::Ok);
    let fails = matches!(held, Class::Broken | Class::Denied);
    let disk_cures = match round.answer {
        // The target works for now. If held is only assumed, it may not be at risk at all.
        Some(ProbeResult::Ok) => {
            let observed = situation.target.provenance() == Some(Provenance::Observed);
            observed && fails && situation.disk.differs()
        }
        Some(_) => true,
        None if held == Class::Unavailable => situation.disk == Disk::OtherRoute,
        None => fails && situation.disk.differs(),
    };
    (disk_ok && disk_cures) || cure_behind_the_mount(round, situation)
}

/// If we only assumed which credentials the target loaded, their failure does not show that it is
/// broken. Its own answer does.
fn broken(round: &Round, situation: &Situation) -> bool {
    let is_evidence = round.answer.is_some() || !situation.target.held_is_assumed();
    round.held().class() == Class::Broken && !round.at_risk() && is_evidence
}

/// The kubeconfig has changed since the target loaded it, and the new one works.
fn renewed(round: &Round, situation: &Situation) -> bool {
    (situation.target_is_stale() && round.disk == ProbeResult::Ok)
        || cure_behind_the_mount(round, situation)
}

/// The host's file cannot be tested. It is taken for a cure only if held is known to fail.
fn cure_behind_the_mount(round: &Round, situation: &Situation) -> bool {
    let answer_is_broken = round.answer.is_some_and(|answer| answer.class() == Class::Broken);
    situation.disk.was_probably_replaced() && (answer_is_broken || broken(round, situation))
}

/// The target is not there to be restarted, or would not start again. `probed` is disk's result,
/// where a round has one: a file can load and its plugin still fail.
pub(super) fn suspended(probed: Option<ProbeResult>, situation: &Situation) -> bool {
    let would_not_start = match situation.disk {
        Disk::Detached(_) => !situation.disk.was_probably_replaced(),
        Disk::Unloadable(kind) => kind.prevents_start(),
        _ => probed.is_some_and(ProbeResult::prevents_start),
    };
    matches!(situation.target, Target::Gone(_)) || would_not_start
}

#[cfg(test)]
mod tests;
