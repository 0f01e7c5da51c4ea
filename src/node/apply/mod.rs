//! `renew`: carries out a plan.
//!
//! It takes the inventory, makes a plan, and takes the plan's first step. Then it starts again, until
//! no action is left. All [`changes`] to files form one step, which [`edits`] writes as a whole. So a
//! run that is killed just leaves another inventory, and the next run goes on from there.

mod changes;
mod config_maps;
mod edits;
mod report;
mod restart;
mod run;
mod signing_request;

pub(crate) use report::Report;
pub(crate) use run::{Request, run};
