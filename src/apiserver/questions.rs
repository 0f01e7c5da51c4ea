//! The requests that a probe sends to the apiserver, and what the responses mean.

use std::time::SystemTime;

use hyper::{Method, StatusCode};
use serde_json::{Value, json};

use super::{Evidence, Right};
use crate::{
    base::{
        finding::{Finding, ProbeResult, Step},
        text,
    },
    net::{Connection, Reply, connection},
};

const WHO_AM_I: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
pub(super) const MAY_I: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const MAY_THEY: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
const ANONYMOUS: &str = "system:anonymous";

pub(super) struct Questions<'a> {
    pub(super) connection: &'a mut Connection,
    pub(super) evidence: &'a mut Evidence,
}

impl Questions<'_> {
    /// Requests `/readyz`. If that passes and `review` is set, it also checks the identity and the
    /// required permissions.
    pub(super) async fn ask(mut self, rights: &[Right], review: bool) -> Result<(), Finding> {
        let ready = self.connection.get("/readyz", Step::Connection).await?;
        self.evidence.readyz = Some(ready.status.as_u16());
        self.evidence.skew = ready.date.map(|theirs| text::unix(SystemTime::now()) - theirs);
        let starting = match ready.status {
            // Any web server may answer 200. Unless the body is the apiserver's `ok`, go on to the
            // reviews.
            StatusCode::OK if !review && ready.body.trim_ascii() == b"ok" => return Ok(()),
            StatusCode::OK => false,
            StatusCode::FORBIDDEN => true,
            // A Go TLS server answers a plain HTTP request with 400.
            StatusCode::BAD_REQUEST if self.evidence.tls.serving.is_none() => {
                let cure = "start the server's URL with https://";
                return Err(ProbeResult::Unreachable
                    .at(Step::Connection, ready.told("/readyz"))
                    .with_cure(cure));
            }
            _ => return Err(ready.failure("/readyz", Step::Readiness)),
        };
        match self.identity(starting).await {
            Err(nobody) if nobody.result == ProbeResult::Anonymous => {
                return self.anonymous_has(rights).await?.then_some(()).ok_or(nobody);
            }
            identified => identified?,
        }
        self.evidence.identified = true;
        for right in rights {
            self.right(right, starting).await?;
        }
        Ok(())
    }

    async fn identity(&mut self, starting: bool) -> Result<(), Finding> {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let reply =
            self.connection.send(Method::POST, WHO_AM_I, Some(review), Step::Identity).await?;
        match reply.status.as_u16() {
            200..300 if json(&reply).pointer("/status/userInfo").is_some() => {
                self.evidence.user = self.field(&reply, "/status/userInfo/username");
                return Ok(());
            }
            // An apiserver before 1.28 has no SelfSubjectReview. It answers 403 and not 404,
            // because it checks RBAC first.
            200..300 | 403 | 404 | 405 => {}
            _ => return Err(reply.failure("the SelfSubjectReview", Step::Identity)),
        }
        let reply = self.connection.get("/api", Step::Identity).await?;
        let mut words = reply.message.split([' ', '"', '\\']);
        match reply.status.as_u16() {
            200..300 if json(&reply).get("versions").is_some() => Ok(()),
            200..300 | 404 => Err(self.no_apiserver("/api", &reply)),
            403 if !json(&reply).is_object() => Err(self.no_apiserver("/api", &reply)),
            403 if starting => Err(still_starting(&reply.told("/api"))),
            403 if words.any(|word| word == ANONYMOUS) => {
                Err(ProbeResult::Anonymous
                    .at(Step::Identity, "the apiserver sees system:anonymous"))
            }
            _ => Err(reply.failure("/api", Step::Identity)),
        }
    }

    /// Whether the anonymous user has the required permissions. A client without credentials works
    /// if its role is bound to that user. We can ask this because the roles of the scheduler and
    /// the controller-manager allow them to review any user's permissions.
    async fn anonymous_has(&mut self, rights: &[Right]) -> Result<bool, Finding> {
        for right in rights {
            let review = Some(right.review_of_anonymous());
            let reply = self.connection.send(Method::POST, MAY_THEY, review, Step::Rights).await?;
            if matches!(reply.status.as_u16(), 429 | 500..) {
                return Err(
                    reply.failure(&format!("the access review for '{right}'"), Step::Rights)
                );
            }
            if decision(&reply) != Some(true) {
                return Ok(false);
            }
        }
        if !rights.is_empty() {
            self.evidence.identified = true;
            self.evidence.user = Some(ANONYMOUS.into());
        }
        Ok(self.evidence.identified)
    }

    async fn right(&mut self, right: &Right, starting: bool) -> Result<(), Finding> {
        let call = format!("the access review for '{right}'");
        let reply =
            self.connection.send(Method::POST, MAY_I, Some(right.review()), Step::Rights).await?;
        if starting && reply.status == StatusCode::FORBIDDEN {
            return Err(still_starting(&reply.told(&call)));
        }
        if !reply.status.is_success() {
            return Err(reply.failure(&call, Step::Rights));
        }
        let who = self.evidence.user.as_deref().unwrap_or("this identity");
        let denied = format!("{who} may not '{right}'");
        match decision(&reply) {
            Some(true) => Ok(()),
            Some(false) if starting => Err(still_starting(&denied)),
            Some(false) => Err(ProbeResult::Forbidden.at(
                Step::Rights,
                match self.field(&reply, "/status/reason") {
                    Some(reason) => format!("{denied}: {reason}"),
                    None => denied,
                },
            )),
            None => {
                Err(ProbeResult::Unsupported.at(Step::Rights, format!("{call} gave no decision")))
            }
        }
    }

    fn field(&self, reply: &Reply, pointer: &str) -> Option<String> {
        let json = json(reply);
        let text = json.pointer(pointer)?.as_str().filter(|text| !text.is_empty())?;
        Some(self.connection.quote(text))
    }

    fn no_apiserver(&self, call: &str, reply: &Reply) -> Finding {
        let status = reply.status.as_u16();
        let body = self.connection.quote(&connection::message(&reply.body));
        let with = if body.is_empty() { "nothing" } else { &body };
        ProbeResult::Unreachable
            .at(
                Step::Connection,
                format!("this is no apiserver: {call} answered {status} with {with}"),
            )
            .with_cure("correct the server's URL, or what stands in front of the apiserver")
    }
}

/// Fails if the apiserver is not ready. A 401 for a token then proves nothing, because the
/// apiserver turns any error in an authenticator into a 401. `connection` must not send
/// credentials.
pub(super) async fn confirm_ready(connection: &mut Connection) -> Result<(), Finding> {
    const CALL: &str = "the token got 401, which proves nothing while /readyz without it";
    let ready = connection.get("/readyz", Step::Readiness).await?;
    match ready.status.as_u16() {
        403 | 500.. => Err(ProbeResult::NotReady.at(Step::Readiness, ready.told(CALL))),
        _ => Ok(()),
    }
}

fn json(reply: &Reply) -> Value {
    serde_json::from_slice(&reply.body).unwrap_or_default()
}

pub(super) fn decision(reply: &Reply) -> Option<bool> {
    json(reply).pointer("/status/allowed").and_then(Value::as_bool)
}

fn still_starting(then: &str) -> Finding {
    let detail = format!("/readyz answered 403, as a starting apiserver does, and {then}");
    let finding = ProbeResult::NotReady.at(Step::Readiness, detail);
    if then.contains("cannot impersonate") {
        return finding.with_cure(
            "if this persists, grant the permission to impersonate, or take \"as\" out of the kubeconfig",
        );
    }
    finding
}
