//! Loads a kubeconfig for a one-shot command, with a time-out so that a dead mount cannot hang it.

use std::time::Duration;

use super::{Contexts, Credentials, Loader, Source};
use crate::base::{blocking::Blocking, finding::Finding};

pub(crate) struct ClientFiles {
    pub(crate) loader: Loader,
    reads: Blocking,
    read_timeout: Duration,
}

impl ClientFiles {
    pub(crate) fn of(source: Source, timeout: Duration) -> Self {
        // Reading a pipe may take the whole of `timeout`. Wait a second longer, so that the pipe's
        // own error is reported in place of a general one.
        let read_timeout = (timeout + Duration::from_secs(1)).max(Duration::from_secs(5));
        Self { loader: Loader::new(source), reads: Blocking::default(), read_timeout }
    }

    pub(crate) async fn load(&self) -> Result<Credentials, Finding> {
        let mut loader = self.loader.clone();
        let loaded = self.reads.run(self.read_timeout, move || loader.load()).await;
        loaded.unwrap_or_else(|why| Err(self.loader.failed(&why)))
    }

    pub(crate) async fn load_contexts(&self) -> Result<Contexts, Finding> {
        let loader = self.loader.clone();
        let loaded =
            self.reads.run(self.read_timeout, move || loader.source().load_contexts()).await;
        loaded.unwrap_or_else(|why| Err(self.loader.failed(&why)))
    }
}
