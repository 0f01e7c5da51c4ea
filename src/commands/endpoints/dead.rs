//! Pure: whether the pod behind an address is dead, and since when.

use std::collections::BTreeMap;

use super::objects::{Address, Object, Reference};
use crate::base::text;

#[derive(Default)]
pub(super) struct Cluster {
    /// By namespace and name.
    pub(super) pods: BTreeMap<(String, String), Object>,
    pub(super) nodes: BTreeMap<String, Object>,
}

pub(super) struct Dead {
    pub(super) address: Address,
    pub(super) reason: &'static str,
    pub(super) detail: String,
    /// `None` where nothing records it, as for an object that is gone.
    pub(super) since: Option<i64>,
    /// Only a pod that has finished, and so can never run again.
    pub(super) deletable: Option<Reference>,
    pub(super) deleted: bool,
}

impl Cluster {
    /// A namesake is not the pod.
    pub(super) fn pod(&self, wanted: &Reference) -> Option<&Object> {
        let found = self.pods.get(&(wanted.namespace.clone(), wanted.name.clone()));
        found.filter(|pod| wanted.uid.is_empty() || wanted.uid == pod.metadata.uid)
    }

    pub(super) fn judge(&self, mut address: Address) -> Option<Dead> {
        // An address that is no pod, as of a Service without a selector, cannot be judged.
        let wanted = address.pod.clone()?;
        let pod = self.pod(&wanted);
        address.node = pod.and_then(|pod| pod.spec.node_name.clone()).or(address.node);
        let mut deletable = None;
        let (reason, detail, since) = match pod {
            None => ("pod-missing", "the pod no longer exists".into(), None),
            Some(pod) if is_finished(pod) => {
                let mut finished = wanted;
                finished.uid.clone_from(&pod.metadata.uid);
                deletable = Some(finished).filter(|finished| !finished.uid.is_empty());
                let why = format!(
                    "its phase is {} {}",
                    pod.status.phase,
                    match pod.status.reason.as_str() {
                        "" => String::new(),
                        reason => format!("({})", text::foreign(reason)),
                    }
                );
                ("pod-finished", why.trim_end().into(), finished_at(pod))
            }
            Some(_) => self.judge_node(address.node.as_ref()?)?,
        };
        Some(Dead { address, reason, detail, since, deletable, deleted: false })
    }

    fn judge_node(&self, name: &str) -> Option<(&'static str, String, Option<i64>)> {
        let Some(node) = self.nodes.get(name) else {
            return Some(("node-gone", "its node no longer exists".into(), None));
        };
        let ready = node.status.conditions.iter().flatten().find(|it| it.r#type == "Ready");
        let status = ready.map_or("Unknown", |ready| &ready.status);
        let since =
            ready.and_then(|ready| text::parse_timestamp(ready.last_transition_time.as_ref()?));
        let detail = format!("its node has Ready={}", text::foreign(status));
        (status != "True").then_some(("node-not-ready", detail, since))
    }
}

pub(super) fn is_finished(pod: &Object) -> bool {
    ["Failed", "Succeeded"].contains(&pod.status.phase.as_str())
}

/// A kubelet that was shut down may not have written its containers' end, and a condition that is
/// still true dates from the pod's start. The last write of its status is then the best that is known.
fn finished_at(pod: &Object) -> Option<i64> {
    let ends = pod.status.container_statuses.iter().flatten();
    let ends =
        ends.filter_map(|container| container.state.terminated.as_ref()?.finished_at.as_ref());
    let changes = pod.status.conditions.iter().flatten().filter(|it| it.status != "True");
    let changes = changes.filter_map(|it| it.last_transition_time.as_ref());
    let writes =
        pod.metadata.managed_fields.iter().flatten().filter(|it| it.subresource == "status");
    let writes = writes.filter_map(|it| it.time.as_ref());
    let seconds = |time: &String| text::parse_timestamp(time);
    ends.chain(changes).filter_map(seconds).max().or_else(|| writes.filter_map(seconds).max())
}
