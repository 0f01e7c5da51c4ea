//! Plugs [`Trust`] and a [`KeyPair`] into rustls for one connection, and records what happened.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::{
        ResolvesClientCert, Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    sign::CertifiedKey,
};

use super::{Certificate, KeyPair, Trust, provider::PROVIDER};
use crate::base::finding::{Finding, ProbeResult, Step};

#[derive(Clone, Debug, Default)]
pub(crate) struct HandshakeRecord {
    pub(crate) serving: Option<Arc<Certificate>>,
    pub(crate) root: Option<Arc<Certificate>>,
    pub(crate) asked_for_certificate: bool,
    /// Why we aborted the handshake, or could not complete our part of it.
    pub(crate) refusal: Option<Finding>,
}

#[derive(Debug)]
pub(crate) struct Handshake {
    trust: Trust,
    key_pair: Option<KeyPair>,
    record: Mutex<HandshakeRecord>,
}

impl Handshake {
    pub(crate) fn new(trust: Trust, key_pair: Option<KeyPair>) -> Arc<Self> {
        Arc::new(Self { trust, key_pair, record: Mutex::default() })
    }

    pub(crate) fn config(self: &Arc<Self>) -> Result<ClientConfig, Error> {
        let mut config = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(self.clone())
            .with_client_cert_resolver(self.clone());
        // A resumed session would skip both sides' certificates, and client-go never resumes one.
        config.resumption = Resumption::disabled();
        Ok(config)
    }

    pub(crate) fn record(&self) -> MutexGuard<'_, HandshakeRecord> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records a refused signature as `unsupported`. It may be valid, but made with a key that
    /// rustls cannot check, such as RSA 1024.
    fn refuse_signature(&self, error: Error) -> Error {
        let detail = "the server's handshake signature is wrong, or made with a key that only Go can check, such as RSA 1024";
        self.record().refusal = Some(ProbeResult::Unsupported.at(Step::ServerCertificate, detail));
        error
    }
}

impl ServerCertVerifier for Handshake {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let mut record = self.record();
        record.serving = Certificate::parse(leaf).map(Arc::new);
        let sent: Option<Vec<_>> = intermediates.iter().map(|ca| Certificate::parse(ca)).collect();
        let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
        let verified = match (&record.serving, sent) {
            (Some(leaf), Some(sent)) => self.trust.verify(leaf, &sent, name, now),
            _ => Err(ProbeResult::Unsupported
                .at(Step::ServerCertificate, "a certificate that the server sent does not parse")),
        };
        match verified {
            Ok(root) => {
                record.root = root;
                Ok(ServerCertVerified::assertion())
            }
            Err(refusal) => {
                record.refusal = Some(refusal);
                Err(CertificateError::BadEncoding.into())
            }
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, cert, signed, &PROVIDER.signature_verification_algorithms)
            .map_err(|error| self.refuse_signature(error))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, cert, signed, &PROVIDER.signature_verification_algorithms)
            .map_err(|error| self.refuse_signature(error))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

impl ResolvesClientCert for Handshake {
    /// Like Go, we send the client's certificate chain regardless of which CAs the server lists.
    fn resolve(&self, _cas: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let mut record = self.record();
        record.asked_for_certificate = true;
        let signer = self.key_pair.as_ref()?.signer.clone();
        if signer.key.choose_scheme(schemes).is_none() {
            // rustls would continue without the certificate, and the client would look anonymous.
            let detail =
                "the server takes no signature scheme that rustls has for the client's key";
            record.refusal = Some(ProbeResult::Unsupported.at(Step::ClientCertificate, detail));
        }
        Some(signer)
    }

    fn has_certs(&self) -> bool {
        self.key_pair.is_some()
    }
}
