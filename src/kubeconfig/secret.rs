//! Text that must reach the apiserver and nothing else.

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::header::HeaderValue;
use secrecy::{ExposeSecret, SecretString};

#[derive(Clone, Debug)]
pub(crate) struct Secret(SecretString);

impl Secret {
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self(text.into().into())
    }

    pub(crate) fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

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

/// Whether the value of `client-key` or `tokenFile` may be the secret itself, pasted where its
/// path belongs. Such a value is not repeated in an error.
pub(super) fn may_be_pasted(value: &str) -> bool {
    let has_extension = value.rsplit_once('.').is_some_and(|(_, end)| end.len() <= 5);
    let like_base64 = value.len() >= 20
        && value.chars().all(|c| c.is_ascii_alphanumeric() || c == '+' || c == '/')
        && value.contains(|c: char| c.is_ascii_uppercase());
    like_base64
        || value.len() > 255
        || value.contains(['\n', '='])
        || value.starts_with("LS0t")
        || (value.len() >= 12 && !value.contains('/') && !has_extension)
}
