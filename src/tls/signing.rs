//! Makes certificates and signing requests. Each function returns PEM text.
//!
//! Go finds a certificate's issuer by comparing the raw bytes of names. Parsing a name and encoding
//! it again could change those bytes. It could also lose or reorder repeated `O=` values, which
//! Kubernetes reads as the user's groups. So names are copied as raw DER here, and are never parsed
//! and encoded again.

use std::{net::IpAddr, str::FromStr, time::Duration};

use aws_lc_rs::{digest, rand};
use der::{
    Any, DateTime, Decode, Encode, Sequence, Tag, TagNumber,
    asn1::{BitString, Ia5String, OctetString},
    oid::{AssociatedOid, db::rfc5280::ID_KP_CLIENT_AUTH},
};
use x509_cert::{
    ext::{
        Extension,
        pkix::{
            AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, KeyUsages,
            SubjectAltName, SubjectKeyIdentifier, name::GeneralName,
        },
    },
    name::Name,
    spki::SubjectPublicKeyInfoRef,
    time::Time,
};

use super::{Certificate, PrivateKey, pem};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("the certificate is not in a form that can be copied: {0}")]
    Encoding(#[from] der::Error),
    #[error("the key cannot sign")]
    Key,
}

/// A CA's certificate, with its key.
pub(crate) struct Issuer<'a> {
    pub(crate) certificate: &'a Certificate,
    pub(crate) key: &'a PrivateKey,
}

/// When a certificate starts and expires, in seconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Dates {
    pub(crate) start: i64,
    pub(crate) end: i64,
}

/// The outer form of both a certificate and a signing request.
#[derive(Sequence)]
struct Signed {
    content: Any,
    algorithm: Any,
    signature: BitString,
}

/// RFC 5280's `TBSCertificate`, the part that is signed.
#[derive(Sequence)]
struct Content {
    #[asn1(context_specific = "0", optional = "true")]
    version: Option<u8>,
    serial_number: Any,
    algorithm: Any,
    issuer: Any,
    validity: Validity,
    subject: Any,
    public_key: Any,
    #[asn1(context_specific = "1", tag_mode = "IMPLICIT", optional = "true")]
    issuer_unique_id: Option<BitString>,
    #[asn1(context_specific = "2", tag_mode = "IMPLICIT", optional = "true")]
    subject_unique_id: Option<BitString>,
    #[asn1(context_specific = "3", optional = "true")]
    extensions: Option<Vec<Extension>>,
}

#[derive(Sequence)]
struct Validity {
    not_before: Time,
    not_after: Time,
}

/// RFC 2986's `CertificationRequestInfo`.
#[derive(Sequence)]
struct Request {
    version: u8,
    subject: Any,
    public_key: Any,
    attributes: Any,
}

/// X.509 counts its versions from 0.
const VERSION_3: Option<u8> = Some(2);

/// Returns `old` with a new serial number and new dates. If `key` is `None`, the new certificate
/// keeps the old public key. `more_names` are DNS names and IP addresses to add.
pub(crate) fn reissue(
    old: &Certificate,
    key: Option<&PrivateKey>,
    dates: Dates,
    more_names: &[String],
    issuer: &Issuer<'_>,
) -> Result<String, Error> {
    let mut content = Content::of(old)?;
    if let Some(key) = key {
        content.public_key = Any::from_der(&key.public_key)?;
    }
    if !more_names.is_empty() {
        let mut names = content.extension::<SubjectAltName>()?.unwrap_or_default();
        for name in more_names {
            names.0.push(match name.parse::<IpAddr>() {
                Ok(address) => address.into(),
                Err(_) => GeneralName::DnsName(Ia5String::new(name)?),
            });
        }
        content.set_extension(&names, false)?;
    }
    content.issue(dates, issuer)
}

/// Returns a client certificate for a node's kubelet, like one that the controller-manager signs.
pub(crate) fn issue_for_node(
    node: &str,
    key: &PrivateKey,
    dates: Dates,
    issuer: &Issuer<'_>,
) -> Result<String, Error> {
    let mut content = Content {
        subject: node_subject(node)?,
        public_key: Any::from_der(&key.public_key)?,
        issuer_unique_id: None,
        subject_unique_id: None,
        extensions: None,
        ..Content::of(issuer.certificate)?
    };
    content.set_extension(&KeyUsage(KeyUsages::DigitalSignature.into()), true)?;
    content.set_extension(&ExtendedKeyUsage(vec![ID_KP_CLIENT_AUTH]), false)?;
    content.set_extension(&BasicConstraints { ca: false, path_len_constraint: None }, true)?;
    content.issue(dates, issuer)
}

/// Returns a request for the certificate that [`issue_for_node`] makes.
pub(crate) fn request_for_node(node: &str, key: &PrivateKey) -> Result<String, Error> {
    let no_attributes = Tag::ContextSpecific { constructed: true, number: TagNumber(0) };
    let request = Request {
        version: 0,
        subject: node_subject(node)?,
        public_key: Any::from_der(&key.public_key)?,
        attributes: Any::new(no_attributes, [])?,
    };
    sign("CERTIFICATE REQUEST", &request, key)
}

/// Returns a self-signed CA's certificate with another expiry. The CA keeps its serial number and
/// its key identifier. Certificates that it has signed may record both, and OpenSSL refuses the CA
/// if either has changed.
pub(crate) fn extend(ca: &Issuer<'_>, expires: i64) -> Result<String, Error> {
    let mut content = Content::of(ca.certificate)?;
    content.validity.not_after = time(expires)?;
    if content.version != VERSION_3 {
        // A version 1 certificate can act as a CA without BasicConstraints. The new certificate has
        // version 3, so it needs that extension.
        content.set_extension(&BasicConstraints { ca: true, path_len_constraint: None }, true)?;
    }
    content.set_extension(&content.key_identifier()?, false)?;
    content.sign(ca.key)
}

impl Content {
    fn of(certificate: &Certificate) -> der::Result<Self> {
        Signed::from_der(certificate.der())?.content.decode_as()
    }

    fn extension<'a, T: AssociatedOid + Decode<'a, Error = der::Error>>(
        &'a self,
    ) -> der::Result<Option<T>> {
        let found = self.extensions.iter().flatten().find(|extension| extension.extn_id == T::OID);
        found.map(|extension| T::from_der(extension.extn_value.as_bytes())).transpose()
    }

    /// An extension that exists already keeps its position and its critical flag.
    fn set_extension<T: AssociatedOid + Encode>(
        &mut self,
        value: &T,
        critical: bool,
    ) -> der::Result<()> {
        let extn_value = OctetString::new(value.to_der()?)?;
        let extensions = self.extensions.get_or_insert_default();
        match extensions.iter_mut().find(|extension| extension.extn_id == T::OID) {
            Some(extension) => extension.extn_value = extn_value,
            None => extensions.push(Extension { extn_id: T::OID, critical, extn_value }),
        }
        Ok(())
    }

    /// Programs compute key identifiers in different ways, so an existing one is preferred.
    fn key_identifier(&self) -> der::Result<SubjectKeyIdentifier> {
        self.extension()?.map_or_else(|| self.computed_key_identifier(), Ok)
    }

    /// This is the first method of RFC 5280, section 4.2.1.2.
    fn computed_key_identifier(&self) -> der::Result<SubjectKeyIdentifier> {
        let key: SubjectPublicKeyInfoRef<'_> = self.public_key.decode_as()?;
        let bits = key.subject_public_key.raw_bytes();
        let hash = digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, bits);
        Ok(SubjectKeyIdentifier(OctetString::new(hash.as_ref())?))
    }

    /// Fills in everything that is not copied from a predecessor, and signs the result.
    fn issue(mut self, dates: Dates, issuer: &Issuer<'_>) -> Result<String, Error> {
        let ca = Self::of(issuer.certificate)?;
        let mut random = [0; 16];
        rand::fill(&mut random).or(Err(Error::Key))?;
        self.serial_number = Any::encode_from(&u128::from_be_bytes(random))?;
        self.validity = Validity { not_before: time(dates.start)?, not_after: time(dates.end)? };
        self.set_extension(&self.computed_key_identifier()?, false)?;
        let key_identifier = Some(ca.key_identifier()?.0);
        self.set_extension(
            &AuthorityKeyIdentifier { key_identifier, ..Default::default() },
            false,
        )?;
        self.issuer = ca.subject;
        self.sign(issuer.key)
    }

    fn sign(mut self, key: &PrivateKey) -> Result<String, Error> {
        self.version = VERSION_3;
        self.algorithm = algorithm_of(key)?;
        sign("CERTIFICATE", &self, key)
    }
}

fn algorithm_of(key: &PrivateKey) -> Result<Any, Error> {
    let (_, name) = key.signer().ok_or(Error::Key)?;
    Ok(Any::new(Tag::Sequence, name.as_ref())?)
}

fn sign(label: &str, content: &impl Encode, key: &PrivateKey) -> Result<String, Error> {
    let content = content.to_der()?;
    let (signer, _) = key.signer().ok_or(Error::Key)?;
    let signed = Signed {
        signature: BitString::from_bytes(&signer.sign(&content).or(Err(Error::Key))?)?,
        content: Any::from_der(&content)?,
        algorithm: algorithm_of(key)?,
    };
    Ok(pem::encode(label, &signed.to_der()?)?)
}

/// `node` must be a DNS name, so that it needs no escaping.
fn node_subject(node: &str) -> der::Result<Any> {
    Any::from_der(&Name::from_str(&format!("CN=system:node:{node},O=system:nodes"))?.to_der()?)
}

fn time(seconds: i64) -> der::Result<Time> {
    let since_1970 = Duration::from_secs(seconds.try_into().unwrap_or(0));
    Ok(DateTime::from_unix_duration(since_1970)?.into())
}
