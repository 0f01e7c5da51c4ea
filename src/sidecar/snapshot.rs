//! All that the routes, the metrics and the log may say.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use prometheus_client::metrics::{family::Family, histogram::Histogram};

use crate::{
    apiserver::Outcome,
    base::finding::{Class, Finding, Kind},
    decide::{
        tracker::{Presence, Situation},
        verdict::Condition,
    },
    net::dns,
    process::health::Health,
};

#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(crate) source: Arc<str>,
    pub(crate) dry_run: bool,
    /// The process that a flag named, and that must therefore run.
    pub(crate) expected_process: Option<Arc<str>>,
    pub(crate) stalls_after: Duration,
    /// When the last round ended, or else the sidecar started.
    pub(crate) last_round: Instant,
    pub(crate) rounds: u64,
    pub(crate) held: Set,
    pub(crate) disk: Set,
    pub(crate) durations: Durations,
    pub(crate) situation: Situation,
    pub(crate) target_restarts: u64,
    /// `None` without `--target-health`.
    pub(crate) health: Option<Health>,
    pub(crate) dns: Vec<(dns::Query, Result<(), String>)>,
    /// The conditions that count.
    pub(crate) restarts: Vec<Restart>,
}

#[derive(Clone, Default)]
pub(crate) struct Set {
    /// `None` until a round has ended for this target.
    pub(crate) outcome: Option<Arc<Outcome>>,
    pub(crate) last_success: Option<i64>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Restart {
    pub(crate) condition: Condition,
    /// Starts with the condition's name.
    pub(crate) reason: String,
    pub(crate) cure: Arc<str>,
}

/// Shared by all snapshots.
pub(crate) type Durations = Family<[(&'static str, &'static str); 1], Histogram>;

pub(super) fn durations() -> Durations {
    const BUCKETS: [f64; 11] = [0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0];
    let family = Durations::new_with_constructor(|| Histogram::new(BUCKETS));
    for name in ["held", "disk"] {
        drop(family.get_or_create(&[("credentials", name)]));
    }
    family
}

impl Set {
    pub(crate) fn finding(&self) -> Option<&Finding> {
        self.outcome.as_ref().map(|outcome| &outcome.finding)
    }

    pub(crate) fn at_risk(&self) -> bool {
        self.outcome.as_ref().is_some_and(|outcome| outcome.at_risk)
    }
}

/// An outcome, and how long its probe took.
pub(super) type Probed = (Arc<Outcome>, Duration);

impl Snapshot {
    pub(super) fn record_round(&mut self, held: Probed, disk: Probed) {
        let sets = [("held", &mut self.held, held), ("disk", &mut self.disk, disk)];
        for (name, set, (outcome, took)) in sets {
            if outcome.finding.kind == Kind::Ok {
                set.last_success = Some(outcome.evidence.time);
            }
            if outcome.evidence.server.is_some() {
                self.durations.get_or_create(&[("credentials", name)]).observe(took.as_secs_f64());
            }
            set.outcome = Some(outcome);
        }
        self.rounds += 1;
        self.last_round = Instant::now();
    }

    pub(crate) fn stalled(&self) -> bool {
        self.last_round.elapsed() > self.stalls_after
    }

    /// The conditions that count, unless they are too old or about a process that has just ended.
    pub(crate) fn current_restarts(&self) -> &[Restart] {
        let ended = || match self.situation.presence {
            Presence::Running(process) => !process.is_alive().unwrap_or(true),
            _ => false,
        };
        if self.restarts.is_empty() || self.stalled() || ended() { &[] } else { &self.restarts }
    }

    /// Whether it fails `/healthz`.
    pub(crate) fn acts_on(&self, restart: &Restart) -> bool {
        !self.dry_run || restart.condition == Condition::Target
    }

    /// Puts a condition into words. `last_broken` is the evidence that an outage has since hidden.
    pub(super) fn explain(&self, condition: Condition, last_broken: Option<&Finding>) -> Restart {
        const RESTART: &str = "a restart, which loads the file on disk";
        let held = match self.held.finding() {
            Some(held) if held.kind.class() == Class::Broken => Some(held),
            _ if condition == Condition::Broken => last_broken,
            held => held,
        };
        let evidence = held.map(ToString::to_string).unwrap_or_default();
        let (why, cure) = match condition {
            Condition::Curable | Condition::Renewed if self.situation.detached_for.is_some() => {
                (format!("{evidence}; the file was replaced on the host"), RESTART.into())
            }
            Condition::Curable => {
                (format!("{evidence}; the file on disk has changed, and works"), RESTART.into())
            }
            Condition::Renewed => (
                "the file on disk has changed since the target started, and works".into(),
                RESTART.into(),
            ),
            Condition::Broken | Condition::Unavailable => {
                (evidence, held.map(|held| held.cure.clone()).unwrap_or_default())
            }
            Condition::Target => match &self.health {
                Some(Health::Failing(why)) => {
                    (why.clone(), "a restart; see the target's log".into())
                }
                _ => Default::default(),
            },
        };
        Restart { condition, reason: format!("{}: {why}", condition.name()), cure }
    }
}
