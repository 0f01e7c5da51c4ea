//! Reads the same kubeconfig again and again.

use std::{path::Path, sync::Arc};

use super::{
    Credentials, Source,
    files::{FileRole, Files},
};
use crate::base::{
    blocking::CallError,
    finding::{Finding, ProbeResult, Step},
};

/// Loads a [`Source`] again and again, parsing only when a file's bytes have changed.
/// Its calls block.
#[derive(Clone)]
pub(crate) struct Loader {
    source: Arc<Source>,
    disk: Option<(Files, Result<Credentials, Finding>)>,
}

impl Loader {
    pub(crate) fn new(source: Source) -> Self {
        Self { source: Arc::new(source), disk: None }
    }

    pub(crate) fn source(&self) -> &Source {
        &self.source
    }

    /// What a client would load if it started now.
    pub(crate) fn load(&mut self) -> Result<Credentials, Finding> {
        if let Some((files, loaded)) = &self.disk
            && files.unchanged()
        {
            return loaded.clone();
        }
        let mut files = self.source.files();
        let loaded = self.source.load(&mut files);
        self.disk = Some((files, loaded.clone()));
        loaded
    }

    /// What a client that holds `held` has once it has reread its files. Call [`Self::load`] first.
    pub(crate) fn reread(&self, held: &Credentials) -> Credentials {
        if let Some((_, Ok(disk))) = &self.disk
            && disk.same_fixed(held)
        {
            return held.updated(disk.reread.clone());
        }
        held.updated(held.fixed.reread(&mut self.source.files()))
    }

    /// The files behind the last load, each with whether a running client rereads it.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&Path, bool)> {
        let paths = self.disk.iter().flat_map(|(files, _)| files.paths());
        paths.map(|(path, role)| (path, role == FileRole::Reread))
    }

    pub(crate) fn token_file(&self) -> Option<&Path> {
        let loaded = self.disk.as_ref()?.1.as_ref().ok()?;
        Some(&loaded.fixed.token_file.as_ref()?.path)
    }

    /// The result of a load that never came back.
    pub(crate) fn failed(&self, why: &CallError) -> Finding {
        let detail = format!("{}: reading it or a file that it names failed: {why}", self.source);
        ProbeResult::Unreadable.at(Step::File, detail)
    }
}
