//! The pods that started before the cluster's CA was extended. A container reads its service
//! account's `ca.crt` once, so these will distrust the apiserver when the old copy expires.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

use crate::{
    apiserver::{Client, Selector, cluster_info},
    base::{
        finding::{Finding, ProbeResult, Step},
        text,
    },
};

/// Old pods fail `status` from this long before the old expiry.
const URGENT_WITHIN: i64 = 30 * 86_400;
const TOKEN_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// What `renew --extend-ca` recorded on `cluster-info`.
#[derive(Clone, Copy)]
pub(crate) struct CaExtension {
    pub(crate) extended_at: i64,
    pub(crate) old_expiry: i64,
}

/// All of its text is safe to print.
pub(crate) struct OldPod {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) node: String,
    /// When the oldest of its running containers started.
    pub(crate) started: i64,
}

impl CaExtension {
    /// Returns `None` if the cluster has no `cluster-info`, or its CA was never extended.
    pub(super) async fn read(client: &mut Client) -> Result<Option<Self>, Finding> {
        let found: Option<ConfigMap> =
            client.get(cluster_info::PATH, "get configmaps cluster-info").await?;
        let annotations = found.and_then(|map| map.metadata.annotations).unwrap_or_default();
        let names = [cluster_info::EXTENDED_AT, cluster_info::OLD_EXPIRY];
        match names.map(|name| annotations.get(name).map(|time| text::parse_timestamp(time))) {
            [None, None] => Ok(None),
            [Some(Some(extended_at)), Some(Some(old_expiry))] => {
                Ok(Some(Self { extended_at, old_expiry }))
            }
            _ => {
                let names = names.join(" and ");
                let why = format!("the annotations {names} of cluster-info are not both RFC 3339");
                Err(ProbeResult::Unsupported.at(Step::Rights, why).with_cure("correct them"))
            }
        }
    }

    pub(crate) fn is_urgent(self, now: i64) -> bool {
        now >= self.old_expiry.saturating_sub(URGENT_WITHIN)
    }

    /// Sorted by namespace and name.
    pub(super) async fn old_pods(self, client: &mut Client) -> Result<Vec<OldPod>, Finding> {
        let unfinished = "status.phase!=Succeeded,status.phase!=Failed";
        let selector = Selector { fields: unfinished, ..Selector::default() };
        let listed = client.list::<TokenUser>("/api/v1/pods", selector, "list pods").await?;
        let listed = listed.ok_or_else(|| {
            ProbeResult::Unsupported.at(Step::Rights, "the server answered 'list pods' with 404")
        })?;
        let mut pods: Vec<_> = listed.into_iter().filter_map(|TokenUser(pod)| pod).collect();
        pods.retain(|pod| pod.started < self.extended_at);
        pods.sort_by(|one, other| {
            (&one.namespace, &one.name).cmp(&(&other.namespace, &other.name))
        });
        Ok(pods)
    }
}

/// What is kept of a Pod while its page is parsed: nothing, unless it runs and has a token.
#[derive(Deserialize)]
#[serde(from = "Pod")]
struct TokenUser(Option<OldPod>);

impl From<Pod> for TokenUser {
    fn from(Pod { metadata, spec, status }: Pod) -> Self {
        let containers = [status.init_container_statuses, status.container_statuses];
        let starts =
            containers.into_iter().flatten().flatten().filter_map(|container| {
                text::parse_timestamp(&container.state.running?.started_at?)
            });
        Self(starts.min().filter(|_| spec.has_token()).map(|started| OldPod {
            namespace: text::sanitize(&metadata.namespace),
            name: text::sanitize(&metadata.name),
            node: text::sanitize(&spec.node_name),
            started,
        }))
    }
}

impl PodSpec {
    /// Before Kubernetes 1.21 the token was in a Secret, which only its mount path identifies.
    fn has_token(&self) -> bool {
        let projections = self.volumes.iter().flatten().flat_map(|volume| &volume.projected);
        let mut sources = projections.flat_map(|projection| projection.sources.iter().flatten());
        let containers = self.containers.iter().flatten();
        let mut mounts = containers.flat_map(|container| container.volume_mounts.iter().flatten());
        sources.any(|source| source.service_account_token.is_some())
            || mounts.any(|mount| mount.mount_path == TOKEN_FOLDER)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConfigMap {
    metadata: Annotated,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotated {
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Named,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: String,
    volumes: Option<Vec<Volume>>,
    containers: Option<Vec<Container>>,
}

#[derive(Deserialize)]
struct Volume {
    projected: Option<Projection>,
}

#[derive(Deserialize)]
struct Projection {
    sources: Option<Vec<ProjectedSource>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ProjectedSource {
    service_account_token: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Container {
    volume_mounts: Option<Vec<Mount>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    mount_path: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    init_container_statuses: Option<Vec<ContainerStatus>>,
    container_statuses: Option<Vec<ContainerStatus>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: ContainerState,
}

#[derive(Default, Deserialize)]
struct ContainerState {
    running: Option<Running>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Running {
    started_at: Option<String>,
}
