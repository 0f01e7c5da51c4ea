//! A client certificate with its key, loaded as Go's `tls.X509KeyPair` does.

use std::{fmt, sync::Arc};

use rustls::{
    pki_types::PrivateKeyDer,
    sign::{CertifiedKey, SigningKey},
};

use super::{Certificate, pem, provider::PROVIDER};
use crate::base::finding::{Finding, ProbeResult, Step};

#[derive(Clone)]
pub(crate) struct KeyPair {
    pub(crate) certificate: Arc<Certificate>,
    pub(super) signer: Arc<CertifiedKey>,
}

impl KeyPair {
    /// The certificate and the key are each passed as PEM text, with a name to use in error
    /// messages.
    pub(crate) fn parse(
        (certificates, certificate_name): (&[u8], &str),
        (key, key_name): (&[u8], &str),
    ) -> Result<Self, Finding> {
        let invalid = |name: &str, why: &str| {
            ProbeResult::KubeconfigInvalid.at(Step::ClientCertificate, format!("{name}: {why}"))
        };
        let chain: Vec<rustls::pki_types::CertificateDer<'_>> = pem::blocks(certificates)
            .filter(pem::Block::is_certificate)
            .map(|block| block.der.into())
            .collect();
        let leaf = chain.first().ok_or_else(|| {
            let why = format!("no PEM certificate{}", pem::hint(certificates));
            invalid(certificate_name, &why)
        })?;
        let certificate = Certificate::parse(leaf)
            .ok_or_else(|| invalid(certificate_name, "the certificate is damaged"))?;

        let block = pem::blocks(key)
            .find(pem::Block::is_private_key)
            .ok_or_else(|| invalid(key_name, &format!("no PEM private key{}", pem::hint(key))))?;
        let Some(signer) = load(&block.der) else {
            if has_many_primes(&block.der) {
                let why =
                    "the RSA key has more than two primes, which Go loads and rustls does not";
                return Err(ProbeResult::Unsupported
                    .at(Step::ClientCertificate, why)
                    .within(key_name));
            }
            if certificate.unusual_key {
                let why = "only RSA of 2048 to 8192 bits, P-256, P-384, P-521 and Ed25519 load";
                return Err(ProbeResult::Unsupported
                    .at(Step::ClientCertificate, why)
                    .within(key_name));
            }
            return Err(invalid(key_name, "the key is damaged or encrypted"));
        };
        // rustls's own comparison refuses the X.509 v1 certificates that MicroK8s writes.
        if signer.public_key().as_deref() != Some(&certificate.public_key) {
            let why = format!("the key does not belong to the certificate in {certificate_name}");
            return Err(invalid(key_name, &why));
        }
        Ok(Self {
            certificate: Arc::new(certificate),
            signer: Arc::new(CertifiedKey::new(chain, signer)),
        })
    }
}

/// Tries each key format whatever the PEM label says, as Go does.
pub(super) fn load(der: &[u8]) -> Option<Arc<dyn SigningKey>> {
    let formats = [
        PrivateKeyDer::Pkcs1(der.to_vec().into()),
        PrivateKeyDer::Pkcs8(der.to_vec().into()),
        PrivateKeyDer::Sec1(der.to_vec().into()),
    ];
    formats.into_iter().find_map(|format| PROVIDER.key_provider.load_private_key(format).ok())
}

/// A multi-prime RSA key has version 1 before its modulus, near the start of PKCS #1 and PKCS #8.
fn has_many_primes(der: &[u8]) -> bool {
    const VERSION_1_THEN_A_LONG_INTEGER: [u8; 5] = [0x02, 0x01, 0x01, 0x02, 0x82];
    der.windows(5).take(40).any(|bytes| bytes == VERSION_1_THEN_A_LONG_INTEGER)
}

/// The key belongs to the certificate, so equal chains mean equal pairs.
impl PartialEq for KeyPair {
    fn eq(&self, other: &Self) -> bool {
        self.signer.cert == other.signer.cert
    }
}

impl fmt::Debug for KeyPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KeyPair({})", self.certificate.subject)
    }
}
