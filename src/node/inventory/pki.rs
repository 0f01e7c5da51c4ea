//! The node's CAs and credentials, as plain data.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    node::host::{
        backups::{Backup, OldFile},
        pem_file::{Place, StoredCertificate},
        programs::Restart,
    },
    tls::Certificate,
};

#[derive(Clone, Default)]
pub(crate) struct Pki {
    /// kubeadm's folder of certificates.
    pub(crate) folder: PathBuf,
    pub(crate) authorities: Vec<Authority>,
    pub(crate) credentials: Vec<Credential>,
    /// The node's own kubeconfigs, each with the server in it.
    pub(crate) kubeconfigs: BTreeMap<PathBuf, Option<String>>,
    pub(crate) kubelet: Option<Kubelet>,
    /// The oldest is first.
    pub(crate) backups: Vec<Backup>,
    /// The files that root cannot write, each with the reason.
    pub(crate) unwritable: BTreeMap<PathBuf, String>,
    /// Why no backup can be made.
    pub(crate) backup_obstacle: Option<String>,
}

/// One CA. Certificates with the same subject and key are copies of it.
#[derive(Clone)]
pub(crate) struct Authority {
    /// kubeadm's name for it, or else its file's path. It is safe to print.
    pub(crate) name: String,
    /// Of the copies in CA files, the one that expires last.
    pub(crate) best: StoredCertificate,
    /// All copies on the node, including those in kubeconfigs and in chains.
    pub(crate) copies: Vec<StoredCertificate>,
    pub(crate) key: Result<Place, MissingKey>,
    /// A file in which it stands beside an unrelated CA, which means that a rotation is under way.
    pub(crate) rotating_file: Option<PathBuf>,
    /// Whether it is in `ca.crt`, and so signs for the apiserver and its clients.
    pub(crate) is_cluster_ca: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum MissingKey {
    Absent,
    Encrypted(PathBuf),
    Mismatched(PathBuf),
    Unusable(PathBuf, String),
}

/// A serving or client certificate with its key.
#[derive(Clone)]
pub(crate) struct Credential {
    /// kubeadm's name for it, or else its file's path. It is safe to print.
    pub(crate) name: String,
    pub(crate) pair: StoredPair,
    pub(crate) key: KeyState,
    /// Whether something else needs that very key file, such as another certificate.
    pub(crate) key_is_shared: bool,
    /// The index of the authority that signed it, if the node has that CA.
    pub(crate) issuer: Option<usize>,
    pub(crate) purpose: Purpose,
    /// The kubeconfigs that embed it or name it.
    pub(crate) kubeconfigs: Vec<PathBuf>,
    /// The pair that it replaced, if the latest backup has that.
    pub(crate) predecessor: Option<StoredPair>,
    /// The places in a `~/.kube/config` that hold this pair or its predecessor.
    pub(crate) copies: Vec<StoredPair>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StoredPair {
    pub(crate) certificate: Arc<Certificate>,
    pub(crate) certificate_place: Place,
    pub(crate) key_place: Place,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum KeyState {
    Matches,
    /// The key is missing or belongs to another certificate, and a new pair may replace both.
    Mismatched,
    /// Why the pair must not be replaced.
    Unusable(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    ApiserverServing,
    KubeletClient,
    Other,
}

#[derive(Clone)]
pub(crate) struct Kubelet {
    /// `None` if the name is not a DNS name.
    pub(crate) node_name: Option<String>,
    pub(crate) kubeconfig: PathBuf,
    /// Where its certificate and its key are, or would be. `None` if its kubeconfig uses no pair.
    pub(crate) places: Option<(Place, Place)>,
    /// The link to its current pair, if it rotates its certificate.
    pub(crate) rotated: Option<PathBuf>,
    /// A certificate in the kubeconfig of a kubelet that rotates. kubelet uses it only if it has no
    /// rotated pair, but does not start once it has expired.
    pub(crate) embedded: Option<Arc<Certificate>>,
}

impl Pki {
    pub(crate) fn issuer_of(&self, credential: &Credential) -> Option<&Authority> {
        self.authorities.get(credential.issuer?)
    }

    pub(crate) fn cluster_authorities(&self) -> impl Iterator<Item = &Authority> {
        self.authorities.iter().filter(|authority| authority.is_cluster_ca)
    }

    /// What this program has loaded from a file that `renew` has replaced since the program started.
    pub(crate) fn loaded_copy(&self, program: &Restart, file: &Path, now: i64) -> Option<&OldFile> {
        program.process?;
        let since_start =
            self.backups.iter().filter(|backup| (program.started..=now).contains(&backup.time));
        since_start.filter_map(|backup| backup.files.get(file)).next()
    }
}

impl Credential {
    pub(crate) fn certificate(&self) -> &Certificate {
        &self.pair.certificate
    }
}

impl StoredPair {
    pub(crate) fn files(&self) -> [&Path; 2] {
        [&self.certificate_place.file, &self.key_place.file]
    }
}
