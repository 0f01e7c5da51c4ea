//! The loops that feed the verdict and publish a snapshot.

mod change_log;
pub(crate) mod server;
mod settings;
mod snapshot;
#[cfg(test)]
mod soak;
mod watch;

pub(crate) use settings::{AskTarget, RestartBy, Settings, TargetProcess};
pub(crate) use snapshot::{Set, Snapshot};

use std::{
    cell::RefCell,
    convert::Infallible,
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::{
        Notify,
        watch::{Receiver, Sender},
    },
    task::JoinSet,
    time::{Interval, MissedTickBehavior, interval, sleep},
};

use crate::{
    apiserver::Prober,
    base::finding::{Class, Finding},
    decide::{
        decider::{Decider, Plan},
        tracker::{Presence, Reading, Situation},
        verdict::Round,
    },
    kubeconfig::{Credentials, Loader},
    process::health::Health,
};
use change_log::ChangeLog;
use watch::Watcher;

const NOT_YET: &str = "it has not been asked yet";

/// The sidecar must exit, so that its next container mounts the host's new file.
pub(crate) struct Remount;

pub(crate) struct Sidecar {
    settings: Settings,
    loader: Loader,
    published: Sender<Arc<Snapshot>>,
    change_log: RefCell<ChangeLog>,
    /// Wakes the rounds.
    change: Notify,
    start: Instant,
}

/// Never borrowed across an `await`.
struct State {
    decider: Decider<Credentials>,
    last_broken: Option<Finding>,
}

impl Sidecar {
    pub(crate) fn new(settings: Settings, loader: Loader) -> Self {
        let expected =
            settings.process.name().filter(|_| settings.process != TargetProcess::Default);
        let snapshot = Snapshot {
            source: loader.source().to_string().into(),
            dry_run: settings.dry_run,
            expected_process: expected.map(Into::into),
            stalls_after: 3 * (settings.interval + 2 * settings.probe.timeout),
            last_round: Instant::now(),
            rounds: 0,
            held: Set::default(),
            disk: Set::default(),
            durations: snapshot::durations(),
            situation: Situation::default(),
            target_restarts: 0,
            health: settings.health.as_ref().map(|_| Health::Unknown(NOT_YET.into())),
            dns: settings.dns.iter().map(|query| (query.clone(), Err(NOT_YET.into()))).collect(),
            restarts: Vec::new(),
        };
        Self {
            settings,
            loader,
            published: Sender::new(Arc::new(snapshot)),
            change_log: RefCell::new(ChangeLog::new()),
            change: Notify::new(),
            start: Instant::now(),
        }
    }

    pub(crate) fn snapshots(&self) -> Receiver<Arc<Snapshot>> {
        self.published.subscribe()
    }

    pub(crate) async fn run(&self) -> Remount {
        // DNS has nothing to do with the files, so it does not wait for them.
        tokio::select! {
            remount = self.follow_target() => remount,
            never = self.ask_dns() => match never {},
        }
    }

    async fn follow_target(&self) -> Remount {
        let mut watcher =
            Watcher::new(self.loader.clone(), self.settings.process.name().map(Into::into));
        let decider = Decider::new(watcher.read(None).await.disk, &self.settings.policy);
        let state = RefCell::new(State { decider, last_broken: None });
        // Time for a writer that was caught half-way to go on.
        sleep(Duration::from_millis(50)).await;
        self.look(&mut watcher, &state).await;
        tokio::select! {
            remount = self.keep_looking(&mut watcher, &state) => remount,
            never = self.run_rounds(&state) => match never {},
            never = self.ask_health(&state) => match never {},
        }
    }

    async fn keep_looking(&self, watcher: &mut Watcher, state: &RefCell<State>) -> Remount {
        let period = self.settings.interval.min(Duration::from_secs(1));
        // A native sidecar starts first, so the target gets a few looks to appear.
        let mut until_warning = 3;
        // Ticks that fall on those of the rounds cost no wake-up of their own.
        let mut timer = pace(period);
        timer.tick().await;
        loop {
            timer.tick().await;
            if let Some(remount) = self.look(watcher, state).await {
                return remount;
            }
            if let Some(name) = self.settings.process.name()
                && self.published.borrow().situation.presence == Presence::Untracked
            {
                until_warning -= 1;
                if until_warning == 0 {
                    until_warning = 600_000 / period.as_millis().max(1);
                    warn_untracked(name, &watcher.visible_processes().await);
                }
            }
        }
    }

    async fn look(&self, watcher: &mut Watcher, state: &RefCell<State>) -> Option<Remount> {
        let held = state.borrow().decider.tracker.held().cloned();
        let look = watcher.look(held).await;
        let state = &mut *state.borrow_mut();
        let change = state.decider.look(look, self.start.elapsed());
        if change.remount {
            return Some(Remount);
        }
        if state.decider.changed() {
            self.change.notify_one();
            self.publish_verdict(state, |snapshot| {
                if change.new_target {
                    (snapshot.held.outcome, snapshot.disk.outcome) = (None, None);
                    snapshot.health =
                        snapshot.health.take().map(|_| Health::Unknown(NOT_YET.into()));
                    snapshot.target_restarts +=
                        u64::from(snapshot.situation.presence != Presence::Untracked);
                }
            });
        }
        None
    }

    async fn run_rounds(&self, state: &RefCell<State>) -> Infallible {
        let mut timer = pace(self.settings.interval);
        let mut held = Prober::new(self.settings.probe.clone(), true);
        let mut disk = Prober::new(self.settings.probe.clone(), false);
        let (mut generation, mut timed) = (0, true);
        timer.tick().await;
        loop {
            let plan = state.borrow_mut().decider.begin(self.start.elapsed());
            if std::mem::replace(&mut generation, plan.generation) != generation {
                held.reset();
            }
            tokio::select! {
                () = self.round(&plan, (&mut held, &mut disk), timed, state) => {}
                () = self.until(|| state.borrow().decider.generation() != generation) => {}
            }
            timed = tokio::select! {
                biased;
                _ = timer.tick() => true,
                () = self.until(|| state.borrow().decider.changed()) => false,
            };
        }
    }

    async fn round(
        &self,
        plan: &Plan<Credentials>,
        (held, disk): (&mut Prober, &mut Prober),
        timed: bool,
        state: &RefCell<State>,
    ) {
        disk.ask_as_much_as(held);
        let (held, disk) = tokio::join!(probe(held, &plan.held), async {
            match &plan.disk {
                Some(reading) => Some(probe(disk, reading).await),
                None => {
                    disk.reset();
                    None
                }
            }
        });
        let disk = disk.unwrap_or_else(|| held.clone());
        let round =
            Round { held: held.0.finding.kind, at_risk: held.0.at_risk, disk: disk.0.finding.kind };
        // A time-out that fires this late means that the sidecar itself was not running.
        let paused = held.1 > self.settings.probe.timeout + Duration::from_secs(1);
        let state = &mut *state.borrow_mut();
        if !state.decider.end(plan, round, timed && !paused, self.start.elapsed()) {
            return;
        }
        if round.held.class() == Class::Broken {
            state.last_broken = Some(held.0.finding.clone());
        }
        self.publish_verdict(state, |snapshot| snapshot.record_round(held, disk));
    }

    async fn ask_health(&self, state: &RefCell<State>) -> Infallible {
        let Some(endpoint) = &self.settings.health else {
            return pending().await;
        };
        let mut timer = pace(self.settings.interval);
        loop {
            timer.tick().await;
            let generation = state.borrow().decider.generation();
            let health = Box::pin(endpoint.ask()).await;
            let state = &mut *state.borrow_mut();
            if state.decider.generation() == generation {
                state.decider.verdict.target_health(matches!(health, Health::Failing(_)));
                self.publish_verdict(state, |snapshot| snapshot.health = Some(health));
            }
        }
    }

    /// Each query keeps its own pace, so that nothing else can delay it.
    async fn ask_dns(&self) -> Infallible {
        let (results, mut received) = tokio::sync::mpsc::channel(1);
        let mut tasks = JoinSet::new();
        for (index, query) in self.settings.dns.iter().cloned().enumerate() {
            let (results, mut timer) = (results.clone(), pace(self.settings.interval));
            let timeout = self.settings.probe.timeout;
            tasks.spawn(async move {
                while !results.is_closed() {
                    timer.tick().await;
                    let _ = results.send((index, query.run(timeout).await)).await;
                }
            });
        }
        while let Some((index, result)) = received.recv().await {
            self.publish(|snapshot| {
                if let Some((_, last)) = snapshot.dns.get_mut(index) {
                    *last = result;
                }
            });
        }
        pending().await
    }

    async fn until(&self, condition: impl Fn() -> bool) {
        while !condition() {
            self.change.notified().await;
        }
    }

    fn publish_verdict(&self, state: &State, update: impl FnOnce(&mut Snapshot)) {
        self.publish(|snapshot| {
            update(snapshot);
            snapshot.situation = state.decider.tracker.situation(self.start.elapsed());
            let explain = |condition| snapshot.explain(condition, state.last_broken.as_ref());
            snapshot.restarts = state.decider.verdict.counting().map(explain).collect();
        });
    }

    fn publish(&self, update: impl FnOnce(&mut Snapshot)) {
        let old = self.published.borrow().clone();
        let mut new = Snapshot::clone(&old);
        update(&mut new);
        self.change_log.borrow_mut().record(&old, &new);
        self.published.send_replace(Arc::new(new));
    }
}

/// Its first tick is at once, and ticks that were missed are not made up for.
fn pace(period: Duration) -> Interval {
    let mut pace = interval(period);
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    pace
}

async fn probe(prober: &mut Prober, reading: &Reading<Credentials>) -> snapshot::Probed {
    let start = Instant::now();
    let outcome = match reading {
        Ok(credentials) => prober.probe(credentials).await,
        Err(problem) => {
            prober.reset();
            problem.clone().into()
        }
    };
    (Arc::new(outcome), start.elapsed())
}

fn warn_untracked(name: &str, visible: &str) {
    let cure = match std::process::id() {
        1 => "set shareProcessNamespace: true on the pod",
        _ => "name the target with --target-process, or choose this with --target-process none",
    };
    tracing::warn!(
        name,
        visible,
        cure,
        "no target process is in view, so stale credentials go unnoticed"
    );
}

#[cfg(test)]
fn for_test(kubeconfig: std::path::PathBuf) -> Sidecar {
    Sidecar::new(
        Settings::for_test(),
        Loader::new(crate::kubeconfig::Source::find(Some(kubeconfig), None, None).unwrap()),
    )
}

/// The first snapshot of a sidecar with default flags, with this condition counting.
#[cfg(test)]
pub(crate) fn tests_snapshot(counting: Option<crate::decide::verdict::Condition>) -> Snapshot {
    let sidecar = for_test("/nowhere".into());
    let mut snapshot = Snapshot::clone(&sidecar.snapshots().borrow());
    snapshot.restarts.extend(counting.map(|condition| snapshot.explain(condition, None)));
    snapshot
}
