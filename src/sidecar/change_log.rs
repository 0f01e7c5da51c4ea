//! Logs what changed from one snapshot to the next, and repeats what is still wrong.

use std::time::{Duration, Instant};

use tracing::{debug, error, info, warn};

use super::{
    settings::RestartBy,
    snapshot::{CredentialStatus, Disposition, Snapshot},
};
use crate::{
    base::{finding::ProbeResult, text},
    decide::{
        situation::{Provenance, Target},
        verdict::Condition,
    },
    process::signal::Obstacle,
};

/// How often a problem that persists is logged again.
pub(super) const REMINDER: Duration = Duration::from_secs(300);

pub(super) struct ChangeLog {
    reminded: Instant,
}

impl ChangeLog {
    pub(super) fn new() -> Self {
        Self { reminded: Instant::now() }
    }

    pub(super) fn record(&mut self, old: &Snapshot, new: &Snapshot) {
        let remind = self.reminded.elapsed() >= REMINDER;
        if remind {
            self.reminded = Instant::now();
        }
        log_target(old, new, remind);
        log_signal(old, new, remind);
        log_credentials("held", &old.held, &new.held, remind);
        // While both sets of credentials have the same state, one log line covers both.
        let apart = |snapshot: &Snapshot| state(&snapshot.held) != state(&snapshot.disk);
        if apart(new) || apart(old) {
            let unlogged = CredentialStatus::default();
            log_credentials(
                "disk",
                if apart(old) { &old.disk } else { &unlogged },
                &new.disk,
                remind,
            );
        }
        for ((query, now), (_, before)) in new.dns.iter().zip(&old.dns) {
            match now {
                Ok(()) if before.is_err() => info!(%query, "DNS answers"),
                Err(why) if now != before || remind => warn!(%query, detail = why, "DNS fails"),
                _ => {}
            }
        }
        log_verdict(old, new, remind);
        if new.rounds != old.rounds {
            let name = |status: &CredentialStatus| {
                status.finding.as_ref().map(|finding| finding.result.name())
            };
            debug!(
                round = new.rounds,
                held = name(&new.held),
                disk = name(&new.disk),
                "round ended"
            );
        }
    }
}

fn log_target(old: &Snapshot, new: &Snapshot, remind: bool) {
    let changed = new.situation.target != old.situation.target;
    match new.situation.target {
        Target::Running(_, provenance) if changed => {
            let pid = new.situation.target.process().map(|process| process.pid);
            let socket = new.situation.target.socket().map(|socket| socket.address.to_string());
            match provenance {
                Provenance::Observed => info!(pid, socket, "found the target"),
                Provenance::Assumed => info!(
                    pid,
                    socket,
                    "found the target; the files may have changed since it started, so the sidecar can only assume which credentials it loaded"
                ),
                Provenance::Late => warn!(
                    pid,
                    "found the target; the files changed after it started, so the sidecar can only assume which credentials it loaded"
                ),
            }
        }
        Target::Gone(_) if changed => info!("the target has exited"),
        Target::Gone(_) if remind => warn!("the target has not come back"),
        _ => {}
    }
    if let Some(theirs) = new.target.other_kubeconfig.as_deref().filter(|_| changed || remind) {
        warn!(
            target_loads = theirs,
            sidecar_reads = &*new.source,
            cure = "give the sidecar the target's kubeconfig",
            "the target loads another kubeconfig than the sidecar tests, so a failed probe will not restart it"
        );
    }
    if new.situation.disk.differs() && !old.situation.disk.differs() {
        info!("the files have changed in a way that the target will see only after a restart");
    }
}

fn log_signal(old: &Snapshot, new: &Snapshot, remind: bool) {
    let Some(obstacle) = &new.signal_obstacle else {
        return;
    };
    let target = new.situation.target;
    let is_news = match obstacle {
        // If a target has been seen before, its absence is just the normal gap during a restart.
        Obstacle::NoTarget if target.is_tracked() && target.socket().is_none() => return,
        Obstacle::NoTarget => old.rounds == 0 && new.rounds == 1,
        _ => new.signal_obstacle != old.signal_obstacle,
    };
    if is_news || remind {
        warn!(
            detail = obstacle.to_string(),
            cure = obstacle.cure(),
            "the target cannot be restarted by signal"
        );
    }
}

/// The parts of a status whose change is worth a new log line. The detail text is included only if
/// it is about the files, because a port number or a clock skew may differ in every round.
fn state(status: &CredentialStatus) -> Option<impl PartialEq + '_> {
    let (outcome, finding) = status.outcome.as_ref().zip(status.finding.as_ref())?;
    let about_files = outcome.evidence.server.is_none().then_some(&finding.detail);
    Some((finding.result, finding.step, status.at_risk, &outcome.evidence.client, about_files))
}

fn log_credentials(
    credentials: &str,
    old: &CredentialStatus,
    new: &CredentialStatus,
    remind: bool,
) {
    let (Some(outcome), Some(finding)) = (&new.outcome, &new.finding) else {
        return;
    };
    let ok = finding.result == ProbeResult::Ok;
    if state(old) == state(new) && (ok || !remind) {
        return;
    }
    let client = outcome.evidence.client.as_ref();
    let subject = client.map(|client| client.subject.as_str());
    let issuer = client.map(|client| client.issuer.as_str());
    let expiry = client.map(|client| text::timestamp(client.not_after));
    let (result, detail, cure) = (finding.result.name(), &*finding.detail, &*finding.cure);
    if ok && new.at_risk {
        warn!(
            credentials,
            subject, issuer, expiry, "at risk: the credentials work, but are about to expire"
        );
    } else if ok {
        info!(credentials, result, detail, subject, issuer, expiry, "the credentials work");
    } else if new.at_risk {
        warn!(
            credentials,
            result,
            detail,
            subject,
            issuer,
            expiry,
            cure,
            "at risk: new connections fail, but an old one may still work"
        );
    } else {
        warn!(credentials, result, detail, subject, issuer, expiry, cure, "the probe fails");
    }
}

fn log_verdict(old: &Snapshot, new: &Snapshot, remind: bool) {
    if new.restarts.is_empty() && !old.restarts.is_empty() {
        info!("no restart is asked for any more");
    }
    let state = |snapshot: &Snapshot| {
        snapshot.disposition().map(|(disposition, restart)| {
            (disposition == Disposition::Requested, restart.condition)
        })
    };
    let Some((disposition, restart)) =
        new.disposition().filter(|_| remind || state(old) != state(new))
    else {
        return;
    };
    let (reason, cure) = (&restart.reason, &*restart.cure);
    let message = match new.restart_by {
        RestartBy::Probe => "asking for a restart: /healthz fails",
        RestartBy::Signal => "asking for a restart: the target gets a signal",
    };
    match disposition {
        Disposition::Requested if restart.condition == Condition::Renewed => {
            info!(reason, cure, "{message}")
        }
        Disposition::Requested => error!(reason, cure, "{message}"),
        Disposition::Withheld(_) if new.dry_run => {
            warn!(reason, cure, "dry run: would ask for a restart")
        }
        Disposition::Withheld(why) => warn!(reason, cure, why, "a restart is withheld"),
    }
}
