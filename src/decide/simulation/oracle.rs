//! Checks each restart, and each missing restart, against what is true in the simulated world. The
//! only thing that it learns from the sidecar is the reason for a restart.

use super::{
    cluster::Config,
    setup::{HealthUrl, View},
    tally::Count,
    world::{Content, Target, World},
};
use crate::decide::verdict::Condition;

/// How long a recovery can take to show in `/healthz`: a slow round, the interval and another slow
/// round. A target that failed less than this long ago does not count as working yet.
const RECOVERY_DELAY: u32 = 15;
/// The time allowed for a cure: the wait on a detached mount, three slow rounds, and kubelet's four
/// probes.
pub(super) const CURE_DUE_WITHIN: u32 = 120 + 30 + 40;

/// What is known about the present target.
#[derive(Default)]
pub(super) struct Oracle {
    /// When the target loaded its kubeconfig.
    loaded: u32,
    /// The target counts as failing until this time.
    fails_until: u32,
    /// The target counts as about to fail until this time. That means that its next connection
    /// would fail, or that its certificate has less than 10 minutes and less than a tenth of its
    /// validity period left.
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
        // An old token does not count as a failure, because the target will reread it by itself.
        let config = cluster.with_token(target.config);
        let is_frozen = now < target.frozen_until;
        let is_refused = !cluster.is_down() && !cluster.accepts(&config, target.connected);
        // An outage neither breaks a working target nor repairs a failing one.
        let stays_failed = cluster.is_down() && now < self.fails_until;
        if is_frozen || is_refused || cluster.refuses_all_tokens() || stays_failed {
            self.fails_until = now + 1 + RECOVERY_DELAY + if is_frozen { 10 } else { 0 };
        }
        let left = config.expires.saturating_sub(now);
        let ends_soon = left < 600 && 10 * left < config.life && config.token.is_none();
        if ends_soon || !cluster.accepts(&config, false) {
            self.at_risk_until = now + 1 + RECOVERY_DELAY;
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

    /// Classifies a restart that the sidecar asked for. An error means that it broke a rule which
    /// holds whatever the flags are.
    pub(super) fn restart(&self, world: &World, reason: Condition) -> Result<Count, &'static str> {
        let now = world.cluster.now;
        // Within two polls the sidecar notices a file with which no target would start, unless a
        // mount hides it.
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
