//! Whether the node is well, which decides `scan`'s exit code.

use super::{
    policy::Policy,
    step::{Change, Publication, Step},
};
use crate::{
    decide::verdict::State,
    node::{
        host::programs::{ETCD, Supervisor},
        inventory::{Inventory, clients::Client},
    },
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Health {
    Well,
    Unwell,
    /// Nothing is known to be wrong, but not everything could be judged.
    Uncertain,
}

impl Health {
    /// A certificate that is merely due does not count, unless it expires within `--expires-within`.
    pub(crate) fn of(inventory: &Inventory, policy: &Policy, steps: &[Step]) -> Self {
        let Inventory { clients, certificates, now, .. } = inventory;
        let horizon = policy.horizon(*now);
        let of_clients = clients.iter().map(|client| client.verdict().state);
        let worst = of_clients.chain(certificates.iter().map(|row| row.state(*now))).min();
        let needs_care =
            |client: &Client| client.has_lost_its_guard() || client.expiring(horizon).is_some();
        // An old copy of a CA is stale, as it expires although the node's CA does not.
        let updates_a_ca = |step: &Step| {
            matches!(
                step,
                Step::Change(Change::UpdateCaCopy { .. })
                    | Step::Publish(Publication::Authority(_))
            )
        };
        // A node that runs only etcd has certificates and no clients.
        let has_subjects = !clients.is_empty()
            || inventory.programs.iter().any(|program| program.by == Supervisor::Service(ETCD));
        if worst.is_some_and(|worst| worst < State::Unknown)
            || clients.iter().any(needs_care)
            || certificates.iter().any(|row| row.is_invalid_by(*now, horizon))
            || !inventory.problems.is_empty()
            || steps.iter().any(updates_a_ca)
        {
            Self::Unwell
        } else if worst == Some(State::Ok) && inventory.unseen.is_empty() && has_subjects {
            Self::Well
        } else {
            Self::Uncertain
        }
    }
}
