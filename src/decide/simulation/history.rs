//! One seeded history: events happen on the node, the sidecar decides, and kubelet acts on that.

use fastrand::Rng;

use super::{
    oracle::{CURE_DUE_WITHIN, Oracle},
    setup::{Setup, View},
    sidecar::Sidecar,
    tally::{Count, Tally},
    world::{BackOff, Event, World},
};
use crate::decide::verdict::Condition;

/// Events happen only during this many seconds at the start of a history.
const EVENTS_END: u32 = 400;
/// The rest of a history leaves time for the last outage to end, for kubelet's back-off and for a
/// cure.
const LENGTH: u32 = EVENTS_END + 325 + 300 + CURE_DUE_WITHIN;

/// The liveness probe of the shipped manifests.
const PROBE_PERIOD: u32 = 10;
const PROBE_FAILURES: u32 = 4;

struct History<'a> {
    world: World<'a>,
    rng: Rng,
    sidecar: Option<Sidecar>,
    sidecar_back_off: BackOff,
    failed_probes: u32,
    oracle: Oracle,
    forbids_harm: bool,
    /// When this sidecar last had a target restarted as `broken`, if no target has worked since.
    failed_restart: Option<u32>,
    restarts: Vec<(u32, Option<Condition>)>,
}

/// Runs one history. An error describes the rule that was broken, and all that led up to it.
pub(super) fn run(setup: &Setup, mut events: Rng, forbids_harm: bool) -> Result<Tally, String> {
    let mut tally = Tally::default();
    let mut history = History {
        world: World::new(setup, &mut events),
        rng: events.fork(),
        sidecar: None,
        sidecar_back_off: BackOff::default(),
        failed_probes: 0,
        oracle: Oracle::default(),
        forbids_harm,
        failed_restart: None,
        restarts: Vec::new(),
    };
    let pace = events.u32(10..200);
    for now in 1..LENGTH {
        let has_event = now < EVENTS_END && events.u32(..pace) == 0;
        history.second(now, has_event.then_some(&mut events), &mut tally).map_err(|why| {
            let started = history.sidecar.as_ref().map(|sidecar| sidecar.started);
            let History { world, restarts, .. } = &history;
            format!("{why}\nrestarts: {restarts:?}\nthe sidecar started: {started:?}\n{world:?}")
        })?;
        let is_over =
            now > EVENTS_END && history.world.is_at_rest_since(now - CURE_DUE_WITHIN, LENGTH);
        if is_over || history.world.is_lost() {
            break;
        }
    }
    Ok(tally)
}

impl History<'_> {
    fn second(
        &mut self,
        now: u32,
        event: Option<&mut Rng>,
        tally: &mut Tally,
    ) -> Result<(), String> {
        self.world.cluster.now = now;
        let file_before = self.world.file;
        // Within a second, the target's start, an event and the sidecar's read come in any order.
        if let Some(events) = event {
            if self.rng.bool() {
                self.world.run_target(&mut self.rng);
            }
            // The hardest changes are those that the sidecar does not see happen.
            let is_unseen = events.u8(..6) == 0;
            if self.world.random_event(events) == Event::SidecarCrash || is_unseen {
                self.stop_sidecar();
            }
        }
        self.world.run_target(&mut self.rng);
        let mut file = if self.rng.bool() { file_before } else { self.world.file };
        if self.sidecar.is_none() && now >= self.sidecar_back_off.until {
            self.sidecar = Some(Sidecar::start(&self.world, &mut self.rng));
            file = self.world.file;
        }
        if let Some(sidecar) = &mut self.sidecar
            && sidecar.step(&self.world, file, &mut self.rng).is_some()
        {
            self.stop_sidecar();
        }
        self.obey(tally)
    }

    fn stop_sidecar(&mut self) {
        if let Some(sidecar) = self.sidecar.take() {
            self.sidecar_back_off.ended(sidecar.started, self.world.cluster.now);
            self.failed_restart = None;
        }
    }

    /// Restarts the target if the sidecar's signal or kubelet's probe says so.
    fn obey(&mut self, tally: &mut Tally) -> Result<(), String> {
        let (world, now) = (&self.world, self.world.cluster.now);
        let asked = self.sidecar.as_ref().and_then(|sidecar| sidecar.verdict);
        let Some(target) = &world.target else {
            self.failed_probes = 0;
            // If the file works just before a target starts, the sidecar may take that for the new
            // target's recovery.
            let is_good =
                world.would_load().is_some_and(|config| world.cluster.accepts(&config, false));
            self.failed_restart.take_if(|_| is_good);
            return Ok(());
        };
        if self.oracle.misses_cure(world, target, self.sidecar.is_some()) {
            tally.note(Count::Missed);
        }
        // The sidecar may probe the file in place of the credentials that the target has loaded.
        let configs = [Some(world.cluster.with_token(target.config)), world.would_load()];
        if configs.iter().flatten().any(|config| world.cluster.accepts(config, target.connected)) {
            self.failed_restart = None;
        }
        // A start-up probe holds the liveness probe back until the target's port is open.
        let is_probed =
            now > target.serves_from && (now - target.loaded).is_multiple_of(PROBE_PERIOD);
        if is_probed {
            let fails = self.sidecar.is_none() || asked.is_some();
            self.failed_probes = if fails { self.failed_probes + 1 } else { 0 };
        }
        let restarts = match world.setup.by_signal {
            true => asked.is_some(),
            false => self.failed_probes >= PROBE_FAILURES,
        };
        if restarts && target.ends.is_none() {
            self.restarts.push((now, asked));
            let count = asked
                .map_or(Ok(Count::SidecarDown), |reason| self.oracle.restart(world, reason))?;
            if count == Count::Harmful
                && self.forbids_harm
                && !self.oracle.harm_is_unavoidable(world)
            {
                return Err("a harmful restart".into());
            }
            let is_broken = asked == Some(Condition::Broken);
            let previous = std::mem::replace(&mut self.failed_restart, is_broken.then_some(now));
            let is_cooling = previous.is_some_and(|time| now < time + world.setup.cooldown);
            let sees_outcome = world.setup.view != View::Nothing && !world.setup.other_file;
            if is_cooling && is_broken && sees_outcome {
                return Err("a restart in the cooldown".into());
            }
            tally.note(count);
            self.world.stop_target(&mut self.rng);
        }
        Ok(())
    }
}
