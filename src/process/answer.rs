//! Makes a running component test its own credentials.
//!
//! The scheduler and the controller-manager authorize each request on their secure port by sending
//! the apiserver a SubjectAccessReview. They send it with the credentials that they have loaded. If
//! the review fails, their response quotes the error.

use std::{
    hash::{BuildHasher, RandomState},
    net::SocketAddr,
    path::Path,
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use hyper::StatusCode;

use super::command_line::CommandLine;
use crate::{
    apiserver::Evidence,
    base::{
        finding::{Finding, ProbeResult, Step},
        text,
    },
    kubeconfig::Credentials,
    net::{Scheme, Url, get_unverified},
    tls::Certificate,
};

pub(super) const BODY_LIMIT: usize = 256 << 10;

/// A component's own HTTPS port.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SecurePort(Url);

/// The response from a component's secure port.
#[derive(Default)]
pub(crate) struct TargetReply {
    reply: Option<(StatusCode, String)>,
    /// The serving certificate on that port, which we do not verify.
    pub(crate) certificate: Option<Arc<Certificate>>,
}

impl SecurePort {
    /// Returns the component's secure port, or `None` if its response there would say nothing about
    /// this kubeconfig.
    pub(crate) fn for_asking(command_line: &CommandLine, kubeconfig: &Path) -> Option<Self> {
        Self::at(command_line.secure_address()?)
            .filter(|_| command_line.authorizes_with(kubeconfig))
    }

    pub(crate) fn at(address: SocketAddr) -> Option<Self> {
        format!("https://{address}").parse().ok()
    }

    pub(crate) async fn ask(&self, timeout: Duration) -> TargetReply {
        // A component caches its authorization decision for each path, so use a new path every
        // time.
        let path = format!("/kube-authprobe/{:016x}", RandomState::new().hash_one(()));
        let got = get_unverified(&self.0, &path, BODY_LIMIT, timeout).await;
        let reply = got.reply.and_then(Result::ok);
        TargetReply {
            reply: reply.map(|reply| (reply.status, String::from_utf8_lossy(&reply.body).into())),
            certificate: got.certificate,
        }
    }
}

impl TargetReply {
    /// Interprets the response as the component's verdict on its own credentials. Returns `None` if
    /// the response proves nothing.
    ///
    /// `disk` is the kubeconfig on disk, with the evidence from its probe. A connection failure or
    /// a missing permission counts only if it names a different server or user than that kubeconfig
    /// does. Otherwise the problem lies with the apiserver, and a restart would not cure it.
    pub(crate) fn answer(&self, disk: Option<(&Credentials, &Evidence)>) -> Option<Finding> {
        let disk_user = disk.and_then(|(credentials, evidence)| {
            // With impersonation, the certificate's common name is not the effective user.
            let is_known = evidence.user.is_some() || credentials.fixed.impersonation.is_empty();
            evidence.user_name().filter(|_| is_known)
        });
        let disk_server = disk.map(|(credentials, _)| &credentials.fixed.route.server);
        let (status, body) = self.reply.as_ref()?;
        interpret(*status, body.trim_end(), disk_server, disk_user)
    }
}

/// Implements the table of the target's replies in `docs/decisions.md`.
pub(crate) fn interpret(
    status: StatusCode,
    body: &str,
    disk_server: Option<&Url>,
    disk_user: Option<&str>,
) -> Option<Finding> {
    // Never quote the body, because the URL in it may contain a password.
    let (kind, step, what) = match status {
        StatusCode::FORBIDDEN => (ProbeResult::Ok, Step::Identity, "its credentials work".into()),
        _ if status != StatusCode::INTERNAL_SERVER_ERROR => return None,
        _ if body.ends_with("Unauthorized") => (
            ProbeResult::CredentialsRejected,
            Step::Identity,
            "the apiserver refuses its credentials".into(),
        ),
        _ if body.contains("x509: certificate signed by unknown authority") => (
            ProbeResult::ServerUntrusted,
            Step::ServerCertificate,
            "its CA bundle does not vouch for the apiserver".into(),
        ),
        _ if body.contains("x509: certificate is valid for") => (
            ProbeResult::ServerNameMismatch,
            Step::ServerCertificate,
            "the apiserver's certificate lacks the name that it asks for".into(),
        ),
        _ if body.contains("dial tcp") => {
            let server = quoted_server(body)?;
            if same_server(&server, disk_server?) {
                return None;
            }
            let what = format!("it cannot reach {server}, which is not the file's server");
            (ProbeResult::Unreachable, Step::Connection, what)
        }
        _ => {
            let (user, _) = body.split_once("is forbidden: User \"")?.1.split_once("\" cannot")?;
            let user = text::sanitize(&unescape(user));
            if user == disk_user? {
                return None;
            }
            let what = format!("it is refused as {user}, who is not the file's user");
            (ProbeResult::Forbidden, Step::Rights, what)
        }
    };
    Some(kind.at(step, format!("the target says that {what}")))
}

/// Extracts the server from an error such as
/// `Post "https://host:6443/apis/authorization.k8s.io/…": dial tcp`.
fn quoted_server(body: &str) -> Option<Url> {
    let (before, _) = body.split_once("/apis/authorization.k8s.io/")?;
    Url::parse(&unescape(before.rsplit(['"', ' ']).next()?)).ok()
}

fn same_server(one: &Url, other: &Url) -> bool {
    let same_host =
        one.host == other.host || one.address().is_some_and(|ip| Some(ip) == other.address());
    same_host && (one.scheme, one.port, &one.prefix) == (other.scheme, other.port, &other.prefix)
}

/// Undoes the HTML escaping that a component applies to its error messages.
fn unescape(text: &str) -> String {
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

impl FromStr for SecurePort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text).ok().filter(|url| {
            text.contains("://") && url.scheme != Scheme::Socks5 && url.login.is_none()
        });
        // Drop the path, so that the URL of the component's health endpoint is accepted too.
        url.map(|url| Self(Url { prefix: String::new(), ..url }))
            .ok_or("expected auto, never, or an http:// or https:// URL without a login")
    }
}

impl std::fmt::Display for SecurePort {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(status: u16, error: &str) -> Option<&'static str> {
        let body = format!("Internal Server Error: \"/kube-authprobe/1\": {error}");
        let server = Url::parse("HTTPS://[2001:DB8:0::1]:443/k8s/").unwrap();
        interpret(status.try_into().unwrap(), &body, Some(&server), Some("a&b"))
            .map(|finding| finding.result.name())
    }

    #[test]
    fn each_reply_has_its_answer() {
        let post = |server: &str, error: &str| {
            format!("Post \"{server}/apis/authorization.k8s.io/v1/subjectaccessreviews\": {error}")
        };
        let forbidden = |user: &str| format!("reviews is forbidden: User \"{user}\" cannot create");
        let (same, other) = ("https://[2001:db8::1]/k8s", "https://[2001:db8::1]:6443/k8s");
        for (error, expected) in [
            ("Unauthorized".into(), Some("credentials-rejected")),
            (post(same, "x509: certificate signed by unknown authority"), Some("server-untrusted")),
            (post(same, "x509: certificate is valid for a, not b"), Some("server-name-mismatch")),
            (post(same, "x509: certificate has expired or is not yet valid"), None),
            (post(other, "dial tcp: connection refused"), Some("unreachable")),
            (post(same, "dial tcp: connection refused"), None),
            (post(other, "context deadline exceeded"), None),
            (forbidden("system:anonymous"), Some("forbidden")),
            (forbidden("a&amp;b"), None),
            ("Unauthorized, says a proxy".into(), None),
        ] {
            assert_eq!(answer(500, &error), expected, "{error}");
        }
        let others = [403, 200, 401, 404, 503].map(|status| answer(status, "Unauthorized"));
        assert_eq!(others, [Some("ok"), None, None, None, None]);
    }
}
