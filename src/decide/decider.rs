//! Pure: joins the tracker and the verdict. The sidecar and the simulation both drive this.

use std::time::Duration;

use crate::decide::{
    tracker::{Change, Loaded, Look, Reading, Situation, Tracker},
    verdict::{Policy, Round, Verdict},
};

pub(crate) struct Decider<C> {
    pub(crate) tracker: Tracker<C>,
    pub(crate) verdict: Verdict,
    /// Since the last round began.
    changed: bool,
    held_changed: bool,
    /// How many targets have been seen.
    generation: u64,
}

/// What one round is to probe.
pub(crate) struct Plan<C> {
    pub(crate) held: Reading<C>,
    /// `None` when one probe serves both.
    pub(crate) disk: Option<Reading<C>>,
    pub(crate) generation: u64,
    situation: Situation,
}

impl<C: Loaded> Decider<C> {
    pub(crate) fn new(first: Reading<C>, policy: &Policy) -> Self {
        Self {
            tracker: Tracker::new(first),
            verdict: Verdict::new(policy),
            changed: false,
            held_changed: false,
            generation: 0,
        }
    }

    pub(crate) fn look(&mut self, look: Look<C>, now: Duration) -> Change {
        let change = self.tracker.look(look, now);
        if change.new_target {
            self.generation += 1;
            self.verdict.clear();
        }
        self.changed |= change != Change::default();
        self.held_changed |= change.held;
        self.verdict.follow(&self.tracker.situation(now), change.held);
        change
    }

    /// Whether a change waits for its round.
    pub(crate) fn changed(&self) -> bool {
        self.changed
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation
    }

    pub(crate) fn begin(&mut self, now: Duration) -> Plan<C> {
        (self.changed, self.held_changed) = (false, false);
        let situation = self.tracker.situation(now);
        let disk = self.tracker.disk().clone();
        let (held, disk) = match self.tracker.held().cloned() {
            Some(held) => (Ok(held), (disk.is_err() || situation.differs).then_some(disk)),
            None => (disk, None),
        };
        Plan { held, disk, generation: self.generation, situation }
    }

    /// `timed`: the timer set this round off. Returns false if the round was about an earlier
    /// target, and is void.
    pub(crate) fn end(&mut self, plan: &Plan<C>, round: Round, timed: bool, now: Duration) -> bool {
        if plan.generation != self.generation {
            return false;
        }
        // A round that a change overtook may clear a condition, but is too old to add to one.
        self.verdict.round(round, &plan.situation, timed && !self.changed);
        self.verdict.follow(&self.tracker.situation(now), self.held_changed);
        true
    }
}
