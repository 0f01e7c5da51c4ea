//! Turns a user's `exec` entry into the command that client-go would run.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    Plugin,
    raw::{self, Cluster, Exec, User},
    selected::Selected,
};
use crate::base::{
    Secret,
    finding::{Finding, Step},
};

const V1: &str = "client.authentication.k8s.io/v1";
const V1BETA1: &str = "client.authentication.k8s.io/v1beta1";

pub(super) fn validate(exec: &Exec, user: &Selected<'_, User>) -> Result<(), Finding> {
    let known_mode = match exec.interactive_mode.as_str() {
        "" => exec.api_version == V1BETA1,
        mode => ["Never", "IfAvailable", "Always"].contains(&mode),
    };
    let (field, why) = if user.value.has_auth_provider {
        ("exec", "cannot be set together with auth-provider")
    } else if exec.command.is_empty() {
        ("exec.command", "is not set")
    } else if ![V1, V1BETA1].contains(&exec.api_version.as_str()) {
        ("exec.apiVersion", "must be client.authentication.k8s.io/v1 or /v1beta1")
    } else if exec.env.iter().any(|(name, _)| name.is_empty()) {
        ("exec.env", "an entry has no name")
    } else if !known_mode {
        ("exec.interactiveMode", "must be Never, IfAvailable or Always")
    } else {
        return Ok(());
    };
    Err(user.invalid(Step::Identity, field, why))
}

/// Returns `None` if the user has other credentials, because Go then never runs the plugin.
pub(super) fn resolve(
    exec: &Exec,
    user: &Selected<'_, User>,
    cluster: &Cluster,
    authority: &[u8],
    has_other_credentials: bool,
) -> Result<Option<Plugin>, Finding> {
    if has_other_credentials {
        return Ok(None);
    }
    if exec.interactive_mode == "Always" {
        let why = "Always needs a terminal, which a control-plane client does not have";
        return Err(user.invalid(Step::Identity, "exec.interactiveMode", why));
    }
    let spec = if exec.provide_cluster_info {
        json!({"interactive": false, "cluster": cluster_info(cluster, authority)})
    } else {
        json!({"interactive": false})
    };
    let info = json!({"kind": "ExecCredential", "apiVersion": exec.api_version, "spec": spec});
    let mut env = exec.env.clone();
    env.push(("KUBERNETES_EXEC_INFO".into(), info.to_string()));
    Ok(Some(Plugin {
        command: if exec.command.contains('/') {
            raw::beside(user.file, &exec.command)
        } else {
            exec.command.clone().into()
        },
        args: exec.args.iter().map(Secret::new).collect(),
        env: env.into_iter().map(|(name, value)| (name, Secret::new(value))).collect(),
        api_version: exec.api_version.clone(),
    }))
}

fn cluster_info(cluster: &Cluster, authority: &[u8]) -> Value {
    let config = cluster.plugin_config.as_deref().and_then(|json| serde_json::from_str(json).ok());
    let fields = [
        ("server", json!(cluster.server)),
        ("tls-server-name", json!(cluster.server_name)),
        ("insecure-skip-tls-verify", json!(cluster.insecure)),
        ("certificate-authority-data", json!(BASE64_STANDARD.encode(authority))),
        ("proxy-url", json!(cluster.proxy)),
        ("disable-compression", json!(cluster.disable_compression)),
        ("config", config.unwrap_or(Value::Null)),
    ];
    fields.into_iter().filter(|(_, value)| *value != json!("") && *value != json!(false)).collect()
}
