//! What a probe learnt on its way, and what that says about a rejection.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    base::{
        finding::{Finding, Kind, Step},
        text,
    },
    tls::{Certificate, Witnessed},
};

#[derive(Debug, Default)]
pub(crate) struct Evidence {
    /// When it began, in seconds since 1970.
    pub(crate) time: i64,
    pub(crate) server: Option<String>,
    pub(crate) client: Option<Arc<Certificate>>,
    pub(crate) sent_authorization: bool,
    /// When the token ends, if it is a JWT or a plugin gave an expiry.
    pub(crate) token_expiry: Option<i64>,
    pub(crate) connected: bool,
    pub(crate) tls: Witnessed,
    /// The root that vouched for the server, or else the bundle's last to expire.
    pub(crate) authority: Option<Arc<Certificate>>,
    pub(crate) readyz: Option<u16>,
    /// Seconds by which this clock is ahead of the server's.
    pub(crate) skew: Option<i64>,
    pub(crate) identified: bool,
    pub(crate) user: Option<String>,
}

impl Evidence {
    /// `Date` has whole seconds and takes time to arrive, so a small difference means nothing.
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

    pub(crate) fn certificates_json(&self) -> Value {
        let facts = |certificate: &Certificate| {
            json!({
                "subject": certificate.subject,
                "issuer": certificate.issuer,
                "names": certificate.names().collect::<Value>(),
                "not_before": text::timestamp(certificate.not_before),
                "not_after": text::timestamp(certificate.not_after),
                "days_left": certificate.days_left(self.time),
            })
        };
        self.certificates().into_iter().map(|(role, found)| (role, found.map(facts))).collect()
    }
}

/// Adds what the files show about a rejection. The apiserver never says why.
pub(super) fn explain(finding: Finding, evidence: &Evidence) -> Finding {
    let Finding { kind, detail, .. } = &finding;
    let skew = evidence.skew_in_words().map(|skew| format!("; {skew}")).unwrap_or_default();
    let (step, why, cure) = match (kind, &evidence.client) {
        (Kind::Anonymous, Some(_)) if !evidence.tls.asked_for_certificate => (
            Step::ClientCertificate,
            "the server asked for no client certificate".into(),
            Some(
                "give the apiserver its --client-ca-file, and let no load balancer end TLS".into(),
            ),
        ),
        (Kind::Anonymous, None) if !evidence.sent_authorization => {
            (Step::Identity, "the kubeconfig gives no credentials".into(), None)
        }
        (Kind::CredentialsRejected, Some(client)) => {
            let renew = renewal(client.common_name.as_deref());
            // The server judges by its own clock.
            let theirs = client.outside_dates(evidence.time - evidence.skew.unwrap_or(0));
            let (why, cure) = match theirs {
                Some(why) if client.outside_dates(evidence.time).is_none() => (
                    format!("by the server's clock {why}"),
                    "correct the clocks, or wait until both are within the certificate's dates"
                        .into(),
                ),
                Some(why) if evidence.time < client.not_before => {
                    (why, format!("check the clocks here and at its issuer; wait, or {renew}"))
                }
                Some(why) => (why, renew),
                None if !client.for_clients => {
                    ("is not meant for clients (extended key usage)".into(), renew)
                }
                None => (
                    format!(
                        "is within its dates, so the apiserver seems not to trust its issuer \"{}\"",
                        client.issuer
                    ),
                    format!("put that CA into the apiserver's --client-ca-file, or {renew}"),
                ),
            };
            let token =
                if evidence.sent_authorization { "; the token was refused too" } else { "" };
            let why = format!("the client certificate \"{}\" {why}{token}{skew}", client.subject);
            (Step::ClientCertificate, why, Some(cure))
        }
        (Kind::CredentialsRejected, None) if evidence.sent_authorization => (
            Step::Identity,
            format!("the token or password is wrong, expired or revoked{skew}"),
            None,
        ),
        (Kind::CredentialsRejected, None) => {
            (Step::Identity, "the kubeconfig gives no credentials".into(), None)
        }
        _ => return finding,
    };
    let explained = kind.at(step, format!("{detail}: {why}"));
    cure.into_iter().fold(explained, Finding::with_cure)
}

/// How to get a new client certificate for this subject.
fn renewal(common_name: Option<&str>) -> String {
    let file = match common_name {
        Some("system:kube-scheduler") => "scheduler.conf",
        Some("system:kube-controller-manager") => "controller-manager.conf",
        Some("kubernetes-admin") => "admin.conf",
        Some("kubernetes-super-admin") => "super-admin.conf",
        _ => return "issue a new client certificate, then restart the client".into(),
    };
    format!("renew it (with kubeadm: kubeadm certs renew {file}), then restart the client")
}
