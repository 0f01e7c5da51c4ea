//! Tries many clients at once, so that the time-outs of the dead ones overlap.

use std::{collections::BTreeMap, panic::resume_unwind};

use tokio::task::{JoinSet, LocalSet};

use super::terminal::Progress;

/// A job may hold several descriptors, and a process usually may have 1,024.
const AT_ONCE: usize = 128;

/// The results come in the order of the jobs. `noun` says on a terminal what is being counted.
pub(crate) async fn side_by_side<T: 'static>(
    noun: &str,
    jobs: Vec<impl Future<Output = T> + 'static>,
) -> Vec<T> {
    let (total, progress) = (jobs.len(), Progress);
    let mut waiting = jobs.into_iter().enumerate();
    let (mut running, mut results) = (JoinSet::new(), BTreeMap::new());
    let all = async {
        loop {
            for (index, job) in waiting.by_ref().take(AT_ONCE - running.len()) {
                running.spawn_local(async move { (index, job.await) });
            }
            progress.show(&format!("{} of {total} {noun} tried", results.len()));
            match running.join_next().await {
                Some(Ok((index, result))) => results.insert(index, result),
                // No job is cancelled, so it has panicked. A report without it would look complete.
                Some(Err(failed)) => resume_unwind(failed.into_panic()),
                None => break,
            };
        }
    };
    LocalSet::new().run_until(all).await;
    results.into_values().collect()
}
