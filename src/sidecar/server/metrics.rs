//! `/metrics`, made from the snapshot at each scrape. Every label comes from a closed set or from
//! a flag, never from a file or a server.

use prometheus_client::{
    encoding::prometheus_text,
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::Gauge,
    },
    registry::Registry,
};

use crate::{
    base::finding::ProbeResult, decide::verdict::Condition, process::health::Health,
    sidecar::snapshot::Snapshot,
};

type Labels = Vec<(&'static str, String)>;

struct Page(Registry);

impl Page {
    fn gauges(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, i64)>) {
        let family = Family::<Labels, Gauge>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Into<i64>) {
        let gauge = Gauge::<i64>::default();
        gauge.set(value.into());
        self.0.register(name, help, gauge);
    }
}

pub(super) fn render(snapshot: &Snapshot) -> String {
    let mut page = Page(Registry::with_prefix("authprobe"));
    let version = vec![("version", env!("CARGO_PKG_VERSION").into())];
    page.gauges("build_info", "The sidecar's version", [(version, 1)]);
    page.gauge("start_timestamp_seconds", "When the sidecar started", snapshot.started);
    credentials(&mut page, snapshot);
    verdict(&mut page, snapshot);
    target(&mut page, snapshot);
    let dns = snapshot
        .dns
        .iter()
        .map(|(query, last)| (vec![("query", query.to_string())], last.is_ok().into()));
    page.gauges("dns_up", "Whether the last query for each --dns was answered", dns);
    let mut text = String::new();
    // Writing to a string does not fail.
    let _ = prometheus_text::encode(&mut text, &page.0);
    text
}

fn credentials(page: &mut Page, snapshot: &Snapshot) {
    let [mut results, mut successes, mut starts, mut expiries, mut tokens]: [Vec<_>; 5] =
        Default::default();
    for (name, status) in [("held", &snapshot.held), ("disk", &snapshot.disk)] {
        let labels = |more: &[(&'static str, &str)]| -> Labels {
            let all = [("credentials", name)].into_iter().chain(more.iter().copied());
            all.map(|(key, value)| (key, value.into())).collect()
        };
        for &kind in ProbeResult::ALL {
            let is_current = status.finding.as_ref().is_some_and(|finding| finding.result == kind);
            results.push((
                labels(&[("class", kind.class().name()), ("result", kind.name())]),
                is_current.into(),
            ));
        }
        successes.push((labels(&[]), status.last_success.unwrap_or(0)));
        let Some(outcome) = &status.outcome else {
            continue;
        };
        for (role, found) in outcome.evidence.certificates() {
            starts.extend(found.map(|found| (labels(&[("certificate", role)]), found.not_before)));
            expiries.extend(found.map(|found| (labels(&[("certificate", role)]), found.not_after)));
        }
        tokens.extend(outcome.evidence.token_expiry.map(|expiry| (labels(&[]), expiry)));
    }
    page.gauges("result", "1 for the last result", results);
    page.gauges(
        "last_success_timestamp_seconds",
        "When a probe last gave ok; 0 if none has",
        successes,
    );
    page.gauges(
        "certificate_expiry_timestamp_seconds",
        "When each certificate in the last probe expires",
        expiries,
    );
    page.gauges(
        "certificate_start_timestamp_seconds",
        "When each certificate in the last probe became valid",
        starts,
    );
    page.gauges(
        "token_expiry_timestamp_seconds",
        "When the token expires, if that is known",
        tokens,
    );
    page.0.register(
        "probe_duration_seconds",
        "How long a whole probe takes",
        snapshot.durations.clone(),
    );
    page.0.register("rounds", "Rounds that have ended", ConstCounter::new(snapshot.rounds));
    page.gauge(
        "held_at_risk",
        "Whether the loaded credentials work only on an old connection, or are about to expire",
        snapshot.held.at_risk,
    );
}

fn verdict(page: &mut Page, snapshot: &Snapshot) {
    let restarts = snapshot.current_restarts();
    page.gauge(
        "restart",
        "Whether a restart is called for, even if --dry-run prevents it",
        !restarts.is_empty(),
    );
    let reasons = Condition::ALL.map(|condition| {
        let counts = restarts.iter().any(|restart| restart.condition == condition);
        (vec![("reason", condition.name().into())], counts.into())
    });
    page.gauges("restart_reason", "1 for each condition that calls for a restart", reasons);
    let requests = Family::<Labels, Counter>::default();
    for (condition, count) in &snapshot.requests {
        requests.get_or_create(&vec![("reason", condition.name().into())]).inc_by(*count);
    }
    page.0.register("restarts_requested", "Restarts that were asked for", requests);
    page.gauge("cooldown", "Whether the cooldown is in effect", snapshot.cooldown_until.is_some());
    let own = if snapshot.dry_run { "observe" } else { snapshot.restart_by.name() };
    let modes = ["signal", "probe", "observe"]
        .map(|mode| (vec![("mode", mode.into())], (mode == own).into()));
    page.gauges("mode", "1 for the way in which the target gets restarted", modes);
    let is_blocked = snapshot.signal_obstacle.is_some();
    page.gauge("signal_blocked", "Whether a restart by signal would fail", is_blocked);
    page.gauge("dry_run", "Whether --dry-run is set", snapshot.dry_run);
    page.gauge(
        "stalled",
        "Whether the rounds have stalled, which fails /livez",
        snapshot.stalled(),
    );
}

fn target(page: &mut Page, snapshot: &Snapshot) {
    let (target, disk) = (snapshot.situation.target, snapshot.situation.disk);
    for (name, help, value) in [
        ("target_tracked", "Whether a target has been seen", target.is_tracked()),
        ("target_running", "Whether the target runs", target.is_running()),
        (
            "held_unseen",
            "Whether the sidecar can only assume which credentials the target loaded",
            target.held_is_assumed(),
        ),
        (
            "held_late",
            "Whether the files changed after the target started, but before the sidecar did",
            target.is_late(),
        ),
        ("disk_differs", "Whether a restart would load different credentials", disk.differs()),
        ("disk_detached", "Whether a single-file mount hides the host's file", disk.is_detached()),
        (
            "target_kubeconfig_differs",
            "Whether the target loads another kubeconfig than the sidecar's",
            snapshot.target.other_kubeconfig.is_some(),
        ),
    ] {
        page.gauge(name, help, value);
    }
    let answers = ProbeResult::ALL.iter().map(|&kind| {
        (vec![("result", kind.name().into())], (snapshot.target.answer == Some(kind)).into())
    });
    page.gauges("target_answer", "1 for the target's last answer about its credentials", answers);
    if let Some(health) = &snapshot.target.health {
        page.gauge("target_healthy", "Whether --target-health passes", *health == Health::Passing);
    }
    if let Some(certificate) = &snapshot.target.certificate {
        page.gauge(
            "target_certificate_start_timestamp_seconds",
            "When the certificate on the target's own port became valid",
            certificate.not_before,
        );
        page.gauge(
            "target_certificate_expiry_timestamp_seconds",
            "When the certificate on the target's own port expires",
            certificate.not_after,
        );
    }
    page.0.register(
        "target_restarts",
        "Restarts of the target that the sidecar has seen",
        ConstCounter::new(snapshot.target_restarts),
    );
}
