//! Certificates, keys and the handshake, judged as Go's `crypto/tls` judges them.

mod certificate;
mod handshake;
mod key;
pub(crate) mod pem;
mod trust;

pub(crate) use certificate::Certificate;
pub(crate) use handshake::{Handshake, Witnessed};
pub(crate) use key::KeyPair;
pub(crate) use trust::{Bundle, Trust};

use std::sync::{Arc, LazyLock};

use rustls::crypto::{CryptoProvider, aws_lc_rs};

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    use aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519};
    Arc::new(CryptoProvider {
        // Offered ML-KEM as a later choice, a Go server asks for a second hello in every round.
        kx_groups: vec![X25519, SECP256R1, SECP384R1],
        ..aws_lc_rs::default_provider()
    })
});
