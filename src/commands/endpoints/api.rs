//! The requests of `endpoints`.

use std::time::Duration;

use hyper::{Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    Failure,
    objects::{List, Reference},
};
use crate::{
    apiserver::Prober,
    base::finding::{Kind, Step},
    kubeconfig::Credentials,
    net::{Connection, Reply},
};

const PAGE_SIZE: usize = 500;
const MOST_PAGES: usize = 1000;
const MOST_BYTES: usize = 64 << 20;

pub(super) struct Api {
    pub(super) prober: Prober,
    pub(super) credentials: Credentials,
    pub(super) timeout: Duration,
    pub(super) connection: Option<Connection>,
}

/// For a name in a path, or a value in a query.
pub(super) fn escaped(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(text, ESCAPED).to_string()
}

impl Api {
    /// `right` names the call in an error. `None` is a 404.
    pub(super) async fn get<T: DeserializeOwned>(
        &mut self,
        path: &str,
        right: &str,
    ) -> Result<Option<T>, Failure> {
        let answer = self.send(Method::GET, path, None).await?;
        match answer.status {
            StatusCode::OK => serde_json::from_slice(&answer.body).map(Some).map_err(|_| {
                let why = format!("the answer to '{right}' is not the object that was asked for");
                Kind::Unsupported.at(Step::Rights, why).into()
            }),
            StatusCode::NOT_FOUND => Ok(None),
            _ => Err(self.refusal(&answer, right).await),
        }
    }

    /// Every page. `None` if the cluster has no such resource.
    pub(super) async fn list<T: DeserializeOwned>(
        &mut self,
        path: &str,
        selector: &str,
        right: &str,
    ) -> Result<Option<Vec<T>>, Failure> {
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
        Err(Kind::Unsupported.at(Step::Rights, why).into())
    }

    /// Whether it is gone now. False if a precondition fails: the UID keeps a namesake safe, and the
    /// version a mirror pod that runs again.
    pub(super) async fn delete(
        &mut self,
        pod: &Reference,
        version: Option<&str>,
    ) -> Result<bool, Failure> {
        let path =
            format!("/api/v1/namespaces/{}/pods/{}", escaped(&pod.namespace), escaped(&pod.name));
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": pod.uid, "resourceVersion": version}});
        let answer = self.send(Method::DELETE, &path, Some(options)).await?;
        match answer.status {
            status if status.is_success() => Ok(true),
            StatusCode::NOT_FOUND => Ok(true),
            StatusCode::CONFLICT => Ok(false),
            _ => Err(self.refusal(&answer, "delete pods").await),
        }
    }

    async fn send(
        &mut self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Reply, Failure> {
        let mut connection = match self.connection.take().filter(Connection::is_open) {
            Some(connection) => connection,
            None => self.prober.connect(&self.credentials).await?,
        };
        connection.body_limit = MOST_BYTES;
        let sent =
            tokio::time::timeout(self.timeout, connection.send(method, path, body, Step::Rights));
        let late =
            || format!("no whole answer within {}", humantime::format_duration(self.timeout));
        let answer = sent.await.map_err(|_| Kind::Unreachable.at(Step::Rights, late()))??;
        self.connection = Some(connection);
        Ok(answer)
    }

    /// A probe tells a missing right from a starting apiserver, and says why a 401 came.
    async fn refusal(&mut self, answer: &Reply, right: &str) -> Failure {
        let call = format!("'{right}'");
        if !matches!(answer.status, StatusCode::FORBIDDEN | StatusCode::UNAUTHORIZED) {
            return answer.failure(&call, Step::Rights).into();
        }
        match self.prober.probe(&self.credentials).await.finding {
            finding if !matches!(finding.kind, Kind::Ok | Kind::Unsupported) => finding.into(),
            _ if answer.status == StatusCode::UNAUTHORIZED => {
                answer.failure(&call, Step::Rights).into()
            }
            _ => Kind::Forbidden
                .at(Step::Rights, answer.told(&call))
                .with_cure("grant the right with RBAC")
                .into(),
        }
    }
}
