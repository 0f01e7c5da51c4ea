//! Reads the node's CA files and looks for their keys. All calls here block.

use std::{collections::BTreeSet, fs, path::PathBuf};

use super::{
    pki::{Authority, MissingKey},
    sources::{CLUSTER_CA, Source},
};
use crate::{
    base::file::Unreadable,
    node::host::pem_file::{Pem, Place, StoredCertificate},
    tls::Certificate,
};

/// Returns one entry for each CA, however many files hold it.
pub(super) fn read(sources: &[Source]) -> Vec<Authority> {
    let mut authorities: Vec<Authority> = Vec::new();
    let mut seen = BTreeSet::new();
    let real = |path: &PathBuf| fs::canonicalize(path).ok();
    for source in sources.iter().filter(|file| seen.insert((real(&file.path), real(&file.key)))) {
        let mut bundle: Vec<_> = Pem::read(&source.path).certificates().collect();
        bundle.retain(|stored| stored.certificate.is_ca() || stored.certificate.is_self_signed());
        let key = find_key(source, &bundle);
        let is_rotating = (source.is_standard || key.is_ok()) && holds_unrelated_cas(&bundle);
        for stored in bundle {
            let own_key = match &key {
                Ok((owner, place)) if owner.certificate.is_same_ca(&stored.certificate) => {
                    Ok(place.clone())
                }
                Ok(_) => Err(MissingKey::Absent),
                Err(missing) => Err(missing.clone()),
            };
            let found = Authority {
                name: source.name.clone(),
                copies: vec![stored.clone()],
                best: stored,
                key: own_key,
                rotating_file: is_rotating.then(|| source.path.clone()),
                is_cluster_ca: source.name == CLUSTER_CA,
            };
            let is_same =
                |known: &&mut Authority| known.best.certificate.is_same_ca(&found.best.certificate);
            match authorities.iter_mut().find(is_same) {
                Some(known) => merge(known, found),
                None => authorities.push(found),
            }
        }
    }
    authorities
}

/// Notes each certificate in this text that is a copy of one of the CAs.
pub(super) fn add_copies(authorities: &mut [Authority], pem: &Pem) {
    for stored in pem.certificates() {
        let is_same =
            |known: &&mut Authority| known.best.certificate.is_same_ca(&stored.certificate);
        if let Some(authority) = authorities.iter_mut().find(is_same) {
            add_copy(authority, stored);
        }
    }
}

fn add_copy(authority: &mut Authority, copy: StoredCertificate) {
    if !authority.copies.contains(&copy) {
        authority.copies.push(copy);
    }
}

fn merge(known: &mut Authority, found: Authority) {
    let rank = |copy: &Certificate| (copy.not_after, copy.has_key_identifier);
    if rank(&found.best.certificate) > rank(&known.best.certificate) {
        known.best = found.best.clone();
    }
    add_copy(known, found.best);
    if known.key == Err(MissingKey::Absent) || known.key.is_err() && found.key.is_ok() {
        known.key = found.key;
    }
    known.rotating_file = known.rotating_file.take().or(found.rotating_file);
    known.is_cluster_ca |= found.is_cluster_ca;
}

/// Returns the certificate that the source's key belongs to, and the key's place.
fn find_key(
    source: &Source,
    bundle: &[StoredCertificate],
) -> Result<(StoredCertificate, Place), MissingKey> {
    let path = source.key.clone();
    let pem = Pem::read(&path);
    let stored = match (&pem.text, pem.keys().next()) {
        (Err(Unreadable::Missing), _) => return Err(MissingKey::Absent),
        (Err(why), _) => return Err(MissingKey::Unusable(path, why.to_string())),
        (_, None) => return Err(MissingKey::Unusable(path, "it holds no PEM private key".into())),
        (_, Some(stored)) if stored.is_encrypted => return Err(MissingKey::Encrypted(path)),
        (_, Some(stored)) => stored,
    };
    if stored.key.is_none() {
        return Err(MissingKey::Unusable(path, "it is damaged, or of an unsupported type".into()));
    }
    let owner = bundle.iter().find(|candidate| stored.matches(&candidate.certificate));
    Ok((owner.ok_or(MissingKey::Mismatched(path))?.clone(), stored.place))
}

/// A chain of CAs is related, and so are two copies of one CA.
fn holds_unrelated_cas(bundle: &[StoredCertificate]) -> bool {
    let are_related = |one: &Certificate, other: &Certificate| {
        one.is_same_ca(other) || one.is_signed_by(other) || other.is_signed_by(one)
    };
    let mut unreached: Vec<_> = bundle.iter().map(|stored| &*stored.certificate).collect();
    let mut reached: Vec<_> = unreached.pop().into_iter().collect();
    while let Some(current) = reached.pop() {
        reached.extend(unreached.extract_if(.., |other| are_related(current, other)));
    }
    !unreached.is_empty()
}
