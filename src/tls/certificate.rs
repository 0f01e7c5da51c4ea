//! The facts in one X.509 certificate.

use std::net::IpAddr;

use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY, UnparsedPublicKey};
use rustls::pki_types::{CertificateDer, ServerName};
use x509_parser::{
    certificate::X509Certificate, extensions::GeneralName, oid_registry as oid, prelude::FromDer,
    public_key::PublicKey, x509::X509Version,
};

use super::provider::PROVIDER;
use crate::base::text;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Certificate {
    pub(crate) subject: String,
    pub(crate) issuer: String,
    pub(crate) common_name: Option<String>,
    pub(crate) not_before: i64,
    pub(crate) not_after: i64,
    pub(crate) for_clients: bool,
    pub(crate) has_key_identifier: bool,
    /// `None` if we cannot generate a key of the same type.
    pub(crate) key_type: Option<KeyType>,
    pub(super) der: CertificateDer<'static>,
    pub(super) raw_subject: Vec<u8>,
    pub(super) raw_issuer: Vec<u8>,
    pub(super) public_key: Vec<u8>,
    pub(super) for_servers: bool,
    /// Go treats an X.509 v1 certificate as a CA, because that version has no basic constraints.
    pub(super) is_ca: bool,
    pub(super) signs_certificates: bool,
    pub(super) max_intermediates: Option<u32>,
    /// rustls has no algorithm for this key, although Go may have one.
    pub(super) unusual_key: bool,
    /// An extension that decides trust did not parse, so the fields above may be wrong.
    pub(super) misread: bool,
    /// Whether the certificate is signed with SHA-1 or MD5.
    pub(crate) weakly_signed: bool,
    is_version_3: bool,
    dns_names: Vec<String>,
    addresses: Vec<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyType {
    Rsa2048,
    Rsa3072,
    Rsa4096,
    Rsa8192,
    P256,
    P384,
    P521,
    Ed25519,
}

impl Certificate {
    pub(crate) fn parse(der: &[u8]) -> Option<Self> {
        let ([], cert) = X509Certificate::from_der(der).ok()? else {
            return None;
        };
        let constraints = cert.basic_constraints().ok()?.map(|found| found.value);
        let key_usage = cert.key_usage().ok()?.map(|found| found.value);
        let usage = cert.extended_key_usage().ok()?.map(|found| found.value);
        let names = cert.subject_alternative_name().ok()?;
        let mut dns_names = Vec::new();
        let mut addresses = Vec::new();
        for name in names.iter().flat_map(|found| &found.value.general_names) {
            match *name {
                GeneralName::DNSName(name) => dns_names.push(name.to_owned()),
                GeneralName::IPAddress(bytes) => addresses.extend(address(bytes)),
                _ => {}
            }
        }
        let common_name = cert.subject().iter_common_name().next();
        Some(Self {
            subject: text::sanitize(&cert.subject().to_string()),
            issuer: text::sanitize(&cert.issuer().to_string()),
            common_name: common_name.and_then(|name| name.as_str().ok().map(text::sanitize)),
            not_before: cert.validity().not_before.timestamp(),
            not_after: cert.validity().not_after.timestamp(),
            for_clients: usage.is_none_or(|usage| usage.any || usage.client_auth),
            has_key_identifier: (cert.extensions().iter())
                .any(|extension| extension.oid == oid::OID_X509_EXT_SUBJECT_KEY_IDENTIFIER),
            key_type: key_type(&cert),
            der: der.to_vec().into(),
            raw_subject: cert.subject().as_raw().to_vec(),
            raw_issuer: cert.issuer().as_raw().to_vec(),
            public_key: cert.public_key().raw.to_vec(),
            for_servers: usage.is_none_or(|usage| usage.any || usage.server_auth),
            is_ca: constraints.map_or(cert.version() != X509Version::V3, |found| found.ca),
            signs_certificates: key_usage
                .is_none_or(|usage| usage.flags == 0 || usage.key_cert_sign()),
            max_intermediates: constraints.and_then(|found| found.path_len_constraint),
            unusual_key: !usual_key(&cert),
            misread: misread(&cert),
            weakly_signed: weakly_signed(&cert),
            is_version_3: cert.version() == X509Version::V3,
            dns_names,
            addresses,
        })
    }

    /// Go treats a certificate as expired from the instant after `notAfter`. `now` is rounded down
    /// to a second, so an equal value counts as expired.
    pub(crate) fn has_expired(&self, now: i64) -> bool {
        now >= self.not_after
    }

    /// Describes the problem if `now` is outside the certificate's validity period.
    pub(crate) fn outside_dates(&self, now: i64) -> Option<String> {
        if self.has_expired(now) {
            Some(format!("expired at {}", text::timestamp(self.not_after)))
        } else if now < self.not_before {
            let start = text::timestamp(self.not_before);
            Some(format!("is not yet valid: it starts at {start}"))
        } else {
            None
        }
    }

    /// Returns false only if we can check this kind of signature, and `issuer`'s key did not make
    /// it.
    pub(crate) fn may_be_signed_by(&self, issuer: &Self) -> bool {
        issuer.unusual_key || self.weakly_signed || self.signature_is_from(issuer)
    }

    fn signature_is_from(&self, issuer: &Self) -> bool {
        let (Ok((_, cert)), Ok((_, ca))) =
            (X509Certificate::from_der(&self.der), X509Certificate::from_der(&issuer.der))
        else {
            return false;
        };
        let key = &ca.public_key().subject_public_key.data;
        let signed = cert.tbs_certificate.as_ref();
        let signature = &cert.signature_value.data;
        let mut algorithms = PROVIDER.signature_verification_algorithms.all.iter();
        // Old CAs signed with SHA-1, which rustls does not offer.
        let with_sha1 = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY, key);
        algorithms.any(|algorithm| algorithm.verify_signature(key, signed, signature).is_ok())
            || self.weakly_signed && with_sha1.verify(signed, signature).is_ok()
    }

    /// Whether this certificate names `issuer` as its issuer, and has its signature. A signature
    /// that we cannot check does not count, because renewing a certificate grants access.
    pub(crate) fn is_signed_by(&self, issuer: &Self) -> bool {
        self.raw_issuer == issuer.raw_subject && self.signature_is_from(issuer)
    }

    pub(crate) fn is_self_signed(&self) -> bool {
        self.is_signed_by(self)
    }

    /// A version 1 certificate cannot say what it is, so it counts as a CA only if it is a root.
    pub(crate) fn is_ca(&self) -> bool {
        self.is_ca && (self.is_version_3 || self.raw_subject == self.raw_issuer)
    }

    /// Two CA certificates with the same subject and key verify the same certificates.
    pub(crate) fn is_same_ca(&self, other: &Self) -> bool {
        self.raw_subject == other.raw_subject && self.public_key == other.public_key
    }

    pub(crate) fn der(&self) -> &[u8] {
        &self.der
    }

    pub(crate) fn has_name(&self, wanted: &str) -> bool {
        match wanted.parse::<IpAddr>() {
            Ok(address) => self.addresses.contains(&address),
            Err(_) => self.dns_names.iter().any(|name| name.eq_ignore_ascii_case(wanted)),
        }
    }

    /// Returns the whole days until expiry. The number is negative once the certificate has
    /// expired.
    pub(crate) fn days_left(&self, now: i64) -> i64 {
        self.not_after.saturating_sub(now).div_euclid(86_400)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        let dns = self.dns_names.iter().map(|name| text::sanitize(name));
        dns.chain(self.addresses.iter().map(IpAddr::to_string))
    }

    /// Matches a server name by Go's rule, which is more lenient than that of rustls: any first
    /// label may be a wildcard.
    pub(super) fn go_accepts_name(&self, asked: &ServerName<'_>) -> bool {
        if let ServerName::IpAddress(asked) = asked {
            let asked = IpAddr::from(*asked).to_canonical();
            return self.addresses.iter().any(|ip| ip.to_canonical() == asked);
        }
        let asked = asked.to_str();
        let asked = asked.trim_end_matches('.');
        let parent = asked.split_once('.').map_or("", |(_, parent)| parent);
        self.dns_names.iter().any(|name| {
            let name = name.trim_end_matches('.');
            match name.strip_prefix('*') {
                Some(rest) => rest.trim_start_matches('.').eq_ignore_ascii_case(parent),
                None => name.eq_ignore_ascii_case(asked),
            }
        })
    }
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

fn key_type(cert: &X509Certificate<'_>) -> Option<KeyType> {
    if !usual_key(cert) {
        return None;
    }
    match cert.public_key().parsed() {
        Ok(PublicKey::RSA(key)) => match key.key_size() {
            2048 => Some(KeyType::Rsa2048),
            3072 => Some(KeyType::Rsa3072),
            4096 => Some(KeyType::Rsa4096),
            8192 => Some(KeyType::Rsa8192),
            _ => None,
        },
        Ok(PublicKey::EC(point)) => match point.data().len() {
            65 => Some(KeyType::P256),
            97 => Some(KeyType::P384),
            _ => Some(KeyType::P521),
        },
        _ => Some(KeyType::Ed25519),
    }
}

fn usual_key(cert: &X509Certificate<'_>) -> bool {
    match cert.public_key().parsed() {
        Ok(PublicKey::RSA(key)) => {
            let mut modulus = key.modulus.iter().skip_while(|&&byte| byte == 0);
            let top_bits = modulus.next().map_or(0, |byte| 8 - byte.leading_zeros());
            (2048..=8192).contains(&(top_bits as usize + 8 * modulus.count()))
        }
        // The lengths of uncompressed points on P-256, P-384 and P-521.
        Ok(PublicKey::EC(point)) => matches!(point.data().len(), 65 | 97 | 133),
        _ => cert.public_key().algorithm.algorithm == oid::OID_SIG_ED25519,
    }
}

fn misread(cert: &X509Certificate<'_>) -> bool {
    let deciding = [
        oid::OID_X509_EXT_BASIC_CONSTRAINTS,
        oid::OID_X509_EXT_EXTENDED_KEY_USAGE,
        oid::OID_X509_EXT_KEY_USAGE,
        oid::OID_X509_EXT_SUBJECT_ALT_NAME,
    ];
    cert.extensions().iter().filter(|extension| deciding.contains(&extension.oid)).any(
        |extension| {
            // Go reads an empty list of extended key usages as no restriction, whereas x509-parser
            // reads it as allowing nothing.
            extension.parsed_extension().error().is_some()
                || extension.value == [0x30, 0]
                    && extension.oid == oid::OID_X509_EXT_EXTENDED_KEY_USAGE
        },
    )
}

fn weakly_signed(cert: &X509Certificate<'_>) -> bool {
    const ECDSA_WITH_SHA1: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 0x04, 0x01];
    let algorithm = &cert.signature_algorithm.algorithm;
    [oid::OID_PKCS1_SHA1WITHRSA, oid::OID_PKCS1_MD5WITHRSAENC].contains(algorithm)
        || algorithm.as_bytes() == ECDSA_WITH_SHA1
}

#[cfg(test)]
mod tests {
    use crate::{support::pki::Pair, tls::Bundle};

    #[test]
    fn it_has_expired_within_the_second_that_not_after_names() {
        let bundle = Bundle::parse(Pair::new_ca("a").cert.as_bytes()).unwrap();
        let certificate = bundle.last_to_expire().unwrap();
        assert_eq!(certificate.outside_dates(certificate.not_before), None);
        assert_eq!(certificate.outside_dates(certificate.not_after - 1), None);
        assert!(certificate.outside_dates(certificate.not_after).unwrap().starts_with("expired"));
    }
}
