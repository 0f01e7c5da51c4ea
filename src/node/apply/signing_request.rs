//! Gets a client certificate for kubelet from the controller-manager, as a joining node does.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    apiserver::{Client, escaped},
    base::{
        finding::{Finding, ProbeResult},
        text,
    },
    kubeconfig::Credentials,
    node::host::progress::{Failure, say},
    tls::{PrivateKey, signing},
};

/// A controller-manager that has just started needs up to about half of this to become the leader.
const PATIENCE: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(10);
const RIGHT: &str = "create certificatesigningrequests";

/// `credentials` hold the token. Returns the certificate's PEM text.
pub(super) async fn send(
    credentials: Credentials,
    node: &str,
    key: &PrivateKey,
) -> Result<String, Failure> {
    let request = signing::request_for_node(node, key).map_err(|why| Failure(why.to_string()))?;
    let mut client = Client::new(credentials, TIMEOUT);
    client.retries = 2;
    let (collection, name) = create(&mut client, &request).await.map_err(explain)?;
    let path = format!("{collection}/{}", escaped(&name));
    let name = text::sanitize(&name);
    say(format_args!("waiting for the controller-manager to sign the request {name}"));
    let deadline = Instant::now() + PATIENCE;
    loop {
        let found = client.get(&path, "get certificatesigningrequests").await.map_err(explain)?;
        let found: Value =
            found.ok_or_else(|| Failure(format!("the request {name} was deleted")))?;
        let certificate = found.pointer("/status/certificate").and_then(Value::as_str);
        if let Some(pem) = certificate.and_then(|text| BASE64_STANDARD.decode(text).ok()) {
            return Ok(String::from_utf8_lossy(&pem).into());
        }
        let conditions = found.pointer("/status/conditions").and_then(Value::as_array);
        let has = |kind: &str| {
            conditions.into_iter().flatten().any(|condition| condition["type"] == kind)
        };
        let why = if has("Denied") || has("Failed") {
            "was denied, or could not be signed: kubectl describe csr says why"
        } else if Instant::now() < deadline {
            sleep(Duration::from_millis(500)).await;
            continue;
        } else if has("Approved") {
            "was approved, but not signed within a minute: check that the controller-manager runs, \
             and has the CA's key"
        } else {
            "was not approved within a minute: check that the controller-manager runs, and that \
             the token is from kubeadm token create"
        };
        return Err(Failure(format!("the CertificateSigningRequest {name} {why}")));
    }
}

/// Returns the path of the collection, and the new object's name.
async fn create(client: &mut Client, request: &str) -> Result<(String, String), Finding> {
    let object = json!({
        "metadata": {"generateName": "kube-authprobe-"},
        "spec": {
            "request": BASE64_STANDARD.encode(request),
            "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
            // Before 1.27, the signer insists on all three.
            "usages": ["digital signature", "key encipherment", "client auth"],
        },
    });
    let collection =
        |version| format!("/apis/certificates.k8s.io/{version}/certificatesigningrequests");
    let mut path = collection("v1");
    let mut reply = client.send(Method::POST, &path, Some(object.clone())).await?;
    if reply.status == StatusCode::NOT_FOUND {
        // Kubernetes has v1 from 1.19 on.
        path = collection("v1beta1");
        reply = client.send(Method::POST, &path, Some(object)).await?;
    }
    let created: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    match created.pointer("/metadata/name").and_then(Value::as_str) {
        Some(name) if reply.status.is_success() => Ok((path, name.into())),
        _ => Err(client.refusal(&reply, RIGHT).await),
    }
}

fn explain(finding: Finding) -> Failure {
    let new_token = "create one on a control-plane node, with kubeadm token create --ttl 10m";
    let detail = &finding.detail;
    Failure(match finding.result {
        ProbeResult::CredentialsRejected => {
            format!(
                "the apiserver does not accept the token, so it is wrong or has expired: {new_token}"
            )
        }
        ProbeResult::Forbidden => {
            format!("the token may not request a certificate ({detail}): {new_token}")
        }
        ProbeResult::ServerCertificateExpired => {
            format!(
                "the apiserver's certificate has expired ({detail}): run renew on the control-plane nodes first"
            )
        }
        ProbeResult::ServerUntrusted => format!(
            "this node does not trust the apiserver ({detail}): if the CA was extended, copy ca.crt \
             here from a control-plane node"
        ),
        _ => format!("cannot request a certificate for kubelet ({finding}): {}", finding.cure),
    })
}
