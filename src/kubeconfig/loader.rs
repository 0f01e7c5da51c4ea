//! Loads the same kubeconfig repeatedly.

use std::{path::Path, sync::Arc};

use super::{
    Credentials, Source,
    files::{FileRole, Files},
};
use crate::base::{
    blocking::CallError,
    finding::{Finding, ProbeResult, Step},
};

/// Loads a [`Source`] repeatedly, and parses it again only when a file's content has changed. Its
/// methods block.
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

    /// Returns the credentials that a client would load if it started now.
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

    /// Returns the credentials of a client that has loaded `held`, after it has reread its token
    /// file and key files. Call [`Self::load`] first.
    pub(crate) fn reread(&self, held: &Credentials) -> Credentials {
        if let Some((_, Ok(disk))) = &self.disk
            && disk.same_fixed(held)
        {
            return held.updated(disk.reread.clone());
        }
        held.updated(held.fixed.reread(&mut self.source.files()))
    }

    /// The files that the last load read, each with whether a running client rereads it.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&Path, bool)> {
        let paths = self.disk.iter().flat_map(|(files, _)| files.paths());
        paths.map(|(path, role)| (path, role == FileRole::Reread))
    }

    pub(crate) fn token_file(&self) -> Option<&Path> {
        let loaded = self.disk.as_ref()?.1.as_ref().ok()?;
        Some(&loaded.fixed.token_file.as_ref()?.path)
    }

    /// The finding for a load that hung or panicked.
    pub(crate) fn failed(&self, why: &CallError) -> Finding {
        let detail = format!("{}: reading it or a file that it names failed: {why}", self.source);
        ProbeResult::Unreadable.at(Step::File, detail)
    }
}
