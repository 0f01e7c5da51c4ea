//! Certificates for the tests of the node's rules.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use super::clients::Probed;
use crate::{
    apiserver::{Evidence, Expiring, Expiry, Outcome},
    base::finding::{self, ProbeResult},
    tls::Certificate,
};

pub(super) const NOW: i64 = 1_000_000;
pub(super) const LATE: i64 = 9 * NOW;
pub(super) const PAST: i64 = NOW - 1;

/// A CA, and what it signs. Each certificate starts at 0.
pub(super) struct Ca(CertificateParams, KeyPair);

pub(super) fn template(name: &str, end: i64) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = time::OffsetDateTime::UNIX_EPOCH;
    params.not_after = time::OffsetDateTime::from_unix_timestamp(end).unwrap();
    params
}

impl Ca {
    pub(super) fn new(end: i64) -> Self {
        let mut params = template("kubernetes", end);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(params, KeyPair::generate().unwrap())
    }

    pub(super) fn own(&self) -> Certificate {
        Certificate::parse(self.0.self_signed(&self.1).unwrap().der()).unwrap()
    }

    pub(super) fn sign(&self, end: i64) -> Arc<Certificate> {
        self.sign_as(template("client", end), &KeyPair::generate().unwrap())
    }

    pub(super) fn sign_as(&self, params: CertificateParams, key: &KeyPair) -> Arc<Certificate> {
        let issuer = Issuer::from_params(&self.0, &self.1);
        let signed = params.signed_by(key, &issuer);
        Certificate::parse(signed.unwrap().der()).unwrap().into()
    }

    /// A probe of a kubeconfig that trusts this CA, and has a certificate of it.
    pub(super) fn probe(&self, result: ProbeResult, end: i64) -> Probed {
        let finding = result.at(finding::Step::Identity, "");
        let evidence = Evidence {
            time: NOW,
            client: Some(self.sign(end)),
            authority: Some(self.own().into()),
            file_faults: (end < NOW).then(|| finding.clone()).into_iter().collect(),
            ..Evidence::default()
        };
        let expiry = Expiry { at: end, left: end - NOW, what: Expiring::ClientCertificate };
        Probed { outcome: Outcome { evidence, ..finding.into() }, expiry: Some(expiry) }
    }
}
