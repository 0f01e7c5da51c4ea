//! Certificates, keys and the handshake, judged as Go's `crypto/tls` judges them.

mod certificate;
mod handshake;
mod key;
pub(crate) mod pem;
mod provider;
mod trust;

pub(crate) use certificate::Certificate;
pub(crate) use handshake::{Handshake, HandshakeRecord};
pub(crate) use key::KeyPair;
pub(crate) use trust::{Bundle, Trust};
