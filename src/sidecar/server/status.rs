//! Fills in `/status` from a snapshot.

use super::readiness;
use crate::{
    base::text,
    process::health::Health,
    sidecar::{
        snapshot::{CredentialStatus, Disposition, Snapshot},
        status::{
            DiskStatus, DnsStatus, HealthStatus, HeldStatus, PortCertificate, ProbeStatus, Status,
            TargetStatus,
        },
    },
};

pub(super) fn render(snapshot: &Snapshot) -> Status {
    let (restart, situation) = (snapshot.current_restarts().first(), &snapshot.situation);
    let dns = snapshot.dns.iter().map(|(query, last)| DnsStatus {
        query: query.to_string(),
        ok: last.is_ok(),
        detail: last.clone().err(),
    });
    Status {
        summary: summary(snapshot),
        restart: restart.is_some(),
        reason: restart.map(|restart| restart.reason.clone()),
        cure: restart.map(|restart| restart.cure.to_string()),
        cooldown_until: snapshot.cooldown_until.map(text::timestamp),
        dry_run: snapshot.dry_run,
        restart_by: snapshot.restart_by,
        events_for: snapshot.events_for.as_deref().map(Into::into),
        version: env!("CARGO_PKG_VERSION").into(),
        source: snapshot.source.to_string(),
        rounds: snapshot.rounds,
        held: HeldStatus {
            probe: probe(&snapshot.held),
            at_risk: snapshot.held.at_risk,
            assumed: situation.target.held_is_assumed(),
            late: situation.target.is_late(),
        },
        disk: DiskStatus {
            probe: probe(&snapshot.disk),
            differs: situation.disk.differs(),
            detached: situation.disk.is_detached(),
        },
        target: target(snapshot),
        dns: dns.collect(),
    }
}

fn summary(snapshot: &Snapshot) -> String {
    let disk = snapshot.situation.disk;
    match (snapshot.disposition(), readiness::first_failure(snapshot), snapshot.held_expiry()) {
        (Some((Disposition::Requested, restart)), ..) => format!("restarting: {}", restart.reason),
        (Some((Disposition::Withheld(why), restart)), ..) => {
            format!("not restarting ({why}): {}", restart.reason)
        }
        (_, Some((check, why)), _) => format!("not ready: {check}: {why}"),
        (.., Some(expiry)) if snapshot.held.at_risk => format!("ok, but {expiry}"),
        _ if disk.differs() || disk.is_detached() || snapshot.situation.target.is_late() => {
            "ok, but the file has changed since the target loaded it".into()
        }
        _ => snapshot.held.finding.as_ref().map(ToString::to_string).unwrap_or_default(),
    }
}

fn target(Snapshot { target, situation, target_restarts, .. }: &Snapshot) -> TargetStatus {
    TargetStatus {
        tracked: situation.target.is_tracked(),
        pid: situation.target.process().map(|process| process.pid),
        socket: situation.target.socket().map(|socket| socket.address.to_string()),
        restarts: *target_restarts,
        answer: target.answer,
        kubeconfig_differs: target.other_kubeconfig.is_some(),
        health: target.health.as_ref().map(|health| HealthStatus {
            ok: (!matches!(health, Health::Unknown(_))).then_some(*health == Health::Passing),
            detail: health.trouble().map(Into::into),
        }),
        certificate: target.certificate.as_ref().map(|certificate| PortCertificate {
            subject: certificate.subject.clone(),
            not_before: text::timestamp(certificate.not_before),
            not_after: text::timestamp(certificate.not_after),
        }),
    }
}

fn probe(status: &CredentialStatus) -> ProbeStatus {
    let finding = status.finding.as_ref();
    let evidence = status.outcome.as_ref().map(|outcome| &outcome.evidence);
    ProbeStatus {
        result: finding.map(|finding| finding.result),
        class: finding.map(|finding| finding.result.class()),
        detail: finding.map(|finding| finding.detail.to_string()),
        cure: finding.map(|finding| finding.cure.to_string()).filter(|cure| !cure.is_empty()),
        server: evidence.and_then(|evidence| evidence.server.clone()),
        user: evidence.and_then(|evidence| evidence.user.clone()),
        certificates: evidence.map(|evidence| evidence.certificate_summaries()),
        token_expiry: evidence.and_then(|evidence| evidence.token_expiry).map(text::timestamp),
        last_success: status.last_success.map(text::timestamp),
    }
}
