//! The credentials that `kubeadm certs renew` knows, as they are on disk. All of it blocks.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    apiserver::renewal::{KUBECONFIGS, KUBERNETES},
    base::file,
    kubeconfig::{Credentials, Loader},
    node::{
        certificates::{
            gather::{FILE_LIMIT, parse},
            kubeadm::{CLUSTER_CA, LEAVES},
        },
        view::View,
    },
    process::command_line::CommandLine,
    tls::{Certificate, KeyPair},
};

/// A file with its content, which may hold a key.
pub(super) type File = (PathBuf, Vec<u8>);

/// A certificate with its key, in two files or in a kubeconfig.
pub(super) struct Leaf {
    /// kubeadm's name for it.
    pub(super) name: String,
    pub(super) authority: &'static str,
    pub(super) certificate: Arc<Certificate>,
    /// False if the key is another's, as after a run that was killed between the two files.
    pub(super) has_its_key: bool,
    pub(super) files: Vec<File>,
    /// What a client loads from it, if it is a kubeconfig.
    pub(super) credentials: Option<Credentials>,
}

pub(super) fn read(path: PathBuf) -> Option<File> {
    let content = file::read(&path, FILE_LIMIT).ok()?.to_vec();
    Some((path, content))
}

/// It leaves out what is missing or damaged, which kubeadm cannot renew either.
pub(super) fn leaves(pki: &Path) -> Vec<Leaf> {
    let pairs = LEAVES.into_iter().filter_map(|(name, authority)| pair(pki, name, authority));
    pairs.chain(KUBECONFIGS.into_iter().filter_map(|(name, _)| kubeconfig(name))).collect()
}

fn pair(pki: &Path, name: &str, authority: &'static str) -> Option<Leaf> {
    let certificate = read(pki.join(format!("{name}.crt")))?;
    let key = read(pki.join(format!("{name}.key")))?;
    Some(Leaf {
        name: name.replace('/', "-"),
        authority,
        certificate: parse(&certificate.1).into_iter().next()?.into(),
        has_its_key: KeyPair::parse((&certificate.1, ""), (&key.1, ""))
            .map_or_else(|why| !why.result.prevents_start(), |_| true),
        files: vec![key, certificate],
        credentials: None,
    })
}

fn kubeconfig(name: &str) -> Option<Leaf> {
    let file = read(Path::new(KUBERNETES).join(name))?;
    let credentials = Loader::new(View::host().source(&CommandLine::default(), &file.0)).load();
    let is_embedded = String::from_utf8_lossy(&file.1).contains("client-certificate-data");
    let credentials = credentials.ok().filter(|it| is_embedded && it.fixed.plugin.is_none())?;
    Some(Leaf {
        name: name.into(),
        authority: CLUSTER_CA,
        certificate: credentials.key_pair().ok()??.certificate,
        has_its_key: true,
        files: vec![file],
        credentials: Some(credentials),
    })
}
