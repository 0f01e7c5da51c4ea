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
    /// The link to the present pair.
    pub(super) file: PathBuf,
    /// `None` if that does not load, or has expired.
    pair: Option<KeyPair>,
    /// With an expired pair in its kubeconfig, kubelet turns to its bootstrap kubeconfig, and exits
    /// if that is gone.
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

    /// What kubelet runs on, having loaded this kubeconfig.
    pub(super) fn held(&self, loaded: &Credentials) -> Credentials {
        self.pair.clone().map_or_else(|| loaded.clone(), |pair| loaded.with_key_pair(pair))
    }

    /// Whether it would exit over the kubeconfig's own pair, though it has a good one.
    pub(super) fn is_stopped_by(&self, loaded: &Credentials) -> bool {
        let own = loaded.key_pair().ok().flatten();
        self.pair.is_some() && self.lacks_bootstrap && own.as_ref().is_some_and(is_expired)
    }

    /// kubelet reads its pair only at its start. When it rotates, it writes a file with the time in
    /// its name, and then the link. Call this inside the process's view.
    pub(super) fn was_replaced_by_hand(&self, process: Process) -> bool {
        let is_dated = |target: PathBuf| {
            let name = target.file_stem().unwrap_or_default().to_string_lossy();
            let time = name.strip_prefix("kubelet-client-").unwrap_or("x");
            time.chars().all(|c| c.is_ascii_digit() || c == '-')
        };
        let is_in_order = written(self.file.metadata()) <= written(self.file.symlink_metadata());
        let is_own = fs::read_link(&self.file).is_ok_and(is_dated) && is_in_order;
        process.predates(&self.file) && !is_own
    }

    /// On a node that joins, kubelet writes its own kubeconfig as it starts, and then gets its first
    /// pair. Call this inside the process's view.
    pub(super) fn wrote(&self, process: Process, kubeconfig: &Path) -> bool {
        written(kubeconfig.metadata()).is_some_and(|time| {
            let a_minute_before = time.checked_sub(Duration::from_secs(60));
            Some(time) <= written(self.file.symlink_metadata())
                && a_minute_before.is_some_and(|time| !process.started_before(time))
        })
    }
}
