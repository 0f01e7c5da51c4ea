//! Certificates for the tests of the node's rules. Their dates count from 1970.

use std::sync::{Arc, LazyLock};

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use crate::tls::Certificate;

pub(crate) struct Ca {
    params: CertificateParams,
    key: KeyPair,
}

fn template(name: &str, start: i64, end: i64) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = time::OffsetDateTime::from_unix_timestamp(start).unwrap();
    params.not_after = time::OffsetDateTime::from_unix_timestamp(end).unwrap();
    params
}

impl Ca {
    pub(crate) fn new(name: &str) -> Self {
        let mut params = template(name, 0, 1);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self { params, key: KeyPair::generate().unwrap() }
    }

    pub(crate) fn shared() -> &'static Self {
        static CA: LazyLock<Ca> = LazyLock::new(|| Ca::new("kubernetes"));
        &CA
    }

    /// A copy of its own certificate that expires at `end`.
    pub(crate) fn copy_until(&self, end: i64) -> Arc<Certificate> {
        let mut params = self.params.clone();
        params.not_after = time::OffsetDateTime::from_unix_timestamp(end).unwrap();
        Certificate::parse(params.self_signed(&self.key).unwrap().der()).unwrap().into()
    }

    pub(crate) fn sign_between(&self, start: i64, end: i64) -> Arc<Certificate> {
        let issuer = Issuer::from_params(&self.params, &self.key);
        let signed =
            template("client", start, end).signed_by(&KeyPair::generate().unwrap(), &issuer);
        Certificate::parse(signed.unwrap().der()).unwrap().into()
    }
}
