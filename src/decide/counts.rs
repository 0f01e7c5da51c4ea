//! Counts how many rounds in a row have shown each restart condition.

use std::collections::BTreeMap;

use super::{
    round::Round,
    situation::Situation,
    verdict::{self, Condition, Policy},
};
use crate::base::finding::Class;

pub(super) struct Counts {
    /// Has an entry only for the conditions that are enabled.
    counts: BTreeMap<Condition, u32>,
    threshold: u32,
}

impl Counts {
    pub(super) fn new(policy: &Policy) -> Self {
        let is_on = |condition: &Condition| {
            condition.is_always_on() || policy.restart_on.contains(condition)
        };
        Self {
            counts: Condition::ALL.into_iter().filter(is_on).map(|on| (on, 0)).collect(),
            threshold: policy.threshold,
        }
    }

    /// Updates the counts after a round. A condition that the round shows is counted only if `adds`
    /// is true. A condition that the round does not show always goes back to zero.
    pub(super) fn round(&mut self, round: &Round, situation: &Situation, adds: bool) {
        let verdict = verdict::judge(round, situation);
        // An expired certificate stays expired, so an apiserver outage does not reset the count for
        // `broken`.
        let keeps_broken = round.held_validity.has_fault()
            && round.held().class() == Class::Unavailable
            && !verdict::restart_is_ruled_out(Some(round.disk), situation);
        for (&condition, count) in &mut self.counts {
            *count = match condition {
                Condition::Target => *count,
                // Fixing the file triggers an extra round. That round counts as the first, so that
                // the restart comes one interval sooner.
                Condition::Curable if verdict.shows(condition) && *count == 0 => {
                    u32::from(adds || self.threshold > 1)
                }
                _ if verdict.shows(condition) => count.saturating_add(adds.into()),
                Condition::Broken if keeps_broken => *count,
                _ => 0,
            };
        }
    }

    /// Clears the counts at once if the target is gone, or would not start again.
    pub(super) fn between_rounds(&mut self, situation: &Situation) {
        if verdict::restart_is_ruled_out(None, situation) {
            let from_rounds =
                self.counts.iter_mut().filter(|(condition, _)| **condition != Condition::Target);
            from_rounds.for_each(|(_, count)| *count = 0);
        }
    }

    /// `curable` and `renewed` both claim that the kubeconfig on disk works. So after the file
    /// changes, it must pass one more round before either can restart the target.
    pub(super) fn disk_changed(&mut self) {
        for condition in [Condition::Curable, Condition::Renewed] {
            let almost = self.threshold.saturating_sub(1);
            self.counts.entry(condition).and_modify(|count| *count = almost.min(*count));
        }
    }

    pub(super) fn target_health(&mut self, failing: bool) {
        let count = self.counts.entry(Condition::Target).or_default();
        *count = if failing { count.saturating_add(1) } else { 0 };
    }

    pub(super) fn is_on(&self, condition: Condition) -> bool {
        self.counts.contains_key(&condition)
    }

    /// Whether the condition is enabled, and has not yet reached the threshold.
    pub(super) fn is_counting(&self, condition: Condition) -> bool {
        self.counts.get(&condition).is_some_and(|count| *count < self.threshold)
    }

    pub(super) fn clear(&mut self) {
        self.counts.values_mut().for_each(|count| *count = 0);
    }

    /// The conditions that have reached the threshold.
    pub(super) fn reached(&self) -> impl Iterator<Item = Condition> {
        let reached = self.counts.iter().filter(|(_, count)| **count >= self.threshold);
        reached.map(|(condition, _)| *condition)
    }
}
