//! When a client's credentials will stop working, for `--expires-within`.

use std::{fmt, time::Duration};

use super::Evidence;
use crate::{base::text, kubeconfig::Credentials};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Expiring {
    Authority,
    ClientCertificate,
    Token,
    ServingCertificate,
}

/// One expiry date. Earlier dates sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Expiry {
    /// Seconds since 1970.
    pub(crate) at: i64,
    /// The seconds from the probe until the expiry.
    pub(crate) left: i64,
    pub(crate) what: Expiring,
}

impl Expiry {
    /// The earliest expiry among the client's credentials. Credentials from a plugin or a token
    /// file are left out, because they are short-lived by design and the client refreshes them
    /// itself.
    pub(crate) fn of_client(credentials: &Credentials, evidence: &Evidence) -> Option<Self> {
        let client = evidence.client.as_ref().filter(|_| credentials.fixed.plugin.is_none());
        let expiries = [
            (Expiring::Authority, evidence.authority.as_ref().map(|root| root.not_after)),
            (Expiring::ClientCertificate, client.map(|client| client.not_after)),
            (Expiring::Token, evidence.token_expiry.filter(|_| !credentials.renews_token())),
        ];
        expiries.into_iter().filter_map(|(what, at)| Some(Self::new(what, at?, evidence))).min()
    }

    /// Like [`Self::of_client`], but it also considers the server's certificate.
    pub(crate) fn of_connection(credentials: &Credentials, evidence: &Evidence) -> Option<Self> {
        let serving = evidence.tls.serving.as_ref();
        let serving = serving.map(|certificate| {
            Self::new(Expiring::ServingCertificate, certificate.not_after, evidence)
        });
        serving.into_iter().chain(Self::of_client(credentials, evidence)).min()
    }

    fn new(what: Expiring, at: i64, evidence: &Evidence) -> Self {
        Self { at, left: at.saturating_sub(evidence.time), what }
    }

    /// As in Go, a certificate counts as expired from the very second of its expiry date.
    pub(crate) fn has_passed(&self) -> bool {
        self.left <= 0
    }

    /// Whether the expiry falls within `limit`. This is always false without a limit.
    pub(crate) fn is_within(&self, limit: Option<Duration>) -> bool {
        limit.is_some_and(|limit| i128::from(self.left) <= i128::from(limit.as_secs()))
    }
}

impl fmt::Display for Expiry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.what {
            Expiring::Authority => "the CA",
            Expiring::ClientCertificate => "the client certificate",
            Expiring::Token => "the token",
            Expiring::ServingCertificate => "the server's certificate",
        };
        let at = text::timestamp(self.at);
        match self.has_passed() {
            true => write!(f, "{what} expired at {at}"),
            false => write!(f, "{what} expires in {}, at {at}", text::span(self.left)),
        }
    }
}
