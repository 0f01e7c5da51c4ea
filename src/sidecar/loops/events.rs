//! With `--events-for`, posts an Event for each restart that is requested or withheld, and while a
//! loaded certificate nears its expiry.
//!
//! A restart is often needed just when no credentials work, so an Event is queued until some do.

use std::{
    fs::File,
    io::Write,
    rc::Rc,
    time::{Duration, SystemTime},
};

use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use crate::{
    apiserver::{
        Client,
        events::{self, Event, NotSent, Pod},
    },
    base::finding::{Class, ProbeResult},
    decide::verdict::Condition,
    kubeconfig::Credentials,
    sidecar::{
        shared::Shared,
        snapshot::{CredentialStatus, Disposition, Restart, Snapshot},
    },
    tls::Certificate,
};

/// The length of the queue. When it is full, the oldest Event is dropped.
const MAX_QUEUED: usize = 8;

const EXPIRY_REMINDER: Duration = Duration::from_secs(3600);
const TERMINATION_LOG: &str = "/dev/termination-log";

pub(crate) async fn run(shared: Rc<Shared>) {
    if let Some(pod) = &shared.settings.events_for {
        tokio::join!(biased; collect(&shared), send(&shared, pod));
    }
}

/// Call this before exiting for a remount. It writes the queued Events to the container's
/// termination message, which `kubectl describe` also shows. Outside a pod that file does not
/// exist, and is not created.
pub(crate) fn leave_unsent(shared: &Shared) {
    let queue = shared.unsent_events.borrow();
    let lines = queue.iter().map(|event| format!("{}: {}\n", event.reason, event.message));
    let _ = File::options()
        .append(true)
        .open(TERMINATION_LOG)
        .and_then(|mut file| file.write_all(lines.collect::<String>().as_bytes()));
}

async fn collect(shared: &Shared) {
    let mut snapshots = shared.snapshots.subscribe();
    // The current target, and the reasons for which an Event has been posted during its current
    // incident.
    let (mut generation, mut posted) = (0, Vec::new());
    let mut remind_at = Instant::now();
    while snapshots.changed().await.is_ok() {
        let snapshot = shared.snapshot();
        let disposition = snapshot.disposition();
        let works =
            snapshot.held.finding.as_ref().is_some_and(|held| held.result == ProbeResult::Ok);
        let incident_is_over = disposition.is_none() && works;
        if std::mem::replace(&mut generation, shared.generation()) != generation || incident_is_over
        {
            posted.clear();
        }
        if let Some(event) = disposition.map(|(disposition, restart)| event(&disposition, restart))
            && !posted.contains(&event.reason)
        {
            posted.push(event.reason);
            enqueue(shared, event);
        }
        if let Some(event) = expiry_event(&snapshot).filter(|_| Instant::now() >= remind_at) {
            remind_at = Instant::now() + EXPIRY_REMINDER;
            enqueue(shared, event);
        }
    }
}

fn enqueue(shared: &Shared, event: Event) {
    let mut queue = shared.unsent_events.borrow_mut();
    if queue.len() == MAX_QUEUED {
        queue.pop_front();
    }
    queue.push_back(event);
}

/// An Event if a loaded certificate has less than 30 days left, and less than a quarter of its
/// validity period.
fn expiry_event(snapshot: &Snapshot) -> Option<Event> {
    let held = &snapshot.held.outcome.as_ref()?.evidence;
    let is_due = |certificate: &&Certificate| {
        let left = certificate.not_after - held.time;
        (0..30 * 86_400).contains(&left)
            && 4 * left < certificate.not_after - certificate.not_before
    };
    let due = held
        .expiring_certificates()
        .filter(is_due)
        .min_by_key(|certificate| certificate.not_after)?;
    let disk = snapshot.disk.outcome.as_ref()?;
    let lasts = disk
        .evidence
        .expiring_certificates()
        .all(|certificate| certificate.not_after > due.not_after);
    let advice = match disk.finding.result {
        _ if snapshot.situation.disk.is_detached() => "the file was replaced on the host",
        ProbeResult::Ok if lasts => "the file on disk is renewed, and takes effect at a restart",
        _ => "the file on disk is not renewed: renew it",
    };
    let message = format!("{}; {advice}", snapshot.held_expiry()?);
    Some(Event { reason: "CredentialsExpiring", message, routine: false, time: SystemTime::now() })
}

fn event(disposition: &Disposition, restart: &Restart) -> Event {
    let message = format!("{}; cure: {}", restart.reason, restart.cure);
    let (reason, message) = match disposition {
        Disposition::Requested => ("RestartRequested", message),
        Disposition::Withheld(why) => {
            ("RestartWithheld", format!("{message}; not restarted: {why}"))
        }
    };
    let routine = *disposition == Disposition::Requested && restart.condition == Condition::Renewed;
    Event { reason, message, routine, time: SystemTime::now() }
}

async fn send(shared: &Shared, pod: &Pod) {
    let queue = &shared.unsent_events;
    let mut refusal_was_logged = false;
    loop {
        shared.until(|| !queue.borrow().is_empty() && working_credentials(shared).is_some()).await;
        let (Some(event), Some(credentials)) =
            (queue.borrow().front().cloned(), working_credentials(shared))
        else {
            continue;
        };
        let mut client = Client::new(credentials, shared.settings.probe.timeout);
        match events::post(&mut client, pod, &event).await {
            Ok(()) => debug!(reason = event.reason, "posted an Event"),
            Err(NotSent::ForNow(detail)) => {
                debug!(detail, "an Event cannot be posted yet");
                sleep(shared.settings.interval).await;
                continue;
            }
            Err(NotSent::Refused { detail, cure }) if !refusal_was_logged => {
                refusal_was_logged = true;
                warn!(detail, cure, "the apiserver refuses an Event, which changes nothing else");
            }
            Err(NotSent::Refused { .. }) => {}
        }
        queue.borrow_mut().retain(|waiting| waiting.time != event.time);
    }
}

/// Credentials with which to post an Event. Those on disk are preferred to the loaded ones. If
/// neither set is `ok`, a set that merely lacks a required RBAC permission is tried.
fn working_credentials(shared: &Shared) -> Option<Credentials> {
    let (snapshot, decider) = (shared.snapshot(), shared.decider.borrow());
    let of_class = |class| {
        let has_it = |status: &CredentialStatus| {
            status.outcome.as_ref().is_some_and(|outcome| outcome.finding.result.class() == class)
        };
        let disk = decider.disk().as_ref().ok().filter(|_| has_it(&snapshot.disk));
        disk.or(decider.held().filter(|_| has_it(&snapshot.held)))
    };
    of_class(Class::Ok).or_else(|| of_class(Class::Denied)).cloned()
}
