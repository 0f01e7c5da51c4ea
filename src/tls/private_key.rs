//! A private key that can sign certificates, or be given one.

use std::sync::Arc;

use aws_lc_rs::{
    encoding::AsDer,
    rsa::{self, KeySize},
    signature::{self, EcdsaKeyPair, Ed25519KeyPair},
};
use rustls::{
    SignatureScheme,
    pki_types::{AlgorithmIdentifier, alg_id},
    sign::{Signer, SigningKey},
};

use super::{Certificate, KeyType, key, pem};

/// Each kind of key supports one of these. Go chooses the same ones.
const SCHEMES: [(SignatureScheme, AlgorithmIdentifier); 5] = [
    (SignatureScheme::RSA_PKCS1_SHA256, alg_id::RSA_PKCS1_SHA256),
    (SignatureScheme::ECDSA_NISTP256_SHA256, alg_id::ECDSA_SHA256),
    (SignatureScheme::ECDSA_NISTP384_SHA384, alg_id::ECDSA_SHA384),
    (SignatureScheme::ECDSA_NISTP521_SHA512, alg_id::ECDSA_SHA512),
    (SignatureScheme::ED25519, alg_id::ED25519),
];

pub(crate) struct PrivateKey {
    key: Arc<dyn SigningKey>,
    /// The SubjectPublicKeyInfo, in DER.
    pub(super) public_key: Vec<u8>,
}

impl PrivateKey {
    /// Returns `None` if the key is damaged, encrypted or of an unsupported type.
    pub(crate) fn from_der(der: &[u8]) -> Option<Self> {
        let key = key::load(der)?;
        let public_key = key.public_key()?.to_vec();
        Some(Self { key, public_key })
    }

    /// Returns a new key, and its PEM text in the PKCS #8 format.
    pub(crate) fn generate(key_type: KeyType) -> Option<(Self, String)> {
        let rsa = |size| Some(rsa::KeyPair::generate(size).ok()?.as_der().ok()?.as_ref().to_vec());
        let ecdsa =
            |curve| Some(EcdsaKeyPair::generate(curve).ok()?.to_pkcs8v1().ok()?.as_ref().to_vec());
        let der = match key_type {
            KeyType::Rsa2048 => rsa(KeySize::Rsa2048)?,
            KeyType::Rsa3072 => rsa(KeySize::Rsa3072)?,
            KeyType::Rsa4096 => rsa(KeySize::Rsa4096)?,
            KeyType::Rsa8192 => rsa(KeySize::Rsa8192)?,
            KeyType::P256 => ecdsa(&signature::ECDSA_P256_SHA256_ASN1_SIGNING)?,
            KeyType::P384 => ecdsa(&signature::ECDSA_P384_SHA384_ASN1_SIGNING)?,
            KeyType::P521 => ecdsa(&signature::ECDSA_P521_SHA512_ASN1_SIGNING)?,
            KeyType::Ed25519 => Ed25519KeyPair::generate().ok()?.to_pkcs8v1().ok()?.as_ref().into(),
        };
        Some((Self::from_der(&der)?, pem::encode("PRIVATE KEY", &der).ok()?))
    }

    pub(crate) fn matches(&self, certificate: &Certificate) -> bool {
        self.public_key == certificate.public_key
    }

    /// Returns what signs with this key, and how X.509 names its algorithm.
    pub(super) fn signer(&self) -> Option<(Box<dyn Signer>, AlgorithmIdentifier)> {
        let signer_for = |(scheme, name)| Some((self.key.choose_scheme(&[scheme])?, name));
        SCHEMES.into_iter().find_map(signer_for)
    }
}
