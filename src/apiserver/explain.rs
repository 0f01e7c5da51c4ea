//! Uses the evidence to complete a failure's detail and cure. This is needed because the apiserver
//! never says why it refuses credentials, and because one fault must not hide another.

use super::{
    Evidence, file_faults,
    renewal::{RENEW_ALL, Renewal},
};
use crate::{
    base::finding::{Finding, ProbeResult, Step},
    net::Authorization,
    tls::Certificate,
};

/// Improves the finding's detail and cure, but never changes its result. `token` is the token or
/// the password that was sent.
pub(super) fn explain(
    finding: Finding,
    evidence: &Evidence,
    token: Option<&Authorization>,
) -> Finding {
    if finding.result == ProbeResult::Ok {
        return finding;
    }
    let mut faults: Vec<_> = evidence.file_faults.iter().collect();
    let own_cause = faults.iter().position(|fault| fault.result == finding.result);
    let own_cause = own_cause.map(|index| faults.remove(index).clone());
    let mut finding = match finding.result {
        ProbeResult::CredentialsRejected | ProbeResult::Anonymous => {
            let cause = own_cause.unwrap_or_else(|| likely_cause(finding.result, evidence, token));
            let skew = evidence.skew_in_words().map(|skew| format!("; {skew}")).unwrap_or_default();
            let detail = format!("{}: {}{skew}", finding.detail, cause.detail);
            finding.result.at(cause.step, detail).with_cure(cause.cure)
        }
        _ => own_cause.unwrap_or_else(|| with_kubeadms_ca(finding, evidence)),
    };
    let cure = cure_for_all(&finding, evidence);
    for fault in faults {
        let cure = format!("{}; for the {}, {}", finding.cure, noun(fault.step), fault.cure);
        let detail = format!("{}; also, {}", finding.detail, fault.detail);
        finding = finding.result.at(finding.step, detail).with_cure(cure);
    }
    cure.into_iter().fold(finding, Finding::with_cure)
}

/// Explains credentials that are refused on a new connection but accepted on the kept connection.
/// The two may lead to different apiservers behind a load balancer.
pub(super) fn disagreement(
    finding: Finding,
    evidence: &Evidence,
    token: Option<&Authorization>,
) -> Finding {
    let Finding { result, step, detail, .. } = explain(finding, evidence, token);
    let detail =
        format!("{detail}; an older connection is accepted, so the apiservers may disagree");
    result.at(step, detail).with_cure(
        "compare the apiservers behind this address: their --client-ca-file, their \
         service-account keys and their clocks",
    )
}

/// If the CA is missing from the bundle, suggests kubeadm's renewal, which also writes the node's
/// CA into the kubeconfig.
fn with_kubeadms_ca(finding: Finding, evidence: &Evidence) -> Finding {
    match kubeadms_renewal(evidence) {
        Some(renewal) if finding.ca_is_missing => finding.with_cure(format!(
            "put the CA that signed the apiserver's certificate into the CA bundle (with kubeadm, \
             if that is its ca.crt: {}), then restart the client",
            renewal.command()
        )),
        _ => finding,
    }
}

fn kubeadms_renewal(evidence: &Evidence) -> Option<Renewal> {
    let name = evidence.client.as_ref()?.common_name.as_deref()?;
    Renewal::of_client(name).filter(|renewal| matches!(renewal, Renewal::Kubeadm(_)))
}

fn noun(step: Step) -> &'static str {
    match step {
        Step::ServerCertificate => "CA",
        Step::ClientCertificate => "client certificate",
        _ => "token",
    }
}

/// Suggests renewing all of a node's certificates. kubeadm issues them on the same day, so they
/// expire together. Renewing only the client's certificate would leave the apiserver down, because
/// it can no longer reach etcd.
fn cure_for_all(finding: &Finding, evidence: &Evidence) -> Option<String> {
    kubeadms_renewal(evidence)?;
    let expired = evidence.client.as_ref()?.has_expired(evidence.time);
    // If the CA has expired too, the cure for that fault already renews every certificate.
    let applies = expired && evidence.file_faults.len() == 1;
    let all = format!(
        "renew all of this node's certificates (with kubeadm: {RENEW_ALL}), then restart etcd, \
         the apiserver, the controller-manager and the scheduler"
    );
    match finding.result {
        ProbeResult::ServerCertificateExpired if applies => {
            Some(format!("if this clock is right, {all}"))
        }
        ProbeResult::Unreachable | ProbeResult::NotReady if applies => Some(format!(
            "the apiserver's certificates may have expired too, so {all}; if it stays down, {}",
            finding.cure
        )),
        _ => None,
    }
}

/// Guesses why credentials with no visible fault were refused, or treated as anonymous.
fn likely_cause(
    result: ProbeResult,
    evidence: &Evidence,
    token: Option<&Authorization>,
) -> Finding {
    match (result, &evidence.client, token) {
        (_, None, None) => result.at(Step::Identity, "the kubeconfig gives no credentials"),
        (ProbeResult::CredentialsRejected, Some(client), _) => {
            let (why, cure) = refused_certificate(client, evidence);
            let token = if token.is_some() { "; the token was refused too" } else { "" };
            let detail = format!("the client certificate \"{}\" {why}{token}", client.subject);
            result.at(Step::ClientCertificate, detail).with_cure(cure)
        }
        (ProbeResult::CredentialsRejected, None, Some(token)) => {
            match token.claims().and_then(|claims| claims.outside_dates(evidence.servers_time())) {
                Some(why) => result
                    .at(Step::Identity, format!("by the server's clock the token {why}"))
                    .with_cure("correct the clocks, or wait until both are within the token's dates"),
                None => result
                    .at(Step::Identity, "the token or password is wrong, expired or revoked")
                    .with_cure(file_faults::replace(token)),
            }
        }
        (_, Some(_), _) if !evidence.tls.asked_for_certificate => result
            .at(Step::ClientCertificate, "the server asked for no client certificate")
            .with_cure("give the apiserver its --client-ca-file, and let no load balancer terminate TLS"),
        _ => result.at(Step::Identity, "the credentials were sent, but the server ignored them").with_cure(
            "let no proxy terminate TLS or drop the Authorization header; an apiserver ignores a password",
        ),
    }
}

fn refused_certificate(client: &Certificate, evidence: &Evidence) -> (String, String) {
    if let Some(why) = client.outside_dates(evidence.servers_time()) {
        let cure = "correct the clocks, or wait until both are within the certificate's dates";
        return (format!("by the server's clock {why}"), cure.into());
    }
    let issuer = &client.issuer;
    let why = match &evidence.tls.root {
        Some(root) if root.subject == *issuer && !client.may_be_signed_by(root) => format!(
            "is within its dates, but its issuer \"{issuer}\" has another key than the server's CA \
             of that name"
        ),
        _ => format!(
            "is within its dates, so the apiserver seems not to trust its issuer \"{issuer}\""
        ),
    };
    let renew = file_faults::renew(client);
    (why, format!("put that CA into the apiserver's --client-ca-file, or {renew}"))
}
