//! Certificates, keys and the handshake, judged as Go's `crypto/tls` judges them.

mod certificate;
mod handshake;
mod key;
pub(crate) mod pem;
mod private_key;
mod provider;
pub(crate) mod signing;
mod trust;

pub(crate) use certificate::{Certificate, KeyType};
pub(crate) use handshake::{Handshake, HandshakeRecord};
pub(crate) use key::KeyPair;
pub(crate) use private_key::PrivateKey;
pub(crate) use trust::{Bundle, Trust};
