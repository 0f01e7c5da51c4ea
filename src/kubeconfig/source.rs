//! Finds the kubeconfig, and selects the context, cluster and user in it.

use std::{
    collections::BTreeMap,
    env, fmt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use super::{
    Credentials,
    files::{FileRole, Files, Surroundings},
    raw::{Cluster, Config, Context, Entry, PathOrData, User},
    resolve::resolve,
    selected::Selected,
    shown,
};
use crate::base::{
    file::{self, Content, Unreadable},
    finding::{Finding, ProbeResult, Step},
    text,
};

const TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
const AUTHORITY: &str = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt";

pub(crate) struct Source {
    place: Location,
    context: Option<String>,
    server: Option<String>,
    surroundings: Option<Arc<Surroundings>>,
}

/// What a client would load for each context, by the context's name.
pub(crate) type Contexts = Vec<(String, Result<Credentials, Finding>)>;

enum Location {
    File(PathBuf),
    /// A path that may be a pipe. A pipe can be read only once, so `piped` caches its content. It
    /// holds `None` if the path is not a pipe.
    FileOrPipe {
        path: PathBuf,
        timeout: Duration,
        piped: OnceLock<Option<Content>>,
    },
    /// The files that `$KUBECONFIG` lists.
    List(Vec<PathBuf>),
    InCluster(String),
}

#[derive(Debug, thiserror::Error)]
#[error(
    "no kubeconfig found: give --kubeconfig, set $KUBECONFIG, mount a service account, or create ~/.kube/config"
)]
pub(crate) struct NoKubeconfig;

impl Source {
    pub(crate) fn find(
        named: Option<PathBuf>,
        context: Option<String>,
        server: Option<String>,
    ) -> Result<Self, NoKubeconfig> {
        let listed = || {
            let mut list: Vec<_> = env::split_paths(&env::var_os("KUBECONFIG")?).collect();
            list.retain(|path| !path.as_os_str().is_empty());
            (!list.is_empty()).then_some(Location::List(list))
        };
        let home = || {
            let path = Path::new(&env::var_os("HOME")?).join(".kube/config");
            path.symlink_metadata().is_ok().then_some(Location::File(path))
        };
        let place = named
            .map(Location::File)
            .or_else(listed)
            .or_else(|| in_cluster_server(&Files::new(None)).map(Location::InCluster))
            .or_else(home)
            .ok_or(NoKubeconfig)?;
        Ok(Self { place, context, server, surroundings: None })
    }

    /// The kubeconfig of another process. `path` is absolute, as that process sees it.
    pub(crate) fn within(
        surroundings: Surroundings,
        path: PathBuf,
        context: Option<String>,
        server: Option<String>,
    ) -> Self {
        Self {
            place: Location::File(path),
            context,
            server,
            surroundings: Some(surroundings.into()),
        }
    }

    /// Returns an empty record of files, for one load to fill.
    pub(super) fn files(&self) -> Files {
        Files::new(self.surroundings.clone())
    }

    /// The kubeconfig's path, if it is one file.
    pub(crate) fn file(&self) -> Option<&Path> {
        match &self.place {
            Location::File(path) | Location::FileOrPipe { path, .. } => Some(path),
            Location::List(paths) if paths.len() == 1 => paths.first().map(PathBuf::as_path),
            _ => None,
        }
    }

    /// Whether `--server` or `--context` overrides what the file says.
    pub(crate) fn is_overridden(&self) -> bool {
        self.server.is_some() || self.context.is_some()
    }

    /// Lets a one-shot command take `--kubeconfig <(…)`.
    pub(crate) fn accept_pipe(mut self, timeout: Duration) -> Self {
        if let Some(path) = self.file() {
            self.place =
                Location::FileOrPipe { path: path.into(), timeout, piped: OnceLock::new() };
        }
        self
    }

    pub(super) fn load(&self, files: &mut Files) -> Result<Credentials, Finding> {
        if let Location::InCluster(server) = &self.place {
            return self.in_cluster(server, files);
        }
        let config = self.config(files)?;
        self.select(&config, self.context.as_ref().unwrap_or(&config.current_context), files)
    }

    /// Loads every context, parsing the kubeconfig only once. This call blocks.
    pub(crate) fn load_contexts(&self) -> Result<Contexts, Finding> {
        let files = &mut self.files();
        let config = self.config(files)?;
        if config.contexts.is_empty() {
            return Err(ProbeResult::KubeconfigInvalid
                .at(Step::Context, "defines no context")
                .within(self));
        }
        let load = |name: &String| (name.clone(), self.select(&config, name, files));
        Ok(config.contexts.keys().map(load).collect())
    }

    fn config(&self, files: &mut Files) -> Result<Config, Finding> {
        match &self.place {
            Location::File(path) => parse(path, files.read(path, FileRole::Kubeconfig)),
            Location::FileOrPipe { path, timeout, piped } => {
                let drain = || file::drain_pipe(path, FileRole::Kubeconfig.limit(), *timeout);
                let piped = piped.get_or_init(drain).clone();
                parse(path, piped.unwrap_or_else(|| files.read(path, FileRole::Kubeconfig)))
            }
            Location::InCluster(_) => Ok(Config::default()),
            Location::List(paths) => {
                let mut merged: Option<Config> = None;
                for path in paths {
                    let content = files.read(path, FileRole::Kubeconfig);
                    if content != Err(Unreadable::Missing) {
                        merged.get_or_insert_default().fill_from(parse(path, content)?);
                    }
                }
                if merged.is_none() && in_cluster_server(files).is_none() {
                    return Err(Unreadable::Missing.at(Step::File, &self.to_string()));
                }
                Ok(merged.unwrap_or_default())
            }
        }
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn load_bytes(bytes: &[u8], path: &Path) -> Result<Credentials, Finding> {
        let piped = Some(Ok(bytes.to_vec().into())).into();
        let place = Location::FileOrPipe { path: path.into(), timeout: Duration::ZERO, piped };
        Self { place, context: None, server: None, surroundings: None }.load(&mut Files::new(None))
    }

    fn select(
        &self,
        config: &Config,
        name: &str,
        files: &mut Files,
    ) -> Result<Credentials, Finding> {
        let invalid =
            |why: String| ProbeResult::KubeconfigInvalid.at(Step::Context, why).within(self);
        let shown = text::sanitize(name);
        let context = match config.contexts.get(name) {
            Some(entry) => &entry.value,
            None if name.is_empty() => &Context::default(),
            None => {
                let known = config.contexts.keys().map(|name| shown::name(name));
                let known = text::list(known, 5);
                return Err(invalid(format!(
                    "there is no context \"{shown}\"; it defines {known}"
                )));
            }
        };
        let no_cluster = Cluster::default();
        let no_user = User::default();
        let mut cluster = pick(&config.clusters, "cluster", &context.cluster, &no_cluster);
        let user = pick(&config.users, "user", &context.user, &no_user);
        let overridden;
        if let Some(server) = &self.server {
            // When the server is overridden, Go also drops `tls-server-name`, which was meant for
            // the original server.
            let server_name = String::new();
            overridden = Cluster { server: server.clone(), server_name, ..cluster.value.clone() };
            cluster.value = &overridden;
            cluster.place += " with --server";
        } else if !config.clusters.contains_key(&context.cluster) {
            // Go treats this as an empty configuration, and falls back to the service account.
            if let Some(server) = in_cluster_server(files) {
                return self.in_cluster(&server, files);
            }
            return Err(invalid(match name {
                "" if config.clusters.is_empty() => "is empty: it defines no cluster".into(),
                "" if !config.contexts.contains_key("") => "current-context: is not set".into(),
                _ => {
                    let cluster = text::sanitize(&context.cluster);
                    format!("context \"{shown}\": there is no cluster \"{cluster}\"")
                }
            }));
        }
        let origin = format!(
            "\"{shown}\": cluster \"{}\", user \"{}\"{}",
            text::sanitize(&context.cluster),
            text::sanitize(&context.user),
            if config.users.contains_key(&context.user) { "" } else { ", which is not defined" },
        );
        resolve(&cluster, &user, origin, files)
    }

    fn in_cluster(&self, server: &str, files: &mut Files) -> Result<Credentials, Finding> {
        let file = Path::new("/");
        let place = String::from("the service account");
        if let Some(context) = &self.context {
            let why = format!("there is no context \"{}\"", text::sanitize(context));
            return Err(ProbeResult::KubeconfigInvalid.at(Step::Context, why).within(place));
        }
        let cluster = Cluster {
            server: self.server.as_deref().unwrap_or(server).into(),
            authority: PathOrData { path: AUTHORITY.into(), data: Vec::new() },
            ..Cluster::default()
        };
        let user = User { token_file: TOKEN.into(), ..User::default() };
        resolve(
            &Selected { value: &cluster, file, place: place.clone() },
            &Selected { value: &user, file, place },
            "the pod's service account".into(),
            files,
        )
    }
}

fn parse(path: &Path, content: Content) -> Result<Config, Finding> {
    let name = shown::path(path);
    let bytes = content.map_err(|why| why.at(Step::File, &name))?;
    Config::parse(&bytes, path).map_err(|finding| finding.within(name))
}

/// Selects an entry by name. Like Go, it treats a missing entry as one with no fields set.
fn pick<'a, T>(
    entries: &'a BTreeMap<String, Entry<T>>,
    noun: &str,
    name: &str,
    absent: &'a T,
) -> Selected<'a, T> {
    let place = format!("{noun} \"{}\"", text::sanitize(name));
    match entries.get(name) {
        Some(Entry { file, value }) => {
            Selected { value, file, place: format!("{}: {place}", shown::path(file)) }
        }
        None => Selected { value: absent, file: Path::new("/"), place },
    }
}

fn in_cluster_server(files: &Files) -> Option<String> {
    let host = files.variable("KUBERNETES_SERVICE_HOST")?;
    let port = files.variable("KUBERNETES_SERVICE_PORT")?;
    // A token file that we lack permission to read still shows that we run in a pod.
    if let Err(Unreadable::Missing | Unreadable::Directory | Unreadable::EmptyDirectory) =
        files.peek(Path::new(TOKEN), 0)
    {
        return None;
    }
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    Some(format!("https://{host}:{port}"))
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Location::File(path) | Location::FileOrPipe { path, .. } => {
                f.write_str(&shown::path(path))
            }
            Location::List(paths) => {
                let paths = text::list(paths.iter().map(|path| shown::path(path)), 5);
                write!(f, "$KUBECONFIG ({paths})")
            }
            Location::InCluster(_) => f.write_str("in-cluster"),
        }
    }
}
