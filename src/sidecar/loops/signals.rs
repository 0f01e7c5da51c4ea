//! With `--restart-by signal`, stops the target when a restart is requested.
//!
//! In each interval it also checks that it could send a signal, so that an obstacle is reported
//! long before a restart is needed.

use std::{rc::Rc, time::Duration};

use rustix::process::Signal;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::{
    base::blocking::Blocking,
    process::{
        Process,
        signal::{Handle, Obstacle},
    },
    sidecar::{
        settings::RestartBy,
        shared::{Shared, ticker},
        snapshot::Snapshot,
    },
};

/// The time between SIGTERM and SIGKILL. It is kubelet's default grace period.
const GRACE: Duration = Duration::from_secs(30);
const SEARCH_LIMIT: Duration = Duration::from_secs(5);

pub(crate) async fn run(shared: Rc<Shared>) {
    let (RestartBy::Signal, Some(name)) =
        (shared.settings.restart_by, shared.settings.process.name())
    else {
        return;
    };
    shared.until(|| shared.has_polled.get()).await;
    let (searches, mut ticker) = (Blocking::default(), ticker(shared.settings.interval));
    let mut signalled = None;
    loop {
        let (target, wanted) = state(&shared.snapshot());
        let mut prepared = prepare(&searches, target, name).await;
        // The search took time, so the verdict must still stand, and be about the same process.
        if let (Ok(handle), Some(process)) = (&prepared, target)
            && state(&shared.snapshot()) == (target, true)
            && signalled != target
        {
            match terminate(handle, process).await {
                Ok(()) => signalled = target,
                Err(obstacle) => prepared = Err(obstacle),
            }
        }
        let obstacle = prepared.err();
        if obstacle != shared.snapshot().signal_obstacle {
            shared.publish(|snapshot| snapshot.signal_obstacle = obstacle);
        }
        tokio::select! {
            _ = ticker.tick() => {}
            () = shared.until(|| state(&shared.snapshot()) != (target, wanted)) => {}
        }
    }
}

/// The target, and whether it should be stopped.
fn state(snapshot: &Snapshot) -> (Option<Process>, bool) {
    (
        snapshot.situation.target.process(),
        !snapshot.dry_run && !snapshot.current_restarts().is_empty(),
    )
}

async fn prepare(
    searches: &Blocking,
    target: Option<Process>,
    name: &str,
) -> Result<Handle, Obstacle> {
    let (process, name) = (target.ok_or(Obstacle::NoTarget)?, name.to_owned());
    let searched = searches.run(SEARCH_LIMIT, move || Handle::for_signalling(process, &name)).await;
    searched.map_err(|lost| Obstacle::Unknown(lost.to_string()))?
}

async fn terminate(handle: &Handle, Process { pid, .. }: Process) -> Result<(), Obstacle> {
    handle.send(Signal::TERM)?;
    info!(pid, "sent SIGTERM to the target");
    let deadline = Instant::now() + GRACE;
    while !handle.has_ended() {
        if Instant::now() >= deadline {
            warn!(pid, "the target still runs after 30 s: sending SIGKILL");
            return handle.send(Signal::KILL);
        }
        sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}
