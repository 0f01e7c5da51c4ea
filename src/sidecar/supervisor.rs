//! Starts the loops, and starts one again if it panics.

use std::{rc::Rc, sync::Arc, time::Duration};

use tokio::{
    sync::watch::Receiver,
    task::{LocalSet, spawn_local},
    time::sleep,
};

use super::{
    loops::{
        dns, events, health,
        polls::{self, Remount},
        rounds, signals,
    },
    settings::Settings,
    shared::Shared,
    snapshot::Snapshot,
};
use crate::kubeconfig::Loader;

const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(1);

pub(crate) struct Sidecar(Rc<Shared>);

impl Sidecar {
    pub(crate) fn new(settings: Settings, loader: Loader) -> Self {
        Self(Rc::new(Shared::new(settings, loader)))
    }

    pub(crate) fn snapshots(&self) -> Receiver<Arc<Snapshot>> {
        self.0.snapshots.subscribe()
    }

    pub(crate) async fn run(&self) -> Remount {
        let (loops, shared) = (LocalSet::new(), || self.0.clone());
        loops.spawn_local(supervise(shared(), rounds::run));
        loops.spawn_local(supervise(shared(), health::run));
        loops.spawn_local(supervise(shared(), signals::run));
        loops.spawn_local(supervise(shared(), events::run));
        for index in 0..self.0.settings.dns.len() {
            loops.spawn_local(supervise(shared(), move |shared| dns::run(shared, index)));
        }
        let remount = loops.run_until(supervise(shared(), polls::run)).await;
        events::leave_unsent(&self.0);
        remount
    }
}

/// Runs a loop, and starts it again if it panics. A panic must not stop the sidecar, because
/// kubelet might then restart the target. The verdict is withdrawn, since the loop that panicked
/// may be the one that would have cleared it.
async fn supervise<F>(shared: Rc<Shared>, run: impl Fn(Rc<Shared>) -> F) -> F::Output
where
    F: Future + 'static,
{
    loop {
        if let Ok(ended) = spawn_local(run(shared.clone())).await {
            return ended;
        }
        shared.decider.borrow_mut().withdraw();
        shared.snapshots.send_modify(|snapshot| Arc::make_mut(snapshot).restarts.clear());
        sleep(PAUSE_AFTER_PANIC).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::{kubeconfig::Source, process::health::Health};

    #[tokio::test(start_paused = true)]
    async fn a_loop_that_panics_loses_the_verdict_and_runs_again() {
        let source = Source::find(Some("/nowhere".into()), None, None).unwrap();
        let shared = Rc::new(Shared::new(Settings::for_test(), Loader::new(source)));
        let has_panicked = Cell::new(false);
        let faulty = |shared: Rc<Shared>| {
            let panics = !has_panicked.replace(true);
            async move {
                if panics {
                    for _ in 0..3 {
                        let silent = Health::Silent(String::new());
                        shared.decider.borrow_mut().health(&silent, shared.now());
                    }
                    shared.publish(|_| ());
                    let _borrowed = shared.decider.borrow_mut();
                    assert!(shared.snapshot().restarts.is_empty(), "planted");
                    return None;
                }
                let served = shared.snapshot().restarts.len();
                shared.publish(|_| ());
                Some((served, shared.snapshot().restarts.len()))
            }
        };
        assert_eq!(LocalSet::new().run_until(supervise(shared, faulty)).await, Some((0, 0)));
    }
}
