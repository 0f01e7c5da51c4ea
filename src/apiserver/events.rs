//! Posts Events about the sidecar's own pod, which `kubectl describe` shows.

use std::{
    fmt,
    str::FromStr,
    time::{SystemTime, UNIX_EPOCH},
};

use hyper::Method;
use serde_json::{Value, json};

use super::Client;
use crate::base::text;

/// The value of `--events-for`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pod {
    namespace: String,
    name: String,
    uid: String,
}

#[derive(Clone)]
pub(crate) struct Event {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
    /// A routine Event has the type Normal. All others have the type Warning.
    pub(crate) routine: bool,
    /// When it happened, which may be long before it can be posted.
    pub(crate) time: SystemTime,
}

pub(crate) enum NotSent {
    /// The failure is temporary, so a retry may work.
    ForNow(String),
    Refused {
        detail: String,
        cure: &'static str,
    },
}

pub(crate) async fn post(client: &mut Client, pod: &Pod, event: &Event) -> Result<(), NotSent> {
    let path = format!("/api/v1/namespaces/{}/events", pod.namespace);
    let reply = client.send(Method::POST, &path, Some(object(pod, event))).await;
    let reply = reply.map_err(|finding| NotSent::ForNow(finding.to_string()))?;
    let detail = reply.told("'create events'");
    let cure = match reply.status.as_u16() {
        // A 409 conflict means that an earlier attempt arrived, and only its response was lost.
        200..300 | 409 => return Ok(()),
        401 | 429 | 500.. => return Err(NotSent::ForNow(detail)),
        403 => "let this identity create events in the pod's namespace, or drop --events-for",
        404 => {
            "the pod's namespace is not in the cluster that the kubeconfig reaches, as in a hosted \
             control plane: drop --events-for"
        }
        _ => "correct --events-for, or drop it",
    };
    Err(NotSent::Refused { detail, cure })
}

fn object(pod: &Pod, event: &Event) -> Value {
    let nanoseconds = event.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    let time = text::timestamp(text::unix(event.time));
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        // Leave the pod's name out of the Event's name, because it may already have the maximum
        // length.
        "metadata": {"name": format!("kube-authprobe.{}.{nanoseconds:x}", pod.uid.to_lowercase())},
        "involvedObject": {
            "apiVersion": "v1", "kind": "Pod",
            "namespace": pod.namespace, "name": pod.name, "uid": pod.uid,
        },
        "source": {"component": "kube-authprobe"},
        "type": if event.routine { "Normal" } else { "Warning" },
        "reason": event.reason,
        "message": event.message,
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    })
}

impl FromStr for Pod {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains("$(") {
            return Err("kubelet did not expand a $(VARIABLE): define it in this container's env");
        }
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
        let is_name = |part: &&str| {
            part.len() <= 253
                && part.starts_with(char::is_alphanumeric)
                && part.chars().all(allowed)
        };
        match text.split('/').collect::<Vec<_>>()[..] {
            [namespace, name, uid] if [namespace, name, uid].iter().all(is_name) => {
                Ok(Self { namespace: namespace.into(), name: name.into(), uid: uid.into() })
            }
            _ => Err("expected NAMESPACE/POD/UID"),
        }
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.namespace, self.name, self.uid)
    }
}
