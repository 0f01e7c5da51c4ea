//! The credentials that a client has in memory once it has loaded its kubeconfig.

use std::{path::PathBuf, sync::Arc};

use hyper::HeaderMap;

use super::files::{FileRole, Files};
use crate::{
    base::{
        Secret,
        finding::{Finding, ProbeResult, Step},
    },
    net::{Authorization, Route},
    tls::KeyPair,
};

#[derive(Clone, Debug)]
pub(crate) struct Credentials {
    pub(crate) fixed: Arc<StartupCredentials>,
    pub(super) reread: Reread,
    /// Describes where the credentials came from. Comparisons ignore it.
    pub(crate) origin: Arc<str>,
}

/// The parts of a kubeconfig that a client reads only when it starts. The values are parsed, so
/// comments and order in the file make no difference. If two of these are equal, a restart would
/// change nothing.
#[derive(Debug, PartialEq)]
pub(crate) struct StartupCredentials {
    pub(crate) route: Route,
    pub(crate) impersonation: HeaderMap,
    pub(crate) plugin: Option<Plugin>,
    pub(super) key_pair: Option<KeyPair>,
    pub(super) key_files: Option<(NamedFile, NamedFile)>,
    pub(super) authorization: Option<Authorization>,
    pub(super) token_file: Option<NamedFile>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Plugin {
    pub(crate) command: PathBuf,
    pub(crate) args: Vec<Secret>,
    /// The plugin's environment variables, of which `KUBERNETES_EXEC_INFO` is the last.
    pub(crate) env: Vec<(String, Secret)>,
    pub(crate) api_version: String,
}

#[derive(Clone)]
pub(super) struct NamedFile {
    pub(super) path: PathBuf,
    /// How error messages refer to this file.
    pub(super) label: String,
}

/// The credentials that a running client rereads from their files without a restart.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Reread {
    pub(super) key_pair: Option<Result<KeyPair, Finding>>,
    pub(super) token: Option<Result<Authorization, Finding>>,
}

impl Credentials {
    pub(crate) fn key_pair(&self) -> Result<Option<KeyPair>, Finding> {
        Ok(self.reread.key_pair.clone().transpose()?.or_else(|| self.fixed.key_pair.clone()))
    }

    /// Returns these credentials with another key pair. This is for a client such as kubelet, which
    /// keeps its key pair outside its kubeconfig.
    pub(crate) fn with_key_pair(&self, pair: KeyPair) -> Self {
        Self { reread: Reread { key_pair: Some(Ok(pair)), ..self.reread.clone() }, ..self.clone() }
    }

    /// The same route and trust, with no identity. Only a login in the server's URL remains.
    pub(crate) fn anonymous(&self) -> Self {
        let fixed = StartupCredentials {
            route: self.fixed.route.clone(),
            impersonation: HeaderMap::new(),
            plugin: None,
            key_pair: None,
            key_files: None,
            authorization: None,
            token_file: None,
        };
        let reread = Reread { key_pair: None, token: None };
        Self { fixed: Arc::new(fixed), reread, origin: self.origin.clone() }
    }

    pub(crate) fn authorization(&self) -> Option<Authorization> {
        let from_file = self.reread.token.clone().and_then(Result::ok);
        // A user name and password in the server's URL take precedence. Go's HTTP client sets that
        // header first, and client-go does not overwrite it.
        let from_url = self.fixed.route.server.authorization();
        from_url.or(from_file).or_else(|| self.fixed.authorization.clone())
    }

    /// Whether the client gets new tokens by itself, so that the expiry of this one does not
    /// matter.
    pub(crate) fn renews_token(&self) -> bool {
        self.fixed.plugin.is_some() || self.fixed.token_file.is_some()
    }

    /// Whether a running client rereads its token or its key pair from a file.
    pub(crate) fn rereads(&self) -> bool {
        self.fixed.token_file.is_some() || self.fixed.key_files.is_some()
    }

    /// Says why `tokenFile` cannot be used, if we fell back to the inline token. The target may
    /// still be able to read that file.
    pub(crate) fn token_file_problem(&self) -> Option<&Finding> {
        self.reread.token.as_ref()?.as_ref().err()
    }

    /// Applies the reread files as a running client does. If the token file is unusable, the client
    /// keeps its last good token. If the key pair is unusable, it does not keep the old one.
    pub(super) fn updated(&self, mut reread: Reread) -> Self {
        if let (Some(Err(_)), Some(Ok(_))) = (&reread.token, &self.reread.token) {
            reread.token.clone_from(&self.reread.token);
        }
        Self { reread, ..self.clone() }
    }

    pub(crate) fn same_fixed(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.fixed, &other.fixed) || self.fixed == other.fixed
    }
}

impl PartialEq for Credentials {
    fn eq(&self, other: &Self) -> bool {
        self.same_fixed(other) && self.reread == other.reread
    }
}

impl StartupCredentials {
    pub(super) fn reread(&self, files: &mut Files) -> Reread {
        let mut read = |file: &NamedFile, step| {
            files.read(&file.path, FileRole::Reread).map_err(|why| why.at(step, &file.label))
        };
        let key_pair = self.key_files.as_ref().map(|(certificate, key)| {
            let certificate_pem = read(certificate, Step::ClientCertificate)?;
            let key_pem = read(key, Step::ClientCertificate)?;
            KeyPair::parse((&certificate_pem, &certificate.label), (&key_pem, &key.label))
        });
        let token = self.token_file.as_ref().map(|file| {
            let invalid =
                |why| ProbeResult::KubeconfigInvalid.at(Step::Identity, why).within(&file.label);
            match String::from_utf8_lossy(&read(file, Step::Identity)?).trim() {
                "" => Err(invalid("is empty")),
                token => Authorization::bearer(token).ok_or_else(|| invalid(NOT_A_HEADER)),
            }
        });
        Reread { key_pair, token }
    }
}

pub(super) const NOT_A_HEADER: &str = "holds a line break or another control character";

impl PartialEq for NamedFile {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

impl std::fmt::Debug for NamedFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.label)
    }
}
