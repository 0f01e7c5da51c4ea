//! What `check` and `endpoints` share.

use std::{io::Write, time::Duration};

use crate::{
    cli::ClientFlags,
    contain::Worker,
    finding::{Class, Finding, Kind},
    kubeconfig::{Credentials, Loader, NoKubeconfig},
};

pub(crate) struct Files {
    pub(crate) loader: Loader,
    worker: Worker,
    patience: Duration,
}

impl Files {
    pub(crate) fn new(flags: &ClientFlags) -> Result<Self, NoKubeconfig> {
        Ok(Self {
            loader: Loader::new(flags.source()?.accept_pipe(flags.timeout)),
            worker: Worker::default(),
            patience: flags.timeout.max(Duration::from_secs(5)),
        })
    }

    pub(crate) async fn load(&self) -> Result<Credentials, Finding> {
        let mut loader = self.loader.clone();
        let loaded = self.worker.run(self.patience, move || loader.load()).await;
        loaded.unwrap_or_else(|why| Err(self.loader.lost(&why)))
    }
}

/// `check`'s exit code.
pub(crate) fn exit_code(kind: Kind) -> u8 {
    match kind.class() {
        Class::Ok => 0,
        Class::Broken | Class::Denied => 1,
        Class::Unknown if kind == Kind::KubeconfigInvalid => 1,
        Class::Unavailable => 3,
        Class::Unknown => 4,
    }
}

/// A reader that has gone, as `head` does, changes no exit code.
pub(crate) fn print(report: &str) {
    let _ = std::io::stdout().write_all(report.as_bytes());
}
