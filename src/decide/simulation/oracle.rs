//! Holds each restart, and each restart that does not come, against the truth. It learns nothing
//! from the sidecar but the reason that it gives for a restart.

use super::{
    cluster::Config,
    setup::{HealthUrl, View},
    tally::Count,
    world::{Content, Target, World},
};
use crate::decide::verdict::Condition;

/// The time for a recovery to reach `/healthz`: a slow round, the interval and another slow round.
/// A target that failed within this time does not count as working yet.
const NEWS_TAKES: u32 = 15;
/// The grace for a detached mount, three slow rounds, and kubelet's four probes.
pub(super) const CURE_DUE_WITHIN: u32 = 120 + 30 + 40;

/// What is known about the present target.
#[derive(Default)]
pub(super) struct Oracle {
    /// When it loaded its file.
    loaded: u32,
    /// Until then it counts as failing.
    fails_until: u32,
    /// Until then it counts as about to fail: its next connection would fail, or its certificate
    /// has under 10 minutes and under a tenth of its life left.
    at_risk_until: u32,
    /// For how many seconds in a row a restart would have cured it.
    curable_for: u32,
    /// Each version that the sidecar's kubeconfig has had since this target started.
    versions: Vec<Config>,
    /// The apiserver would have accepted one of those versions at some time.
    file_has_worked: bool,
}

impl Oracle {
    /// Call this every second in which a target runs. Returns true once, if its cure is overdue.
    pub(super) fn misses_cure(&mut self, world: &World, target: &Target, guarded: bool) -> bool {
        if target.loaded != self.loaded {
            *self = Self { loaded: target.loaded, ..Self::default() };
        }
        let (cluster, now) = (&world.cluster, world.cluster.now);
        self.follow_file(world);
        // A token that it is about to reread is no fault of its own.
        let config = cluster.with_token(target.config);
        let is_frozen = now < target.frozen_until;
        let is_refused = !cluster.is_down() && !cluster.accepts(&config, target.connected);
        // An outage makes no target fail, and mends none.
        let stays_failed = cluster.is_down() && now < self.fails_until;
        if is_frozen || is_refused || cluster.refuses_all_tokens() || stays_failed {
            self.fails_until = now + 1 + NEWS_TAKES + if is_frozen { 10 } else { 0 };
        }
        let left = config.expires.saturating_sub(now);
        let ends_soon = left < 600 && 10 * left < config.life && config.token.is_none();
        if ends_soon || !cluster.accepts(&config, false) {
            self.at_risk_until = now + 1 + NEWS_TAKES;
        }
        let is_renewed = world.would_load().is_some_and(|disk| disk.expires > config.expires);
        let needs_restart = is_refused
            || (ends_soon && is_renewed)
            || (is_frozen && world.setup.health_url == HealthUrl::Right);
        let is_calm = world.events.last().is_none_or(|(time, _)| *time != now);
        let can_act = guarded && is_calm && target.ends.is_none() && !cluster.is_down();
        let is_curable = needs_restart && can_act && successor_works(world);
        self.curable_for = if is_curable { self.curable_for + 1 } else { 0 };
        self.curable_for == CURE_DUE_WITHIN
    }

    fn follow_file(&mut self, world: &World) {
        if let Content::Loads(version) = world.file.content
            && self.versions.last() != Some(&version)
        {
            self.versions.push(version);
        }
        let cluster = &world.cluster;
        let works = |version: &Config| cluster.accepts(&cluster.with_token(*version), false);
        self.file_has_worked = self.file_has_worked || self.versions.iter().any(works);
    }

    /// Whether the sidecar sees only a socket, and was given a kubeconfig that is not the target's
    /// but has worked. Nothing tells such a file from the target's own.
    pub(super) fn harm_is_unavoidable(&self, world: &World) -> bool {
        world.setup.view == View::Socket && world.setup.other_file && self.file_has_worked
    }

    /// Sorts a restart that the sidecar asked for. An error tells of a rule that no flag may break.
    pub(super) fn restart(&self, world: &World, reason: Condition) -> Result<Count, &'static str> {
        let now = world.cluster.now;
        // Two looks find a file with which no target would start, unless a mount hides it.
        let is_fatal = world.would_load().is_none() && now > world.file.changed + 2;
        if is_fatal && reason != Condition::Target && !world.setup.single_file_mount {
            return Err("a restart onto a file that does not load");
        }
        Ok(match (now < self.fails_until, now < self.at_risk_until, successor_works(world)) {
            (false, false, false) => Count::Harmful,
            (false, false, true) => Count::Needless,
            (false, true, false) => Count::Early,
            (true, _, false) => Count::Useless,
            (.., true) => Count::Cure,
        })
    }
}

fn successor_works(world: &World) -> bool {
    let loads = world.would_load().filter(|_| world.setup.starts_again);
    loads.is_some_and(|config| world.cluster.accepts(&config, false))
}
