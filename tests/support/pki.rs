//! Certificates for chosen dates. No key is checked in.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair,
};
use rustls::{
    ConfigBuilder, ServerConfig, SupportedProtocolVersion, WantsVerifier,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use time::{Duration, OffsetDateTime};

pub const DAY: i64 = 86_400;
pub const SCHEDULER: &str = "system:kube-scheduler";

/// A certificate or a chain, and its key, in PEM.
#[derive(Clone)]
pub struct Pair {
    pub cert: String,
    pub key: String,
}

pub struct Template(pub CertificateParams);

impl Template {
    fn named(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, name);
        Self(params).dates(-DAY, 365 * DAY + 3600)
    }

    pub fn ca(name: &str) -> Self {
        Self::named(name).with(|it| it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained))
    }

    pub fn client(name: &str) -> Self {
        Self::named(name)
            .with(|it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth])
    }

    pub fn server(names: &[&str]) -> Self {
        let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
        Self::named("kube-apiserver").with(|it| {
            it.subject_alt_names = CertificateParams::new(names).unwrap().subject_alt_names;
            it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        })
    }

    pub fn local_server() -> Self {
        Self::server(&["localhost", "127.0.0.1", "::1"])
    }

    /// In seconds from now.
    pub fn dates(self, start: i64, end: i64) -> Self {
        let at = |seconds| OffsetDateTime::now_utc() + Duration::seconds(seconds);
        self.with(|it| (it.not_before, it.not_after) = (at(start), at(end)))
    }

    pub fn expired(self) -> Self {
        self.dates(-30 * DAY, -3 * DAY)
    }

    pub fn future(self) -> Self {
        self.dates(3 * DAY, 30 * DAY)
    }

    pub fn with(mut self, change: impl FnOnce(&mut CertificateParams)) -> Self {
        change(&mut self.0);
        self
    }

    pub fn self_signed(self) -> Pair {
        self.self_signed_with(&KeyPair::generate().unwrap().serialize_pem())
    }

    pub fn self_signed_with(self, key: &str) -> Pair {
        let cert = self.0.self_signed(&KeyPair::from_pem(key).unwrap()).unwrap();
        Pair { cert: cert.pem(), key: key.into() }
    }

    pub fn signed_by(self, ca: &Pair) -> Pair {
        self.signed_for(&KeyPair::generate().unwrap(), ca)
    }

    pub fn signed_for(self, key: &KeyPair, ca: &Pair) -> Pair {
        let issuer = Issuer::from_ca_cert_pem(&ca.cert, KeyPair::from_pem(&ca.key).unwrap());
        Pair {
            cert: self.0.signed_by(key, &issuer.unwrap()).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }
}

impl Pair {
    pub fn new_ca(name: &str) -> Self {
        Template::ca(name).self_signed()
    }

    pub fn followed_by(mut self, issuer: &Pair) -> Self {
        self.cert += &issuer.cert;
        self
    }

    pub fn chain(&self) -> Vec<CertificateDer<'static>> {
        CertificateDer::pem_slice_iter(self.cert.as_bytes()).map(Result::unwrap).collect()
    }

    /// The key is not compared with the certificate, so a test can play an impostor.
    pub fn certified(&self) -> Arc<CertifiedKey> {
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap();
        Arc::new(CertifiedKey::new(
            self.chain(),
            aws_lc_rs::sign::any_supported_type(&key).unwrap(),
        ))
    }
}

pub fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

pub fn tls_server(
    version: &'static SupportedProtocolVersion,
) -> ConfigBuilder<ServerConfig, WantsVerifier> {
    ServerConfig::builder_with_provider(provider()).with_protocol_versions(&[version]).unwrap()
}
