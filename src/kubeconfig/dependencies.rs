//! What a client needs besides its kubeconfig, found without reading any other file.

use std::path::{Path, PathBuf};

use super::raw::{self, Cluster, Config, Context, User};
use crate::base::{finding::Finding, path::clean};

pub(crate) struct Dependencies {
    /// The files that the context names, each with its field.
    pub(crate) files: Vec<(&'static str, PathBuf)>,
    pub(crate) system_roots: bool,
}

impl Dependencies {
    /// `path` is the kubeconfig's, and absolute. `context` replaces `current-context`.
    pub(crate) fn of(bytes: &[u8], path: &Path, context: Option<&str>) -> Result<Self, Finding> {
        let mut config = Config::parse(bytes, path)?;
        let context = config.contexts.remove(context.unwrap_or(&config.current_context));
        let Context { cluster, user } = context.map(|entry| *entry.value).unwrap_or_default();
        let Cluster { authority, insecure, .. } =
            config.clusters.remove(&cluster).map(|entry| *entry.value).unwrap_or_default();
        let User { certificate, key, token_file, exec, .. } =
            config.users.remove(&user).map(|entry| *entry.value).unwrap_or_default();
        // A plugin's name without a slash is looked for in `$PATH`.
        let plugin = exec.map(|exec| exec.command).filter(|command| command.contains('/'));
        let fields = [
            ("certificate-authority", &authority.path),
            ("client-certificate", &certificate.path),
            ("client-key", &key.path),
            ("tokenFile", &token_file),
            ("exec plugin", &plugin.unwrap_or_default()),
        ];
        let set = fields.into_iter().filter(|(_, file)| !file.is_empty());
        Ok(Self {
            files: set.map(|(field, file)| (field, clean(&raw::beside(path, file)))).collect(),
            system_roots: !authority.is_set() && !insecure,
        })
    }
}
