//! Asks the target's own health route, as kubelet would.

use std::{str::FromStr, time::Duration};

use tokio::time::Instant;

use crate::{
    base::finding::{Kind, Step},
    net::{Connection, Route, Scheme, Url},
    tls::{Handshake, Trust},
};

/// What kubeadm gives the liveness probe that ours replaces.
const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    route: Route,
    path: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Health {
    Passing,
    Failing(String),
    /// The trouble was on this side, and says nothing about the target.
    Unknown(String),
}

impl Endpoint {
    pub(crate) async fn ask(&self) -> Health {
        let ask = async {
            let handshake = Handshake::new(Trust::Anyone, None);
            let mut connection = Connection::open(&self.route, None, &handshake).await?;
            connection.body_limit = 0;
            connection.get(&self.path, Step::Connection).await
        };
        let url =
            format!("{}{}", self.route.server, self.path.split('?').next().unwrap_or_default());
        let start = Instant::now();
        match tokio::time::timeout(TIMEOUT, ask).await {
            Ok(Ok(answer)) if (200..400).contains(&answer.status.as_u16()) => Health::Passing,
            Ok(Ok(answer)) => Health::Failing(answer.told(&url)),
            // A timer that fires this late means that the sidecar itself was not running.
            _ if start.elapsed() > TIMEOUT + Duration::from_secs(1) => {
                Health::Unknown("the sidecar was paused".into())
            }
            Ok(Err(finding)) if finding.kind == Kind::Unsupported => {
                Health::Unknown(format!("{url}: {}", finding.detail))
            }
            Ok(Err(finding)) => Health::Failing(format!("{url}: {}", finding.detail)),
            Err(_) => Health::Failing(format!("{url} gave no answer within 15s")),
        }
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
