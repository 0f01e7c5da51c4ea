//! The simulated apiservers, and how they respond to a client's credentials.

use std::ops::Range;

use fastrand::Rng;

use super::setup::Setup;
use crate::{base::finding::ProbeResult, decide::tracker::Loaded};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Config {
    /// Tells two files with the same properties apart.
    pub(super) serial: u32,
    pub(super) expires: u32,
    pub(super) life: u32,
    /// The generation of the serving CA that it trusts.
    pub(super) ca: u32,
    pub(super) address: u32,
    /// If false, the file is another user's, who has no RBAC permission even to send reviews.
    pub(super) has_rights: bool,
    /// The generation of its token, which a running client rereads.
    pub(super) token: Option<u32>,
}

impl Loaded for Config {
    fn differs(&self, other: &Self) -> bool {
        self.serial != other.serial
    }

    fn routes_differ(&self, other: &Self) -> bool {
        self.address != other.address
    }

    fn rereads(&self) -> bool {
        self.token.is_some()
    }
}

#[derive(Debug, Default)]
pub(super) struct Cluster {
    pub(super) now: u32,
    pub(super) outage: Range<u32>,
    /// Before some outages, the authenticator fails first and every token gets a 401.
    pub(super) authenticator_down: Range<u32>,
    /// Until this time, half of the sidecar's new connections reach an apiserver that gives this
    /// result. The target stays connected to a healthy one.
    pub(super) faulty_backend: Option<(u32, ProbeResult)>,
    pub(super) serving_ca: u32,
    pub(super) address: u32,
    pub(super) clients_refused: bool,
    /// What the token file holds.
    pub(super) token: Option<u32>,
    /// The time from which older tokens are refused.
    pub(super) revoked: u32,
}

impl Cluster {
    /// Issues a new kubeconfig. Up to four in ten have a flaw.
    pub(super) fn issue(&self, setup: &Setup, rng: &mut Rng) -> Config {
        let (flaw, short_life) = (rng.u8(..10), rng.u32(1..200));
        let life = if flaw == 0 && setup.lives_vary { short_life } else { setup.life };
        Config {
            serial: rng.u32(..),
            expires: if flaw == 1 { 0 } else { self.now + life },
            life,
            ca: self.serving_ca + u32::from(flaw == 2),
            address: self.address + u32::from(flaw == 3),
            has_rights: flaw != 4,
            token: None,
        }
    }

    pub(super) fn with_token(&self, config: Config) -> Config {
        Config { token: self.token, ..config }
    }

    /// Whether a client has a connection now. A connection that is already open does not verify the
    /// server's certificate again.
    pub(super) fn connects(&self, config: &Config, open: bool) -> bool {
        self.is_reached(config) && (open || config.ca == self.serving_ca)
    }

    fn is_reached(&self, config: &Config) -> bool {
        config.address == self.address && !self.is_down()
    }

    pub(super) fn refuses_all_tokens(&self) -> bool {
        self.token.is_some() && self.authenticator_down.contains(&self.now)
    }

    pub(super) fn is_down(&self) -> bool {
        self.outage.contains(&self.now)
    }

    /// Whether these credentials work, or will once an outage is over.
    pub(super) fn accepts(&self, config: &Config, open: bool) -> bool {
        self.result_when_up(config, open) == ProbeResult::Ok
    }

    /// The result of a request to a healthy apiserver, on a connection that is already open or on a
    /// new one.
    pub(super) fn result(&self, config: &Config, open: bool) -> ProbeResult {
        match self.result_when_up(config, open) {
            _ if !self.is_reached(config) => ProbeResult::Unreachable,
            ProbeResult::ServerUntrusted => ProbeResult::ServerUntrusted,
            _ if self.refuses_all_tokens() => ProbeResult::CredentialsRejected,
            result => result,
        }
    }

    fn result_when_up(&self, config: &Config, open: bool) -> ProbeResult {
        let has_expired = config.token.is_none() && self.now > config.expires;
        let is_revoked = config.token != self.token && self.now >= self.revoked;
        match () {
            () if config.address != self.address => ProbeResult::Unreachable,
            () if !open && config.ca != self.serving_ca => ProbeResult::ServerUntrusted,
            () if has_expired || is_revoked || self.clients_refused => {
                ProbeResult::CredentialsRejected
            }
            () if !config.has_rights => ProbeResult::Forbidden,
            () => ProbeResult::Ok,
        }
    }

    /// The result of a probe by the sidecar, on a new connection.
    pub(super) fn probe(&self, config: &Config, rng: &mut Rng) -> ProbeResult {
        match self.faulty_backend {
            Some((until, fault))
                if self.now < until && self.connects(config, false) && rng.bool() =>
            {
                fault
            }
            _ => self.result(config, false),
        }
    }
}
