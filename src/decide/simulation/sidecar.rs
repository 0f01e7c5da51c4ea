//! The real [`Decider`], with models of what it is fed by: the watcher and the prober.

use std::time::Duration;

use fastrand::Rng;

use super::world::{Config, File, World};
use crate::{
    base::finding::{Class, Finding, Kind},
    decide::{
        decider::{Decider, Plan},
        tracker::{Loaded, Look, Reading, Situation},
        verdict::{Policy, Round},
    },
};

/// Mistakes that the simulation must catch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Bug {
    MissesTargetRestarts,
    IgnoresTheKeptConnection,
    NeverComesLate,
    NeverSeesADetachedMount,
}

pub(super) struct Setup {
    pub(super) policy: Policy,
    pub(super) single_file_mount: bool,
    pub(super) bug: Option<Bug>,
    /// For a file that is missing or detached, and for one that does not load.
    pub(super) problems: [Finding; 2],
}

pub(super) struct Sidecar {
    pub(super) decider: Decider<Config>,
    pub(super) started: u32,
    /// The credentials of its kept connection.
    pub(super) kept: Option<Config>,
    mounted: File,
    next_tick: u32,
    /// With when it ends, and whether the timer set it off.
    round: Option<(Plan<Config>, Round, u32, bool)>,
}

fn clock(world: &World) -> Duration {
    Duration::from_secs(world.now.into())
}

fn read(file: &File, world: &World, setup: &Setup) -> Reading<Config> {
    let problem = || setup.problems[usize::from(file.exists)].clone();
    file.content.map(|config| with_token(config, world)).ok_or_else(problem)
}

fn with_token(mut config: Config, world: &World) -> Config {
    config.token = world.token;
    config
}

impl Sidecar {
    pub(super) fn start(world: &World, setup: &Setup) -> Self {
        Self {
            decider: Decider::new(read(&world.file, world, setup), &setup.policy),
            started: world.now,
            kept: None,
            mounted: world.file,
            next_tick: world.now,
            round: None,
        }
    }

    pub(super) fn situation(&self, world: &World) -> Situation {
        self.decider.tracker.situation(clock(world))
    }

    /// False when it exits to be remounted.
    pub(super) fn step(&mut self, world: &World, setup: &Setup, rng: &mut Rng) -> bool {
        let change = self.decider.look(self.look(world, setup), clock(world));
        if !setup.single_file_mount || self.mounted.inode == world.file.inode {
            self.mounted = world.file;
        }
        if change.new_target {
            self.round = None;
        }
        if change.new_target || !world.is_up() {
            self.kept = None;
        }
        if self.round.is_none() && (world.now >= self.next_tick || self.decider.changed()) {
            let timed = world.now >= self.next_tick;
            if timed {
                self.next_tick = world.now + 5;
            }
            let plan = self.decider.begin(clock(world));
            let round = self.probe(&plan, world, setup);
            let takes = if rng.u8(..4) == 0 { rng.u32(..5) } else { 0 };
            self.round = Some((plan, round, world.now + takes, timed));
        }
        if let Some((plan, round, _, timed)) = self.round.take_if(|round| round.2 <= world.now) {
            self.decider.end(&plan, round, timed, clock(world));
        }
        !change.remount
    }

    fn look(&self, world: &World, setup: &Setup) -> Look<Config> {
        let hidden = setup.single_file_mount && self.mounted.inode != world.file.inode;
        let detached = hidden && setup.bug != Some(Bug::NeverSeesADetachedMount);
        let mut target = world.target.as_ref().map(|target| target.process);
        if setup.bug == Some(Bug::MissesTargetRestarts) {
            target = Some(crate::process::Process { started: 0, pid: 7 });
        }
        let changed_since = |target: &super::world::Target| {
            world.file.exists && world.file.changed > target.started + 1
        };
        Look {
            disk: match detached {
                true => Err(setup.problems[0].clone()),
                false => read(if hidden { &self.mounted } else { &world.file }, world, setup),
            },
            held: self.decider.tracker.held().map(|held| with_token(*held, world)),
            detached,
            target,
            disturbed: false,
            late: world.now == self.started
                && world.target.as_ref().is_some_and(changed_since)
                && setup.bug != Some(Bug::NeverComesLate),
        }
    }

    fn probe(&mut self, plan: &Plan<Config>, world: &World, setup: &Setup) -> Round {
        let result = |reading: &Reading<Config>| match reading {
            Ok(config) => world.answer(config, false),
            Err(problem) => problem.kind,
        };
        let held = result(&plan.held);
        self.kept =
            self.kept.filter(|kept| plan.held.as_ref().is_ok_and(|held| !held.differs(kept)));
        match held.class() {
            Class::Ok | Class::Denied => self.kept = plan.held.clone().ok(),
            Class::Broken => {
                self.kept =
                    self.kept.filter(|kept| world.answer(kept, true) != Kind::CredentialsRejected);
            }
            _ => {}
        }
        Round {
            held,
            at_risk: held.class() == Class::Broken
                && self.kept.is_some()
                && setup.bug != Some(Bug::IgnoresTheKeptConnection),
            disk: plan.disk.as_ref().map_or(held, result),
        }
    }
}
