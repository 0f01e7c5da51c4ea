//! The apiserver's clients on this node, with what each holds and would load.

mod examine;
pub(crate) mod expected;
mod guard;
mod holdings;
pub(crate) mod judge;

use std::{sync::Arc, time::Duration};

use super::processes::Census;
use crate::base::side_by_side;
use expected::Expected;
use judge::Client;

/// The clients that run, and those that should, in the order of their names.
pub(crate) async fn examine_all(
    census: Census,
    expected: Vec<Expected>,
    timeout: Duration,
) -> Vec<Client> {
    let candidates: Vec<_> = census.candidates.into_iter().map(Arc::new).collect();
    let jobs = candidates.iter().map(|running| {
        let is_its_pod = |it: &&Expected| matches!(it, Expected::InPod(_)) && it.is_run_by(running);
        let pod = expected.iter().find(is_its_pod).cloned();
        examine::running(running.clone(), pod, guard::mode(running, &census.sidecars), timeout)
    });
    let examined = side_by_side("processes", jobs.collect()).await;

    // A process that ended while it was examined has no row, so its static pod counts as absent.
    let has_row = |it: &Expected| {
        let mut rows = candidates.iter().zip(&examined);
        rows.any(|(running, row)| row.is_some() && it.may_be_run_by(running))
    };
    let absent = expected.into_iter().filter(|it| !has_row(it));
    let jobs = absent.map(|it| examine::absent(it, timeout)).collect();
    let absent = side_by_side("static pods", jobs).await;

    let mut clients: Vec<_> = examined.into_iter().chain(absent).flatten().collect();
    clients.sort_by(|one, other| (&one.name, one.pid).cmp(&(&other.name, other.pid)));
    clients
}
