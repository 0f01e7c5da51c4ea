//! What the commands that try a client's kubeconfig once have in common.

mod expiry;
mod side_by_side;

use std::time::Duration;

use super::flags::ClientFlags;
use crate::{
    base::{
        blocking::Blocking,
        finding::{Class, Finding, ProbeResult},
    },
    kubeconfig::{Contexts, Credentials, Loader, NoKubeconfig, Source},
};

pub(super) use expiry::{Expiring, Expiry};
pub(super) use side_by_side::side_by_side;

pub(crate) struct ClientFiles {
    pub(crate) loader: Loader,
    reads: Blocking,
    patience: Duration,
}

impl ClientFiles {
    pub(crate) fn new(flags: &ClientFlags) -> Result<Self, NoKubeconfig> {
        Ok(Self::of(flags.source()?.accept_pipe(flags.timeout), flags.timeout))
    }

    pub(crate) fn of(source: Source, timeout: Duration) -> Self {
        // A pipe gets the whole time-out, and must be able to say so before the read is given up.
        let patience = (timeout + Duration::from_secs(1)).max(Duration::from_secs(5));
        Self { loader: Loader::new(source), reads: Blocking::default(), patience }
    }

    pub(crate) async fn load(&self) -> Result<Credentials, Finding> {
        let mut loader = self.loader.clone();
        let loaded = self.reads.run(self.patience, move || loader.load()).await;
        loaded.unwrap_or_else(|why| Err(self.loader.lost(&why)))
    }

    pub(crate) async fn load_contexts(&self) -> Result<Contexts, Finding> {
        let loader = self.loader.clone();
        let loaded = self.reads.run(self.patience, move || loader.source().load_contexts()).await;
        loaded.unwrap_or_else(|why| Err(self.loader.lost(&why)))
    }
}

/// `check`'s exit code.
pub(crate) fn exit_code(kind: ProbeResult) -> u8 {
    match kind.class() {
        Class::Ok => 0,
        Class::Broken | Class::Denied => 1,
        Class::Unknown if kind == ProbeResult::KubeconfigInvalid => 1,
        Class::Unavailable => 3,
        Class::Unknown => 4,
    }
}
