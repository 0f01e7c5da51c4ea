//! Asks the target's own health route, as kubelet would.

use std::{str::FromStr, sync::Arc, time::Duration};

use tokio::{
    net::lookup_host,
    time::{Instant, timeout},
};

use crate::{
    base::finding::{ProbeResult, Step},
    net::{Connection, Route, Scheme, Url},
    tls::{Certificate, Handshake, Trust},
};

/// What kubeadm gives the liveness probe that ours replaces.
const TIMEOUT: Duration = Duration::from_secs(15);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    route: Route,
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
        let handshake = Handshake::new(Trust::Anyone, None);
        let health = match self.get(&handshake).await {
            Health::Silent(_) | Health::Closed(_) if !self.name_resolves().await => {
                Health::Unknown(format!("{}: the host's name does not resolve", self.route.server))
            }
            Health::Status(500, why) if self.needs_a_review().await => Health::Unknown(format!(
                "{why}, because the target asks the apiserver for this route"
            )),
            health => health,
        };
        (health, handshake.witnessed().serving.clone())
    }

    async fn get(&self, handshake: &Arc<Handshake>) -> Health {
        let exchange = async {
            let mut connection = Connection::open(&self.route, None, handshake).await?;
            connection.body_limit = 0;
            connection.get(&self.path, Step::Connection).await
        };
        let url =
            format!("{}{}", self.route.server, self.path.split('?').next().unwrap_or_default());
        let start = Instant::now();
        match timeout(TIMEOUT, exchange).await {
            Ok(Ok(reply)) if (200..400).contains(&reply.status.as_u16()) => Health::Passing,
            Ok(Ok(reply)) => Health::Status(reply.status.as_u16(), reply.told(&url)),
            // A timer that fires this late means that the sidecar itself was not running.
            _ if start.elapsed() > TIMEOUT + Duration::from_secs(1) => {
                Health::Unknown("the sidecar was paused".into())
            }
            Ok(Err(finding)) if finding.result == ProbeResult::Unsupported => {
                Health::Unknown(format!("{url}: {}", finding.detail))
            }
            Ok(Err(finding)) => Health::Closed(format!("{url}: {}", finding.detail)),
            Err(_) => Health::Silent(format!("{url} gave no answer within 15s")),
        }
    }

    /// A component answers its health routes by itself. For any other path it asks the apiserver,
    /// and a 500 in this form means only that it could not.
    async fn needs_a_review(&self) -> bool {
        let exchange = async {
            let handshake = Handshake::new(Trust::Anyone, None);
            Connection::open(&self.route, None, &handshake)
                .await?
                .get(&self.path, Step::Connection)
                .await
        };
        let reply = timeout(TIMEOUT, exchange).await;
        matches!(reply, Ok(Ok(reply)) if reply.body.starts_with(b"Internal Server Error: \""))
    }

    /// A name server that fails is no evidence against the target.
    async fn name_resolves(&self) -> bool {
        let host = self.route.server.bare_host();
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
        Ok(Self {
            route: Route { server, proxy: None, name: None, trust: Trust::Anyone },
            path: format!("{}{query}", uri.path()),
        })
    }
}
