//! A kubeconfig as it is written. As in Go, an empty string means that a field is unset, and a
//! wrong type is an error even in an entry that is not selected.
//!
//! No type here derives `Debug`, because they hold secrets in plain text.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    base::{
        finding::Finding,
        path::clean,
        text,
        yaml::{self, Field},
    },
    tls::pem,
};

#[derive(Default)]
pub(super) struct Config {
    pub(super) current_context: String,
    pub(super) contexts: BTreeMap<String, Entry<Context>>,
    pub(super) clusters: BTreeMap<String, Entry<Cluster>>,
    pub(super) users: BTreeMap<String, Entry<User>>,
}

pub(super) struct Entry<T> {
    pub(super) file: Arc<Path>,
    pub(super) value: Box<T>,
}

#[derive(Default)]
pub(super) struct Context {
    pub(super) cluster: String,
    pub(super) user: String,
}

/// A pair of fields such as `client-key` and `client-key-data`.
#[derive(Clone, Default)]
pub(super) struct PathOrData {
    pub(super) path: String,
    pub(super) data: Vec<u8>,
}

#[derive(Clone, Default)]
pub(super) struct Cluster {
    pub(super) server: String,
    pub(super) server_name: String,
    pub(super) insecure: bool,
    pub(super) authority: PathOrData,
    pub(super) proxy: String,
    pub(super) disable_compression: bool,
    /// The extension that is handed to an exec plugin, as JSON.
    pub(super) plugin_config: Option<String>,
}

#[derive(Default)]
pub(super) struct User {
    pub(super) certificate: PathOrData,
    pub(super) key: PathOrData,
    pub(super) token: String,
    pub(super) token_file: String,
    pub(super) username: String,
    pub(super) password: String,
    pub(super) as_user: String,
    pub(super) as_uid: String,
    pub(super) as_groups: Vec<String>,
    pub(super) as_extra: BTreeMap<String, Vec<String>>,
    pub(super) has_auth_provider: bool,
    pub(super) exec: Option<Box<Exec>>,
}

pub(super) struct Exec {
    pub(super) command: String,
    pub(super) args: Vec<String>,
    pub(super) env: Vec<(String, String)>,
    pub(super) api_version: String,
    pub(super) interactive_mode: String,
    pub(super) provide_cluster_info: bool,
}

impl Config {
    pub(super) fn parse(bytes: &[u8], file: &Path) -> Result<Self, Finding> {
        let tree = yaml::parse(bytes)?;
        let top = Field::root(&tree);
        for (key, expected) in [("kind", "Config"), ("apiVersion", "v1")] {
            if !["", expected].contains(&top.text(key)?.as_str()) {
                return Err(top.get(key)?.invalid(&format!("must be {expected}")));
            }
        }
        let preferences = top.get("preferences")?;
        preferences.flag("colors")?;
        extensions(&preferences)?;
        extensions(&top)?;
        let file = Arc::from(file);
        Ok(Self {
            current_context: top.text("current-context")?,
            clusters: entries(&top, "cluster", &file, cluster)?,
            users: entries(&top, "user", &file, user)?,
            contexts: entries(&top, "context", &file, context)?,
        })
    }

    /// Merges a later file of `$KUBECONFIG` as kubectl does. The first definition of a name wins,
    /// and is not combined with later ones.
    pub(super) fn fill_from(&mut self, mut later: Self) {
        later.contexts.append(&mut self.contexts);
        later.clusters.append(&mut self.clusters);
        later.users.append(&mut self.users);
        if !self.current_context.is_empty() {
            later.current_context = std::mem::take(&mut self.current_context);
        }
        *self = later;
    }
}

impl PathOrData {
    pub(super) fn is_set(&self) -> bool {
        !self.path.is_empty() || !self.data.is_empty()
    }
}

/// Resolves a path in a kubeconfig relative to the directory of that `file`. Like Go, it leaves an
/// absolute path exactly as it is.
pub(super) fn beside(file: &Path, named: &str) -> PathBuf {
    if named.starts_with('/') {
        return named.into();
    }
    let file = std::path::absolute(file).unwrap_or_else(|_| file.into());
    clean(&file.with_file_name(named))
}

fn named<'a, T>(
    parent: &Field<'a>,
    noun: &str,
    read: impl Fn(Field<'a>) -> Result<T, Finding>,
) -> Result<BTreeMap<String, T>, Finding> {
    let mut found = BTreeMap::new();
    parent.get(&format!("{noun}s"))?.items(|item| {
        let name = item.text("name")?;
        if found.contains_key(&name) {
            let name = text::sanitize(&name);
            return Err(item.invalid(&format!("the name \"{name}\" is used twice")));
        }
        found.insert(name, read(item.get(noun)?)?);
        Ok(())
    })?;
    Ok(found)
}

fn entries<T>(
    top: &Field<'_>,
    noun: &str,
    file: &Arc<Path>,
    read: fn(&Field<'_>) -> Result<T, Finding>,
) -> Result<BTreeMap<String, Entry<T>>, Finding> {
    named(top, noun, |field| {
        extensions(&field)?;
        Ok(Entry { file: file.clone(), value: Box::new(read(&field)?) })
    })
}

fn extensions<'a>(parent: &Field<'a>) -> Result<BTreeMap<String, &'a yaml::Node>, Finding> {
    named(parent, "extension", |field| Ok(field.node))
}

fn path_or_data(parent: &Field<'_>, key: &str) -> Result<PathOrData, Finding> {
    let path = parent.text(key)?;
    let field = parent.get(&format!("{key}-data"))?;
    let refusal = field.invalid("not base64 (it must be padded, and hold no spaces)");
    Ok(PathOrData { path, data: pem::base64(field.into_text()?.as_bytes()).ok_or(refusal)? })
}

fn context(field: &Field<'_>) -> Result<Context, Finding> {
    field.text("namespace")?;
    Ok(Context { cluster: field.text("cluster")?, user: field.text("user")? })
}

fn cluster(field: &Field<'_>) -> Result<Cluster, Finding> {
    let plugin_config = extensions(field)?.remove("client.authentication.k8s.io/exec");
    Ok(Cluster {
        server: field.text("server")?,
        server_name: field.text("tls-server-name")?,
        insecure: field.flag("insecure-skip-tls-verify")?,
        authority: path_or_data(field, "certificate-authority")?,
        proxy: field.text("proxy-url")?,
        disable_compression: field.flag("disable-compression")?,
        plugin_config: plugin_config.map(|node| node.to_json().to_string()),
    })
}

fn user(field: &Field<'_>) -> Result<User, Finding> {
    let provider = field.get("auth-provider")?;
    provider.text("name")?;
    provider.get("config")?.entries(Field::into_text)?;
    Ok(User {
        certificate: path_or_data(field, "client-certificate")?,
        key: path_or_data(field, "client-key")?,
        token: field.text("token")?,
        token_file: field.text("tokenFile")?,
        username: field.text("username")?,
        password: field.text("password")?,
        as_user: field.text("as")?,
        as_uid: field.text("as-uid")?,
        as_groups: field.get("as-groups")?.items(Field::into_text)?,
        as_extra: field.get("as-user-extra")?.entries(|values| values.items(Field::into_text))?,
        has_auth_provider: provider.optional().is_some(),
        exec: field.get("exec")?.optional().map(exec).transpose()?,
    })
}

fn exec(field: Field<'_>) -> Result<Box<Exec>, Finding> {
    field.text("installHint")?;
    Ok(Box::new(Exec {
        command: field.text("command")?,
        args: field.get("args")?.items(Field::into_text)?,
        env: field.get("env")?.items(|var| Ok((var.text("name")?, var.text("value")?)))?,
        api_version: field.text("apiVersion")?,
        interactive_mode: field.text("interactiveMode")?,
        provide_cluster_info: field.flag("provideClusterInfo")?,
    }))
}
