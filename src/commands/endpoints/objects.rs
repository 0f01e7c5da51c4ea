//! The few fields of Kubernetes objects that `endpoints` reads. Go writes an empty list as null.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct List<T> {
    #[serde(default)]
    pub(super) metadata: Metadata,
    pub(super) items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) resource_version: Option<String>,
    pub(super) managed_fields: Option<Vec<Write>>,
    pub(super) r#continue: String,
}

/// One client's last change to an object.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Write {
    pub(super) subresource: String,
    pub(super) time: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Service {
    pub(super) spec: Spec,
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
    pub(super) selector: Option<BTreeMap<String, String>>,
    pub(super) node_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub(super) phase: String,
    pub(super) reason: String,
    pub(super) conditions: Option<Vec<Condition>>,
    pub(super) container_statuses: Option<Vec<Container>>,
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
    /// The ready ones; the others are in another field.
    addresses: Option<Vec<Entry>>,
}

/// A slice's entry has `addresses`, and one in Endpoints has `ip`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    ip: Option<String>,
    addresses: Option<Vec<String>>,
    conditions: Readiness,
    target_ref: Option<Reference>,
    node_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Readiness {
    ready: Option<bool>,
}

#[derive(Clone, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(default)]
pub(super) struct Reference {
    kind: String,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) uid: String,
}

/// An address that gets the Service's traffic.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    pub(super) ip: String,
    pub(super) pod: Option<Reference>,
    pub(super) node: Option<String>,
}

impl Slice {
    pub(super) fn ready(self) -> impl Iterator<Item = Address> {
        self.endpoints.into_iter().flatten().flat_map(Entry::ready)
    }
}

impl Endpoints {
    pub(super) fn ready(self) -> impl Iterator<Item = Address> {
        let subsets = self.subsets.into_iter().flatten();
        subsets.filter_map(|subset| subset.addresses).flatten().flat_map(Entry::ready)
    }
}

impl Entry {
    /// A slice that does not say means ready.
    fn ready(self) -> impl Iterator<Item = Address> {
        let ready = self.conditions.ready != Some(false);
        let pod = self.target_ref.filter(|target| target.kind == "Pod");
        let ips = self.ip.into_iter().chain(self.addresses.into_iter().flatten());
        ips.filter(move |_| ready).map(move |ip| Address {
            ip,
            pod: pod.clone(),
            node: self.node_name.clone(),
        })
    }
}
