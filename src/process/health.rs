//! Probes the target's own health endpoint, as kubelet would.

use std::{str::FromStr, sync::Arc, time::Duration};

use tokio::{
    net::lookup_host,
    time::{Instant, timeout},
};

use super::answer::BODY_LIMIT;
use crate::{
    base::finding::{Finding, ProbeResult},
    net::{Reply, Scheme, Url, get_unverified},
    tls::Certificate,
};

/// The time-out that kubeadm gives the liveness probe which ours replaces.
const TIMEOUT: Duration = Duration::from_secs(15);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    pub(crate) server: Url,
    path: String,
}

/// The result of one health check. Each string describes what happened, including the URL.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Health {
    Passing,
    /// A status outside 200 to 399.
    Status(u16, String),
    /// No answer came in time.
    Silent(String),
    /// The connection was refused or cut off, or the server spoke another protocol.
    Closed(String),
    /// The problem was on the sidecar's side, and says nothing about the target.
    Unknown(String),
}

impl Health {
    pub(crate) fn trouble(&self) -> Option<&str> {
        match self {
            Self::Passing => None,
            Self::Status(_, why) | Self::Silent(why) | Self::Closed(why) | Self::Unknown(why) => {
                Some(why)
            }
        }
    }
}

impl Endpoint {
    /// Checks the target's health. Also returns its serving certificate, which we do not verify.
    pub(crate) async fn ask(&self) -> (Health, Option<Arc<Certificate>>) {
        let start = Instant::now();
        let got = get_unverified(&self.server, &self.path, 0, TIMEOUT).await;
        let health = match self.interpret(got.reply, start.elapsed()) {
            Health::Silent(_) | Health::Closed(_) if !self.name_resolves().await => {
                Health::Unknown(format!("{}: the host's name does not resolve", self.server))
            }
            Health::Status(500, why) if self.needs_a_review().await => Health::Unknown(format!(
                "{why}, because the target asks the apiserver for this route"
            )),
            health => health,
        };
        (health, got.certificate)
    }

    fn interpret(&self, reply: Option<Result<Reply, Finding>>, took: Duration) -> Health {
        let url = format!("{}{}", self.server, self.path.split('?').next().unwrap_or_default());
        match reply {
            Some(Ok(reply)) if (200..400).contains(&reply.status.as_u16()) => Health::Passing,
            Some(Ok(reply)) => Health::Status(reply.status.as_u16(), reply.told(&url)),
            // A timer that fires this late means that the sidecar itself was not running.
            _ if took > TIMEOUT + Duration::from_secs(1) => {
                Health::Unknown("the sidecar was paused".into())
            }
            Some(Err(finding)) if finding.result == ProbeResult::Unsupported => {
                Health::Unknown(format!("{url}: {}", finding.detail))
            }
            Some(Err(finding)) => Health::Closed(format!("{url}: {}", finding.detail)),
            None => Health::Silent(format!("{url} gave no answer within 15s")),
        }
    }

    /// Whether the endpoint failed only because the target could not reach the apiserver. A
    /// component serves its health endpoints without authorization. For any other path it asks the
    /// apiserver, and answers with this form of 500 if that fails.
    async fn needs_a_review(&self) -> bool {
        let reply = get_unverified(&self.server, &self.path, BODY_LIMIT, TIMEOUT).await.reply;
        matches!(reply, Some(Ok(reply)) if reply.body.starts_with(b"Internal Server Error: \""))
    }

    /// Whether the host name resolves. A DNS failure must not count against the target.
    async fn name_resolves(&self) -> bool {
        let host = self.server.bare_host();
        host == "localhost"
            || matches!(timeout(LOOKUP_TIMEOUT, lookup_host((host, 0))).await, Ok(Ok(_)))
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "expected an http:// or https:// URL without a login";
        let uri: hyper::Uri = text.parse().or(Err(FORM))?;
        let server = Url { prefix: String::new(), ..Url::parse(text)? };
        if uri.scheme().is_none() || server.scheme == Scheme::Socks5 || server.login.is_some() {
            return Err(FORM);
        }
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        Ok(Self { server, path: format!("{}{query}", uri.path()) })
    }
}
