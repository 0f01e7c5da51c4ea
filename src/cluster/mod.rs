//! What each node reports on its Node object, and the view of all those reports.

pub(crate) mod names;
mod nodes;
mod old_pods;
mod overview;
pub(crate) mod report;

pub(crate) use nodes::{NodeState, NodeSummary};
pub(crate) use old_pods::{CaExtension, OldPod};
pub(crate) use overview::{Health, Overview};
