//! kubeadm's folder of certificates: what is in it, and what its CAs can sign.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use super::{
    gather::{FILE_LIMIT, parse, signed},
    listed::{NodeCertificate, Role},
};
use crate::{
    apiserver::renewal::PKI,
    base::file,
    decide::verdict::State,
    kubeconfig::shown,
    node::programs::Program,
    tls::{Certificate, KeyPair},
};

/// The CA of the apiserver and its clients. All these names are of files, without `.crt`.
pub(crate) const CLUSTER_CA: &str = "ca";
pub(crate) const AUTHORITIES: [&str; 3] = [CLUSTER_CA, "etcd/ca", "front-proxy-ca"];
/// What `kubeadm certs renew` knows, each with its CA. kubeadm's name has a dash for the slash.
pub(crate) const LEAVES: [(&str, &str); 7] = [
    ("apiserver", CLUSTER_CA),
    ("apiserver-etcd-client", "etcd/ca"),
    ("apiserver-kubelet-client", CLUSTER_CA),
    ("etcd/healthcheck-client", "etcd/ca"),
    ("etcd/peer", "etcd/ca"),
    ("etcd/server", "etcd/ca"),
    ("front-proxy-client", "front-proxy-ca"),
];

#[derive(Default)]
pub(crate) struct Pki {
    pub(crate) folder: PathBuf,
    pub(crate) authorities: BTreeMap<&'static str, Authority>,
    /// A CA whose key is here did not sign one of the files that kubeadm would renew with it.
    pub(crate) has_foreign_leaf: bool,
}

pub(crate) struct Authority {
    /// In the order of the file. kubeadm signs with the first, and embeds only that.
    pub(crate) certificates: Vec<Certificate>,
    /// The key of the first is on this node.
    pub(crate) has_key: bool,
}

impl Pki {
    /// The folder that the static pods of the apiserver or etcd use, or else kubeadm's default.
    pub(in crate::node) fn read(expected: &[Program]) -> Self {
        let folder_of = |(flag, file): (&str, &str)| {
            expected.iter().find_map(|program| {
                let path = Path::new(program.command_line.flag(flag)?);
                let path = program.on_host(&program.view().ok()?, path)?;
                Some(PathBuf::from(path.to_str()?.strip_suffix(file)?))
            })
        };
        let usual = [("tls-cert-file", "/apiserver.crt"), ("cert-file", "/etcd/server.crt")];
        let folder = usual.into_iter().find_map(folder_of).unwrap_or(PKI.into());
        let read = |name| file::read(&folder.join(name), FILE_LIMIT);
        let authority = |name| {
            let (text, key) = (read(format!("{name}.crt")).ok()?, read(format!("{name}.key")));
            let has_key = key.is_ok_and(|key| KeyPair::parse((&text, ""), (&key, "")).is_ok());
            Some((name, Authority { certificates: parse(&text), has_key }))
        };
        let authorities: BTreeMap<_, _> = AUTHORITIES.into_iter().filter_map(authority).collect();
        let has_foreign_leaf = LEAVES.iter().any(|(name, authority)| {
            let leaf =
                read(format!("{name}.crt")).ok().and_then(|it| parse(&it).into_iter().next());
            let signer = authorities.get(authority).filter(|it| it.has_key);
            signer.zip(leaf).is_some_and(|(signer, leaf)| !vouch_for(&signer.certificates, &leaf))
        });
        Self { folder, authorities, has_foreign_leaf }
    }

    /// The path that [`NodeCertificate`] has for this name.
    pub(crate) fn path(&self, name: &str) -> String {
        shown::path(&self.folder.join(format!("{name}.crt")))
    }

    /// Each of kubeadm's files that is there. No command line names some of them.
    pub(in crate::node) fn list(&self) -> Vec<NodeCertificate> {
        let leaves = LEAVES.map(|(name, _)| (name, Role::Leaf));
        let all = leaves.into_iter().chain(AUTHORITIES.map(|name| (name, Role::Authority)));
        let listed = all.filter_map(|(name, role)| {
            let text = file::read(&self.folder.join(format!("{name}.crt")), FILE_LIMIT).ok()?;
            let (path, certificates) = (self.path(name), parse(&text));
            let deciding = match role {
                Role::Authority => certificates.iter().max_by_key(|it| it.not_after),
                _ => certificates.first(),
            };
            let Some(deciding) = deciding else {
                let fault = Some((State::Broken, "it holds no PEM certificate".into()));
                return Some(NodeCertificate { path, role, fault, ..NodeCertificate::default() });
            };
            Some(NodeCertificate::new(path, role, deciding))
        });
        listed.collect()
    }

    /// The certificate with which kubeadm would sign for this CA, if it can.
    pub(crate) fn signer(&self, name: &str) -> Option<&Certificate> {
        self.authorities.get(name).filter(|it| it.has_key)?.certificates.first()
    }

    /// All in the cluster CA's file. During a rotation there are several.
    pub(crate) fn cluster_bundle(&self) -> &[Certificate] {
        self.authorities.get(CLUSTER_CA).map_or(&[], |it| &it.certificates)
    }
}

/// Whether one of these CAs has signed that certificate.
pub(crate) fn vouch_for(authorities: &[Certificate], leaf: &Certificate) -> bool {
    authorities.iter().any(|authority| signed(authority, leaf))
}
