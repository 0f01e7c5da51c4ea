//! `/metrics`, made from the snapshot at each scrape. Every label comes from a closed set or from
//! a flag, never from a file or a server.

use prometheus_client::{
    encoding::prometheus_text,
    metrics::{counter::ConstCounter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{
    base::finding::Kind,
    decide::{tracker::Presence, verdict::Condition},
    process::health::Health,
    sidecar::Snapshot,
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

    fn flag(&mut self, name: &str, help: &str, value: bool) {
        let gauge = Gauge::<i64>::default();
        gauge.set(value.into());
        self.0.register(name, help, gauge);
    }
}

pub(super) fn render(now: &Snapshot) -> String {
    let mut page = Page(Registry::with_prefix("authprobe"));
    let version = vec![("version", env!("CARGO_PKG_VERSION").into())];
    page.gauges("build_info", "The sidecar's version", [(version, 1)]);
    credentials(&mut page, now);
    verdict(&mut page, now);
    target(&mut page, now);
    let dns = now
        .dns
        .iter()
        .map(|(query, last)| (vec![("query", query.to_string())], last.is_ok().into()));
    page.gauges("dns_up", "Whether the last query for each --dns was answered", dns);
    let mut text = String::new();
    // Writing to a string does not fail.
    let _ = prometheus_text::encode(&mut text, &page.0);
    text
}

fn credentials(page: &mut Page, now: &Snapshot) {
    let (mut results, mut successes, mut expiries) = (Vec::new(), Vec::new(), Vec::new());
    for (name, set) in [("held", &now.held), ("disk", &now.disk)] {
        let labels = |more: &[(&'static str, &str)]| -> Labels {
            let all = [("credentials", name)].into_iter().chain(more.iter().copied());
            all.map(|(key, value)| (key, value.into())).collect()
        };
        for kind in Kind::ALL {
            let is = set.finding().is_some_and(|finding| finding.kind == kind);
            results.push((
                labels(&[("class", kind.class().name()), ("result", kind.name())]),
                is.into(),
            ));
        }
        successes.push((labels(&[]), set.last_success.unwrap_or(0)));
        for (role, found) in set.outcome.iter().flat_map(|outcome| outcome.evidence.certificates())
        {
            expiries.extend(found.map(|found| (labels(&[("certificate", role)]), found.not_after)));
        }
    }
    page.gauges("result", "1 for the result of the last probe, on a new connection", results);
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
    page.0.register(
        "probe_duration_seconds",
        "How long a whole probe takes",
        now.durations.clone(),
    );
    page.0.register("rounds", "Rounds that have ended", ConstCounter::new(now.rounds));
    page.flag("held_at_risk", "Whether only an old connection still works", now.held.at_risk());
}

fn verdict(page: &mut Page, now: &Snapshot) {
    let restarts = now.current_restarts();
    page.flag("restart", "Whether a restart is asked for, before --dry-run", !restarts.is_empty());
    let reasons = Condition::ALL.map(|condition| {
        let counts = restarts.iter().any(|restart| restart.condition == condition);
        (vec![("reason", condition.name().into())], counts.into())
    });
    page.gauges("restart_reason", "1 for each condition that counts", reasons);
    page.flag("dry_run", "Whether --dry-run is set", now.dry_run);
    page.flag("stalled", "Whether the rounds have stalled, which fails /livez", now.stalled());
}

fn target(page: &mut Page, now: &Snapshot) {
    let situation = &now.situation;
    let running = matches!(situation.presence, Presence::Running(_));
    for (name, help, value) in [
        (
            "target_tracked",
            "Whether a target has been seen",
            situation.presence != Presence::Untracked,
        ),
        ("target_running", "Whether the target runs", running),
        ("held_unseen", "Whether held is a guess", situation.unseen),
        (
            "held_late",
            "Whether the files changed after the target's start, before the sidecar's",
            situation.late,
        ),
        (
            "disk_differs",
            "Whether a restart would load something else than held",
            situation.differs,
        ),
        (
            "disk_detached",
            "Whether a single-file mount hides the host's file",
            situation.detached_for.is_some(),
        ),
    ] {
        page.flag(name, help, value);
    }
    if let Some(health) = &now.health {
        page.flag("target_healthy", "Whether --target-health passes", *health == Health::Passing);
    }
    page.0.register(
        "target_restarts",
        "New targets after the first",
        ConstCounter::new(now.target_restarts),
    );
}
