//! Checks `--target-health` once in each interval.

use std::{rc::Rc, time::Duration};

use tokio::time::Instant;
use tracing::{info, warn};

use crate::{
    process::health::Health,
    sidecar::{
        change_log::REMINDER,
        shared::{Shared, ticker},
    },
};

/// A target that has just started needs a moment to open its port, which is no cause for a warning.
const MIN_STARTUP_TIME: Duration = Duration::from_secs(3);

pub(crate) async fn run(shared: Rc<Shared>) {
    let Some(endpoint) = &shared.settings.health else {
        return;
    };
    shared.until(|| shared.has_polled.get()).await;
    let (interval, threshold) = (shared.settings.interval, shared.settings.policy.threshold);
    let grace = interval.saturating_mul(threshold - 1).clamp(MIN_STARTUP_TIME, REMINDER);
    let mut ticker = ticker(interval);
    // While the check fails, this is the time of the next warning.
    let mut warn_at: Option<Instant> = None;
    loop {
        ticker.tick().await;
        let (generation, asked) = (shared.generation(), Instant::now());
        let (health, certificate) = endpoint.ask().await;
        if shared.generation() != generation {
            continue;
        }
        let blamed = shared.decider.borrow_mut().health(&health, shared.now());
        if health == Health::Passing {
            if shared.snapshot().target.health != Some(Health::Passing) {
                info!("the target's own health passes");
            }
            warn_at = None;
        } else if *warn_at.get_or_insert(asked + grace) <= Instant::now() {
            warn_at = Some(Instant::now() + REMINDER);
            report(&health, blamed);
        }
        shared.publish(|snapshot| {
            snapshot.target.health = Some(health);
            snapshot.target.certificate = certificate.or(snapshot.target.certificate.take());
        });
    }
}

fn report(health: &Health, blamed: bool) {
    let detail = health.trouble();
    match health {
        _ if blamed => warn!(detail, "the target's own health fails"),
        Health::Unknown(_) => warn!(detail, "the target's own health is unknown"),
        _ => warn!(
            detail,
            cure = "give --target-health the URL of the target's own liveness probe",
            "--target-health has never passed and may be wrong, so this restarts nothing"
        ),
    }
}
