//! One HTTP/1.1 connection. No background task drives it, so dropping it closes the socket. Some
//! load balancers close the connection after every response. The next request then reopens it.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Waker},
    time::Duration,
};

use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    HeaderMap, Method, Request, StatusCode, Version,
    body::Bytes,
    client::conn::http1,
    header::{self, HeaderValue},
};

use super::{
    Authorization, Route, Scheme,
    dial::{BoxError, Stream, dial},
    failure::classify,
};
use crate::{
    base::{
        finding::{Finding, ProbeResult, Step},
        text,
    },
    tls::{Handshake, KeyPair},
};

const USER_AGENT: &str = concat!("kube-authprobe/", env!("CARGO_PKG_VERSION"));

type Sender = http1::SendRequest<Full<Bytes>>;
type Driver = Box<http1::Connection<Stream, Full<Bytes>>>;

pub(crate) struct Connection {
    sender: Sender,
    /// `None` once the server has closed the connection.
    driver: Option<Driver>,
    /// `None` if the connection must not be opened again.
    connector: Option<Connector>,
    /// Whether the last request got its response. A closed connection is reopened only in that
    /// case. A close at any other time is reported as a failure.
    answered: bool,
    /// The prefix of every request's path.
    base: String,
    headers: HeaderMap,
    authorization: Option<Authorization>,
    proxy_login: Option<Authorization>,
    /// The size limit of a response body, in bytes. With a limit of 0, no body is read, and the
    /// connection serves only one request.
    pub(crate) body_limit: usize,
}

pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    pub(crate) body: Bytes,
    /// The time on the server's clock, from the `Date` header.
    pub(crate) date: Option<i64>,
    /// How long the server asks a client to wait before it tries again.
    pub(crate) retry_after: Option<Duration>,
    /// The server's explanation of a failure, made safe to print.
    pub(crate) message: String,
    /// Whether the server announced that it closes the connection after this response.
    is_last: bool,
}

/// Everything that is needed to open the connection, or to reopen it.
struct Connector {
    route: Arc<Route>,
    key_pair: Option<KeyPair>,
    handshake: Arc<Handshake>,
}

impl Connector {
    async fn open(&self) -> Result<(Sender, Driver), Finding> {
        let opened = async {
            let stream = dial(&self.route, self.key_pair.clone(), &self.handshake).await?;
            let (sender, driver) = http1::handshake(stream).await?;
            Ok::<_, BoxError>((sender, Box::new(driver)))
        };
        let opened = opened.await;
        if let Some(refusal) = self.handshake.record().refusal.take() {
            return Err(refusal);
        }
        opened.map_err(|error| classify(&*error, Step::Connection))
    }
}

impl Connection {
    pub(crate) async fn open(
        route: &Route,
        key_pair: Option<KeyPair>,
        handshake: &Arc<Handshake>,
    ) -> Result<Self, Finding> {
        let host = HeaderValue::try_from(route.server.authority());
        let host = host.map_err(|error| classify(&error, Step::Connection))?;
        let connector =
            Connector { route: Arc::new(route.clone()), key_pair, handshake: handshake.clone() };
        let (sender, driver) = connector.open().await?;
        let mut connection = Self {
            sender,
            driver: Some(driver),
            connector: Some(connector),
            answered: false,
            base: route.server.prefix.clone(),
            headers: HeaderMap::from_iter([
                (header::HOST, host),
                (header::USER_AGENT, HeaderValue::from_static(USER_AGENT)),
                (header::ACCEPT, HeaderValue::from_static("application/json, */*")),
            ]),
            authorization: None,
            proxy_login: None,
            body_limit: 256 << 10,
        };
        // Plain HTTP is not tunnelled through an HTTP proxy. The proxy is sent the whole URL
        // instead.
        if let Some(proxy) = &route.proxy
            && (route.server.scheme, proxy.scheme == Scheme::Socks5) == (Scheme::Http, false)
        {
            connection.base.insert_str(0, &format!("http://{}", route.server.authority()));
            connection.proxy_login = proxy.authorization();
        }
        Ok(connection)
    }

    /// Turns off reopening, so that the caller notices when the server closes the connection.
    /// Returns `None` if it is already closed.
    pub(crate) fn without_reopening(mut self) -> Option<Self> {
        self.connector = None;
        (!self.has_ended()).then_some(self)
    }

    /// Sets the credentials and the extra headers that later requests carry.
    pub(crate) fn identify(
        &mut self,
        authorization: Option<Authorization>,
        extra_headers: &HeaderMap,
    ) {
        self.authorization = authorization;
        self.headers.extend(extra_headers.clone());
    }

    /// Undoes [`Self::identify`]. A client certificate stays, as it belongs to the connection.
    pub(crate) fn forget_identity(&mut self, extra_headers: &HeaderMap) {
        self.authorization = None;
        for name in extra_headers.keys() {
            self.headers.remove(name);
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.driver.is_some() && !self.sender.is_closed()
    }

    /// Whether the server has closed the connection. This sends nothing, and does not wait.
    pub(crate) fn has_ended(&mut self) -> bool {
        let mut context = Context::from_waker(Waker::noop());
        self.driver.take_if(|driver| Pin::new(driver).poll(&mut context).is_ready());
        !self.is_open()
    }

    /// Makes a server's text safe to print. A server may echo our token, so that is removed.
    pub(crate) fn quote(&self, text: &str) -> String {
        let logins = self.authorization.iter().chain(&self.proxy_login);
        text::sanitize(&logins.fold(text.to_owned(), |text, login| login.scrub(text)))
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
        if std::mem::take(&mut self.answered)
            && self.has_ended()
            && let Some(connector) = &self.connector
        {
            let (sender, driver) = Box::pin(connector.open()).await?;
            self.sender = sender;
            self.driver = Some(driver);
        }
        let mut request = Request::builder().method(&method).uri(format!("{}{path}", self.base));
        if let Some(headers) = request.headers_mut() {
            headers.clone_from(&self.headers);
            headers.extend(
                self.authorization.iter().map(|login| (header::AUTHORIZATION, login.header())),
            );
            headers.extend(
                self.proxy_login.iter().map(|login| (header::PROXY_AUTHORIZATION, login.header())),
            );
            if json.is_some() {
                headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
            }
        }
        let body = Full::from(json.map(|json| json.to_string()).unwrap_or_default());
        // A health URL's query string may contain a token, so keep it out of messages and the log.
        let path = path.split('?').next().unwrap_or_default();
        let exchanged = async { self.exchange(request.body(body)?).await }.await;
        let mut reply = exchanged.map_err(|error| {
            self.driver = None;
            classify(&*error, step).within(format_args!("{method} {path}"))
        })?;
        self.answered = true;
        if reply.is_last {
            self.driver = None;
        }
        tracing::trace!(%method, path, status = reply.status.as_u16(), "answer");
        if !reply.status.is_success() {
            reply.message = self.quote(&message(&reply.body));
        }
        Ok(reply)
    }

    async fn exchange(&mut self, request: Request<Full<Bytes>>) -> Result<Reply, BoxError> {
        let Self { sender, driver, body_limit, .. } = self;
        let exchange = async {
            sender.ready().await?;
            let (head, body) = sender.send_request(request).await?.into_parts();
            let field = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
            let date = field(header::DATE);
            // Like client-go, we read `Retry-After` only as a number of seconds, not as a date.
            let retry_after = field(header::RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
            // A 401 status is proof enough. Skip its body, so that a failed read cannot hide it.
            let skip = head.status == StatusCode::UNAUTHORIZED || *body_limit == 0;
            Ok::<_, BoxError>(Reply {
                status: head.status,
                body: match skip {
                    true => Bytes::new(),
                    false => Limited::new(body, *body_limit).collect().await?.to_bytes(),
                },
                date: date.and_then(|date| httpdate::parse_http_date(date).ok()).map(text::unix),
                retry_after: retry_after.map(Duration::from_secs),
                message: String::new(),
                is_last: head.version == Version::HTTP_10
                    || field(header::CONNECTION)
                        .is_some_and(|value| value.eq_ignore_ascii_case("close")),
            })
        };
        let mut exchange = std::pin::pin!(exchange);
        let ended = match driver.as_mut() {
            Some(driver) => tokio::select! {
                biased;
                reply = &mut exchange => return reply,
                ended = driver => ended,
            },
            None => Ok(()),
        };
        *driver = None;
        // If a TLS alert arrives before the request is sent, only the driver sees it, so prefer the
        // driver's error.
        exchange.await.map_err(|error| ended.err().map_or(error, Into::into))
    }
}

/// Extracts the message from a response body: the message of a Status object, the failed checks of
/// a health endpoint, the title of a web page, or else the whole text.
pub(crate) fn message(body: &[u8]) -> String {
    #[derive(serde::Deserialize)]
    struct Status {
        message: String,
    }
    if let Ok(Status { message }) = serde_json::from_slice(body) {
        return message;
    }
    let text = String::from_utf8_lossy(body);
    if text.trim_start().starts_with('<') {
        let title = text.split_once("<title>").and_then(|(_, rest)| rest.split('<').next());
        return title
            .map_or("a web page".into(), |title| format!("a web page, \"{}\"", title.trim()));
    }
    let failed: Vec<_> = text.lines().filter(|line| line.starts_with("[-]")).collect();
    if failed.is_empty() { text.trim().into() } else { failed.join(", ") }
}

impl Reply {
    /// The finding for a status that the caller does not handle itself.
    pub(crate) fn failure(&self, call: &str, step: Step) -> Finding {
        let result = match self.status.as_u16() {
            401 => ProbeResult::CredentialsRejected,
            429 | 500.. => ProbeResult::NotReady,
            407 => ProbeResult::Unreachable,
            _ => ProbeResult::Unsupported,
        };
        result.at(step, self.told(call))
    }

    /// Describes the status and the server's message, as in "GET /readyz answered 500: ...".
    pub(crate) fn told(&self, call: &str) -> String {
        let colon = if self.message.is_empty() { "" } else { ": " };
        format!("{call} answered {}{colon}{}", self.status.as_u16(), self.message)
    }
}
