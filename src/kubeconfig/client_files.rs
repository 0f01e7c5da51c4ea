//! Loads a kubeconfig for a command, which must not hang on a dead mount.

use std::time::Duration;

use super::{Contexts, Credentials, Loader, Source};
use crate::base::{blocking::Blocking, finding::Finding};

pub(crate) struct ClientFiles {
    pub(crate) loader: Loader,
    reads: Blocking,
    patience: Duration,
}

impl ClientFiles {
    pub(crate) fn of(source: Source, timeout: Duration) -> Self {
        // A pipe gets the whole time-out, and must be able to say so before the read is given up.
        let patience = (timeout + Duration::from_secs(1)).max(Duration::from_secs(5));
        Self { loader: Loader::new(source), reads: Blocking::default(), patience }
    }

    pub(crate) async fn load(&self) -> Result<Credentials, Finding> {
        let mut loader = self.loader.clone();
        let loaded = self.reads.run(self.patience, move || loader.load()).await;
        loaded.unwrap_or_else(|why| Err(self.loader.failed(&why)))
    }

    pub(crate) async fn load_contexts(&self) -> Result<Contexts, Finding> {
        let loader = self.loader.clone();
        let loaded = self.reads.run(self.patience, move || loader.source().load_contexts()).await;
        loaded.unwrap_or_else(|why| Err(self.loader.failed(&why)))
    }
}
