//! Decides, without I/O, which addresses get traffic and which of their pods are dead.

use std::collections::{BTreeMap, BTreeSet};

use super::objects::{Address, Object, ServiceSpec};
use crate::base::text;

#[derive(Default)]
pub(super) struct Cluster {
    /// The pods, by namespace and name.
    pub(super) pods: BTreeMap<(String, String), Object>,
    pub(super) nodes: BTreeMap<String, Object>,
}

pub(crate) struct Dead {
    pub(crate) address: Address,
    pub(crate) reason: Reason,
    pub(crate) detail: String,
    /// When the pod died. `None` if nothing records that, as for an object that no longer exists.
    pub(crate) since: Option<i64>,
    /// What `--delete-dead` did with the pod, or `None` without that flag.
    pub(crate) fate: Option<Fate>,
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Reason {
    PodFinished,
    PodMissing,
    NodeGone,
    NodeNotReady,
}

/// What `--delete-dead` did with a pod.
#[derive(Clone, PartialEq)]
pub(crate) enum Fate {
    Deleted,
    /// The pod still exists, for this reason.
    Left(String),
}

impl Dead {
    pub(crate) fn is_deleted(&self) -> bool {
        self.fate == Some(Fate::Deleted)
    }
}

/// Keeps the addresses that receive traffic. kube-proxy uses a terminating address only if there is
/// no ready address in its IP family. Under a `Local` traffic policy, it decides that for each node
/// separately.
pub(super) fn in_use(service: &ServiceSpec, listed: BTreeSet<Address>) -> Vec<Address> {
    let proxied = service.cluster_ip != "None";
    let local =
        service.internal_traffic_policy == "Local" || service.external_traffic_policy == "Local";
    let pool =
        |address: &Address| (address.ip.contains(':'), address.node.clone().filter(|_| local));
    let with_ready: BTreeSet<_> = listed.iter().filter(|address| address.ready).map(pool).collect();
    let used =
        |address: &Address| address.ready || (proxied && !with_ready.contains(&pool(address)));
    listed.into_iter().filter(used).collect()
}

impl Cluster {
    /// Finds the pod behind an address. A newer pod with the same name is told apart by its UID, or
    /// by its IP if the endpoint has no UID.
    pub(super) fn pod(&self, address: &Address) -> Option<&Object> {
        let wanted = address.pod.as_ref()?;
        let found = self.pods.get(&(wanted.namespace.clone(), wanted.name.clone()));
        found.filter(|pod| match wanted.uid.as_str() {
            "" => pod.has_ip(&address.ip) != Some(false),
            uid => uid == pod.metadata.uid,
        })
    }

    pub(super) fn judge(&self, service: &ServiceSpec, mut address: Address) -> Option<Dead> {
        // An address that names no pod, as in a Service without a selector, cannot be judged.
        address.pod.as_ref()?;
        let pod = self.pod(&address);
        address.node = pod.and_then(|pod| pod.spec.node_name.clone()).or(address.node);
        let (reason, detail, since) = match pod {
            None => (Reason::PodMissing, "the pod no longer exists".into(), None),
            Some(pod) if pod.is_finished() => {
                let detail = match (&pod.status.phase, pod.status.reason.as_str()) {
                    (phase, "") => format!("its phase is {phase}"),
                    (phase, why) => format!("its phase is {phase} ({})", text::sanitize(why)),
                };
                (Reason::PodFinished, detail, finished_at(pod))
            }
            Some(_) => self.judge_node(address.node.as_ref()?)?,
        };
        // With `publishNotReadyAddresses`, pods are meant to stay listed while they, or their
        // nodes, are not ready.
        if reason == Reason::NodeNotReady && service.publish_not_ready_addresses {
            return None;
        }
        Some(Dead { address, reason, detail, since, fate: None })
    }

    fn judge_node(&self, name: &str) -> Option<(Reason, String, Option<i64>)> {
        let Some(node) = self.nodes.get(name) else {
            return Some((Reason::NodeGone, "its node no longer exists".into(), None));
        };
        let ready =
            node.status.conditions.iter().flatten().find(|condition| condition.r#type == "Ready");
        let status = ready.map_or("Unknown", |ready| &ready.status);
        let since =
            ready.and_then(|ready| text::parse_timestamp(ready.last_transition_time.as_ref()?));
        let detail = format!("its node has Ready={}", text::sanitize(status));
        (status != "True").then_some((Reason::NodeNotReady, detail, since))
    }
}

/// Estimates when a pod finished, from its containers' termination times and its conditions that
/// are not true. (A condition that is still true dates from the pod's start.) A kubelet that was
/// shut down may have recorded neither. The last update of the pod's status is then the best
/// estimate.
fn finished_at(pod: &Object) -> Option<i64> {
    let ends = pod.status.container_statuses.iter().flatten();
    let ends =
        ends.filter_map(|container| container.state.terminated.as_ref()?.finished_at.as_ref());
    let changes =
        pod.status.conditions.iter().flatten().filter(|condition| condition.status != "True");
    let changes = changes.filter_map(|condition| condition.last_transition_time.as_ref());
    let writes =
        pod.metadata.managed_fields.iter().flatten().filter(|write| write.subresource == "status");
    let writes = writes.filter_map(|write| write.time.as_ref());
    let seconds = |time: &String| text::parse_timestamp(time);
    ends.chain(changes).filter_map(seconds).max().or_else(|| writes.filter_map(seconds).max())
}
