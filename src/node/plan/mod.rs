//! Turns an inventory and a policy into the steps that put the node right. There is no I/O here.
//!
//! The steps come in the order in which to take them: first the files, then kubelet, which starts
//! everything else, then the servers, then their clients, and last the cluster's ConfigMaps. What
//! `renew` cannot do becomes a blocker, which holds back only the steps that depend on it.

mod advice;
mod authorities;
mod credentials;
mod health;
mod kubelet;
mod planner;
mod policy;
mod restart_refusals;
mod restarts;
mod step;
mod summary;
#[cfg(test)]
mod tests;
mod undo;

pub(crate) use health::Health;
use planner::Planner;
pub(crate) use policy::{Policy, Undo, YEAR};
pub(crate) use step::{Blocker, Change, Publication, Remedy, Step, Topic};
pub(crate) use summary::{Effect, summary};

use super::inventory::Inventory;

pub(crate) fn plan(inventory: &Inventory, policy: &Policy) -> Vec<Step> {
    let mut planner = Planner::new(inventory, policy);
    planner.extend_authorities();
    planner.restore_credentials();
    planner.renew_kubelet();
    planner.renew_credentials();
    planner.update_personal_copies();
    planner.examine_certificates();
    planner.examine_clients();
    planner.restart_programs();
    planner.update_config_maps();
    planner.advise_on_the_rest();
    planner.into_steps()
}

/// Says for each credential that this node could not renew when it is due, why not.
pub(crate) fn unrenewable(inventory: &Inventory) -> Vec<String> {
    let policy = Policy::default();
    let planner = Planner::new(inventory, &policy);
    let credentials = inventory.pki.credentials.iter();
    let left_to_us = credentials.filter(|credential| !planner.is_rotated_by_kubelet(credential));
    let obstacles = left_to_us.filter_map(|credential| {
        let obstacle = planner.renewal_obstacle(credential)?;
        Some(format!("{}, because {}", credential.name, obstacle.cause))
    });
    obstacles.collect()
}
