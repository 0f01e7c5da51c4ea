//! One HTTP/1.1 connection. No task runs behind it, so dropping it closes it.

use std::{sync::Arc, time::Duration};

use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    HeaderMap, Method, Request, StatusCode,
    body::Bytes,
    client::conn::http1,
    header::{self, HeaderValue},
};

use super::{
    Authorization, Route, Scheme,
    dial::{Failure, Stream, dial},
    failure::classify,
};
use crate::{
    base::{
        finding::{Finding, Kind, Step},
        text,
    },
    tls::{Handshake, KeyPair},
};

const USER_AGENT: &str = concat!("kube-authprobe/", env!("CARGO_PKG_VERSION"));

pub(crate) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once the server has ended the connection.
    driver: Option<Box<http1::Connection<Stream, Full<Bytes>>>>,
    /// Goes before every path.
    base: String,
    headers: HeaderMap,
    authorization: Option<Authorization>,
    proxy_login: Option<Authorization>,
    /// The most bytes of a body. With 0, none is read, and the connection serves one request.
    pub(crate) body_limit: usize,
}

pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    pub(crate) body: Bytes,
    /// The server's clock.
    pub(crate) date: Option<i64>,
    /// How long the server asks a client to wait before it tries again.
    pub(crate) retry_after: Option<Duration>,
    /// What the server said about a failure, fit to be printed.
    pub(crate) message: String,
}

impl Connection {
    pub(crate) async fn open(
        route: &Route,
        key_pair: Option<KeyPair>,
        handshake: &Arc<Handshake>,
    ) -> Result<Self, Finding> {
        let opened = async {
            let (sender, driver) =
                http1::handshake(dial(route, key_pair, handshake).await?).await?;
            let mut connection = Self {
                sender,
                driver: Some(Box::new(driver)),
                base: route.server.prefix.clone(),
                headers: HeaderMap::from_iter([
                    (header::HOST, route.server.authority().try_into()?),
                    (header::USER_AGENT, HeaderValue::from_static(USER_AGENT)),
                    (header::ACCEPT, HeaderValue::from_static("application/json, */*")),
                ]),
                authorization: None,
                proxy_login: None,
                body_limit: 256 << 10,
            };
            // Plain HTTP is not tunnelled: the proxy is given the whole URL.
            if let Some(proxy) = &route.proxy
                && (route.server.scheme, proxy.scheme == Scheme::Socks5) == (Scheme::Http, false)
            {
                connection.base.insert_str(0, &format!("http://{}", route.server.authority()));
                connection.proxy_login = proxy.authorization();
            }
            Ok::<_, Failure>(connection)
        };
        let opened = opened.await;
        if let Some(refusal) = handshake.witnessed().refusal.take() {
            return Err(refusal);
        }
        opened.map_err(|error| classify(&*error, Step::Connection))
    }

    pub(crate) fn identify(&mut self, authorization: Option<Authorization>, more: &HeaderMap) {
        self.authorization = authorization;
        self.headers.extend(more.clone());
    }

    pub(crate) fn is_open(&self) -> bool {
        self.driver.is_some() && !self.sender.is_closed()
    }

    /// Server text made fit to print: a server may say our own secrets back.
    pub(crate) fn quote(&self, text: &str) -> String {
        let logins = self.authorization.iter().chain(&self.proxy_login);
        text::foreign(&logins.fold(text.to_owned(), |text, login| login.scrub(text)))
    }

    pub(crate) async fn get(&mut self, path: &str, step: Step) -> Result<Reply, Finding> {
        self.send(Method::GET, path, None, step).await
    }

    pub(crate) async fn send(
        &mut self,
        method: Method,
        path: &str,
        json: Option<serde_json::Value>,
        step: Step,
    ) -> Result<Reply, Finding> {
        let mut request = Request::builder().method(&method).uri(format!("{}{path}", self.base));
        if let Some(headers) = request.headers_mut() {
            headers.clone_from(&self.headers);
            headers.extend(self.authorization.iter().map(|a| (header::AUTHORIZATION, a.header())));
            headers
                .extend(self.proxy_login.iter().map(|a| (header::PROXY_AUTHORIZATION, a.header())));
            if json.is_some() {
                headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
            }
        }
        let body = Full::from(json.map(|json| json.to_string()).unwrap_or_default());
        let exchanged = async { self.exchange(request.body(body)?).await }.await;
        let mut answer = exchanged.map_err(|error| {
            self.driver = None;
            classify(&*error, step).within(format_args!("{method} {path}"))
        })?;
        tracing::trace!(%method, path, status = answer.status.as_u16(), "answer");
        if !answer.status.is_success() {
            answer.message = self.quote(&message(&answer.body));
        }
        Ok(answer)
    }

    async fn exchange(&mut self, request: Request<Full<Bytes>>) -> Result<Reply, Failure> {
        let Self { sender, driver, body_limit, .. } = self;
        let exchange = async {
            sender.ready().await?;
            let (head, body) = sender.send_request(request).await?.into_parts();
            let field = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
            let date = field(header::DATE);
            // client-go reads only the form in seconds.
            let retry_after = field(header::RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
            // A 401 is complete evidence, whatever becomes of its body.
            let skip = head.status == StatusCode::UNAUTHORIZED || *body_limit == 0;
            Ok::<_, Failure>(Reply {
                status: head.status,
                body: match skip {
                    true => Bytes::new(),
                    false => Limited::new(body, *body_limit).collect().await?.to_bytes(),
                },
                date: date.and_then(|date| httpdate::parse_http_date(date).ok()).map(text::unix),
                retry_after: retry_after.map(Duration::from_secs),
                message: String::new(),
            })
        };
        let mut exchange = std::pin::pin!(exchange);
        let ended = match driver.as_mut() {
            Some(driver) => tokio::select! {
                biased;
                answer = &mut exchange => return answer,
                ended = driver => ended,
            },
            None => Ok(()),
        };
        *driver = None;
        // A TLS alert that comes before the request is sent reaches only the driver.
        exchange.await.map_err(|error| ended.err().map_or(error, Into::into))
    }
}

/// A Status object's message, or the failed checks of a health route, or the text itself.
pub(crate) fn message(body: &[u8]) -> String {
    #[derive(serde::Deserialize)]
    struct Status {
        message: String,
    }
    if let Ok(Status { message }) = serde_json::from_slice(body) {
        return message;
    }
    let text = String::from_utf8_lossy(body);
    let failed: Vec<_> = text.lines().filter(|line| line.starts_with("[-]")).collect();
    if failed.is_empty() { text.trim().into() } else { failed.join(", ") }
}

impl Reply {
    /// What a status means when the caller has no use for it.
    pub(crate) fn failure(&self, call: &str, step: Step) -> Finding {
        let kind = match self.status.as_u16() {
            401 => Kind::CredentialsRejected,
            429 | 500.. => Kind::NotReady,
            407 => Kind::Unreachable,
            _ => Kind::Unsupported,
        };
        kind.at(step, self.told(call))
    }

    pub(crate) fn told(&self, call: &str) -> String {
        let colon = if self.message.is_empty() { "" } else { ": " };
        format!("{call} answered {}{colon}{}", self.status.as_u16(), self.message)
    }
}
