//! With `rotateCertificates`, kubelet runs on a key pair that it keeps apart from its kubeconfig.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use crate::{
    apiserver::renewal::KUBELET_PKI,
    base::text,
    kubeconfig::Credentials,
    node::host::{settings::Settings, view::View},
    process::Process,
    tls::KeyPair,
};

pub(super) struct Rotation {
    /// The symbolic link to the current key pair.
    pub(super) file: PathBuf,
    /// `None` if the key pair does not load, or has expired.
    pair: Option<KeyPair>,
    /// Whether the bootstrap kubeconfig is missing. If the pair in its kubeconfig has expired,
    /// kubelet falls back to the bootstrap kubeconfig, and exits if that file is gone.
    lacks_bootstrap: bool,
}

/// The link to kubelet's current pair, if it rotates its certificate.
pub(crate) fn rotated_file(view: &View, settings: &Settings) -> Option<PathBuf> {
    settings.is_on("rotate-certificates").filter(|is_on| *is_on)?;
    let folder = settings.path("cert-dir").unwrap_or(KUBELET_PKI.into());
    Some(view.absolute(&folder.join("kubelet-client-current.pem")))
}

fn is_expired(pair: &KeyPair) -> bool {
    pair.certificate.has_expired(text::unix(SystemTime::now()))
}

fn written(metadata: std::io::Result<fs::Metadata>) -> Option<SystemTime> {
    metadata.ok()?.modified().ok()
}

impl Rotation {
    /// `None` if this kubelet does not rotate. This call blocks.
    pub(super) fn read(view: &View, settings: &Settings) -> Option<Self> {
        let file = rotated_file(view, settings)?;
        let text = view.read(&file, 1 << 20).ok();
        let pair = text.and_then(|text| KeyPair::parse((&text, ""), (&text, "")).ok());
        let bootstrap = settings.path("bootstrap-kubeconfig");
        Some(Self {
            file,
            pair: pair.filter(|pair| !is_expired(pair)),
            lacks_bootstrap: bootstrap.is_some_and(|path| view.read(&path, 1 << 20).is_err()),
        })
    }

    /// Returns the credentials that kubelet uses after it has loaded this kubeconfig.
    pub(super) fn held(&self, loaded: &Credentials) -> Credentials {
        self.pair.clone().map_or_else(|| loaded.clone(), |pair| loaded.with_key_pair(pair))
    }

    /// Whether kubelet would exit at start-up because the kubeconfig's own pair has expired,
    /// although its rotated pair is good.
    pub(super) fn is_stopped_by(&self, loaded: &Credentials) -> bool {
        let own = loaded.key_pair().ok().flatten();
        self.pair.is_some() && self.lacks_bootstrap && own.as_ref().is_some_and(is_expired)
    }

    /// Whether something other than kubelet has replaced the pair, which kubelet reads only at
    /// start-up. When kubelet rotates, it first writes a file with a timestamp in its name, and
    /// then the link. Call this inside the process's view.
    pub(super) fn was_replaced_by_hand(&self, process: Process) -> bool {
        let has_timestamp = |target: PathBuf| {
            let name = target.file_stem().unwrap_or_default().to_string_lossy();
            let time = name.strip_prefix("kubelet-client-").unwrap_or("x");
            time.chars().all(|c| c.is_ascii_digit() || c == '-')
        };
        let is_in_order = written(self.file.metadata()) <= written(self.file.symlink_metadata());
        let written_by_kubelet = fs::read_link(&self.file).is_ok_and(has_timestamp) && is_in_order;
        process.predates(&self.file) && !written_by_kubelet
    }

    /// Whether kubelet wrote this kubeconfig itself. On a joining node, it does so as it starts,
    /// and then gets its first pair. Call this inside the process's view.
    pub(super) fn wrote(&self, process: Process, kubeconfig: &Path) -> bool {
        written(kubeconfig.metadata()).is_some_and(|time| {
            let a_minute_before = time.checked_sub(Duration::from_secs(60));
            Some(time) <= written(self.file.symlink_metadata())
                && a_minute_before.is_some_and(|time| !process.started_before(time))
        })
    }
}
