//! Makes the new certificates and keys of a plan, and checks them before and after they are written.

use std::{
    fs::DirBuilder,
    os::unix::fs::{DirBuilderExt, symlink},
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use super::{
    edits::{BackupDestination, Edits, WriteFailure},
    signing_request,
};
use crate::{
    base::{Secret, text},
    kubeconfig::stored::{self, StoredConfig},
    node::{
        host::{
            pem_file::{Pem, Place},
            progress::Failure,
        },
        inventory::pki::{Authority, Credential, Kubelet, Pki, StoredPair},
        plan::Change,
    },
    tls::{
        Certificate, KeyType, PrivateKey,
        signing::{self, Dates, Issuer},
    },
};

/// The changes of one plan, in memory.
pub(super) struct Changes<'a> {
    pki: &'a Pki,
    edits: Edits,
    /// Each new certificate as it must be found in the files.
    results: Vec<Expected>,
    /// The link that kubelet's first pair needs.
    missing_link: Option<&'a Path>,
}

struct Expected {
    certificate: Arc<Certificate>,
    certificate_file: PathBuf,
    key_file: PathBuf,
    /// `None` if the cluster has signed it.
    issuer: Option<Arc<Certificate>>,
}

/// The plan names only what the inventory has, so this fails only if the planner has a bug.
fn planned<T>(found: Option<T>) -> Result<T, Failure> {
    found.ok_or_else(|| Failure("the plan does not fit the inventory".into()))
}

fn pem_of(block: &str) -> Pem {
    Pem { file: PathBuf::new(), text: Ok(block.into()) }
}

fn parse(certificate: &str, file: &Path) -> Result<Arc<Certificate>, Failure> {
    let parsed = pem_of(certificate).certificates().next();
    Ok(parsed
        .ok_or_else(|| Failure::in_file(file)("the new certificate does not load"))?
        .certificate)
}

fn generate(key_type: KeyType) -> Result<(PrivateKey, String), Failure> {
    PrivateKey::generate(key_type).ok_or_else(|| Failure("cannot generate a key".into()))
}

impl<'a> Changes<'a> {
    pub(super) fn new(pki: &'a Pki) -> Self {
        Self { pki, edits: Edits::default(), results: Vec::new(), missing_link: None }
    }

    /// When the first of the new certificates expires.
    pub(super) fn expiry(&self) -> Option<i64> {
        self.results.iter().map(|result| result.certificate.not_after).min()
    }

    pub(super) async fn add(
        &mut self,
        change: &Change,
        token: Option<&Secret>,
    ) -> Result<(), Failure> {
        let Pki { authorities, credentials, .. } = self.pki;
        match change {
            Change::ExtendCa { authority, expires } => {
                self.extend(planned(authorities.get(*authority))?, *expires)
            }
            Change::UpdateCaCopy { authority, copy } => {
                self.copy(&planned(authorities.get(*authority))?.best.place, copy)
            }
            Change::Reissue { credential, keeps_key, dates, more_names } => {
                self.reissue(planned(credentials.get(*credential))?, *keeps_key, *dates, more_names)
            }
            Change::Restore { credential } => {
                let credential = planned(credentials.get(*credential))?;
                let old = planned(credential.predecessor.as_ref())?;
                self.copy_pair(old, &credential.pair)
            }
            Change::UpdatePersonalCopy { credential, copy } => {
                self.copy_pair(&planned(credentials.get(*credential))?.pair, copy)
            }
            Change::IssueForKubelet { authority, dates } => {
                self.issue_for_kubelet(planned(authorities.get(*authority))?, *dates)
            }
            Change::RequestForKubelet => self.request_for_kubelet(planned(token)?).await,
            Change::UseRotatedPair => {
                let kubelet = self.kubelet()?;
                let link = planned(kubelet.rotated.as_ref())?.to_string_lossy();
                self.edits.edit(&kubelet.kubeconfig, |old| stored::name_pair_by_path(old, &link))
            }
        }
    }

    /// Writes the files, and returns the folder of the backup.
    pub(super) fn write(self, backup: &BackupDestination<'_>) -> Result<PathBuf, WriteFailure> {
        let Self { edits, results, missing_link, .. } = self;
        let check = |files: &Edits| results.iter().try_for_each(|result| result.check(files));
        let prepared = check(&edits).and_then(|()| missing_link.map_or(Ok(()), create_link));
        prepared.map_err(|failure| WriteFailure { failure, backup: None })?;
        edits.write(backup, check)
    }

    fn key_in(&self, place: &Place) -> Result<Option<PrivateKey>, Failure> {
        Ok(pem_of(&self.edits.block(place)?).keys().next().and_then(|stored| stored.key))
    }

    fn sign(
        &self,
        authority: &Authority,
        file: &Path,
        sign: impl FnOnce(&Issuer<'_>) -> Result<String, signing::Error>,
    ) -> Result<String, Failure> {
        let key =
            authority.key.as_ref().ok().map(|place| self.key_in(place)).transpose()?.flatten();
        let key = key.ok_or_else(|| Failure::in_file(file)("the key of its CA does not load"))?;
        let issuer = Issuer { certificate: &authority.best.certificate, key: &key };
        sign(&issuer).map_err(Failure::in_file(file))
    }

    fn extend(&mut self, authority: &Authority, expires: i64) -> Result<(), Failure> {
        let place = &authority.best.place;
        let extended = self.sign(authority, &place.file, |ca| signing::extend(ca, expires))?;
        let key = authority.key.clone().unwrap_or_default();
        self.store(&extended, (place, &key), Some(authority))
    }

    fn reissue(
        &mut self,
        credential: &Credential,
        keeps_key: bool,
        dates: Dates,
        more_names: &[String],
    ) -> Result<(), Failure> {
        let StoredPair { certificate: old, certificate_place, key_place } = &credential.pair;
        let authority = planned(self.pki.issuer_of(credential))?;
        let key = match old.key_type.filter(|_| !keeps_key) {
            Some(key_type) => Some(self.new_key(key_type, key_place)?),
            None => self.key_in(key_place)?,
        };
        let new = self.sign(authority, &certificate_place.file, |ca| {
            signing::reissue(old, key.as_ref(), dates, more_names, ca)
        })?;
        self.store(&new, (certificate_place, key_place), Some(authority))
    }

    /// The key is written first. A run that is killed before the certificate then leaves the old
    /// certificate, which is still due, and which the backup has.
    fn new_key(&mut self, key_type: KeyType, place: &Place) -> Result<PrivateKey, Failure> {
        let (key, pem) = generate(key_type)?;
        self.edits.put(place, &pem)?;
        Ok(key)
    }

    fn kubelet(&self) -> Result<&'a Kubelet, Failure> {
        planned(self.pki.kubelet.as_ref())
    }

    /// Returns the node's name and a new key, and notes that key for kubelet's files.
    fn start_kubelet_pair(&mut self) -> Result<(&'a str, PrivateKey, &'a (Place, Place)), Failure> {
        let kubelet = self.kubelet()?;
        let places = planned(kubelet.places.as_ref())?;
        self.missing_link =
            kubelet.rotated.as_deref().filter(|link| link.symlink_metadata().is_err());
        // kubelet itself makes keys of this type, whatever the cluster's other keys are.
        let key = self.new_key(KeyType::P256, &places.1)?;
        Ok((planned(kubelet.node_name.as_ref())?, key, places))
    }

    fn issue_for_kubelet(&mut self, authority: &Authority, dates: Dates) -> Result<(), Failure> {
        let (node, key, (certificate_place, key_place)) = self.start_kubelet_pair()?;
        let new = self.sign(authority, &certificate_place.file, |ca| {
            signing::issue_for_node(node, &key, dates, ca)
        })?;
        self.store(&new, (certificate_place, key_place), Some(authority))
    }

    async fn request_for_kubelet(&mut self, token: &Secret) -> Result<(), Failure> {
        let path = &self.kubelet()?.kubeconfig;
        // This has the new copy of the CA already, if the plan updates that.
        let kubeconfig = StoredConfig::parse(&self.edits.content(path)?, path);
        let credentials = kubeconfig.and_then(|config| config.with_token(token));
        let credentials = credentials.map_err(|why| Failure(why.detail.to_string()))?;
        let (node, key, (certificate_place, key_place)) = self.start_kubelet_pair()?;
        let new = signing_request::send(credentials, node, &key).await?;
        self.store(new.trim_end(), (certificate_place, key_place), None)
    }

    fn copy(&mut self, from: &Place, to: &Place) -> Result<(), Failure> {
        let block = self.edits.block(from)?;
        self.edits.put(to, &block)
    }

    fn copy_pair(&mut self, from: &StoredPair, to: &StoredPair) -> Result<(), Failure> {
        self.copy(&from.key_place, &to.key_place)?;
        let certificate = self.edits.block(&from.certificate_place)?;
        self.store(&certificate, (&to.certificate_place, &to.key_place), None)
    }

    fn store(
        &mut self,
        certificate: &str,
        (certificate_place, key_place): (&Place, &Place),
        issuer: Option<&Authority>,
    ) -> Result<(), Failure> {
        self.edits.put(certificate_place, certificate)?;
        self.results.push(Expected {
            certificate: parse(certificate, &certificate_place.file)?,
            certificate_file: certificate_place.file.clone(),
            key_file: key_place.file.clone(),
            issuer: issuer.map(|authority| authority.best.certificate.clone()),
        });
        Ok(())
    }
}

impl Expected {
    fn check(&self, files: &Edits) -> Result<(), Failure> {
        let read = |path: &Path| Ok::<_, Failure>(Pem::all_in(path, &files.content(path)?));
        let new = &self.certificate;
        let is_stored =
            read(&self.certificate_file)?.certificates().any(|stored| stored.certificate == *new);
        // A key of an unsupported type is never changed, and cannot be compared.
        let is_unsupported = new.key_type.is_none();
        let has_key = read(&self.key_file)?.keys().any(|key| key.matches(new) || is_unsupported);
        let fault = match &self.issuer {
            _ if !is_stored => "the new certificate is not in it",
            _ if !has_key => "the new certificate does not match its key",
            Some(issuer) if !new.is_signed_by(issuer) => {
                "the new certificate's CA does not verify it"
            }
            _ => return Ok(()),
        };
        Err(Failure::in_file(&self.certificate_file)(fault))
    }
}

/// kubelet can rotate only if its current pair is behind a link. It names its own files by date, so
/// `scan` can tell this one from them.
fn create_link(link: &Path) -> Result<(), Failure> {
    let now = text::unix(SystemTime::now());
    let folder = link.parent().unwrap_or(link);
    let created = DirBuilder::new().recursive(true).mode(0o755).create(folder);
    let linked = created
        .and_then(|()| symlink(folder.join(format!("kubelet-client-renewed-{now}.pem")), link));
    linked.map_err(Failure::to("create", link))
}
