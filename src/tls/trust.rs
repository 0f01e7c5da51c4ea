//! Decides whether a Go client would trust a server's certificate.
//!
//! rustls verifies the name and every signature in the chain. This file adds the checks that Go
//! makes on a root CA, and Go's acceptance of a pinned certificate. It also sorts each refusal: if
//! Go would refuse the certificate too, the result is broken, and if only rustls refuses it, the
//! result is `unsupported`.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use rustls::{
    CertificateError, Error, RootCertStore,
    client::{verify_server_cert_signed_by_trust_anchor, verify_server_name},
    pki_types::{ServerName, UnixTime},
    server::ParsedCertificate,
};

use super::{Certificate, pem, provider::PROVIDER};
use crate::base::{
    finding::{Class, Finding, ProbeResult, Step},
    text,
};

/// A set of trusted certificates. Two bundles are equal regardless of order, duplicates, or the
/// text around the PEM blocks.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Bundle(Vec<Arc<Certificate>>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Trust {
    Bundle(Bundle),
    /// The kubeconfig names no CA, so the system's roots apply. The container may have none.
    System(Bundle),
    /// The kubeconfig sets `insecure-skip-tls-verify`.
    Anyone,
}

impl Bundle {
    /// Parses the certificates in a PEM text. If there are none, the error says why.
    pub(crate) fn parse(text: &[u8]) -> Result<Self, String> {
        let blocks =
            pem::blocks(text).filter(|block| block.label == b"CERTIFICATE" && !block.has_headers);
        let bundle = Self::of(blocks.map(|block| block.der));
        if bundle.0.is_empty() {
            return Err(format!("no PEM certificate{}", pem::hint(text)));
        }
        Ok(bundle)
    }

    /// Builds a bundle from DER certificates. Like Go, it skips any that do not parse.
    pub(crate) fn of(certificates: impl IntoIterator<Item = Vec<u8>>) -> Self {
        let distinct: BTreeSet<_> = certificates.into_iter().collect();
        Self(distinct.iter().filter_map(|der| Certificate::parse(der).map(Arc::new)).collect())
    }

    pub(crate) fn last_to_expire(&self) -> Option<&Arc<Certificate>> {
        self.0.iter().max_by_key(|root| root.not_after)
    }
}

fn refuse(result: ProbeResult, detail: String) -> Finding {
    result.at(Step::ServerCertificate, detail)
}

fn missing_ca(detail: String) -> Finding {
    Finding { ca_is_missing: true, ..refuse(ProbeResult::ServerUntrusted, detail) }
}

fn unsupported(error: &Error) -> Finding {
    use CertificateError as E;
    let reason = match error {
        Error::InvalidCertificate(E::InvalidPurpose | E::InvalidPurposeContext { .. }) => {
            "its extended key usage"
        }
        Error::InvalidCertificate(E::NotValidForName | E::NotValidForNameContext { .. }) => {
            "the form of its name"
        }
        Error::InvalidCertificate(
            E::BadSignature
            | E::UnsupportedSignatureAlgorithmContext { .. }
            | E::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => "a key or a signature algorithm in its chain",
        _ => "a version, an extension or a constraint in its chain",
    };
    let detail = format!("Go may accept the server's certificate, but rustls refuses {reason}");
    refuse(ProbeResult::Unsupported, detail)
}

/// The finding for a root CA that has the same name as the server's issuer, but another key.
fn same_name_other_key(leaf: &Certificate, root: &Certificate) -> Finding {
    let detail = format!(
        "the server's certificate is issued by \"{}\"; the CA bundle holds a \"{}\", \
         but with another key than the one that signed",
        leaf.issuer, root.subject
    );
    missing_ca(detail)
}

impl Trust {
    /// Verifies `leaf`, with the checks in Go's order, and returns the root CA that it chains to.
    /// Returns `None` if verification is turned off.
    pub(super) fn verify(
        &self,
        leaf: &Certificate,
        intermediates: &[Certificate],
        name: &ServerName<'_>,
        now: i64,
    ) -> Result<Option<Arc<Certificate>>, Finding> {
        let (Self::Bundle(Bundle(roots)) | Self::System(Bundle(roots))) = self else {
            return Ok(None);
        };
        let sent = || intermediates.iter().chain([leaf]);
        let involved = |root: &&Arc<Certificate>| {
            sent().any(|certificate| certificate.raw_issuer == root.raw_subject)
        };
        self.verify_against(roots, leaf, intermediates, name, now).map(Some).map_err(|refusal| {
            let roots = roots.iter().filter(involved).map(|root| &**root);
            match sent().chain(roots).find(|certificate| certificate.misread) {
                Some(misread) if refusal.result.class() == Class::Broken => {
                    let detail =
                        format!("\"{}\" has an extension that only Go may read", misread.subject);
                    refuse(ProbeResult::Unsupported, detail)
                }
                _ => refusal,
            }
        })
    }

    fn verify_against(
        &self,
        roots: &[Arc<Certificate>],
        leaf: &Certificate,
        intermediates: &[Certificate],
        name: &ServerName<'_>,
        now: i64,
    ) -> Result<Arc<Certificate>, Finding> {
        if let Some(why) = leaf.outside_dates(now) {
            let detail = format!("the server's certificate {why}");
            return Err(refuse(ProbeResult::ServerCertificateExpired, detail));
        }
        if roots.is_empty() && matches!(self, Self::System(_)) {
            let detail = "the kubeconfig names no CA, and this container has no system roots";
            let cure = "name the CA in the kubeconfig, or mount the roots and set SSL_CERT_FILE";
            return Err(refuse(ProbeResult::Unsupported, detail.into()).with_cure(cure));
        }
        let parsed = verify_name(leaf, name)?;
        if !leaf.for_servers {
            let detail = "the server's certificate is not meant for servers (extended key usage)";
            return Err(refuse(ProbeResult::ServerUntrusted, detail.into())
                .with_cure("reissue the apiserver's certificate with the serverAuth usage"));
        }
        if let Some(pinned) = roots.iter().find(|root| root.der == leaf.der) {
            return Ok(pinned.clone());
        }

        let chain = Chain::new(leaf, parsed, intermediates, now);
        let mut refusals = Vec::new();
        // If the certificate chains to several roots, report the one that expires last, because the
        // server stays trusted until then.
        let mut by_expiry: Vec<_> = roots.iter().collect();
        by_expiry.sort_by_key(|root| std::cmp::Reverse(root.not_after));
        for root in by_expiry {
            match chain.verify(root) {
                Some(Ok(())) => return Ok(root.clone()),
                Some(Err(refusal)) => refusals.push(refusal),
                None => {}
            }
        }
        // If Go might accept one root, report that doubt, however many other roots it would refuse.
        let mildest = refusals
            .into_iter()
            .min_by_key(|refusal| refusal.result == ProbeResult::ServerUntrusted);
        Err(mildest.unwrap_or_else(|| self.no_root_for(leaf, roots)))
    }

    fn no_root_for(&self, leaf: &Certificate, roots: &[Arc<Certificate>]) -> Finding {
        let issuer = &leaf.issuer;
        // Go compares names as bytes, and OpenSSL and Go encode the same name differently.
        let holds = match (roots.iter().find(|root| root.subject == *issuer), self) {
            (Some(root), _) if !leaf.may_be_signed_by(root) => {
                return same_name_other_key(leaf, root);
            }
            (Some(_), _) => {
                "the CA of that name encodes it in another way, so Go sees no match".into()
            }
            (None, Self::System(_)) => "no CA is named and the system's roots lack it".into(),
            (None, _) => {
                let subjects = roots.iter().map(|root| format!("\"{}\"", root.subject));
                format!("the CA bundle holds {}", text::list(subjects, 5))
            }
        };
        let detail = format!("the server's certificate is issued by \"{issuer}\", but {holds}");
        missing_ca(detail)
    }
}

fn verify_name<'a>(
    leaf: &'a Certificate,
    name: &ServerName<'_>,
) -> Result<ParsedCertificate<'a>, Finding> {
    ParsedCertificate::try_from(&leaf.der)
        .and_then(|parsed| verify_server_name(&parsed, name).map(|()| parsed))
        .map_err(|error| {
            if leaf.go_accepts_name(name) {
                return unsupported(&error);
            }
            let names = text::list(leaf.names(), 12);
            let asked = name.to_str();
            if leaf.names().next().is_none() {
                let detail = "the server's certificate has no subject alternative name, and Go \
                              ignores its common name";
                return refuse(ProbeResult::ServerNameMismatch, detail.into())
                    .with_cure(format!("reissue the apiserver's certificate with {asked} as one"));
            }
            let detail = format!("the server's certificate is valid for {names}, not for {asked}");
            refuse(ProbeResult::ServerNameMismatch, detail)
        })
}

struct Chain<'a> {
    leaf: &'a Certificate,
    parsed: ParsedCertificate<'a>,
    /// The intermediate CAs that Go would build a path through.
    intermediates: Vec<&'a Certificate>,
    /// The names of the issuers above the leaf, each with the smallest number of intermediate CAs
    /// between the leaf and that issuer.
    issuers: Vec<(&'a [u8], u32)>,
    now: i64,
}

impl<'a> Chain<'a> {
    fn new(
        leaf: &'a Certificate,
        parsed: ParsedCertificate<'a>,
        sent: &'a [Certificate],
        now: i64,
    ) -> Self {
        let mut unused: Vec<_> = sent
            .iter()
            .filter(|ca| ca.is_ca && ca.signs_certificates && ca.for_servers && !ca.weakly_signed)
            .collect();
        let mut issuers = vec![(leaf.raw_issuer.as_slice(), 0)];
        let mut intermediates = Vec::new();
        let mut next = 0;
        while let Some(&(name, depth)) = issuers.get(next) {
            for ca in unused.extract_if(.., |ca| ca.raw_subject == name) {
                issuers.push((&ca.raw_issuer, depth + 1));
                intermediates.push(ca);
            }
            next += 1;
        }
        Self { leaf, parsed, intermediates, issuers, now }
    }

    /// Verifies the chain against one root. Returns `None` if no issuer in the chain has its name.
    fn verify(&self, root: &Certificate) -> Option<Result<(), Finding>> {
        let &(_, depth) = self.issuers.iter().find(|(name, _)| *name == root.raw_subject)?;
        Some(self.verify_signatures(root).and_then(|()| self.verify_root(root, depth)))
    }

    fn verify_signatures(&self, root: &Certificate) -> Result<(), Finding> {
        if self.leaf.weakly_signed {
            let detail = "the server's certificate is signed with SHA-1 or MD5, which Go refuses";
            return Err(refuse(ProbeResult::ServerUntrusted, detail.into())
                .with_cure("reissue the apiserver's certificate with SHA-256"));
        }
        let mut store = RootCertStore::empty();
        store.add(root.der.clone()).map_err(|e| unsupported(&e))?;
        let sent: Vec<_> = self.intermediates.iter().map(|ca| ca.der.clone()).collect();
        let now = UnixTime::since_unix_epoch(Duration::from_secs(self.now.unsigned_abs()));
        let algorithms = PROVIDER.signature_verification_algorithms.all;
        let Err(error) =
            verify_server_cert_signed_by_trust_anchor(&self.parsed, &store, &sent, now, algorithms)
        else {
            return Ok(());
        };
        // rustls reports a key that it has no algorithm for as a bad signature.
        let unusual = root.unusual_key || self.intermediates.iter().any(|ca| ca.unusual_key);
        use CertificateError as E;
        Err(match &error {
            Error::InvalidCertificate(
                E::BadSignature
                | E::UnknownIssuer
                | E::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
            ) if !unusual && !self.digest_may_be_the_cause(&error) => {
                same_name_other_key(self.leaf, root)
            }
            Error::InvalidCertificate(E::ExpiredContext { .. } | E::NotValidYetContext { .. }) => {
                let detail =
                    "an intermediate certificate that the server sent is outside its dates";
                refuse(ProbeResult::ServerCertificateExpired, detail.into())
            }
            _ => unsupported(&error),
        })
    }

    /// rustls returns the same error in two cases. An RSA signature checked against an EC key
    /// proves that another CA signed. A combination of curve and digest that rustls lacks proves
    /// nothing. This returns true in the second case.
    fn digest_may_be_the_cause(&self, error: &Error) -> bool {
        use CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext as Mismatch;
        let Error::InvalidCertificate(Mismatch { signature_algorithm_id, public_key_algorithm_id }) =
            error
        else {
            return false;
        };
        // After the tag and the length, five bytes of an OID tell PKCS #1 from X9.62.
        signature_algorithm_id.get(2..7) == public_key_algorithm_id.get(2..7)
    }

    /// rustls trusts any root without checking it. Go applies the same rules to a root as to an
    /// intermediate CA, so we check those here.
    fn verify_root(&self, root: &Certificate, depth: u32) -> Result<(), Finding> {
        let (result, why) = if !root.is_ca {
            (ProbeResult::ServerUntrusted, "is not a CA".into())
        } else if !root.signs_certificates || !root.for_servers {
            (ProbeResult::ServerUntrusted, "may not sign it (key usage)".into())
        } else if root.max_intermediates.is_some_and(|most| depth > most) {
            (ProbeResult::ServerUntrusted, "allows fewer intermediates".into())
        } else {
            match root.outside_dates(self.now) {
                None => return Ok(()),
                Some(why) if self.now < root.not_before => {
                    (ProbeResult::ServerCertificateExpired, why)
                }
                Some(why) => (ProbeResult::ServerUntrusted, why),
            }
        };
        let subject = &root.subject;
        let detail = format!("\"{subject}\" vouches for the server's certificate, but it {why}");
        let cure = match result {
            ProbeResult::ServerCertificateExpired => {
                "check the clocks here and where the CA was made"
            }
            _ if root.has_expired(self.now) => {
                "renew the CA and this copy of it, then restart the client"
            }
            _ => {
                "reissue the CA so that it may sign servers' certificates, then restart the client"
            }
        };
        Err(refuse(result, detail).with_cure(cure))
    }
}
