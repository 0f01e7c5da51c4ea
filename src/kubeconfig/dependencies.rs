//! Lists the files that a kubeconfig refers to, without reading any of them.

use std::path::{Path, PathBuf};

use super::raw::{self, Cluster, Config, Context, User};
use crate::base::{finding::Finding, path::clean};

pub(crate) struct Dependencies {
    /// The files that the selected context refers to, each with the name of its field.
    pub(crate) files: Vec<(&'static str, PathBuf)>,
    pub(crate) system_roots: bool,
}

impl Dependencies {
    /// `path` is the absolute path of the kubeconfig. `context` overrides `current-context`.
    pub(crate) fn of(bytes: &[u8], path: &Path, context: Option<&str>) -> Result<Self, Finding> {
        let mut config = Config::parse(bytes, path)?;
        let context = config.contexts.remove(context.unwrap_or(&config.current_context));
        let Context { cluster, user } = context.map(|entry| *entry.value).unwrap_or_default();
        let Cluster { authority, insecure, .. } =
            config.clusters.remove(&cluster).map(|entry| *entry.value).unwrap_or_default();
        let User { certificate, key, token_file, exec, .. } =
            config.users.remove(&user).map(|entry| *entry.value).unwrap_or_default();
        // A plugin command without a slash is looked up in `$PATH`, so it does not name a file.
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
