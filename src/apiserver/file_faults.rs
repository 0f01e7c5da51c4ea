//! Finds the faults that are visible without a connection, such as an expired certificate.

use super::renewal::{PKI, RENEW_ALL, Renewal, renew_authority};
use crate::{
    base::finding::{Finding, ProbeResult, Step},
    net::Authorization,
    tls::{Certificate, Trust},
};

/// Returns the faults in the order in which they should be fixed. Each carries the result that it
/// would cause once the apiserver answers.
pub(super) fn find(
    trust: &Trust,
    client: Option<&Certificate>,
    token: Option<&Authorization>,
    now: i64,
) -> Vec<Finding> {
    let faults = [
        expired_authority(trust, now),
        client.and_then(|client| unusable_client_certificate(client, now)),
        token.and_then(|token| token_outside_dates(token, now)),
    ];
    faults.into_iter().flatten().collect()
}

fn expired_authority(trust: &Trust, now: i64) -> Option<Finding> {
    let Trust::Bundle(bundle) = trust else { return None };
    let last = bundle.last_to_expire().filter(|last| last.has_expired(now))?;
    let detail =
        format!("the kubeconfig trusts \"{}\", but it {}", last.subject, last.outside_dates(now)?);
    let how = match last.common_name.as_deref() {
        Some("kubernetes") => {
            format!(" (with kubeadm: {} && {RENEW_ALL})", renew_authority(PKI.as_ref(), "ca"))
        }
        _ => String::new(),
    };
    let cure = format!(
        "renew the CA and this copy of it{how}, then restart the apiserver and its clients"
    );
    Some(ProbeResult::ServerUntrusted.at(Step::ServerCertificate, detail).with_cure(cure))
}

fn unusable_client_certificate(client: &Certificate, now: i64) -> Option<Finding> {
    let nameless = client.common_name.as_deref().is_none_or(str::is_empty);
    let flaws = [
        client.outside_dates(now),
        client.weakly_signed.then(|| {
            "is signed with SHA-1 or MD5, which current apiservers refuse from any CA".into()
        }),
        (!client.for_clients).then(|| "is not meant for clients (extended key usage)".into()),
        nameless.then(|| "has no common name, so it names no user".into()),
    ];
    let flaws: Vec<String> = flaws.into_iter().flatten().collect();
    if flaws.is_empty() {
        return None;
    }
    // A renewal keeps the subject and the key usage, so it fixes neither of those.
    let cure = if nameless || !client.for_clients {
        "issue a client certificate with the user as its common name and the clientAuth usage, \
         then restart the client"
            .into()
    } else if now < client.not_before {
        format!("check the clocks here and at its issuer; wait, or {}", renew(client))
    } else {
        renew(client)
    };
    let detail = format!("the client certificate \"{}\" {}", client.subject, flaws.join(" and "));
    Some(ProbeResult::CredentialsRejected.at(Step::ClientCertificate, detail).with_cure(cure))
}

fn token_outside_dates(token: &Authorization, now: i64) -> Option<Finding> {
    let claims = token.claims()?;
    let detail = format!("the token {}", claims.outside_dates(now)?);
    let cure = match claims.expiry {
        Some(expiry) if now >= expiry => replace(token),
        _ => "check the clocks here and at the token's issuer, or wait until it starts",
    };
    Some(ProbeResult::CredentialsRejected.at(Step::Identity, detail).with_cure(cure))
}

/// Describes how to get a new client certificate for this subject.
pub(super) fn renew(client: &Certificate) -> String {
    match client.common_name.as_deref().and_then(Renewal::of_client) {
        Some(renewal @ Renewal::Kubeadm(_)) => {
            format!("renew it (with kubeadm: {}), then restart the client", renewal.command())
        }
        Some(renewal @ Renewal::Kubelet(_)) => format!(
            "renew it (with kubeadm, on a node that has the CA's key: {}), then restart kubelet",
            renewal.command()
        ),
        None => "issue a new client certificate, then restart the client".into(),
    }
}

/// Describes how to get a token or a password that works.
pub(super) fn replace(token: &Authorization) -> &'static str {
    match token.claims() {
        Some(claims) if claims.bound_to_pod => {
            "delete the pod, so that its successor gets a new token; a restart of the container \
             keeps this one, which dies with its service account or the key that signed it"
        }
        _ => "give the client a token that this apiserver accepts, then restart it",
    }
}
