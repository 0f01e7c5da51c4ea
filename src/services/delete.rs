//! `--delete-dead`: deletes the pods that have finished, and says why it leaves each other dead
//! pod.

use std::collections::BTreeMap;

use hyper::{Method, StatusCode};
use serde_json::json;

use super::{
    dead::{Cluster, Dead, Fate, Reason},
    objects::{Metadata, Object, ServiceSpec},
    service,
};
use crate::{
    apiserver::{Client, escaped},
    base::{finding::Finding, text},
};

/// Deletes the finished pods, and records the fate of each entry in `dead`. A failed deletion does
/// not stop the others. The first such failure is returned at the end.
pub(super) async fn finished_pods(
    client: &mut Client,
    namespace: &str,
    service: &ServiceSpec,
    cluster: &Cluster,
    dead: &mut [Dead],
) -> Result<(), Finding> {
    let mut deleter = Deleter { client, namespace, first_failure: None };
    let mut pending = Vec::new();
    for dead in dead {
        let obstacle = obstacle(dead, cluster, namespace);
        // The default reason remains if the run ends before it reaches this pod.
        dead.fate = Some(left(obstacle.unwrap_or("the apiserver was unavailable")));
        pending.extend(obstacle.is_none().then_some(dead));
    }
    let changed = deleter.delete(cluster, pending).await?;
    // A 1.17 apiserver changes the pod's `resourceVersion` itself, halfway through a deletion. So
    // we reread a pod that has changed, and try once more if it is still the same finished pod.
    let addresses: Vec<_> = changed.iter().map(|dead| dead.address.clone()).collect();
    let fresh = service::pods_and_nodes(deleter.client, service, &addresses).await?;
    let still_finished = |dead: &&mut Dead| {
        let both = cluster.pod(&dead.address).zip(fresh.pod(&dead.address));
        both.is_some_and(|(old, new)| old.metadata.uid == new.metadata.uid && new.is_finished())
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
        // Anyone who may write a Service's endpoints could otherwise get any pod deleted.
        Some("the pod is in another namespace")
    } else if named.uid.is_empty() && pod.has_ip(&address.ip) != Some(true) {
        Some("neither a UID nor an IP shows that this pod is the listed one")
    } else {
        None
    }
}

struct Deleter<'a> {
    client: &'a mut Client,
    namespace: &'a str,
    first_failure: Option<Finding>,
}

impl Deleter<'_> {
    /// Deletes the pending pods. Returns the entries whose pod had changed since `cluster` was
    /// read.
    async fn delete<'d>(
        &mut self,
        cluster: &Cluster,
        pending: Vec<&'d mut Dead>,
    ) -> Result<Vec<&'d mut Dead>, Finding> {
        // A dual-stack pod is listed twice, but must be deleted only once.
        let mut by_name = BTreeMap::<&str, (&Object, Vec<&mut Dead>)>::new();
        for dead in pending {
            if let Some(pod) = cluster.pod(&dead.address) {
                by_name.entry(&pod.metadata.name).or_insert((pod, Vec::new())).1.push(dead);
            }
        }
        let mut changed = Vec::new();
        for (pod, mut entries) in by_name.into_values() {
            let deletion = delete_pod(self.client, self.namespace, pod).await?;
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

/// The apiserver's response to a DELETE request.
enum Deletion {
    Gone,
    /// The pod is marked for deletion, and stays until these finalizers are removed.
    Held(Vec<String>),
    /// The pod's UID or `resourceVersion` has changed since we read it.
    Changed,
    /// An admission webhook or policy refused, with this message.
    NotAdmitted(String),
    /// The request failed, but one for another pod may succeed.
    Failed(Finding),
}

/// Deletes a pod with two preconditions. The UID protects a newer pod with the same name, and the
/// `resourceVersion` protects a mirror pod that is running again. Together they also make it safe
/// to send the request twice.
async fn delete_pod(
    client: &mut Client,
    namespace: &str,
    pod: &Object,
) -> Result<Deletion, Finding> {
    let Metadata { name, uid, resource_version, .. } = &pod.metadata;
    let path = format!("/api/v1/namespaces/{}/pods/{}", escaped(namespace), escaped(name));
    let preconditions = json!({"uid": uid, "resourceVersion": resource_version});
    let options =
        json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": preconditions});
    let right = json!({"verb": "delete", "resource": "pods", "namespace": namespace, "name": name});
    let reply = client.send(Method::DELETE, &path, Some(options)).await?;
    Ok(match reply.status {
        status if status.is_success() => {
            let returned = serde_json::from_slice::<Object>(&reply.body).ok();
            let finalizers = returned.and_then(|pod| pod.metadata.finalizers);
            finalizers.filter(|names| !names.is_empty()).map_or(Deletion::Gone, Deletion::Held)
        }
        StatusCode::NOT_FOUND => Deletion::Gone,
        StatusCode::CONFLICT => Deletion::Changed,
        // Stop here, because more requests would only add to the apiserver's load.
        StatusCode::TOO_MANY_REQUESTS => {
            return Err(client.refusal(&reply, "delete pods").await);
        }
        // Admission control can refuse with any status, including the 403 that RBAC uses. An access
        // review tells the two apart.
        status if status.is_client_error() && client.is_allowed(&right).await => {
            Deletion::NotAdmitted(reply.message)
        }
        _ => Deletion::Failed(client.refusal(&reply, "delete pods").await),
    })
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
