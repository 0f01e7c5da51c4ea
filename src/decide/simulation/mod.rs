//! Seeded histories of a node, with the real judge deciding and a model of kubelet obeying.
//!
//! Three things must hold. A target that works is not restarted, but by `renewed`. One that a
//! restart would cure is restarted in bounded time. `curable` and `renewed` never loop. Each
//! exception is a [`Limit`], and stands among the limits in `docs/decisions.md`.

mod sidecar;
mod world;

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::{
    base::finding::{Class, Kind, Step},
    decide::{
        tracker::Loaded,
        verdict::{Condition, Policy},
    },
};
use sidecar::{Bug, Setup, Sidecar};
use world::{Event, World};

const EVENTFUL: u32 = 400;
/// An outage's rest, the grace for a detached mount, slow rounds, and kubelet's four probes.
const CURED_WITHIN: u32 = 220;
const LENGTH: u32 = EVENTFUL + CURED_WITHIN + 130;
/// Time for a change to reach `/healthz`: two slow rounds.
const NEWS_TAKES: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Limit {
    /// An unseen target may get one needless restart once disk is ok.
    NeedlessRestartOfUnseen,
    /// An unseen target may be stale, and only `renewed`, after a late start, heals that.
    StaleButUnseen,
    /// The target has a connection that the sidecar never had or has forgotten.
    NoKeptConnection,
    /// A starting sidecar misses a change within a second of the target's start.
    ChangeInTheFirstSecond,
    /// A detached mount hides the cure for anything but broken credentials.
    CureHiddenByTheMount,
    /// Failures from before a sidecar's crash add up with those while it is down.
    SidecarDown,
}

#[derive(Default, Debug)]
struct Tally {
    restarts: BTreeMap<&'static str, u64>,
    limits: BTreeMap<Limit, u64>,
}

struct History<'a> {
    rng: Rng,
    setup: &'a Setup,
    world: World,
    sidecar: Option<Sidecar>,
    sidecar_returns: u32,
    events: Vec<(u32, Event)>,
    failed_probes: u32,
    working_for: u32,
    curable_for: u32,
    /// When a new target would last have worked.
    file_worked: Option<u32>,
}

impl History<'_> {
    fn run(&mut self, tally: &mut Tally) -> Result<(), String> {
        let pace = self.rng.u32(8..120);
        for now in 1..LENGTH {
            self.world.now = now;
            // The target starts before or after a change in the same second.
            if self.rng.bool() {
                self.world.run_target();
            }
            if now < EVENTFUL && self.rng.u32(..pace) == 0 {
                let event = self.world.random_event(&mut self.rng);
                self.events.push((now, event));
                if matches!(event, Event::SidecarCrash) {
                    self.stop_sidecar();
                }
                if matches!(event, Event::TargetCrash) {
                    self.world.next_start = self.world.next_start.max(now + 1);
                    (self.failed_probes, self.working_for) = (0, 0);
                }
            }
            self.world.run_target();
            if self.sidecar.is_none() && now >= self.sidecar_returns {
                self.sidecar = Some(Sidecar::start(&self.world, self.setup));
            }
            if let Some(sidecar) = &mut self.sidecar
                && !sidecar.step(&self.world, self.setup, &mut self.rng)
            {
                self.stop_sidecar();
            }
            self.watch_for_a_missed_cure(tally)?;
            self.kubelet(tally)?;
        }
        Ok(())
    }

    fn stop_sidecar(&mut self) {
        if self.sidecar.take().is_some() {
            self.sidecar_returns = self.world.now + self.rng.u32(1..12);
        }
        self.curable_for = 0;
    }

    /// The sidecar takes the target to hold something that it does not.
    fn misled(&self, sidecar: &Sidecar) -> bool {
        let both = sidecar.decider.tracker.held().zip(self.world.target.as_ref());
        both.is_some_and(|(held, target)| held.differs(&target.config))
    }

    fn changed_in_the_first_second(&self, sidecar: &Sidecar) -> bool {
        let started = self.world.target.as_ref().map_or(0, |target| target.started);
        let changes =
            self.events.iter().filter(|(_, event)| matches!(event, Event::Rewrite | Event::Rename));
        let last_before = changes.map(|(time, _)| *time).rfind(|time| *time <= sidecar.started);
        self.misled(sidecar)
            && last_before.is_some_and(|time| (started..=started + 1).contains(&time))
    }

    fn watch_for_a_missed_cure(&mut self, tally: &mut Tally) -> Result<(), String> {
        let answer = self.world.target_answer();
        self.working_for = if answer == Some(Kind::Ok) { self.working_for + 1 } else { 0 };
        let curable = answer.is_some_and(|it| it != Kind::Ok) && self.world.file_works();
        self.file_worked = self.world.file_works().then_some(self.world.now).or(self.file_worked);
        let calm = self.events.last().is_none_or(|(time, _)| *time != self.world.now);
        self.curable_for = if curable && calm { self.curable_for + 1 } else { 0 };
        let (CURED_WITHIN, Some(sidecar)) = (self.curable_for, &self.sidecar) else {
            return Ok(());
        };
        let situation = sidecar.situation(&self.world);
        let detached = situation.detached_for.is_some();
        let renews = situation.late && self.setup.policy.restart_on.contains(&Condition::Renewed);
        let held = sidecar
            .decider
            .tracker
            .held()
            .map(|held| self.world.answer(held, sidecar.kept.is_some()));
        let limit = if situation.unseen && (detached || (self.misled(sidecar) && !renews)) {
            Limit::StaleButUnseen
        } else if !situation.unseen && self.changed_in_the_first_second(sidecar) {
            Limit::ChangeInTheFirstSecond
        } else if detached && held.is_some_and(|held| held.class() != Class::Broken) {
            Limit::CureHiddenByTheMount
        } else {
            return Err(format!("a restart would cure it, and none came: {situation:?}"));
        };
        *tally.limits.entry(limit).or_default() += 1;
        Ok(())
    }

    /// Every 10 s, 4 failures. A sidecar that is down fails the probe.
    fn kubelet(&mut self, tally: &mut Tally) -> Result<(), String> {
        let Some(target) = &self.world.target else {
            return Ok(());
        };
        let age = self.world.now - target.started;
        let condition =
            self.sidecar.as_ref().map(|sidecar| sidecar.decider.verdict.counting().next());
        if let (0, Some(Some(condition))) = (age, condition) {
            return Err(format!("{condition:?} is served for a successor"));
        }
        if age == 0 || !age.is_multiple_of(10) {
            return Ok(());
        }
        self.failed_probes = if condition == Some(None) { 0 } else { self.failed_probes + 1 };
        if self.failed_probes < 4 {
            return Ok(());
        }
        let limit = match (&self.sidecar, condition.flatten()) {
            (Some(sidecar), Some(condition)) => {
                *tally.restarts.entry(condition.name()).or_default() += 1;
                self.judge_restart(sidecar, condition, target.started)?
            }
            _ => Some(Limit::SidecarDown),
        };
        if let Some(limit) = limit {
            *tally.limits.entry(limit).or_default() += 1;
        }
        self.world.stop_target(&mut self.rng);
        self.world.next_start += 1;
        (self.failed_probes, self.working_for, self.curable_for) = (0, 0, 0);
        Ok(())
    }

    fn judge_restart(
        &self,
        sidecar: &Sidecar,
        condition: Condition,
        started: u32,
    ) -> Result<Option<Limit>, String> {
        let situation = sidecar.situation(&self.world);
        // Each restart uses up the changes before it, so without a new one there is no other.
        if condition != Condition::Broken && self.world.file.changed + 1 < started {
            return Err(format!("{condition:?} loops: the file is older than the target"));
        }
        if self.working_for < NEWS_TAKES || condition == Condition::Renewed {
            return Ok(None);
        }
        let file_works = self.file_worked.is_some_and(|time| time + NEWS_TAKES > self.world.now);
        let on_an_old_connection = self
            .world
            .target
            .as_ref()
            .is_some_and(|it| self.world.answer(&it.config, false) != Kind::Ok);
        match condition {
            Condition::Curable if situation.unseen && file_works => {
                Ok(Some(Limit::NeedlessRestartOfUnseen))
            }
            _ if !situation.unseen && self.changed_in_the_first_second(sidecar) => {
                Ok(Some(Limit::ChangeInTheFirstSecond))
            }
            _ if on_an_old_connection && sidecar.kept.is_none() => {
                Ok(Some(Limit::NoKeptConnection))
            }
            // At risk, with a file that ends the risk.
            Condition::Curable if on_an_old_connection && file_works => Ok(None),
            _ => Err(format!("{condition:?} restarted a target that works: {situation:?}")),
        }
    }
}

fn simulate(histories: u64, bug: Option<Bug>) -> Result<Tally, String> {
    use Condition::{Broken, Curable, Renewed};
    let mut tally = Tally::default();
    for seed in 0..histories {
        let mut rng = Rng::with_seed(seed);
        let lists = [&[Broken][..], &[Broken, Renewed], &[Curable], &[Renewed]];
        let setup = Setup {
            policy: Policy {
                restart_on: lists[rng.usize(..4)].into(),
                threshold: 3,
                cooldown: Default::default(),
            },
            single_file_mount: rng.bool(),
            bug,
            problems: [Kind::Unreadable, Kind::KubeconfigInvalid]
                .map(|kind| kind.at(Step::File, "")),
        };
        let mut history = History {
            world: World::new(&mut rng),
            rng,
            setup: &setup,
            sidecar: None,
            sidecar_returns: 0,
            events: Vec::new(),
            failed_probes: 0,
            working_for: 0,
            curable_for: 0,
            file_worked: None,
        };
        history.run(&mut tally).map_err(|why| {
            let (policy, events, world) = (&setup.policy, &history.events, &history.world);
            format!(
                "seed {seed}: {why}\n{policy:?}, single file: {}\n{events:?}\n{world:?}",
                setup.single_file_mount
            )
        })?;
    }
    Ok(tally)
}

fn holds_for(histories: u64) {
    let tally = simulate(histories, None).unwrap_or_else(|why| panic!("{why}"));
    println!("{histories} histories: {tally:#?}");
    assert_eq!(tally.restarts.len(), 3, "a condition was never exercised");
}

#[test]
fn a_few_thousand_histories() {
    holds_for(3000);
}

#[test]
#[ignore = "takes minutes: cargo test --release --lib million -- --ignored --nocapture"]
fn a_million_histories() {
    holds_for(1_000_000);
}

#[test]
fn planted_bugs_are_caught() {
    for bug in [
        Bug::MissesTargetRestarts,
        Bug::IgnoresTheKeptConnection,
        Bug::NeverComesLate,
        Bug::NeverSeesADetachedMount,
    ] {
        assert!(simulate(3000, Some(bug)).is_err(), "{bug:?} went unnoticed");
    }
}
