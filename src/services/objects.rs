//! The few fields of Kubernetes objects that `endpoints` reads. Lists are optional, because Go
//! writes an empty list as null.

use std::{collections::BTreeMap, net::IpAddr};

use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) resource_version: Option<String>,
    pub(super) finalizers: Option<Vec<String>>,
    pub(super) managed_fields: Option<Vec<Write>>,
}

/// An entry of `managedFields`: one client's last change to an object.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Write {
    pub(super) subresource: String,
    pub(super) time: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Service {
    pub(super) spec: ServiceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ServiceSpec {
    pub(super) selector: Option<BTreeMap<String, String>>,
    pub(super) publish_not_ready_addresses: bool,
    #[serde(rename = "clusterIP")]
    pub(super) cluster_ip: String,
    pub(super) internal_traffic_policy: String,
    pub(super) external_traffic_policy: String,
}

/// A pod or a node.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Object {
    pub(super) metadata: Metadata,
    pub(super) spec: Spec,
    pub(super) status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub(super) node_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub(super) phase: String,
    pub(super) reason: String,
    pub(super) conditions: Option<Vec<Condition>>,
    pub(super) container_statuses: Option<Vec<Container>>,
    #[serde(rename = "podIPs")]
    pod_ips: Option<Vec<PodIp>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodIp {
    ip: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Condition {
    pub(super) r#type: String,
    pub(super) status: String,
    pub(super) last_transition_time: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Container {
    pub(super) state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ContainerState {
    pub(super) terminated: Option<Terminated>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Terminated {
    pub(super) finished_at: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Slice {
    endpoints: Option<Vec<Entry>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Endpoints {
    subsets: Option<Vec<Subset>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Subset {
    /// The ready addresses. The others are in `notReadyAddresses`, which we do not read.
    addresses: Option<Vec<Entry>>,
}

/// One endpoint. In an EndpointSlice it has `addresses`, and in an Endpoints object it has `ip`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    ip: Option<String>,
    addresses: Option<Vec<String>>,
    conditions: EntryConditions,
    target_ref: Option<Reference>,
    node_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EntryConditions {
    ready: Option<bool>,
    serving: Option<bool>,
    terminating: Option<bool>,
}

#[derive(Clone, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(default)]
pub(crate) struct Reference {
    kind: String,
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(super) uid: String,
}

/// An address that a Service lists as ready, or as terminating but still serving.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    pub(crate) ip: String,
    pub(crate) pod: Option<Reference>,
    pub(crate) node: Option<String>,
    pub(super) ready: bool,
}

impl Object {
    pub(super) fn is_finished(&self) -> bool {
        ["Failed", "Succeeded"].contains(&self.status.phase.as_str())
    }

    /// Whether the pod has this IP. Returns `None` if it reports no IP, as can happen once it has
    /// finished.
    pub(super) fn has_ip(&self, ip: &str) -> Option<bool> {
        let own = self.status.pod_ips.as_ref().filter(|own| !own.is_empty())?;
        let wanted = ip.parse::<IpAddr>().ok();
        Some(wanted.is_some() && own.iter().any(|own| own.ip.parse().ok() == wanted))
    }
}

impl Slice {
    pub(super) fn addresses(self) -> impl Iterator<Item = Address> {
        self.endpoints.into_iter().flatten().flat_map(Entry::addresses)
    }
}

impl Endpoints {
    pub(super) fn addresses(self) -> impl Iterator<Item = Address> {
        let subsets = self.subsets.into_iter().flatten();
        subsets.filter_map(|subset| subset.addresses).flatten().flat_map(Entry::addresses)
    }
}

impl Entry {
    fn addresses(self) -> impl Iterator<Item = Address> {
        // An unset condition gets the same default as in kube-proxy.
        let EntryConditions { ready, serving, terminating } = self.conditions;
        let ready = ready.unwrap_or(true);
        let usable = ready || (serving.unwrap_or(true) && terminating.unwrap_or(false));
        let pod = self.target_ref.filter(|target| target.kind == "Pod");
        let ips = self.ip.into_iter().chain(self.addresses.into_iter().flatten());
        ips.filter(move |_| usable).map(move |ip| Address {
            ip,
            pod: pod.clone(),
            node: self.node_name.clone(),
            ready,
        })
    }
}
