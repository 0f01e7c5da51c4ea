//! The requests of `endpoints`.

use std::time::{Duration, Instant};

use hyper::{Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::objects::{List, Metadata, Object};
use crate::{
    apiserver::Prober,
    base::finding::{Finding, ProbeResult, Step},
    kubeconfig::Credentials,
    net::{Connection, Reply},
};

const PAGE_SIZE: usize = 500;
const MOST_PAGES: usize = 1000;
const MOST_BYTES: usize = 64 << 20;
const MOST_RETRIES: usize = 3;
/// The pause before a retry, unless the server names one.
const PAUSE: Duration = Duration::from_secs(1);
/// A longer Retry-After is not waited for. The apiserver asks for 32 s at most.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Api {
    pub(super) prober: Prober,
    pub(super) credentials: Credentials,
    pub(super) timeout: Duration,
    pub(super) connection: Option<Connection>,
}

/// The apiserver's answer to a delete.
pub(super) enum Deletion {
    Gone,
    /// The pod is marked for deletion, and stays until these finalizers are removed.
    Held(Vec<String>),
    /// The pod's UID or version is no longer the one that was read.
    Changed,
    /// An admission webhook or policy refused, with this message.
    NotAdmitted(String),
    /// The request failed, but one for another pod may succeed.
    Failed(Finding),
}

/// For a name in a path, or a value in a query.
pub(super) fn escaped(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(text, ESCAPED).to_string()
}

impl Api {
    /// Returns `None` for a 404. `right` names the call in an error message.
    pub(super) async fn get<T: DeserializeOwned>(
        &mut self,
        path: &str,
        right: &str,
    ) -> Result<Option<T>, Finding> {
        let answer = self.send(Method::GET, path, None).await?;
        match answer.status {
            StatusCode::OK => serde_json::from_slice(&answer.body).map(Some).map_err(|_| {
                let why = format!("the answer to '{right}' is not the object that was asked for");
                ProbeResult::Unsupported.at(Step::Rights, why)
            }),
            StatusCode::NOT_FOUND => Ok(None),
            _ => Err(self.refusal(&answer, right).await),
        }
    }

    /// Reads every page. Returns `None` if the cluster has no such resource.
    pub(super) async fn list<T: DeserializeOwned>(
        &mut self,
        path: &str,
        selector: &str,
        right: &str,
    ) -> Result<Option<Vec<T>>, Finding> {
        let (mut items, mut next) = (Vec::new(), String::new());
        for _ in 0..MOST_PAGES {
            let query = format!(
                "limit={PAGE_SIZE}&labelSelector={}&continue={}",
                escaped(selector),
                escaped(&next)
            );
            let Some(page) = self.get::<List<T>>(&format!("{path}?{query}"), right).await? else {
                return Ok(None);
            };
            items.extend(page.items.into_iter().flatten());
            next = page.metadata.r#continue;
            if next.is_empty() {
                return Ok(Some(items));
            }
        }
        let why = format!("the answer to '{right}' has over {MOST_PAGES} pages");
        Err(ProbeResult::Unsupported.at(Step::Rights, why))
    }

    /// The UID in the preconditions protects a namesake, and the version protects a mirror pod that
    /// runs again. Together they also make it safe to send the request twice.
    pub(super) async fn delete(
        &mut self,
        namespace: &str,
        pod: &Object,
    ) -> Result<Deletion, Finding> {
        let Metadata { name, uid, resource_version, .. } = &pod.metadata;
        let path = format!("/api/v1/namespaces/{}/pods/{}", escaped(namespace), escaped(name));
        let preconditions = json!({"uid": uid, "resourceVersion": resource_version});
        let options =
            json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": preconditions});
        let answer = self.send(Method::DELETE, &path, Some(options)).await?;
        Ok(match answer.status {
            status if status.is_success() => {
                let returned = serde_json::from_slice::<Object>(&answer.body).ok();
                let finalizers = returned.and_then(|pod| pod.metadata.finalizers);
                finalizers.filter(|names| !names.is_empty()).map_or(Deletion::Gone, Deletion::Held)
            }
            StatusCode::NOT_FOUND => Deletion::Gone,
            StatusCode::CONFLICT => Deletion::Changed,
            // More deletes would only add to the apiserver's load.
            StatusCode::TOO_MANY_REQUESTS => {
                return Err(self.refusal(&answer, "delete pods").await);
            }
            // Admission can refuse with any status, also with the 403 that RBAC uses.
            status if status.is_client_error() && self.may_delete(namespace, name).await => {
                Deletion::NotAdmitted(answer.message)
            }
            _ => Deletion::Failed(self.refusal(&answer, "delete pods").await),
        })
    }

    /// Whether the apiserver confirms that its authorizer allows this delete.
    async fn may_delete(&mut self, namespace: &str, name: &str) -> bool {
        let asked =
            json!({"verb": "delete", "resource": "pods", "namespace": namespace, "name": name});
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": asked},
        });
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let answer = self.send(Method::POST, path, Some(review)).await.ok();
        let review = answer.and_then(|answer| serde_json::from_slice::<Value>(&answer.body).ok());
        review.is_some_and(|review| review.pointer("/status/allowed") == Some(&Value::Bool(true)))
    }

    /// Tries again after a 429, a 5xx with Retry-After or a lost connection, but not after a time-out.
    async fn send(
        &mut self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Reply, Finding> {
        for _ in 0..MOST_RETRIES {
            let started = Instant::now();
            let sent = self.send_once(method.clone(), path, body.clone()).await;
            let pause = match &sent {
                Ok(answer) if answer.status == StatusCode::TOO_MANY_REQUESTS => {
                    answer.retry_after.or(Some(PAUSE))
                }
                Ok(answer) if answer.status.is_server_error() => answer.retry_after,
                Err(failure) if failure.result == ProbeResult::Unreachable => {
                    (started.elapsed() < self.timeout).then_some(PAUSE)
                }
                _ => None,
            };
            match pause {
                Some(pause) if pause <= LONGEST_PAUSE => tokio::time::sleep(pause).await,
                _ => return sent,
            }
        }
        self.send_once(method, path, body).await
    }

    async fn send_once(
        &mut self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Reply, Finding> {
        let mut connection = match self.connection.take().filter(Connection::is_open) {
            Some(connection) => connection,
            None => self.prober.connect(&self.credentials).await?,
        };
        connection.body_limit = MOST_BYTES;
        let sent =
            tokio::time::timeout(self.timeout, connection.send(method, path, body, Step::Rights));
        let late =
            || format!("no whole answer within {}", humantime::format_duration(self.timeout));
        let answer =
            sent.await.map_err(|_| ProbeResult::Unreachable.at(Step::Rights, late()))??;
        self.connection = Some(connection);
        Ok(answer)
    }

    /// A probe tells a missing right from a starting apiserver, and says why a 401 came.
    async fn refusal(&mut self, answer: &Reply, right: &str) -> Finding {
        let call = format!("'{right}'");
        if !matches!(answer.status, StatusCode::FORBIDDEN | StatusCode::UNAUTHORIZED) {
            return answer.failure(&call, Step::Rights);
        }
        match self.prober.probe(&self.credentials).await.finding {
            finding if !matches!(finding.result, ProbeResult::Ok | ProbeResult::Unsupported) => {
                finding
            }
            _ if answer.status == StatusCode::UNAUTHORIZED => answer.failure(&call, Step::Rights),
            _ => ProbeResult::Forbidden
                .at(Step::Rights, answer.told(&call))
                .with_cure("grant the right with RBAC"),
        }
    }
}
