//! With `--events-for`, posts an Event for each restart that is asked for or withheld.
//!
//! A restart is often needed just when no credentials work, so an Event waits until some do.

use std::{fs::File, io::Write, rc::Rc, time::SystemTime};

use tokio::time::sleep;
use tracing::{debug, warn};

use crate::{
    apiserver::{
        Prober,
        events::{self, Event, NotSent, Pod},
    },
    base::finding::Class,
    decide::verdict::Condition,
    kubeconfig::Credentials,
    sidecar::{
        shared::Shared,
        snapshot::{Action, CredentialStatus, Restart},
    },
};

/// Beyond this many, the oldest is dropped.
const MOST_WAITING: usize = 8;

const TERMINATION_LOG: &str = "/dev/termination-log";

pub(crate) async fn run(shared: Rc<Shared>) {
    if let Some(pod) = &shared.settings.events_for {
        tokio::join!(biased; collect(&shared), send(&shared, pod));
    }
}

/// Before the exit for a remount, leaves the Events that still wait as the container's termination
/// message, which `kubectl describe` shows too. Outside a pod there is no such file, and none is made.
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
    // The target and the reasons for which it has had an Event.
    let (mut generation, mut told) = (0, Vec::new());
    while snapshots.changed().await.is_ok() {
        let snapshot = shared.snapshot();
        let action = snapshot.action();
        // An untracked target has no successor that could be seen, so each incident stands for one.
        let incident_is_over = action.is_none() && !snapshot.situation.target.is_tracked();
        if std::mem::replace(&mut generation, shared.generation()) != generation || incident_is_over
        {
            told.clear();
        }
        if let Some(event) = action.map(|(action, restart)| event(&action, restart))
            && !told.contains(&event.reason)
        {
            told.push(event.reason);
            let mut queue = shared.unsent_events.borrow_mut();
            if queue.len() == MOST_WAITING {
                queue.pop_front();
            }
            queue.push_back(event);
        }
    }
}

fn event(action: &Action, restart: &Restart) -> Event {
    let message = format!("{}; cure: {}", restart.reason, restart.cure);
    let (reason, message) = match action {
        Action::Requested => ("RestartRequested", message),
        Action::Withheld(why) => ("RestartWithheld", format!("{message}; not restarted: {why}")),
    };
    let routine = *action == Action::Requested && restart.condition == Condition::Renewed;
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
        let settings = &shared.settings.probe;
        let mut prober = Prober::new(settings.clone(), false);
        match events::post(&mut prober, &credentials, pod, &event, settings.timeout).await {
            Ok(()) => debug!(reason = event.reason, "posted an Event"),
            Err(NotSent::ForNow(detail)) => {
                debug!(detail, "an Event cannot be posted yet");
                sleep(shared.settings.interval).await;
                continue;
            }
            Err(NotSent::Refused(detail)) if !refusal_was_logged => {
                refusal_was_logged = true;
                let cure =
                    "let this identity create events in the pod's namespace, or drop --events-for";
                warn!(detail, cure, "the apiserver refuses an Event, which changes nothing else");
            }
            Err(NotSent::Refused(_)) => {}
        }
        queue.borrow_mut().retain(|waiting| waiting.time != event.time);
    }
}

/// Disk's or else held's, if they are ok. Failing that, those that only lack a right.
fn working_credentials(shared: &Shared) -> Option<Credentials> {
    let (snapshot, decider) = (shared.snapshot(), shared.decider.borrow());
    let of_class = |class| {
        let has_it = |set: &CredentialStatus| {
            set.outcome.as_ref().is_some_and(|outcome| outcome.finding.result.class() == class)
        };
        let disk = decider.disk().as_ref().ok().filter(|_| has_it(&snapshot.disk));
        disk.or(decider.held().filter(|_| has_it(&snapshot.held)))
    };
    of_class(Class::Ok).or_else(|| of_class(Class::Denied)).cloned()
}
