//! What histories add up to.

use std::collections::BTreeMap;

use super::excuse::{Excuse, Harm};
use crate::decide::verdict::Condition;

#[derive(Debug, Default)]
pub(super) struct Tally {
    pub(super) restarts: BTreeMap<Condition, u64>,
    /// Restarts that neither loaded new credentials that work nor ended a freeze.
    pub(super) useless: u64,
    /// How many histories needed each excuse.
    pub(super) excuses: BTreeMap<(Excuse, Harm), u64>,
}

impl Tally {
    /// Notes a restart in one history.
    pub(super) fn restart(&mut self, condition: Option<Condition>, helps: bool) {
        if let Some(condition) = condition {
            *self.restarts.entry(condition).or_default() += 1;
        }
        self.useless += u64::from(!helps);
    }

    /// Notes that one history needed this excuse.
    pub(super) fn excuse(&mut self, harm: Harm, excuse: Excuse) {
        self.excuses.insert((excuse, harm), 1);
    }

    pub(super) fn add(mut self, other: Self) -> Self {
        for (condition, count) in other.restarts {
            *self.restarts.entry(condition).or_default() += count;
        }
        for (excuse, count) in other.excuses {
            *self.excuses.entry(excuse).or_default() += count;
        }
        self.useless += other.useless;
        self
    }
}
