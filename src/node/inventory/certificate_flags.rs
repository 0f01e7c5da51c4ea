//! The flags with which the control plane's programs name their certificates.

use std::path::PathBuf;

use crate::{node::host::settings::Settings, process::command_line::CommandLine};

/// `--tls-sni-cert-key` may be repeated, and any user's process can have it.
const MOST_SNI_PAIRS: usize = 16;

/// What a program does with a file of certificates.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    /// The program picks up a new serving or client pair while it runs.
    Serving,
    Client,
    /// The controller-manager signs with this CA, and does not start if the file holds several.
    Signing,
    CaThatIsReread,
    CaThatIsReadOnce,
}

/// Each flag for a certificate, with the flag for its key.
const PAIRS: [(&str, &str, Use); 8] = [
    ("tls-cert-file", "tls-private-key-file", Use::Serving),
    ("cert-file", "key-file", Use::Serving),
    ("peer-cert-file", "peer-key-file", Use::Serving),
    ("client-cert-file", "client-key-file", Use::Client),
    ("peer-client-cert-file", "peer-client-key-file", Use::Client),
    ("etcd-certfile", "etcd-keyfile", Use::Client),
    ("kubelet-client-certificate", "kubelet-client-key", Use::Client),
    ("proxy-client-cert-file", "proxy-client-key-file", Use::Client),
];

/// Each of these is the start of two flags, which end in `-cert-file` and `-key-file`.
const SIGNERS: [&str; 5] = [
    "cluster-signing",
    "cluster-signing-kube-apiserver-client",
    "cluster-signing-kubelet-client",
    "cluster-signing-kubelet-serving",
    "cluster-signing-legacy-unknown",
];

const BUNDLES: [(&str, Use); 9] = [
    ("client-ca-file", Use::CaThatIsReread),
    ("requestheader-client-ca-file", Use::CaThatIsReread),
    ("etcd-cafile", Use::CaThatIsReadOnce),
    ("kubelet-certificate-authority", Use::CaThatIsReadOnce),
    ("oidc-ca-file", Use::CaThatIsReadOnce),
    ("peer-ca-file", Use::CaThatIsReadOnce),
    ("root-ca-file", Use::CaThatIsReadOnce),
    ("trusted-ca-file", Use::CaThatIsReadOnce),
    ("peer-trusted-ca-file", Use::CaThatIsReadOnce),
];

/// The paths are those that the program itself sees.
pub(super) struct NamedFile {
    pub(super) used_as: Use,
    pub(super) path: PathBuf,
    pub(super) key: Option<PathBuf>,
}

impl Use {
    pub(super) fn is_leaf(self) -> bool {
        matches!(self, Self::Serving | Self::Client)
    }
}

pub(super) fn named_files(line: &CommandLine, settings: &Settings) -> Vec<NamedFile> {
    let named = |flag: &str, key_flag: Option<&str>, used_as| {
        let key = key_flag.and_then(|flag| settings.path(flag));
        Some(NamedFile { used_as, path: settings.path(flag)?, key })
    };
    let pairs = PAIRS.iter().filter_map(|&(flag, key, used_as)| named(flag, Some(key), used_as));
    let signers = SIGNERS.iter().filter_map(|start| {
        named(&format!("{start}-cert-file"), Some(&format!("{start}-key-file")), Use::Signing)
    });
    let bundles = BUNDLES.iter().filter_map(|&(flag, used_as)| named(flag, None, used_as));
    let sni_pairs = line.values("tls-sni-cert-key").take(MOST_SNI_PAIRS).filter_map(|value| {
        let (path, key) = value.split(':').next()?.split_once(',')?;
        Some(NamedFile { used_as: Use::Serving, path: path.into(), key: Some(key.into()) })
    });
    pairs.chain(signers).chain(bundles).chain(sni_pairs).collect()
}
