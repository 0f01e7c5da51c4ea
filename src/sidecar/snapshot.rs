//! A snapshot of the sidecar's state. The HTTP routes, the metrics, the Events and the log are all
//! made from it.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicU32},
    time::{Duration, Instant, SystemTime},
};

use prometheus_client::metrics::{family::Family, histogram::Histogram};

use super::settings::{RestartBy, Settings, TargetProcess};
use crate::{
    apiserver::Outcome,
    base::{
        finding::{Class, Finding, ProbeResult},
        text,
    },
    decide::{
        round::Round,
        situation::Situation,
        verdict::{Condition, judge, may_probe_wrong_file},
    },
    net::dns,
    process::{
        health::Health,
        signal::{Handle, Obstacle},
    },
    tls::Certificate,
};

const NOT_YET: &str = "it has not been asked yet";
const RESTART: &str = "a restart, which loads the file on disk";

#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(super) source: Arc<str>,
    pub(super) dry_run: bool,
    pub(super) restart_by: RestartBy,
    pub(super) events_for: Option<Arc<str>>,
    /// The process that a flag named, and that must therefore run.
    pub(super) expected_process: Option<Arc<str>>,
    pub(super) started: i64,
    pub(super) stalls_after: Duration,
    /// When the last round ended. Before the first round, it is when the sidecar started.
    pub(super) last_round: Instant,
    pub(super) rounds: u64,
    pub(super) held: CredentialStatus,
    pub(super) disk: CredentialStatus,
    pub(super) durations: Durations,
    pub(super) situation: Situation,
    pub(super) target: TargetFacts,
    pub(super) target_restarts: u64,
    pub(super) signal_obstacle: Option<Obstacle>,
    pub(super) dns: Vec<(dns::Query, Result<(), String>)>,
    /// The conditions that ask for a restart. `--dry-run` does not empty this list.
    pub(super) restarts: Vec<Restart>,
    /// A restart that waits for the cooldown.
    pub(super) waiting: Option<Restart>,
    pub(super) cooldown_until: Option<i64>,
    /// How often each condition has been the reason for a new request.
    pub(super) requests: BTreeMap<Condition, u64>,
    /// How often `/healthz` has failed since it last passed. The server counts, and all snapshots
    /// share the count.
    pub(super) failures_served: Arc<AtomicU32>,
}

/// The status of one set of credentials: those that the target has loaded, or those on disk.
#[derive(Clone, Default)]
pub(super) struct CredentialStatus {
    /// The result, or `None` until a round has ended for this target. For the loaded credentials,
    /// the target's answer may have replaced the probe's result.
    pub(super) finding: Option<Finding>,
    pub(super) at_risk: bool,
    /// The sidecar's own probe.
    pub(super) outcome: Option<Arc<Outcome>>,
    pub(super) last_success: Option<i64>,
}

/// What is known about the present target, apart from its credentials.
#[derive(Clone, Default)]
pub(super) struct TargetFacts {
    pub(super) handle: Option<Arc<Handle>>,
    /// `None` without `--target-health`.
    pub(super) health: Option<Health>,
    pub(super) answer: Option<ProbeResult>,
    /// The serving certificate on the target's own port.
    pub(super) certificate: Option<Arc<Certificate>>,
    /// The kubeconfig that the target loads, if that is not the sidecar's.
    pub(super) other_kubeconfig: Option<String>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Restart {
    pub(super) condition: Condition,
    /// Starts with the condition's name.
    pub(super) reason: String,
    pub(super) cure: Arc<str>,
}

/// Whether a restart that the evidence calls for is really requested.
#[derive(PartialEq)]
pub(super) enum Disposition {
    Requested,
    Withheld(String),
}

#[derive(Clone)]
pub(super) struct Probed {
    pub(super) outcome: Arc<Outcome>,
    pub(super) took: Duration,
}

pub(super) struct Answer {
    pub(super) finding: Finding,
    /// A restart has already been tried for this answer, and did not help.
    pub(super) already_tried: bool,
}

/// The histograms of probe durations, which all snapshots share.
pub(super) type Durations = Family<[(&'static str, &'static str); 1], Histogram>;

fn durations() -> Durations {
    const BUCKETS: [f64; 11] = [0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0];
    let family = Durations::new_with_constructor(|| Histogram::new(BUCKETS));
    for name in ["held", "disk"] {
        drop(family.get_or_create(&[("credentials", name)]));
    }
    family
}

/// Rewrites the cure for a failure that may be the target's, or only the sidecar's.
fn name_both_causes(finding: Finding) -> Finding {
    let cure = format!(
        "this kubeconfig has never worked, and the target does not confirm the failure. Either the \
         target loaded another file: check the sidecar's --kubeconfig, and status \
         shareProcessNamespace: true. Or this file is broken: {}",
        finding.cure
    );
    finding.with_cure(cure)
}

impl TargetFacts {
    pub(super) fn has_ended(&self) -> bool {
        self.handle.as_ref().is_some_and(|handle| handle.has_ended())
    }
}

impl Snapshot {
    pub(super) fn new(settings: &Settings, source: String) -> Self {
        let health = settings.health.as_ref().map(|_| Health::Unknown(NOT_YET.into()));
        Self {
            source: source.into(),
            dry_run: settings.dry_run,
            restart_by: settings.restart_by,
            events_for: settings.events_for.as_ref().map(|pod| pod.to_string().into()),
            expected_process: match &settings.process {
                TargetProcess::Named(name) => Some(name.as_str().into()),
                TargetProcess::Default | TargetProcess::None => None,
            },
            started: text::unix(SystemTime::now()),
            stalls_after: 3 * (settings.interval + 2 * settings.probe.timeout),
            last_round: Instant::now(),
            rounds: 0,
            held: CredentialStatus::default(),
            disk: CredentialStatus::default(),
            durations: durations(),
            situation: Situation::default(),
            target: TargetFacts { health, ..TargetFacts::default() },
            target_restarts: 0,
            signal_obstacle: (settings.restart_by == RestartBy::Signal)
                .then_some(Obstacle::NoTarget),
            dns: settings.dns.iter().map(|query| (query.clone(), Err(NOT_YET.into()))).collect(),
            restarts: Vec::new(),
            waiting: None,
            cooldown_until: None,
            requests: Condition::ALL.map(|condition| (condition, 0)).into(),
            failures_served: Arc::default(),
        }
    }

    /// Clears the facts about the previous target, so that none is reported for its successor.
    pub(super) fn forget_target(&mut self) {
        for status in [&mut self.held, &mut self.disk] {
            *status = CredentialStatus {
                last_success: status.last_success,
                ..CredentialStatus::default()
            };
        }
        let health = self.target.health.as_ref().map(|_| Health::Unknown(NOT_YET.into()));
        self.target = TargetFacts { health, ..TargetFacts::default() };
    }

    pub(super) fn record_round(
        &mut self,
        round: &Round,
        mut held: Probed,
        disk: Probed,
        answer: Option<Answer>,
    ) {
        if self.situation.target.is_late() {
            // These dates are those of a file that the target never loaded.
            let evidence = &mut Arc::make_mut(&mut held.outcome).evidence;
            evidence.client = None;
            evidence.authority = None;
            evidence.token_expiry = None;
        }
        for (name, status, probed) in
            [("held", &mut self.held, held), ("disk", &mut self.disk, disk)]
        {
            let Outcome { finding, evidence, .. } = &*probed.outcome;
            if finding.result == ProbeResult::Ok {
                status.last_success = Some(evidence.time);
            }
            if evidence.server.is_some() {
                let histogram = self.durations.get_or_create(&[("credentials", name)]);
                histogram.observe(probed.took.as_secs_f64());
            }
            status.finding = Some(finding.clone());
            status.outcome = Some(probed.outcome);
        }
        self.held.at_risk = judge(round, &self.situation).at_risk;
        // If the probe and the answer agree, the probe's text is kept, because it has more detail.
        if let Some(Answer { finding, already_tried }) =
            answer.filter(|_| round.held() != round.probe)
        {
            self.held.finding = Some(match finding.result {
                ProbeResult::Ok => finding,
                _ if already_tried => finding.with_cure(
                    "a restart did not help: check that the target loads the same files as the sidecar",
                ),
                _ if round.disk == ProbeResult::Ok => finding.with_cure(RESTART),
                _ => finding,
            });
        }
        let is_refused = matches!(round.probe.class(), Class::Broken | Class::Denied);
        if is_refused && may_probe_wrong_file(round, &self.situation) {
            self.held.finding = self.held.finding.take().map(name_both_causes);
        }
        self.rounds += 1;
        self.last_round = Instant::now();
    }

    pub(super) fn set_verdict(&mut self, restarts: Vec<Condition>, waiting: Option<Condition>) {
        if let ([], Some(first), false) = (&*self.restarts, restarts.first(), self.dry_run) {
            *self.requests.entry(*first).or_default() += 1;
        }
        self.restarts = restarts.into_iter().map(|condition| self.explain(condition)).collect();
        self.waiting = waiting.map(|condition| self.explain(condition));
    }

    /// Describes when the first of the loaded certificates expires.
    pub(super) fn held_expiry(&self) -> Option<String> {
        let evidence = &self.held.outcome.as_ref()?.evidence;
        let first =
            evidence.expiring_certificates().min_by_key(|certificate| certificate.not_after)?;
        let (left, end) =
            (text::span(first.not_after - evidence.time), text::timestamp(first.not_after));
        Some(format!("the target's certificate \"{}\" expires in {left}, at {end}", first.subject))
    }

    pub(super) fn stalled(&self) -> bool {
        self.last_round.elapsed() > self.stalls_after
    }

    /// Whether the verdict is out of date, or is about a process that has just exited.
    fn verdict_is_void(&self) -> bool {
        self.stalled() || self.target.has_ended()
    }

    pub(super) fn current_restarts(&self) -> &[Restart] {
        if self.restarts.is_empty() || self.verdict_is_void() { &[] } else { &self.restarts }
    }

    /// The restart that makes `/healthz` fail. Even in a dry run, a failure of the target's own
    /// health check does.
    pub(super) fn failing_healthz(&self) -> Option<&Restart> {
        self.current_restarts()
            .iter()
            .find(|restart| !self.dry_run || restart.condition == Condition::Target)
    }

    pub(super) fn disposition(&self) -> Option<(Disposition, &Restart)> {
        let withheld = |why: String, restart| Some((Disposition::Withheld(why), restart));
        let Some(first) = self.current_restarts().first() else {
            let waiting = self.waiting.as_ref().filter(|_| !self.verdict_is_void())?;
            let until = text::timestamp(self.cooldown_until?);
            return withheld(format!("cooling down until {until}"), waiting);
        };
        match (self.restart_by, self.failing_healthz(), &self.signal_obstacle) {
            (RestartBy::Probe, Some(restart), _) => Some((Disposition::Requested, restart)),
            _ if self.dry_run => withheld("this is a dry run".into(), first),
            (.., Some(obstacle)) => withheld(obstacle.to_string(), first),
            _ => Some((Disposition::Requested, first)),
        }
    }

    /// Describes why a condition holds, and what cures it.
    fn explain(&self, condition: Condition) -> Restart {
        let held = match &self.held.finding {
            Some(held)
                if condition == Condition::Broken && held.result.class() != Class::Broken =>
            {
                self.held.outcome.as_ref().and_then(|outcome| outcome.evidence.file_faults.first())
            }
            held => held.as_ref(),
        };
        let evidence = match held {
            Some(held) if held.result != ProbeResult::Ok => held.to_string(),
            _ => self.held_expiry().unwrap_or_default(),
        };
        let curable = |how: &str| (format!("{evidence}; {how}"), RESTART.into());
        let (why, cure) = match condition {
            Condition::Curable if self.situation.disk.is_detached() => {
                curable("the file was replaced on the host")
            }
            Condition::Curable if self.situation.disk.differs() => {
                curable("the file on disk has changed, and works")
            }
            Condition::Curable => curable("the file on disk works"),
            Condition::Renewed => (
                "the file on disk has changed since the target started, and works".into(),
                RESTART.into(),
            ),
            Condition::Broken | Condition::Unavailable => {
                (evidence, held.map(|held| held.cure.clone()).unwrap_or_default())
            }
            Condition::Target => {
                let why = self.target.health.as_ref().and_then(Health::trouble);
                (why.unwrap_or_default().into(), "a restart; see the target's log".into())
            }
        };
        Restart { condition, reason: format!("{}: {why}", condition.name()), cure }
    }
}
