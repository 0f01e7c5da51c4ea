//! `--delete-dead`: deletes the pods that have finished, and says why it leaves any other.

use std::collections::BTreeMap;

use super::{
    api::{Api, Deletion},
    dead::{Cluster, Dead, Fate, Reason},
    objects::{Object, ServiceSpec},
    service,
};
use crate::base::{finding::Finding, text};

/// Gives each of `dead` its fate. A delete that fails does not stop the others; the first such
/// failure is returned at the end.
pub(super) async fn finished_pods(
    api: &mut Api,
    namespace: &str,
    service: &ServiceSpec,
    cluster: &Cluster,
    dead: &mut [Dead],
) -> Result<(), Finding> {
    let mut deleter = Deleter { api, namespace, first_failure: None };
    let mut pending = Vec::new();
    for dead in dead {
        let obstacle = obstacle(dead, cluster, namespace);
        // The default reason remains if the run ends before it reaches this pod.
        dead.fate = Some(left(obstacle.unwrap_or("the apiserver was unavailable")));
        pending.extend(obstacle.is_none().then_some(dead));
    }
    let changed = deleter.delete(cluster, pending).await?;
    // A 1.17 apiserver changes the version itself, half-way through a delete. So a pod that has
    // changed is read again, and gets a second try if it is still the same finished pod.
    let addresses: Vec<_> = changed.iter().map(|dead| dead.address.clone()).collect();
    let fresh = service::pods_and_nodes(deleter.api, service, &addresses).await?;
    let still_finished = |dead: &&mut Dead| {
        let both = cluster.pod(&dead.address).zip(fresh.pod(&dead.address));
        both.is_some_and(|(was, is)| was.metadata.uid == is.metadata.uid && is.is_finished())
    };
    deleter.delete(&fresh, changed.into_iter().filter(still_finished).collect()).await?;
    deleter.first_failure.map_or(Ok(()), Err)
}

/// Why the pod behind this address must not be deleted, if there is a reason.
fn obstacle(dead: &Dead, cluster: &Cluster, namespace: &str) -> Option<&'static str> {
    let address = &dead.address;
    let Some((named, pod)) = address.pod.as_ref().zip(cluster.pod(address)) else {
        return Some("there is no pod to delete");
    };
    if dead.reason != Reason::PodFinished {
        Some("the pod has not finished, and may still run")
    } else if named.namespace != namespace {
        // Whoever may write a Service's addresses could name any pod there.
        Some("the pod is in another namespace")
    } else if named.uid.is_empty() && pod.has_ip(&address.ip) != Some(true) {
        Some("neither a UID nor an IP shows that this pod is the listed one")
    } else {
        None
    }
}

struct Deleter<'a> {
    api: &'a mut Api,
    namespace: &'a str,
    first_failure: Option<Finding>,
}

impl Deleter<'_> {
    /// Returns the entries whose pod had changed since `cluster` was read.
    async fn delete<'d>(
        &mut self,
        cluster: &Cluster,
        pending: Vec<&'d mut Dead>,
    ) -> Result<Vec<&'d mut Dead>, Finding> {
        // A pod with two IP families is listed twice, and is deleted once.
        let mut by_name = BTreeMap::<&str, (&Object, Vec<&mut Dead>)>::new();
        for dead in pending {
            if let Some(pod) = cluster.pod(&dead.address) {
                by_name.entry(&pod.metadata.name).or_insert((pod, Vec::new())).1.push(dead);
            }
        }
        let mut changed = Vec::new();
        for (pod, mut entries) in by_name.into_values() {
            let deletion = self.api.delete(self.namespace, pod).await?;
            for dead in &mut entries {
                dead.fate = Some(fate(&deletion));
            }
            match deletion {
                Deletion::Changed => changed.extend(entries),
                Deletion::Failed(failure) if self.first_failure.is_none() => {
                    self.first_failure = Some(failure);
                }
                _ => {}
            }
        }
        Ok(changed)
    }
}

fn fate(deletion: &Deletion) -> Fate {
    match deletion {
        Deletion::Gone => Fate::Deleted,
        Deletion::Held(finalizers) => {
            let names = text::list(finalizers.iter().map(|name| text::sanitize(name)), 3);
            left(format!("a finalizer holds it ({names})"))
        }
        Deletion::Changed => left("the pod changed after it was read"),
        Deletion::NotAdmitted(message) => left(format!("admission control refused: {message}")),
        Deletion::Failed(failure) => left(&*failure.detail),
    }
}

fn left(why: impl Into<String>) -> Fate {
    Fate::Left(why.into())
}
