//! A token or a password in the form in which it is sent.

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::header::HeaderValue;

use crate::base::Secret;

/// The value of an `Authorization` header.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Authorization {
    /// Marked sensitive, which keeps it out of `Debug`.
    header: HeaderValue,
    /// Each spelling in which a server might say it back.
    spellings: Vec<Secret>,
}

impl Authorization {
    /// `None` if the token cannot stand in a header; Go then fails every request.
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

    pub(crate) fn scrub(&self, text: String) -> String {
        let hide = |text: String, secret: &Secret| text.replace(secret.expose(), "[secret]");
        self.spellings.iter().fold(text, hide)
    }
}
