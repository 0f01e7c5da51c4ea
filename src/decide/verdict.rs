//! Judges a client from the facts about it: its state, the action that it needs, and which restart
//! conditions it meets. The sidecar and `scan` both use this.
//!
//! The rules here follow the tables in `docs/decisions.md`, row by row.

use std::time::Duration;

use strum::IntoStaticStr;

use super::{
    round::Round,
    situation::{Disk, Provenance, Situation, Target},
};
use crate::base::finding::{Class, ProbeResult};

pub(crate) struct Verdict {
    pub(crate) state: State,
    pub(crate) action: Action,
    /// The client works, but its next connection will fail or its certificate is about to expire.
    pub(crate) at_risk: bool,
    /// In the order of [`Condition::ALL`].
    conditions: [bool; 5],
}

/// A client's state. Worse states sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum State {
    Broken,
    /// The client works, but its credentials are at risk, or differ from those on disk.
    Stale,
    Unknown,
    Ok,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Action {
    Restart,
    FixFile,
    None,
}

/// A reason to restart the target. If several apply, the first one is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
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

pub(crate) fn judge(round: &Round, situation: &Situation) -> Verdict {
    let at_risk = round.lives_on_old_connection() || about_to_expire(round, situation);
    let shows = |condition| match condition {
        _ if restart_is_ruled_out(Some(round.disk), situation) => false,
        Condition::Curable => curable(round, situation),
        Condition::Broken => broken(round, situation),
        Condition::Renewed => renewed(round, situation),
        Condition::Unavailable => round.held().class() == Class::Unavailable,
        // The target's health is checked separately from the rounds.
        Condition::Target => false,
    };
    let conditions @ [is_curable, _, is_renewed, ..] = Condition::ALL.map(shows);
    let state = if fails(round, situation) {
        State::Broken
    } else if at_risk || situation.target_is_stale() || situation.disk != Disk::AsHeld {
        State::Stale
    } else if round.disk == ProbeResult::Ok {
        State::Ok
    } else {
        State::Unknown
    };
    let action = if is_curable || is_renewed {
        Action::Restart
    } else if disk_is_at_fault(round) {
        Action::FixFile
    } else {
        Action::None
    };
    Verdict { state, action, at_risk, conditions }
}

/// Whether the client's state should show that its credentials fail right now. If the file changed
/// before the sidecar started, the probe did not test what the client loaded, so only the client's
/// own answer counts.
fn fails(round: &Round, situation: &Situation) -> bool {
    let probe_fails = match round.held().class() {
        Class::Broken | Class::Denied => true,
        Class::Unavailable => round.held_validity.has_fault(),
        Class::Ok | Class::Unknown => false,
    };
    !round.lives_on_old_connection()
        && (round.answer_fails() || (probe_fails && !situation.target.is_late()))
}

fn disk_is_at_fault(round: &Round) -> bool {
    match round.disk.class() {
        Class::Ok => false,
        Class::Broken | Class::Denied => true,
        Class::Unavailable => round.disk_validity.has_fault(),
        Class::Unknown => round.disk.prevents_start(),
    }
}

/// If the file changed before the sidecar started, we never saw the loaded certificate, so its
/// expiry is unknown.
fn about_to_expire(round: &Round, situation: &Situation) -> bool {
    round.held_validity.is_about_to_end() && !situation.target.is_late()
}

/// The loaded credentials fail or are about to, and a restart would load credentials that work.
fn curable(round: &Round, situation: &Situation) -> bool {
    let held = round.held().class();
    let is_expiring =
        about_to_expire(round, situation) && probe_speaks_for_target(round, situation);
    if situation.disk.was_probably_replaced() {
        // The mount is detached, so the host's new file cannot be tested. If the loaded credentials
        // are already broken or about to expire, we presume that the new file works. Otherwise we
        // do not risk a restart.
        let expires = is_expiring && !may_probe_wrong_file(round, situation);
        return expires || (held == Class::Broken && is_confirmed(round, situation));
    }
    let is_refused = matches!(held, Class::Broken | Class::Denied) && situation.disk.differs();
    let has_moved = held == Class::Unavailable && situation.disk == Disk::OtherRoute;
    let is_lost = match (round.answer, round.kept_works) {
        // The target works for now, so restart it only if we observed what it loaded. If we only
        // assumed what it loaded, the credentials that it really holds may be fine.
        (Some(ProbeResult::Ok), _) | (None, true) => {
            is_refused && situation.target.provenance() == Some(Provenance::Observed)
        }
        (Some(_), _) => true,
        (None, false) => (is_refused || has_moved) && probe_speaks_for_target(round, situation),
    };
    let has_successor =
        renewed(round, situation) && round.disk_validity.outlasts(round.held_validity);
    (is_lost && round.disk == ProbeResult::Ok) || (is_expiring && has_successor)
}

/// The loaded credentials are broken, whatever the kubeconfig on disk contains.
fn broken(round: &Round, situation: &Situation) -> bool {
    let is_guess = situation.target.held_is_assumed() && situation.target_is_stale();
    round.held().class() == Class::Broken
        && !round.lives_on_old_connection()
        && is_confirmed(round, situation)
        && (round.answer_fails() || !is_guess)
}

/// Whether the sidecar may have been given a kubeconfig that the target never loaded. A socket does
/// not show which file its owner loaded. So if the file has never worked, and the target does not
/// confirm the failure, the mistake may well be in the sidecar's own `--kubeconfig`.
pub(crate) fn may_probe_wrong_file(round: &Round, situation: &Situation) -> bool {
    round.probe != ProbeResult::Ok && round.unconfirmed && !situation.held_has_worked
}

/// Whether the failure is confirmed: the target reports it, or there is no reason to doubt that the
/// probe's result applies to the target.
fn is_confirmed(round: &Round, situation: &Situation) -> bool {
    round.answer_fails()
        || (!round.lives_on_old_connection()
            && probe_speaks_for_target(round, situation)
            && !may_probe_wrong_file(round, situation))
}

/// Whether the probe's result is true of the target too. If we only assume what the target has
/// loaded, it may have loaded an older file. We assume that the older file's certificate expires no
/// later than the current one. So if the current certificate is rejected or expiring, we take the
/// older one to be so too. But if the probe finds a wrong CA or address, the older file may still
/// have had the right one.
fn probe_speaks_for_target(round: &Round, situation: &Situation) -> bool {
    let is_about_client = matches!(round.probe, ProbeResult::Ok | ProbeResult::CredentialsRejected);
    !situation.target.held_is_assumed() || (situation.held_has_worked && is_about_client)
}

/// The kubeconfig has changed since the target loaded it, and the new one works for the same user.
fn renewed(round: &Round, situation: &Situation) -> bool {
    situation.target_is_stale() && round.disk == ProbeResult::Ok && round.same_user
}

/// Whether the target is gone, uses a different kubeconfig from the one that we probe, or would not
/// start again. `probed` is the result of probing the kubeconfig on disk, if it has been probed. We
/// need that result because a kubeconfig can parse correctly and still have an exec plugin that
/// fails, which only a probe reveals.
pub(super) fn restart_is_ruled_out(probed: Option<ProbeResult>, situation: &Situation) -> bool {
    let would_not_start = match situation.disk {
        Disk::Detached(_) => !situation.disk.was_probably_replaced(),
        Disk::Unloadable(result) => result.prevents_start(),
        _ => probed.is_some_and(ProbeResult::prevents_start),
    };
    matches!(situation.target, Target::Gone(_)) || situation.other_kubeconfig || would_not_start
}

impl Verdict {
    pub(super) fn shows(&self, condition: Condition) -> bool {
        self.conditions.get(condition as usize) == Some(&true)
    }
}

impl State {
    pub(crate) const ALL: [Self; 4] = [Self::Broken, Self::Stale, Self::Unknown, Self::Ok];

    pub(crate) fn name(self) -> &'static str {
        self.into()
    }
}

impl Action {
    pub(crate) fn name(self) -> &'static str {
        self.into()
    }
}

impl Condition {
    pub(crate) const ALL: [Self; 5] =
        [Self::Curable, Self::Broken, Self::Renewed, Self::Unavailable, Self::Target];

    pub(crate) fn name(self) -> &'static str {
        self.into()
    }

    /// Whether this condition applies whatever `--restart-on` says. Such a condition never waits
    /// for the cooldown.
    pub(super) fn is_always_on(self) -> bool {
        matches!(self, Self::Curable | Self::Target)
    }
}

#[cfg(test)]
mod tests;
