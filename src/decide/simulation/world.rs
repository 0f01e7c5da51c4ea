//! A node, a second at a time: a file, an apiserver and a target. It knows the truth that the
//! sidecar can only infer.

use fastrand::Rng;

use crate::{base::finding::Kind, decide::tracker::Loaded, process::Process};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Config {
    /// Tells two files with the same properties apart.
    serial: u32,
    expires: u32,
    /// The generation of the serving CA that it trusts.
    ca: u32,
    right_server: bool,
    has_rights: bool,
    /// The part that a running client rereads.
    pub(super) token: u32,
}

impl Loaded for Config {
    fn differs(&self, other: &Self) -> bool {
        self.serial != other.serial
    }

    fn routes_differ(&self, other: &Self) -> bool {
        self.right_server != other.right_server
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct File {
    pub(super) inode: u32,
    /// `None` is a file that does not load.
    pub(super) content: Option<Config>,
    pub(super) exists: bool,
    pub(super) changed: u32,
}

#[derive(Debug)]
pub(super) struct Target {
    pub(super) process: Process,
    pub(super) started: u32,
    pub(super) config: Config,
    pub(super) connected: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    Rewrite,
    Rename,
    Truncate,
    Remove,
    RotateToken,
    Outage,
    SwapServingCa,
    ToggleClientCa,
    TargetCrash,
    SidecarCrash,
}

#[derive(Debug)]
pub(super) struct World {
    pub(super) now: u32,
    pub(super) file: File,
    pub(super) token: u32,
    pub(super) target: Option<Target>,
    /// When kubelet may next start the target.
    pub(super) next_start: u32,
    down_until: u32,
    serving_ca: u32,
    clients_refused: bool,
    serial: u32,
}

impl World {
    pub(super) fn new(rng: &mut Rng) -> Self {
        let mut world = Self {
            now: 0,
            file: File { inode: 0, content: None, exists: true, changed: 0 },
            token: 0,
            target: None,
            next_start: rng.u32(3..8),
            down_until: 0,
            serving_ca: 0,
            clients_refused: false,
            serial: 0,
        };
        world.file.content = Some(world.new_config(rng));
        world
    }

    fn new_config(&mut self, rng: &mut Rng) -> Config {
        self.serial += 1;
        let flaw = rng.u8(..10);
        Config {
            serial: self.serial,
            expires: if flaw < 2 { self.now + rng.u32(..200) } else { u32::MAX },
            ca: self.serving_ca + u32::from(flaw == 2),
            right_server: flaw != 3,
            has_rights: flaw != 4,
            token: 0,
        }
    }

    pub(super) fn random_event(&mut self, rng: &mut Rng) -> Event {
        use Event::*;
        let events = [
            Rewrite,
            Rewrite,
            Rename,
            Rename,
            Truncate,
            Remove,
            RotateToken,
            Outage,
            SwapServingCa,
            ToggleClientCa,
            TargetCrash,
            SidecarCrash,
        ];
        let event = events[rng.usize(..events.len())];
        let write = |world: &mut Self, content, exists, new_inode: bool| {
            let inode = world.file.inode + u32::from(new_inode || !world.file.exists);
            world.file = File { inode, content, exists, changed: world.now };
        };
        match event {
            Rewrite | Rename => {
                let config = self.new_config(rng);
                write(self, Some(config), true, matches!(event, Rename));
            }
            Truncate => write(self, None, true, false),
            Remove => write(self, None, false, true),
            RotateToken => self.token += 1,
            Outage => self.down_until = self.now + rng.u32(1..120),
            SwapServingCa => self.serving_ca += 1,
            ToggleClientCa => self.clients_refused ^= true,
            TargetCrash => self.stop_target(rng),
            SidecarCrash => {}
        }
        event
    }

    pub(super) fn stop_target(&mut self, rng: &mut Rng) {
        self.target = None;
        self.next_start = self.now + rng.u32(..20);
    }

    /// kubelet starts the target, and the target makes or loses its connection.
    pub(super) fn run_target(&mut self) {
        if let (None, Some(config), true) =
            (&self.target, self.file.content, self.now >= self.next_start)
        {
            let process = Process { started: self.now.into(), pid: 7 };
            self.target = Some(Target { process, started: self.now, config, connected: false });
        }
        let (up, ca) = (self.is_up(), self.serving_ca);
        if let Some(Target { config, connected, .. }) = &mut self.target {
            *connected = up && config.right_server && (*connected || config.ca == ca);
        }
    }

    pub(super) fn is_up(&self) -> bool {
        self.now >= self.down_until
    }

    /// What a request gets, on a connection that is open already or on a new one.
    pub(super) fn answer(&self, config: &Config, connected: bool) -> Kind {
        match () {
            _ if !self.is_up() || !config.right_server => Kind::Unreachable,
            _ if !connected && config.ca != self.serving_ca => Kind::ServerUntrusted,
            _ if self.now > config.expires || self.clients_refused => Kind::CredentialsRejected,
            _ if !config.has_rights => Kind::Forbidden,
            _ => Kind::Ok,
        }
    }

    pub(super) fn target_answer(&self) -> Option<Kind> {
        self.target.as_ref().map(|target| self.answer(&target.config, target.connected))
    }

    pub(super) fn file_works(&self) -> bool {
        self.file.content.is_some_and(|config| self.answer(&config, false) == Kind::Ok)
    }
}
