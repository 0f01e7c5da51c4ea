//! The state that the loops share. They all run on one thread, and hold no borrow across an
//! `await`.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    sync::{Arc, atomic::Ordering},
    time::{Duration, SystemTime},
};

use tokio::{
    sync::watch::Sender,
    time::{Instant, Interval, MissedTickBehavior, interval},
};

use super::{change_log::ChangeLog, settings::Settings, snapshot::Snapshot};
use crate::{
    apiserver::events::Event,
    base::text,
    decide::decider::{Decider, PortTrust},
    kubeconfig::{Credentials, Loader},
    process::answer::SecurePort,
};

pub(super) struct Shared {
    pub(super) settings: Settings,
    pub(super) loader: Loader,
    pub(super) decider: RefCell<Decider<Credentials>>,
    /// The port on which the current target can be asked about its credentials, if there is one.
    pub(super) secure_port: RefCell<Option<(SecurePort, PortTrust)>>,
    /// The first reads of the files and the first search for the target are done.
    pub(super) has_polled: Cell<bool>,
    pub(super) unsent_events: RefCell<VecDeque<Event>>,
    pub(super) snapshots: Sender<Arc<Snapshot>>,
    change_log: RefCell<ChangeLog>,
    start: Instant,
}

impl Shared {
    pub(super) fn new(settings: Settings, loader: Loader) -> Self {
        Self {
            decider: RefCell::new(Decider::new(&settings.policy)),
            secure_port: RefCell::default(),
            has_polled: Cell::new(false),
            unsent_events: RefCell::default(),
            snapshots: Sender::new(Arc::new(Snapshot::new(&settings, loader.source().to_string()))),
            change_log: RefCell::new(ChangeLog::new()),
            start: Instant::now(),
            settings,
            loader,
        }
    }

    /// The decider's clock.
    pub(super) fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub(super) fn generation(&self) -> u64 {
        self.decider.borrow().generation()
    }

    pub(super) fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// Publishes a snapshot with this update and the decider's present verdict.
    pub(super) fn publish(&self, update: impl FnOnce(&mut Snapshot)) {
        let old = self.snapshot();
        let mut new = Snapshot::clone(&old);
        update(&mut new);
        let (decider, now) = (self.decider.borrow(), self.now());
        new.situation = decider.situation(now);
        new.set_verdict(decider.restarts(now).collect(), decider.waiting(now));
        if new.restarts.is_empty() {
            new.failures_served.store(0, Ordering::Relaxed);
        }
        let cooldown = decider.cooldown_left(now);
        new.cooldown_until = cooldown.map(|left| text::unix(SystemTime::now() + left));
        self.change_log.borrow_mut().record(&old, &new);
        self.snapshots.send_replace(Arc::new(new));
    }

    /// Waits for a condition that can only become true along with a new snapshot.
    pub(super) async fn until(&self, condition: impl Fn() -> bool) {
        let _ = self.snapshots.subscribe().wait_for(|_| condition()).await;
    }
}

/// A timer whose first tick comes at once, and which does not make up for missed ticks.
pub(super) fn ticker(period: Duration) -> Interval {
    let mut ticker = interval(period);
    ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticker
}
