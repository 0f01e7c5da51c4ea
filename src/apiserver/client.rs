//! The one client for the apiserver's objects: bounded requests on one connection.

use std::time::{Duration, Instant};

use hyper::{Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Prober, Settings, questions, right};
use crate::{
    base::finding::{Finding, ProbeResult, Step},
    kubeconfig::Credentials,
    net::{Connection, Reply},
};

const PAGE_SIZE: usize = 500;
const MAX_PAGES: usize = 1000;
/// The pause before a retry, unless the server names one.
const PAUSE: Duration = Duration::from_secs(1);
/// A longer Retry-After is not waited for. The apiserver asks for 32 s at most.
const MAX_PAUSE: Duration = Duration::from_secs(60);

pub(crate) struct Client {
    prober: Prober,
    credentials: Credentials,
    /// For the connection, and again for each request.
    timeout: Duration,
    connection: Option<Connection>,
    /// The most bytes of one reply's body; 4 MiB unless it is changed.
    pub(crate) body_limit: usize,
    /// How often a request is repeated after a 429, a 5xx with Retry-After or a lost connection;
    /// never unless it is changed. A time-out is not repeated.
    pub(crate) retries: usize,
}

/// What to list. An empty selector selects everything.
#[derive(Clone, Copy, Default)]
pub(crate) struct Selector<'a> {
    pub(crate) labels: &'a str,
    pub(crate) fields: &'a str,
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: PageMetadata,
    /// Go writes an empty list as null.
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PageMetadata {
    r#continue: String,
}

/// For a name in a path, or a value in a query.
pub(crate) fn escaped(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(text, ESCAPED).to_string()
}

impl Selector<'_> {
    fn query(self, path: &str, limit: usize, next: &str) -> String {
        let [labels, fields, next] = [self.labels, self.fields, next].map(escaped);
        format!(
            "{path}?limit={limit}&labelSelector={labels}&fieldSelector={fields}&continue={next}"
        )
    }
}

impl Client {
    pub(crate) fn new(credentials: Credentials, timeout: Duration) -> Self {
        let prober = Prober::new(Settings { rights: Vec::new(), timeout }, false);
        Self { prober, credentials, timeout, connection: None, body_limit: 4 << 20, retries: 0 }
    }

    pub(crate) fn server(&self) -> String {
        self.credentials.fixed.route.server.to_string()
    }

    /// Returns `None` for a 404. `right` names the call in an error message.
    pub(crate) async fn get<T: DeserializeOwned>(
        &mut self,
        path: &str,
        right: &str,
    ) -> Result<Option<T>, Finding> {
        let reply = self.send(Method::GET, path, None).await?;
        match reply.status {
            StatusCode::OK => serde_json::from_slice(&reply.body).map(Some).map_err(|_| {
                let why = format!("the answer to '{right}' is not the object that was asked for");
                ProbeResult::Unsupported.at(Step::Rights, why)
            }),
            StatusCode::NOT_FOUND => Ok(None),
            _ => Err(self.refusal(&reply, right).await),
        }
    }

    /// The first `limit` items, in one request. Returns `None` if the cluster has no such resource.
    pub(crate) async fn list_first<T: DeserializeOwned>(
        &mut self,
        path: &str,
        selector: Selector<'_>,
        limit: usize,
        right: &str,
    ) -> Result<Option<Vec<T>>, Finding> {
        let page = self.get::<Page<T>>(&selector.query(path, limit, ""), right).await?;
        Ok(page.map(|page| page.items.unwrap_or_default()))
    }

    /// Reads every page. Returns `None` if the cluster has no such resource.
    pub(crate) async fn list<T: DeserializeOwned>(
        &mut self,
        path: &str,
        selector: Selector<'_>,
        right: &str,
    ) -> Result<Option<Vec<T>>, Finding> {
        let (mut items, mut next) = (Vec::new(), String::new());
        for _ in 0..MAX_PAGES {
            let query = selector.query(path, PAGE_SIZE, &next);
            let Some(page) = self.get::<Page<T>>(&query, right).await? else {
                return Ok(None);
            };
            items.extend(page.items.into_iter().flatten());
            next = page.metadata.r#continue;
            if next.is_empty() {
                return Ok(Some(items));
            }
        }
        let why = format!("the answer to '{right}' has over {MAX_PAGES} pages");
        Err(ProbeResult::Unsupported.at(Step::Rights, why))
    }

    /// Changes one object with a strategic merge patch.
    pub(crate) async fn patch(
        &mut self,
        path: &str,
        patch: Value,
        right: &str,
    ) -> Result<(), Finding> {
        let reply = self.send(Method::PATCH, path, Some(patch)).await?;
        if reply.status.is_success() { Ok(()) } else { Err(self.refusal(&reply, right).await) }
    }

    /// Whether the apiserver confirms that this identity has the right with these attributes.
    pub(crate) async fn is_allowed(&mut self, attributes: &Value) -> bool {
        let reply =
            self.send(Method::POST, questions::MAY_I, Some(right::review(attributes))).await;
        reply.is_ok_and(|reply| questions::decision(&reply) == Some(true))
    }

    /// The reply may have any status; [`Self::refusal`] explains one that the caller has no use for.
    pub(crate) async fn send(
        &mut self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Reply, Finding> {
        for _ in 0..self.retries {
            let started = Instant::now();
            let sent = self.send_once(method.clone(), path, body.clone()).await;
            let pause = match &sent {
                Ok(reply) if reply.status == StatusCode::TOO_MANY_REQUESTS => {
                    reply.retry_after.or(Some(PAUSE))
                }
                Ok(reply) if reply.status.is_server_error() => reply.retry_after,
                Err(failure) if failure.result == ProbeResult::Unreachable => {
                    (started.elapsed() < self.timeout).then_some(PAUSE)
                }
                _ => None,
            };
            match pause {
                Some(pause) if pause <= MAX_PAUSE => tokio::time::sleep(pause).await,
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
        connection.body_limit = self.body_limit;
        let sent =
            tokio::time::timeout(self.timeout, connection.send(method, path, body, Step::Rights));
        let late =
            || format!("no whole answer within {}", humantime::format_duration(self.timeout));
        let reply = sent.await.map_err(|_| ProbeResult::Unreachable.at(Step::Rights, late()))??;
        self.connection = Some(connection);
        Ok(reply)
    }

    /// A probe tells a missing right from a starting apiserver, and says why a 401 came.
    pub(crate) async fn refusal(&mut self, reply: &Reply, right: &str) -> Finding {
        let call = format!("'{right}'");
        if !matches!(reply.status, StatusCode::FORBIDDEN | StatusCode::UNAUTHORIZED) {
            return reply.failure(&call, Step::Rights);
        }
        match self.prober.probe(&self.credentials).await.finding {
            finding if !matches!(finding.result, ProbeResult::Ok | ProbeResult::Unsupported) => {
                finding
            }
            _ if reply.status == StatusCode::UNAUTHORIZED => reply.failure(&call, Step::Rights),
            _ => ProbeResult::Forbidden
                .at(Step::Rights, reply.told(&call))
                .with_cure("grant the right with RBAC"),
        }
    }
}
