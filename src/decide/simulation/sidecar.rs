//! The real [`Decider`], fed as `sidecar/watcher.rs` and the loops in `sidecar/loops` feed it.

use std::sync::LazyLock;

use fastrand::Rng;

use super::{
    cluster::Config,
    setup::{HealthUrl, View, clock},
    world::{Content, File, World},
};
use crate::{
    base::finding::{Class, Finding, ProbeResult, Step},
    decide::{
        decider::{Decider, Plan, PortTrust, RECHECKS, RoundTiming},
        round::{Round, Validity},
        situation::{Instance, Provenance},
        tracker::{FoundTarget, Loaded, Poll, Reading},
        verdict::Condition,
    },
    process::{Process, health::Health, socket::Listener},
};

const INTERVAL: u32 = 5;
const TIMEOUT: u32 = 5;
const HEALTH_TIMEOUT: u32 = 15;
const ASK_EVERY: u32 = 60;
const REVIEW_EVERY: u32 = 12;

static UNREADABLE: LazyLock<Finding> = LazyLock::new(|| ProbeResult::Unreadable.at(Step::File, ""));
static INVALID: LazyLock<Finding> =
    LazyLock::new(|| ProbeResult::KubeconfigInvalid.at(Step::File, ""));

pub(super) struct Sidecar {
    decider: Decider<Config>,
    pub(super) started: u32,
    /// The inode of the host's file when the sidecar started. A single-file mount keeps showing
    /// that inode.
    inode: u32,
    target: Option<FoundTarget>,
    prober: Prober,
    round: Option<Running>,
    next_round: u32,
    last_asked: u32,
    /// A reply from `--target-health`, and when it comes.
    health: Option<(Health, u32)>,
    next_health: u32,
    /// The decider's latest verdict, as the snapshot would hold it.
    pub(super) verdict: Option<Condition>,
}

/// A round whose probes are made, and whose results come in at `ends`.
struct Running {
    plan: Plan<Config>,
    round: Round,
    timed: bool,
    reviewed: bool,
    ends: u32,
}

/// The sidecar must exit, so that its next container mounts the host's new file.
pub(super) struct Remount;

impl Sidecar {
    pub(super) fn start(world: &World, rng: &mut Rng) -> Self {
        let now = world.cluster.now;
        let mut sidecar = Self {
            decider: Decider::new(&world.setup.policy()),
            started: now,
            inode: world.file.inode,
            target: None,
            prober: Prober::default(),
            round: None,
            next_round: now,
            last_asked: now,
            health: None,
            next_health: now,
            verdict: None,
        };
        let first = sidecar.read(world, world.file, rng);
        sidecar.decider.poll(first, clock(0));
        sidecar
    }

    /// Advances by one second. `file` is the file as the sidecar read it, which may have been
    /// before this second's event.
    pub(super) fn step(&mut self, world: &World, file: File, rng: &mut Rng) -> Option<Remount> {
        let now = world.cluster.now;
        self.prober.follow_connection(world);
        if self.is_idle(world) {
            return None;
        }
        if let Some(remount) = self.poll(world, file, rng) {
            return Some(remount);
        }
        if self.round.is_none() && (now >= self.next_round || self.decider.changed()) {
            self.begin_round(world, rng);
        }
        if let Some(running) = self.round.take_if(|running| running.ends <= now) {
            self.end_round(running, world, rng);
        }
        self.ask_health(world);
        let elapsed = clock(now - self.started);
        let has_ended = self.target.is_none() && self.decider.generation() > 0;
        self.verdict = self.decider.restarts(elapsed).next().filter(|_| !has_ended);
        None
    }

    /// Whether nothing is due, and a poll would show the same as the last two. Skipping such a
    /// second only saves time.
    fn is_idle(&self, world: &World) -> bool {
        let health_due = self.health.as_ref().map_or(self.next_health, |(_, comes)| *comes);
        let round_due = self.round.as_ref().map_or(self.next_round, |running| running.ends);
        let now = world.cluster.now;
        now > world.last_change.max(self.started) + 3
            && now < health_due.min(round_due)
            && !self.decider.changed()
    }

    fn poll(&mut self, world: &World, file: File, rng: &mut Rng) -> Option<Remount> {
        let poll = self.read(world, file, rng);
        let (setup, now) = (world.setup, world.cluster.now);
        let running = match setup.view {
            View::Process => world.target.as_ref().map(|target| {
                let process = Process { started: target.started.into(), pid: target.loaded };
                (target, Instance::Process(process))
            }),
            View::Socket => world
                .listening()
                .map(|target| (target, Instance::Socket(Listener::with_inode(target.loaded)))),
            View::Nothing => None,
        };
        if self.target.map(|known| known.instance) != running.map(|(_, instance)| instance) {
            self.target = running.map(|(target, instance)| {
                let File { changed, written, .. } = world.file;
                let is_late = written > target.started + 1 && changed <= self.started;
                let reads_agree = self.read(world, world.file, rng).disk == poll.disk;
                let provenance = match instance {
                    Instance::Process(_) if is_late => Provenance::Late,
                    Instance::Process(_) if !target.file_changed => Provenance::Observed,
                    Instance::Socket(_) if now > self.started => Provenance::Observed,
                    _ => Provenance::Assumed,
                };
                let other_kubeconfig = setup.other_file && setup.view == View::Process;
                FoundTarget { instance, provenance, reads_agree, other_kubeconfig }
            });
        }
        let detached = poll.detached;
        let poll = Poll { target: self.target, ..poll };
        if self.decider.poll(poll, clock(now - self.started)).new_target {
            if detached && running.is_some_and(|(target, _)| target.started > self.started) {
                return Some(Remount);
            }
            self.round = None;
            self.health = None;
            self.prober = Prober::default();
            if world.setup.by_signal {
                self.decider.reset_health_url();
            }
        }
        None
    }

    fn read(&self, world: &World, file: File, rng: &mut Rng) -> Poll<Config> {
        let detached = world.setup.single_file_mount && file.inode != self.inode;
        let disk = match file.content {
            _ if detached => Err(UNREADABLE.clone()),
            // A read that catches the writer half-way may load, without valid credentials.
            Content::Loads(config) if file.changed == world.cluster.now && rng.u8(..8) == 0 => {
                let mut half = world.cluster.with_token(config);
                half.serial = rng.u32(..);
                half.expires = 0;
                Ok(half)
            }
            Content::Loads(config) => Ok(world.cluster.with_token(config)),
            Content::Invalid => Err(INVALID.clone()),
            Content::Missing => Err(UNREADABLE.clone()),
        };
        let held = self.decider.held().map(|held| world.cluster.with_token(*held));
        Poll { disk, detached, held, target: None }
    }

    fn begin_round(&mut self, world: &World, rng: &mut Rng) {
        let now = world.cluster.now;
        let timed = now >= self.next_round;
        if timed {
            self.next_round = now + INTERVAL;
        }
        let plan = self.decider.begin(clock(now - self.started));
        let (round, reviewed) = self.probe_both(&plan, world, rng);
        let ends = now + if rng.u8(..4) == 0 { rng.u32(..=TIMEOUT) } else { 0 };
        self.round = Some(Running { plan, round, timed, reviewed, ends });
    }

    /// Probes both sets of credentials. Also returns whether the probe of `held` included the
    /// access reviews.
    fn probe_both(&mut self, plan: &Plan<Config>, world: &World, rng: &mut Rng) -> (Round, bool) {
        let result = probe(&plan.held, world, rng);
        let held = plan.held.as_ref().ok();
        let disk = plan.disk.as_ref().map_or(held, |disk| disk.as_ref().ok());
        let (kept_works, reviewed) = self.prober.note(held, result, world);
        let validity = |config: Option<&Config>| {
            let certificate = config.filter(|config| config.token.is_none());
            let life = certificate.map(|config| {
                (i64::from(config.expires) - i64::from(config.life), config.expires.into())
            });
            Validity::new(life.as_slice(), world.cluster.now.into())
        };
        let round = Round {
            probe: result,
            kept_works,
            sends_token: held.is_some_and(|held| held.token.is_some()),
            disk: plan.disk.as_ref().map_or(result, |disk| probe(disk, world, rng)),
            answer: None,
            unconfirmed: false,
            held_validity: validity(held),
            disk_validity: validity(disk),
            same_user: held.map(|config| config.has_rights) == disk.map(|config| config.has_rights),
        };
        (round, reviewed)
    }

    fn end_round(&mut self, running: Running, world: &World, rng: &mut Rng) {
        let Running { plan, mut round, timed, reviewed, .. } = running;
        let (now, elapsed) = (world.cluster.now, clock(world.cluster.now - self.started));
        let disk = plan.disk.as_ref().unwrap_or(&plan.held);
        let port = self.target.and_then(|target| match target.instance {
            Instance::Process(_) => world.setup.can_be_asked.then_some(PortTrust::Known),
            Instance::Socket(_) => Some(PortTrust::Guessed),
        });
        let routine = reviewed || now + INTERVAL > self.last_asked + ASK_EVERY + 1;
        let port = port.filter(|_| self.decider.wants_answer(&plan, &round, routine));
        if let Some(port) = port {
            self.last_asked = now;
            round.answer = answer(world, disk)
                .filter(|answer| self.decider.accepts_answer(*answer, port, round.probe, elapsed));
            round.unconfirmed = port == PortTrust::Guessed && round.answer.is_none();
        }
        for _ in 0..RECHECKS {
            if self.decider.rechecks_disk(&plan, &round) {
                round.disk = probe(disk, world, rng);
            }
        }
        for _ in 0..RECHECKS {
            if self.decider.rechecks_held(&plan, &round) {
                round.probe = probe(&plan.held, world, rng);
                round.kept_works = self.prober.note(plan.held.as_ref().ok(), round.probe, world).0;
                round.disk = if plan.disk.is_some() { round.disk } else { round.probe };
            }
        }
        self.decider.end(&plan, round, RoundTiming { timed, asked: port.is_some() }, elapsed);
    }

    fn ask_health(&mut self, world: &World) {
        let now = world.cluster.now;
        if self.health.is_none() && now >= self.next_health {
            self.next_health = now + INTERVAL;
            self.health = health(world);
        }
        if let Some((health, _)) = self.health.take_if(|(_, comes)| *comes <= now) {
            self.decider.health(&health, clock(now - self.started));
        }
    }
}

/// What the prober of the loaded credentials remembers from round to round.
#[derive(Default)]
struct Prober {
    last: Option<Config>,
    keeps_connection: bool,
    rounds_until_review: u32,
}

impl Prober {
    fn follow_connection(&mut self, world: &World) {
        self.keeps_connection &= self.last.is_some_and(|last| world.cluster.connects(&last, true));
    }

    /// Records a probe's result. Returns whether the long-lived connection works although the probe
    /// failed, and whether the probe included the access reviews.
    fn note(&mut self, held: Option<&Config>, result: ProbeResult, world: &World) -> (bool, bool) {
        match (&self.last, held) {
            (Some(last), Some(held)) if last == held => {}
            (Some(last), Some(held)) if !last.differs(held) => self.rounds_until_review = 0,
            _ => *self = Self::default(),
        }
        self.last = held.copied();
        let authenticated = matches!(result, ProbeResult::Ok | ProbeResult::Forbidden);
        let reviewed = authenticated && self.rounds_until_review == 0;
        self.rounds_until_review = match result {
            ProbeResult::Ok => self.rounds_until_review.checked_sub(1).unwrap_or(REVIEW_EVERY - 1),
            _ => 0,
        };
        let refused = |held| world.cluster.result(held, true) == ProbeResult::CredentialsRejected;
        self.keeps_connection =
            authenticated || (self.keeps_connection && !held.is_some_and(refused));
        (self.keeps_connection && result.class() == Class::Broken, reviewed)
    }
}

fn probe(reading: &Reading<Config>, world: &World, rng: &mut Rng) -> ProbeResult {
    match reading {
        Ok(config) => world.cluster.probe(config, rng),
        Err(problem) => problem.result,
    }
}

/// The target's answer, as `process/answer.rs` reads it.
fn answer(world: &World, disk: &Reading<Config>) -> Option<ProbeResult> {
    let target = world.serving().filter(|target| world.cluster.now >= target.frozen_until)?;
    if !world.setup.can_be_asked {
        return Some(ProbeResult::Ok);
    }
    let result = world.cluster.result(&target.config, target.review_connected);
    let is_telling = match result {
        ProbeResult::Unreachable => {
            disk.as_ref().is_ok_and(|disk| disk.routes_differ(&target.config))
        }
        ProbeResult::Forbidden => disk.as_ref().is_ok_and(|disk| disk.has_rights),
        _ => true,
    };
    is_telling.then_some(result)
}

/// The reply from `--target-health`, and when it comes.
fn health(world: &World) -> Option<(Health, u32)> {
    let now = world.cluster.now;
    let health = match (world.setup.health_url, world.serving()) {
        (HealthUrl::None, _) => return None,
        (HealthUrl::WrongPort, _) | (_, None) => Health::Closed(String::new()),
        (_, Some(target)) if now + HEALTH_TIMEOUT < target.frozen_until => {
            return Some((Health::Silent(String::new()), now + HEALTH_TIMEOUT));
        }
        (HealthUrl::Right, _) => Health::Passing,
        // If the target authorizes through the apiserver, a request for any other path makes it
        // send a review.
        (HealthUrl::WrongRoute, Some(target)) => {
            let review = world.cluster.result(&target.config, target.review_connected);
            match world.setup.can_be_asked && review != ProbeResult::Ok {
                true => Health::Unknown(String::new()),
                false => Health::Status(403, String::new()),
            }
        }
    };
    Some((health, now))
}
