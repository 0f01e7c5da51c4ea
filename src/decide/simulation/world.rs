//! A node, a second at a time: a file, a target, and what befalls them. It knows the truth that the
//! sidecar can only infer.

use fastrand::Rng;

use super::{
    cluster::{Cluster, Config},
    setup::Setup,
};
use crate::base::finding::ProbeResult;

#[derive(Clone, Copy, Debug)]
pub(super) struct File {
    pub(super) inode: u32,
    pub(super) content: Content,
    pub(super) changed: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Content {
    Loads(Config),
    Invalid,
    Missing,
}

#[derive(Debug)]
pub(super) struct Target {
    /// The start of its process. Behind a wrapper, that is earlier than `loaded`.
    pub(super) started: u32,
    pub(super) loaded: u32,
    pub(super) config: Config,
    /// The connection on which it does its work.
    pub(super) connected: bool,
    /// When it last opened that one.
    pub(super) connected_at: u32,
    /// The connection on which it makes reviews.
    pub(super) review_connected: bool,
    pub(super) opens_port: u32,
    pub(super) frozen_until: u32,
    /// It has had its SIGTERM, and has closed its port.
    pub(super) ends: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Event {
    Rewrite,
    Rename,
    Truncate,
    Remove,
    RotateToken,
    Outage,
    FaultyBackend,
    SwapServingCa,
    MoveServer,
    ToggleClientCa,
    /// The apiserver ends one of the target's connections, and none of the sidecar's.
    Goaway,
    Freeze,
    TargetCrash,
    SidecarCrash,
}

/// When kubelet may start a container again: at once the first time, and then after 10 s, doubling.
#[derive(Debug, Default)]
pub(super) struct BackOff {
    delay: u32,
    pub(super) until: u32,
}

impl BackOff {
    const FORGOTTEN_AFTER: u32 = 600;

    pub(super) fn ended(&mut self, started: u32, now: u32, setup: &Setup) {
        if now - started >= Self::FORGOTTEN_AFTER {
            self.delay = 0;
        }
        self.until = now + self.delay.max(1);
        self.delay = (2 * self.delay).clamp(10, setup.longest_back_off);
    }
}

#[derive(Debug)]
pub(super) struct World<'a> {
    pub(super) setup: &'a Setup,
    pub(super) cluster: Cluster,
    pub(super) file: File,
    pub(super) target: Option<Target>,
    pub(super) events: Vec<(u32, Event)>,
    /// When the last event came, or a target started or ended.
    pub(super) last_change: u32,
    other_file: Option<Config>,
    back_off: BackOff,
}

impl<'a> World<'a> {
    pub(super) fn new(setup: &'a Setup, rng: &mut Rng) -> Self {
        let cluster = Cluster { token: setup.token_file.then_some(0), ..Cluster::default() };
        Self {
            setup,
            file: File { inode: 0, content: Content::Loads(cluster.issue(rng)), changed: 0 },
            target: None,
            events: Vec::new(),
            last_change: 0,
            other_file: Some(cluster.issue(rng)).filter(|_| setup.other_file),
            back_off: BackOff { delay: 0, until: rng.u32(3..8) },
            cluster,
        }
    }

    /// What is drawn from `rng` does not depend on the target's state, so that a seed gives the
    /// same events under every setup.
    pub(super) fn random_event(&mut self, rng: &mut Rng) -> Event {
        use Event::*;
        let writes = [Rewrite, Rewrite, Rewrite, Rename, Rename];
        let common = [RotateToken, Outage, FaultyBackend, SwapServingCa, TargetCrash];
        let rare = [Truncate, Remove, MoveServer, ToggleClientCa, Goaway, Freeze, SidecarCrash];
        let event = rng.choice([&writes[..], &writes, &common, &common, &rare].concat()).unwrap();
        let (now, config) = (self.cluster.now, self.cluster.issue(rng));
        let (lasts, heads) = (rng.u32(1..300), rng.bool());
        self.events.push((now, event));
        self.last_change = now;
        match (event, &mut self.target) {
            (Rewrite | Rename, _) => self.write(Content::Loads(config), event == Rename),
            (Truncate, _) => self.write(Content::Invalid, false),
            (Remove, _) => self.write(Content::Missing, true),
            (RotateToken, _) => {
                self.cluster.token = self.cluster.token.map(|token| token + 1);
                self.cluster.revoked = now + 5;
            }
            (Outage, _) => {
                let start = if heads { now } else { now + lasts % 25 };
                self.cluster.authenticator_down = now..start;
                self.cluster.outage = start..start + lasts;
            }
            (FaultyBackend, _) => {
                let fault =
                    if heads { ProbeResult::NotReady } else { ProbeResult::CredentialsRejected };
                self.cluster.faulty_backend = Some((now + lasts, fault));
            }
            (SwapServingCa, _) => self.cluster.serving_ca += 1,
            (MoveServer, _) => self.cluster.address += 1,
            (ToggleClientCa, _) => self.cluster.clients_refused ^= true,
            (Goaway, Some(target)) if heads => target.connected = false,
            (Goaway, Some(target)) => target.review_connected = false,
            (Freeze, Some(target)) => target.frozen_until = now + lasts,
            (TargetCrash, Some(target)) => target.ends = Some(now),
            (Goaway | Freeze | TargetCrash | SidecarCrash, _) => {}
        }
        event
    }

    fn write(&mut self, content: Content, replaces: bool) {
        let inode = self.file.inode + u32::from(replaces || self.file.content == Content::Missing);
        self.file = File { inode, content, changed: self.cluster.now };
    }

    /// Sends SIGTERM, and SIGKILL 30 s later.
    pub(super) fn stop_target(&mut self, rng: &mut Rng) {
        let now = self.cluster.now;
        if let Some(target) = &mut self.target {
            let takes = if now < target.frozen_until { 30 } else { rng.u32(1..8) };
            target.ends = Some(now + takes);
        }
    }

    /// The target ends, starts, rereads its token, and makes or loses its connections.
    pub(super) fn run_target(&mut self, rng: &mut Rng) {
        let now = self.cluster.now;
        match &self.target {
            Some(Target { ends: Some(ends), loaded, .. }) if *ends <= now => {
                self.back_off.ended(*loaded, now, self.setup);
                (self.target, self.last_change) = (None, now);
            }
            None if now >= self.back_off.until => self.start_target(rng),
            _ => {}
        }
        if let Some(target) = &mut self.target {
            if (now - target.loaded).is_multiple_of(60) {
                target.config.token = self.cluster.token;
            }
            if !target.connected && self.cluster.connects(&target.config, false) {
                target.connected_at = now;
            }
            for open in [&mut target.connected, &mut target.review_connected] {
                *open = self.cluster.connects(&target.config, *open);
            }
        }
    }

    fn start_target(&mut self, rng: &mut Rng) {
        let now = self.cluster.now;
        let mut started = now;
        self.last_change = now;
        if let (true, Content::Loads(mut config)) = (self.setup.wrapper, self.file.content) {
            // Some wrappers write the same bytes again.
            config.serial = config.serial.wrapping_add(rng.u32(..2));
            self.write(Content::Loads(config), false);
            started -= 2;
        }
        let Some(config) = self.would_load() else {
            return self.back_off.ended(now, now, self.setup);
        };
        self.target = Some(Target {
            started,
            loaded: now,
            config,
            connected: false,
            connected_at: now,
            review_connected: false,
            opens_port: now + if rng.u8(..8) == 0 { 20 } else { 1 },
            frozen_until: 0,
            ends: None,
        });
    }

    /// What a new target would run on. With `None` it would not start.
    pub(super) fn would_load(&self) -> Option<Config> {
        match (self.other_file, self.file.content) {
            (Some(config), _) | (_, Content::Loads(config)) => {
                Some(self.cluster.with_token(config))
            }
            _ => None,
        }
    }

    /// The target, if its port is open.
    pub(super) fn listening(&self) -> Option<&Target> {
        let target = self.target.as_ref()?;
        let now = self.cluster.now;
        let closed = target.ends.is_some() && now >= target.frozen_until;
        (now >= target.opens_port && !closed).then_some(target)
    }

    /// Whether one of these events fell between the two times, both included.
    pub(super) fn happened(&self, events: &[Event], from: u32, to: u32) -> bool {
        self.events.iter().any(|(time, event)| (from..=to).contains(time) && events.contains(event))
    }
}
