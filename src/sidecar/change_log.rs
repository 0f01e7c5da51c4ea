//! Logs what changed from one snapshot to the next. kubelet's events show only a status code, so
//! the reason for a restart must stand here.

use std::{
    mem::discriminant,
    time::{Duration, Instant},
};

use tracing::{debug, error, info, warn};

use super::{Set, Snapshot};
use crate::{
    base::{finding::Kind, text},
    decide::tracker::Presence,
    process::health::Health,
};

/// How often something that is still wrong is said again.
const REMINDER: Duration = Duration::from_secs(300);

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
        target(old, new, remind);
        set("held", &old.held, &new.held, remind);
        // While one probe serves both, one line does too.
        let apart = |it: &Snapshot| state(&it.held) != state(&it.disk);
        if apart(new) || apart(old) {
            let unlogged = Set { outcome: None, ..old.disk.clone() };
            set("disk", if apart(old) { &old.disk } else { &unlogged }, &new.disk, remind);
        }
        for ((query, now), (_, before)) in new.dns.iter().zip(&old.dns) {
            match now {
                Ok(()) if before.is_err() => info!(%query, "DNS answers"),
                Err(why) if now != before || remind => warn!(%query, detail = why, "DNS fails"),
                _ => {}
            }
        }
        verdict(old, new, remind);
        if new.rounds != old.rounds {
            let name = |set: &Set| set.finding().map(|finding| finding.kind.name());
            debug!(
                round = new.rounds,
                held = name(&new.held),
                disk = name(&new.disk),
                "round ended"
            );
        }
    }
}

fn target(old: &Snapshot, new: &Snapshot, remind: bool) {
    let (before, now) = (&old.situation, &new.situation);
    match now.presence {
        Presence::Running(process) if now.presence != before.presence && now.unseen => warn!(
            pid = process.pid,
            late = now.late,
            "found the target, but did not see what it loaded: held is a guess"
        ),
        Presence::Running(process) if now.presence != before.presence => {
            info!(pid = process.pid, "found the target");
        }
        Presence::Gone if now.presence != before.presence || remind => warn!("the target is gone"),
        _ => {}
    }
    if now.differs && !before.differs {
        info!("the files have changed in a way that the target sees only at a restart");
    }
    if let Some(health) = &new.health {
        let changed = old.health.as_ref().map(discriminant) != Some(discriminant(health));
        match health {
            Health::Passing if changed => info!("the target's own health passes"),
            Health::Failing(why) if changed || remind => {
                warn!(detail = why, "the target's own health fails");
            }
            Health::Unknown(why) if why != super::NOT_YET && (changed || remind) => {
                warn!(detail = why, "the target's own health cannot be told");
            }
            _ => {}
        }
    }
}

/// What counts as a state: details such as a port or a skew change from round to round.
fn state(set: &Set) -> Option<impl PartialEq + '_> {
    let outcome = set.outcome.as_ref()?;
    let finding = &outcome.finding;
    let about_files = outcome.evidence.server.is_none().then_some(&finding.detail);
    Some((finding.kind, finding.step, outcome.at_risk, &outcome.evidence.client, about_files))
}

fn set(credentials: &str, old: &Set, new: &Set, remind: bool) {
    let Some(outcome) = &new.outcome else {
        return;
    };
    let finding = &outcome.finding;
    let ok = finding.kind == Kind::Ok;
    if state(old) == state(new) && (ok || !remind) {
        return;
    }
    let client = outcome.evidence.client.as_ref();
    let subject = client.map(|client| client.subject.as_str());
    let issuer = client.map(|client| client.issuer.as_str());
    let expiry = client.map(|client| text::timestamp(client.not_after));
    let (result, detail, cure) = (finding.kind.name(), &*finding.detail, &*finding.cure);
    if ok {
        info!(credentials, result, detail, subject, issuer, expiry, "the credentials work");
    } else if outcome.at_risk {
        warn!(
            credentials,
            result,
            detail,
            subject,
            issuer,
            expiry,
            cure,
            "at risk: new connections fail, but an old one still works"
        );
    } else {
        warn!(credentials, result, detail, subject, issuer, expiry, cure, "the probe fails");
    }
}

fn verdict(old: &Snapshot, new: &Snapshot, remind: bool) {
    if new.restarts.is_empty() && !old.restarts.is_empty() {
        info!("no restart is asked for any more");
    }
    for restart in &new.restarts {
        if remind || !old.restarts.iter().any(|known| known.condition == restart.condition) {
            let (reason, cure) = (&restart.reason, &*restart.cure);
            if new.acts_on(restart) {
                error!(reason, cure, "asking for a restart: /healthz fails");
            } else {
                warn!(reason, cure, "dry run: would ask for a restart");
            }
        }
    }
}
