//! `/status`

use serde_json::{Value, json};

use crate::{
    base::text,
    decide::tracker::Presence,
    process::health::Health,
    sidecar::{Set, Snapshot},
};

pub(super) fn render(now: &Snapshot) -> Value {
    let restart = now.current_restarts().first();
    let situation = &now.situation;
    let pid = match situation.presence {
        Presence::Running(process) => Some(process.pid),
        _ => None,
    };
    let health = now.health.as_ref().map(|health| match health {
        Health::Passing => json!({"ok": true, "detail": null}),
        Health::Failing(why) => json!({"ok": false, "detail": why}),
        Health::Unknown(why) => json!({"ok": null, "detail": why}),
    });
    let dns = now.dns.iter().map(|(query, last)| {
        json!({"query": query.to_string(), "ok": last.is_ok(), "detail": last.as_ref().err()})
    });
    json!({
        "restart": restart.is_some(),
        "reason": restart.map(|restart| &restart.reason),
        "cure": restart.map(|restart| &*restart.cure),
        "dry_run": now.dry_run,
        "version": env!("CARGO_PKG_VERSION"),
        "source": &*now.source,
        "rounds": now.rounds,
        "held": set(&now.held, [
            ("at_risk", now.held.at_risk()),
            ("unseen", situation.unseen),
            ("late", situation.late),
        ]),
        "disk": set(&now.disk, [
            ("differs", situation.differs),
            ("detached", situation.detached_for.is_some()),
        ]),
        "target": {
            "tracked": situation.presence != Presence::Untracked,
            "pid": pid,
            "restarts": now.target_restarts,
            "health": health,
        },
        "dns": dns.collect::<Value>(),
    })
}

fn set(set: &Set, flags: impl IntoIterator<Item = (&'static str, bool)>) -> Value {
    let finding = set.finding();
    let evidence = set.outcome.as_ref().map(|outcome| &outcome.evidence);
    let fields = [
        ("result", json!(finding.map(|finding| finding.kind.name()))),
        ("class", json!(finding.map(|finding| finding.kind.class().name()))),
        ("detail", json!(finding.map(|finding| &*finding.detail))),
        ("cure", json!(finding.map(|finding| &*finding.cure).filter(|cure| !cure.is_empty()))),
        ("server", json!(evidence.map(|evidence| &evidence.server))),
        ("user", json!(evidence.map(|evidence| &evidence.user))),
        ("certificates", json!(evidence.map(|evidence| evidence.certificates_json()))),
        ("last_success", json!(set.last_success.map(text::timestamp))),
    ];
    fields.into_iter().chain(flags.into_iter().map(|(key, flag)| (key, flag.into()))).collect()
}
