//! Signs that a component does not do its work, though its credentials may be good.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::{
    apiserver::{Client, Selector, escaped},
    base::text,
    kubeconfig::Credentials,
    net::{Url, get_unverified},
    node::host::settings::Settings,
    process::command_line::CommandLine,
};

/// The pause between two health checks of a component, so that a brief failure does not count.
const PAUSE: Duration = Duration::from_secs(2);
/// Within this time, a working scheduler either binds a pod or marks it as unschedulable.
const SCHEDULING_SECONDS: i64 = 120;
/// The single request for unscheduled pods is limited both in pods and in bytes.
const MAX_PODS: usize = 500;
const BODY_LIMIT: usize = 16 << 20;

/// Describes the failed health checks on a component's own port, if that port reports a failure
/// twice.
pub(super) async fn failed_checks(line: &CommandLine, timeout: Duration) -> Option<String> {
    let url = Url::parse(&format!("https://{}", line.secure_address()?)).ok()?;
    let get = async |path| get_unverified(&url, path, 64 << 10, timeout).await.reply?.ok();
    let (mut path, mut reply) = ("/readyz", get("/readyz").await?);
    if reply.status.is_client_error() {
        // The controller-manager has no `/readyz`, and neither has a scheduler before 1.31.
        path = "/healthz";
        reply = get(path).await?;
    }
    reply.status.is_server_error().then_some(())?;
    tokio::time::sleep(PAUSE).await;
    let reply = get(path).await.filter(|reply| reply.status.is_server_error())?;
    let body = String::from_utf8_lossy(&reply.body);
    let failed = body.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next());
    let failed = text::list(failed.map(text::sanitize), 5);
    Some(format!(
        "its own {path} gives {}, with the failed checks: {failed}",
        reply.status.as_u16()
    ))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    creation_timestamp: String,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    scheduler_name: String,
    scheduling_gates: Vec<IgnoredAny>,
    resource_claims: Vec<IgnoredAny>,
    volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<IgnoredAny>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    conditions: Vec<Condition>,
    nominated_node_name: String,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
}

impl Pod {
    /// Whether this unscheduled pod shows no sign that a scheduler has seen it, although it has no
    /// reason to wait.
    fn is_forgotten(&self, now: i64) -> bool {
        let Self { metadata, spec, status } = self;
        let is_claim = |volume: &Volume| {
            volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some()
        };
        text::parse_timestamp(&metadata.creation_timestamp)
            .is_some_and(|created| now - created >= SCHEDULING_SECONDS)
            && !status.conditions.iter().any(|condition| condition.r#type == "PodScheduled")
            && status.nominated_node_name.is_empty()
            && metadata.deletion_timestamp.is_none()
            && spec.scheduling_gates.is_empty()
            && spec.resource_claims.is_empty()
            && !spec.volumes.iter().any(is_claim)
    }
}

/// A scheduler's `holderIdentity` in its Lease is its host name, an underscore and a random suffix.
fn has_led_long_enough(lease: &Value, host: &str, now: i64) -> bool {
    let field = |name| lease.get("spec")?.get(name)?.as_str();
    let holder = field("holderIdentity").and_then(|identity| identity.rsplit_once('_'));
    let since = field("acquireTime").and_then(text::parse_timestamp);
    holder.is_some_and(|(name, _)| name == host)
        && since.is_some_and(|since| now - since >= SCHEDULING_SECONDS)
}

/// If this scheduler is the leader, describes a pod that it should have handled by now.
pub(super) async fn forgotten_pod(
    settings: &Settings,
    credentials: &Credentials,
    timeout: Duration,
) -> Option<String> {
    let now = text::unix(SystemTime::now());
    let mut api = Client::new(credentials.clone(), timeout);
    api.body_limit = BODY_LIMIT;
    if settings.is_on("leader-elect") != Some(false) {
        let part = |flag, default: &str| escaped(&settings.text(flag).unwrap_or(default.into()));
        let namespace = part("leader-elect-resource-namespace", "kube-system");
        let name = part("leader-elect-resource-name", "kube-scheduler");
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}");
        let lease = api.get(&path, "get leases").await.ok()??;
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        has_led_long_enough(&lease, &host, now).then_some(())?;
    }
    let profiles = settings.field("/profiles").and_then(Value::as_array).into_iter().flatten();
    let mut names: Vec<_> =
        profiles.filter_map(|profile| profile.get("schedulerName")?.as_str()).collect();
    names.extend(names.is_empty().then_some("default-scheduler"));
    let own = match names[..] {
        [name] => format!(",spec.schedulerName={name}"),
        _ => String::new(),
    };
    let selector =
        Selector { fields: &format!("spec.nodeName=,status.phase=Pending{own}"), labels: "" };
    let pods: Vec<Pod> =
        api.list_first("/api/v1/pods", selector, MAX_PODS, "list pods").await.ok()??;
    let is_own = |pod: &&Pod| names.contains(&&*pod.spec.scheduler_name);
    let Metadata { namespace, name, .. } =
        &pods.iter().filter(is_own).find(|pod| pod.is_forgotten(now))?.metadata;
    let name = text::sanitize(&format!("{namespace}/{name}"));
    Some(format!("it leads, but for over 2 minutes has not dealt with the pod {name}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_forgotten_only_if_it_is_old_unseen_and_has_no_reason_to_wait() {
        let with = |part: &str, key: &str, value: Value| {
            let mut pod = json!({"metadata": {"creationTimestamp": text::timestamp(1000)}});
            pod[part][key] = value;
            serde_json::from_value::<Pod>(pod).unwrap()
        };
        let plain = with("spec", "volumes", json!([{"name": "a", "emptyDir": {}}]));
        assert!(plain.is_forgotten(1120) && !plain.is_forgotten(1119));
        for (part, key, value) in [
            ("status", "conditions", json!([{"type": "PodScheduled", "status": "False"}])),
            ("status", "nominatedNodeName", json!("a")),
            ("metadata", "deletionTimestamp", json!(text::timestamp(1001))),
            ("spec", "schedulingGates", json!([{"name": "a"}])),
            ("spec", "resourceClaims", json!([{"name": "a"}])),
            ("spec", "volumes", json!([{"persistentVolumeClaim": {"claimName": "a"}}])),
            ("spec", "volumes", json!([{"ephemeral": {}}])),
        ] {
            assert!(!with(part, key, value).is_forgotten(5000), "{key}");
        }
    }

    #[test]
    fn only_this_hosts_scheduler_is_blamed_and_not_one_that_has_just_taken_over() {
        let lease = json!({"spec": {"holderIdentity": "cp1_ab-12", "acquireTime": "1970-01-01T00:00:10.500000Z"}});
        let leads = |host, now| has_led_long_enough(&lease, host, now);
        assert_eq!([leads("cp1", 130), leads("cp1", 129), leads("cp", 130)], [true, false, false]);
    }
}
