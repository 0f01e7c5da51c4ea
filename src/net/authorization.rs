//! A token or a password, in the form of the HTTP header that carries it.

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use hyper::header::HeaderValue;
use serde_json::Value;

use crate::base::{Secret, text};

/// The value of an `Authorization` header.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Authorization {
    /// The header is marked as sensitive, which keeps it out of `Debug` output.
    header: HeaderValue,
    /// Each form in which a server might echo the secret, for [`Self::scrub`] to remove.
    spellings: Vec<Secret>,
}

/// The claims of a JWT. We do not verify its signature, so the claims may be used to explain a
/// result, but never to decide one.
pub(crate) struct Claims {
    /// The `exp` claim, in seconds since 1970.
    pub(crate) expiry: Option<i64>,
    /// The later of `nbf` and `iat`.
    start: Option<i64>,
    /// Whether this is a service account token that kubelet requested for one pod.
    pub(crate) bound_to_pod: bool,
}

impl Claims {
    /// Says why the token is not valid at `now`, or returns `None` if it is within its dates.
    pub(crate) fn outside_dates(&self, now: i64) -> Option<String> {
        // The apiserver allows a minute of clock skew, so it accepts a new token from an issuer
        // whose clock is slightly ahead.
        const LEEWAY: i64 = 60;
        match (self.start, self.expiry) {
            (_, Some(end)) if now >= end => Some(format!("expired at {}", text::timestamp(end))),
            (Some(start), _) if now + LEEWAY < start => {
                Some(format!("is not yet valid: it starts at {}", text::timestamp(start)))
            }
            _ => None,
        }
    }
}

impl Authorization {
    /// Returns `None` if the token is not a valid header value. Go then fails every request.
    pub(crate) fn bearer(token: &str) -> Option<Self> {
        Self::new(&format!("Bearer {token}"), &[token.trim()])
    }

    pub(crate) fn basic(user: &str, password: &str) -> Option<Self> {
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        Self::new(&format!("Basic {encoded}"), &[&encoded, password])
    }

    fn new(value: &str, spellings: &[&str]) -> Option<Self> {
        let mut header =
            HeaderValue::from_bytes(value.trim_matches([' ', '\t']).as_bytes()).ok()?;
        header.set_sensitive(true);
        let spellings = spellings.iter().filter(|text| !text.is_empty());
        Some(Self { header, spellings: spellings.copied().map(Secret::new).collect() })
    }

    pub(crate) fn header(&self) -> HeaderValue {
        self.header.clone()
    }

    /// Returns `None` unless this is a bearer token in JWT format.
    pub(crate) fn claims(&self) -> Option<Claims> {
        let token = self.header.to_str().ok()?.strip_prefix("Bearer ")?;
        let [_header, payload, _signature] = token.splitn(4, '.').collect::<Vec<_>>()[..] else {
            return None;
        };
        let payload = BASE64_URL_SAFE_NO_PAD.decode(payload.trim_end_matches('=')).ok()?;
        let claims: Value = serde_json::from_slice(&payload).ok()?;
        let time = |name| claims.get(name).and_then(Value::as_f64).map(|seconds| seconds as i64);
        Some(Claims {
            expiry: time("exp"),
            start: time("nbf").max(time("iat")),
            bound_to_pod: claims.pointer("/kubernetes.io/pod").is_some(),
        })
    }

    /// Replaces each occurrence of the secret in `text` with `[secret]`.
    pub(crate) fn scrub(&self, text: String) -> String {
        let hide = |text: String, secret: &Secret| text.replace(secret.expose(), "[secret]");
        self.spellings.iter().fold(text, hide)
    }
}
