//! `/status`

use serde_json::{Value, json};

use super::readiness;
use crate::{
    base::text,
    process::health::Health,
    sidecar::snapshot::{Action, CredentialStatus, Snapshot},
};

pub(super) fn render(snapshot: &Snapshot) -> Value {
    let restart = snapshot.current_restarts().first();
    let situation = &snapshot.situation;
    let dns = snapshot.dns.iter().map(|(query, last)| {
        json!({"query": query.to_string(), "ok": last.is_ok(), "detail": last.as_ref().err()})
    });
    json!({
        "summary": summary(snapshot),
        "restart": restart.is_some(),
        "reason": restart.map(|restart| &restart.reason),
        "cure": restart.map(|restart| &*restart.cure),
        "cooldown_until": snapshot.cooldown_until.map(text::timestamp),
        "dry_run": snapshot.dry_run,
        "restart_by": snapshot.restart_by.name(),
        "events_for": snapshot.events_for.as_deref(),
        "version": env!("CARGO_PKG_VERSION"),
        "source": &*snapshot.source,
        "rounds": snapshot.rounds,
        "held": set(&snapshot.held, [
            ("at_risk", snapshot.held.at_risk),
            ("unseen", situation.target.held_is_assumed()),
            ("late", situation.target.is_late()),
        ]),
        "disk": set(&snapshot.disk, [
            ("differs", situation.disk.differs()),
            ("detached", situation.disk.is_detached()),
        ]),
        "target": target(snapshot),
        "dns": dns.collect::<Value>(),
    })
}

/// The one thing that an operator should know first.
fn summary(snapshot: &Snapshot) -> String {
    match (snapshot.action(), readiness::first_failure(snapshot), &snapshot.held.finding) {
        (Some((Action::Requested, restart)), ..) => format!("restarting: {}", restart.reason),
        (Some((Action::Withheld(why), restart)), ..) => {
            format!("not restarting ({why}): {}", restart.reason)
        }
        (_, Some((check, why)), _) => format!("not ready: {check}: {why}"),
        _ if snapshot.target.other_kubeconfig.is_some() => {
            "ok, but the target loads another kubeconfig than the sidecar tests".into()
        }
        _ if snapshot.situation.disk.differs() || snapshot.situation.disk.is_detached() => {
            "ok, but the file has changed since the target loaded it".into()
        }
        (.., held) => held.as_ref().map(ToString::to_string).unwrap_or_default(),
    }
}

fn target(snapshot: &Snapshot) -> Value {
    let health = snapshot.target.health.as_ref().map(|health| {
        let ok = (!matches!(health, Health::Unknown(_))).then_some(*health == Health::Passing);
        json!({"ok": ok, "detail": health.trouble()})
    });
    let certificate = snapshot.target.certificate.as_ref().map(|certificate| {
        json!({
            "subject": certificate.subject,
            "not_before": text::timestamp(certificate.not_before),
            "not_after": text::timestamp(certificate.not_after),
        })
    });
    json!({
        "tracked": snapshot.situation.target.is_tracked(),
        "pid": snapshot.situation.target.process().map(|process| process.pid),
        "restarts": snapshot.target_restarts,
        "answer": snapshot.target.answer.map(|answer| answer.name()),
        "kubeconfig_differs": snapshot.target.other_kubeconfig.is_some(),
        "health": health,
        "certificate": certificate,
    })
}

fn set(set: &CredentialStatus, flags: impl IntoIterator<Item = (&'static str, bool)>) -> Value {
    let finding = set.finding.as_ref();
    let evidence = set.outcome.as_ref().map(|outcome| &outcome.evidence);
    let fields = [
        ("result", json!(finding.map(|finding| finding.result.name()))),
        ("class", json!(finding.map(|finding| finding.result.class().name()))),
        ("detail", json!(finding.map(|finding| &*finding.detail))),
        ("cure", json!(finding.map(|finding| &*finding.cure).filter(|cure| !cure.is_empty()))),
        ("server", json!(evidence.map(|evidence| &evidence.server))),
        ("user", json!(evidence.map(|evidence| &evidence.user))),
        ("certificates", json!(evidence.map(|evidence| evidence.certificates_json()))),
        ("token_expiry", json!(evidence.and_then(|it| it.token_expiry).map(text::timestamp))),
        ("last_success", json!(set.last_success.map(text::timestamp))),
    ];
    fields.into_iter().chain(flags.into_iter().map(|(key, flag)| (key, flag.into()))).collect()
}
