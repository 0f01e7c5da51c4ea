//! Asks the target's own health route, as kubelet would.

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

/// What kubeadm gives the liveness probe that ours replaces.
const TIMEOUT: Duration = Duration::from_secs(15);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    pub(crate) server: Url,
    path: String,
}

/// One reply. Each text says what happened, with the URL.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Health {
    Passing,
    /// A status outside 200 to 399.
    Status(u16, String),
    /// No answer came in time.
    Silent(String),
    /// The connection was refused or broken off, or spoke another protocol.
    Closed(String),
    /// The trouble was on this side, and says nothing about the target.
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
    /// Also gives the certificate on that port, which is not verified.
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

    /// A component answers its health routes by itself. For any other path it asks the apiserver,
    /// and a 500 in this form means only that it could not.
    async fn needs_a_review(&self) -> bool {
        let reply = get_unverified(&self.server, &self.path, BODY_LIMIT, TIMEOUT).await.reply;
        matches!(reply, Some(Ok(reply)) if reply.body.starts_with(b"Internal Server Error: \""))
    }

    /// A name server that fails is no evidence against the target.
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
