//! What a round asks the apiserver, and what its answers mean.

use std::time::SystemTime;

use hyper::{Method, StatusCode};
use serde_json::{Value, json};

use super::{Evidence, Right};
use crate::{
    base::{
        finding::{Finding, Kind, Step},
        text,
    },
    net::{Connection, Reply},
};

const WHO_AM_I: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
const MAY_I: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

pub(super) struct Questions<'a> {
    pub(super) connection: &'a mut Connection,
    pub(super) evidence: &'a mut Evidence,
}

impl Questions<'_> {
    /// `review`: ask who we are and what we may do, even if `/readyz` gives no cause.
    pub(super) async fn ask(mut self, rights: &[Right], review: bool) -> Result<(), Finding> {
        let ready = self.connection.get("/readyz", Step::Connection).await?;
        self.evidence.readyz = Some(ready.status.as_u16());
        self.evidence.skew = ready.date.map(|theirs| text::unix(SystemTime::now()) - theirs);
        let starting = match ready.status {
            StatusCode::OK if !review => return Ok(()),
            StatusCode::OK => false,
            StatusCode::FORBIDDEN => true,
            // How Go's TLS server answers plain HTTP.
            StatusCode::BAD_REQUEST if self.evidence.tls.serving.is_none() => {
                let cure = "start the server's URL with https://";
                return Err(Kind::Unreachable
                    .at(Step::Connection, ready.told("/readyz"))
                    .with_cure(cure));
            }
            _ => return Err(ready.failure("/readyz", Step::Readiness)),
        };
        self.identity(starting).await?;
        self.evidence.identified = true;
        for right in rights {
            self.right(right, starting).await?;
        }
        Ok(())
    }

    async fn identity(&mut self, starting: bool) -> Result<(), Finding> {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let answer =
            self.connection.send(Method::POST, WHO_AM_I, Some(review), Step::Identity).await?;
        match answer.status.as_u16() {
            200..300 => {
                self.evidence.user = self.field(&answer, "/status/userInfo/username");
                return Ok(());
            }
            // An apiserver from before 1.28 answers 403, as RBAC is asked first.
            403 | 404 => {}
            _ => return Err(answer.failure("the SelfSubjectReview", Step::Identity)),
        }
        let answer = self.connection.get("/api", Step::Identity).await?;
        let mut words = answer.message.split([' ', '"', '\\']);
        match answer.status.as_u16() {
            200..300 => Ok(()),
            403 if starting => Err(still_starting(&answer.told("/api"))),
            403 if words.any(|word| word == "system:anonymous") => {
                Err(Kind::Anonymous.at(Step::Identity, "the apiserver sees system:anonymous"))
            }
            _ => Err(answer.failure("/api", Step::Identity)),
        }
    }

    async fn right(&mut self, right: &Right, starting: bool) -> Result<(), Finding> {
        let call = format!("the access review for '{right}'");
        let answer =
            self.connection.send(Method::POST, MAY_I, Some(right.review()), Step::Rights).await?;
        if starting && answer.status == StatusCode::FORBIDDEN {
            return Err(still_starting(&answer.told(&call)));
        }
        if !answer.status.is_success() {
            return Err(answer.failure(&call, Step::Rights));
        }
        let review: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        let who = self.evidence.user.as_deref().unwrap_or("this identity");
        let denied = format!("{who} may not '{right}'");
        match review.pointer("/status/allowed").and_then(Value::as_bool) {
            Some(true) => Ok(()),
            Some(false) if starting => Err(still_starting(&denied)),
            Some(false) => Err(Kind::Forbidden.at(
                Step::Rights,
                match self.field(&answer, "/status/reason") {
                    Some(reason) => format!("{denied}: {reason}"),
                    None => denied,
                },
            )),
            None => Err(Kind::Unsupported.at(Step::Rights, format!("{call} gave no decision"))),
        }
    }

    fn field(&self, answer: &Reply, pointer: &str) -> Option<String> {
        let json: Value = serde_json::from_slice(&answer.body).ok()?;
        let text = json.pointer(pointer)?.as_str().filter(|text| !text.is_empty())?;
        Some(self.connection.quote(text))
    }
}

fn still_starting(then: &str) -> Finding {
    let detail = format!("/readyz answered 403, as a starting apiserver does, and {then}");
    Kind::NotReady.at(Step::Readiness, detail)
}
