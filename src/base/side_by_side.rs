//! Probes many clients concurrently, so that the time-outs of unreachable servers overlap.

use std::{collections::BTreeMap, panic::resume_unwind};

use tokio::task::{JoinSet, LocalSet};

use super::terminal::Progress;

/// A job may hold several file descriptors, and a process is usually limited to 1,024.
const MAX_CONCURRENT_JOBS: usize = 128;

/// Runs the jobs concurrently, and returns their results in the order of the jobs. `noun` names the
/// jobs in the progress line, as in "3 of 20 contexts tried".
pub(crate) async fn side_by_side<T: 'static>(
    noun: &str,
    jobs: Vec<impl Future<Output = T> + 'static>,
) -> Vec<T> {
    let total = jobs.len();
    let progress = Progress;
    let mut waiting = jobs.into_iter().enumerate();
    let mut running = JoinSet::new();
    let mut results = BTreeMap::new();
    let all = async {
        loop {
            for (index, job) in waiting.by_ref().take(MAX_CONCURRENT_JOBS - running.len()) {
                running.spawn_local(async move { (index, job.await) });
            }
            progress.show(&format!("{} of {total} {noun} tried", results.len()));
            match running.join_next().await {
                Some(Ok((index, result))) => results.insert(index, result),
                // Jobs are never cancelled, so this one panicked. Pass the panic on, because a
                // report that silently lacked this job would look complete.
                Some(Err(failed)) => resume_unwind(failed.into_panic()),
                None => break,
            };
        }
    };
    LocalSet::new().run_until(all).await;
    results.into_values().collect()
}
