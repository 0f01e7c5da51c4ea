//! Simulates a node one second at a time: a kubeconfig, a target, and the events that affect them.
//! It knows the facts that the sidecar can only infer.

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
    /// Its ctime and its mtime.
    pub(super) changed: u32,
    pub(super) written: u32,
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
    /// The file's ctime is later than the start of its process.
    pub(super) file_changed: bool,
    /// The connection on which it does its work.
    pub(super) connected: bool,

    /// The connection on which it makes reviews.
    pub(super) review_connected: bool,
    pub(super) serves_from: u32,
    pub(super) frozen_until: u32,
    /// When the target will exit. It is set once the target has received SIGTERM and closed its
    /// port.
    pub(super) ends: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Event {
    Rewrite,
    Rename,
    /// A rewrite that keeps an old mtime, as `cp -p` does.
    Copy,
    Chmod,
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

/// Models when kubelet may start a container again: at once the first time, and then after a delay
/// that starts at 10 s and doubles.
#[derive(Debug, Default)]
pub(super) struct BackOff {
    delay: u32,
    pub(super) until: u32,
}

impl BackOff {
    const FORGOTTEN_AFTER: u32 = 600;

    pub(super) fn ended(&mut self, started: u32, now: u32) {
        if now - started >= Self::FORGOTTEN_AFTER {
            self.delay = 0;
        }
        self.until = now + self.delay.max(1);
        self.delay = (2 * self.delay).clamp(10, 300);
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
    has_started: bool,
    back_off: BackOff,
}

impl<'a> World<'a> {
    pub(super) fn new(setup: &'a Setup, rng: &mut Rng) -> Self {
        let cluster = Cluster { token: setup.token_file.then_some(0), ..Cluster::default() };
        // Half of all histories begin in the last minutes of a certificate.
        let mut first = cluster.issue(setup, rng);
        first.expires = first.expires.min(if rng.bool() { rng.u32(..1000) } else { u32::MAX });
        Self {
            setup,
            file: File { inode: 0, content: Content::Loads(first), changed: 0, written: 0 },
            target: None,
            events: Vec::new(),
            last_change: 0,
            has_started: false,
            other_file: Some(cluster.issue(setup, rng)).filter(|_| setup.other_file),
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
        let rare = [
            Copy,
            Chmod,
            Truncate,
            Remove,
            MoveServer,
            ToggleClientCa,
            Goaway,
            Freeze,
            SidecarCrash,
        ];
        let event = rng.choice([&writes[..], &writes, &common, &common, &rare].concat()).unwrap();
        let (now, config) = (self.cluster.now, self.cluster.issue(self.setup, rng));
        let (lasts, heads) = (rng.u32(1..300), rng.bool());
        self.events.push((now, event));
        self.last_change = now;
        match (event, &mut self.target) {
            (Rewrite | Rename, _) => self.write(Content::Loads(config), event == Rename),
            (Copy | Chmod, _) => {
                let File { content, written, .. } = self.file;
                self.write(if event == Copy { Content::Loads(config) } else { content }, false);
                self.file.written = written;
            }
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
            (Freeze, Some(target)) if target.ends.is_none() => target.frozen_until = now + lasts,
            (TargetCrash, Some(target)) => target.ends = Some(now),
            (Goaway | Freeze | TargetCrash | SidecarCrash, _) => {}
        }
        event
    }

    fn write(&mut self, content: Content, replaces: bool) {
        let inode = self.file.inode + u32::from(replaces || self.file.content == Content::Missing);
        self.file = File { inode, content, changed: self.cluster.now, written: self.cluster.now };
        if let Some(target) = &mut self.target {
            target.file_changed = true;
        }
    }

    /// Sends SIGTERM, and SIGKILL 30 s later.
    pub(super) fn stop_target(&mut self, rng: &mut Rng) {
        let now = self.cluster.now;
        if let Some(target) = &mut self.target {
            let takes = if now < target.frozen_until { 30 } else { rng.u32(1..8) };
            target.ends = Some(now + takes);
            self.last_change = now;
        }
    }

    /// The target ends, starts, rereads its token, and makes or loses its connections.
    pub(super) fn run_target(&mut self, rng: &mut Rng) {
        let now = self.cluster.now;
        match &self.target {
            Some(Target { ends: Some(ends), loaded, .. }) if *ends <= now => {
                self.back_off.ended(*loaded, now);
                self.target = None;
                self.last_change = now;
            }
            None if now >= self.back_off.until && !self.is_lost() => self.start_target(rng),
            _ => {}
        }
        if let Some(target) = &mut self.target {
            if (now - target.loaded).is_multiple_of(60) {
                target.config.token = self.cluster.token;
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
            return self.back_off.ended(now, now);
        };
        self.has_started = true;
        self.target = Some(Target {
            started,
            loaded: now,
            config,
            file_changed: started < now,
            connected: false,

            review_connected: false,
            serves_from: now + if rng.u8(..8) == 0 { 20 } else { 1 },
            frozen_until: 0,
            ends: None,
        });
    }

    /// The credentials that a new target would load. `None` means that it would not start.
    pub(super) fn would_load(&self) -> Option<Config> {
        match (self.other_file, self.file.content) {
            (Some(config), _) | (_, Content::Loads(config)) => {
                Some(self.cluster.with_token(config))
            }
            _ => None,
        }
    }

    /// Whether nothing has happened since `time`, and the target's certificate does not near its
    /// expiry before `end`.
    pub(super) fn is_at_rest_since(&self, time: u32, end: u32) -> bool {
        let faulty_until = self.cluster.faulty_backend.map_or(0, |(until, _)| until);
        self.target.as_ref().is_some_and(|target| {
            let ends =
                [self.last_change, self.cluster.outage.end, faulty_until, target.frozen_until];
            ends.iter().all(|end| *end < time)
                && !(time..end + 600).contains(&target.config.expires)
        })
    }

    /// Whether the target has exited, and will never start again.
    pub(super) fn is_lost(&self) -> bool {
        self.has_started && self.target.is_none() && !self.setup.starts_again
    }

    /// The target, if its socket is open. It opens the socket as soon as it has loaded its
    /// kubeconfig.
    pub(super) fn listening(&self) -> Option<&Target> {
        self.target
            .as_ref()
            .filter(|target| target.ends.is_none() || self.cluster.now < target.frozen_until)
    }

    /// The target, if it also answers requests on that socket.
    pub(super) fn serving(&self) -> Option<&Target> {
        self.listening().filter(|target| self.cluster.now >= target.serves_from)
    }
}
