//! The facts that a probe collects besides its result: certificates, dates and the identity.

use std::{sync::Arc, time::SystemTime};

use serde::{Deserialize, Serialize};

use super::file_faults;
use crate::{
    base::{finding::Finding, text},
    net::{Authorization, Route},
    tls::{Certificate, Handshake, HandshakeRecord, KeyPair, Trust},
};

/// The credentials that are sent on one connection.
#[derive(Clone)]
pub(crate) struct ClientAuth {
    pub(super) authorization: Option<Authorization>,
    pub(super) key_pair: Option<KeyPair>,
    pub(super) from_plugin: bool,
    /// When the plugin's credentials expire, and the plugin must be run again.
    pub(super) expires: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Evidence {
    /// When the probe began, in seconds since 1970.
    pub(crate) time: i64,
    pub(crate) server: Option<String>,
    pub(crate) client: Option<Arc<Certificate>>,
    /// The faults that are visible in the credentials themselves, whatever happened on the network.
    /// The result may still be `ok`: a valid token makes up for an expired certificate, and the
    /// server's clock may differ from ours.
    pub(crate) file_faults: Vec<Finding>,
    /// When the token expires, if it is a JWT or a plugin gave an expiry.
    pub(crate) token_expiry: Option<i64>,
    /// The credentials include a token, a password or a plugin.
    pub(crate) sends_token: bool,
    pub(crate) connected: bool,
    pub(crate) tls: HandshakeRecord,
    /// The root CA that verified the server, or else the CA in the bundle that expires last.
    pub(crate) authority: Option<Arc<Certificate>>,
    pub(crate) readyz: Option<u16>,
    /// Whether a request with a token got a 401, regardless of the final result.
    pub(crate) token_refused: bool,
    /// Seconds by which this clock is ahead of the server's.
    pub(crate) skew: Option<i64>,
    pub(crate) identified: bool,
    pub(crate) user: Option<String>,
}

/// The certificates of a probe, as `/status` and `check` report them.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct CertificateSummaries {
    pub(crate) client: Option<CertificateSummary>,
    pub(crate) ca: Option<CertificateSummary>,
    pub(crate) serving: Option<CertificateSummary>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct CertificateSummary {
    pub(crate) subject: String,
    pub(crate) issuer: String,
    pub(crate) names: Vec<String>,
    pub(crate) not_before: String,
    pub(crate) not_after: String,
    pub(crate) days_left: i64,
}

impl Evidence {
    /// Collects the evidence that needs no connection. `auth` is `None` if the credentials could
    /// not be obtained, as when a plugin failed.
    pub(super) fn before_connecting(route: &Route, auth: Option<&ClientAuth>) -> Self {
        let time = text::unix(SystemTime::now());
        let client = auth.and_then(|auth| Some(auth.key_pair.as_ref()?.certificate.clone()));
        let token = auth.and_then(|auth| auth.authorization.as_ref());
        let claimed = token.and_then(|token| token.claims()?.expiry);
        Self {
            time,
            server: Some(route.server.to_string()),
            file_faults: file_faults::find(&route.trust, client.as_deref(), token, time),
            token_expiry: claimed.or(token.and(auth).and_then(|auth| auth.expires)),
            sends_token: token.is_some() || auth.is_none_or(|auth| auth.from_plugin),
            client,
            ..Self::default()
        }
    }

    pub(super) fn add_handshake(&mut self, handshake: &Handshake, trust: &Trust) {
        self.tls = handshake.record().clone();
        self.authority = match trust {
            Trust::Bundle(bundle) => self.tls.root.as_ref().or(bundle.last_to_expire()).cloned(),
            _ => self.tls.root.clone(),
        };
    }

    /// The time on the server's clock, or on ours if the server sent no `Date` header.
    pub(super) fn servers_time(&self) -> i64 {
        self.time - self.skew.unwrap_or(0)
    }

    /// Describes the clock skew, if it is over 10 seconds. Less means nothing, because the `Date`
    /// header has only whole seconds and takes time to arrive.
    pub(crate) fn skew_in_words(&self) -> Option<String> {
        let skew = self.skew.filter(|skew| skew.abs() > 10)?;
        let side = if skew > 0 { "ahead of" } else { "behind" };
        Some(format!("this clock is {} {side} the server's", text::span(skew)))
    }

    pub(crate) fn certificates(&self) -> [(&'static str, Option<&Certificate>); 3] {
        [
            ("client", self.client.as_deref()),
            ("ca", self.authority.as_deref()),
            ("serving", self.tls.serving.as_deref()),
        ]
    }

    pub(crate) fn certificate_summaries(&self) -> CertificateSummaries {
        let [client, ca, serving] = self.certificates().map(|(_, found)| {
            found.map(|certificate| CertificateSummary {
                subject: certificate.subject.clone(),
                issuer: certificate.issuer.clone(),
                names: certificate.names().collect(),
                not_before: text::timestamp(certificate.not_before),
                not_after: text::timestamp(certificate.not_after),
                days_left: certificate.days_left(self.time),
            })
        });
        CertificateSummaries { client, ca, serving }
    }

    /// The certificates whose expiry would break these credentials. The client certificate is left
    /// out if there is also a token, which would keep working, or a plugin, which would replace it.
    pub(crate) fn expiring_certificates(&self) -> impl Iterator<Item = &Certificate> {
        let client = self.client.as_deref().filter(|_| !self.sends_token);
        client.into_iter().chain(self.authority.as_deref())
    }

    /// The user's name. An apiserver before 1.28 does not report it, so we fall back to the client
    /// certificate's common name.
    pub(crate) fn user_name(&self) -> Option<&str> {
        self.user.as_deref().or_else(|| self.client.as_ref()?.common_name.as_deref())
    }
}
