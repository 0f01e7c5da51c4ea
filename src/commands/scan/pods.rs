//! The clients that should run on this node, so that one without a process is not passed over.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::running::Running;
use crate::{
    base::{file, text},
    node::static_pods::{self, Listing, StaticPod},
    process::command_line::CommandLine,
};

/// Where kubeadm keeps kubelet's kubeconfig.
const KUBELET_CONF: &str = "/etc/kubernetes/kubelet.conf";

#[derive(Clone)]
pub(super) enum Expected {
    InPod(Arc<StaticPod>),
    /// Static pods need a kubelet, and that exits if its certificate has expired.
    Kubelet,
}

/// The clients, and a sentence for each thing that could not be read.
pub(super) fn list(folder: &Path) -> (Vec<Expected>, Vec<String>) {
    let unseen = |path: &Path, why: &str| {
        let path = text::sanitize(&path.to_string_lossy());
        format!("A static pod may have been missed: {path}: {why}.")
    };
    let Listing { pods, skipped } = match static_pods::list(folder) {
        Ok(listing) => listing,
        Err(error) if error.kind() == io::ErrorKind::NotFound => Listing::default(),
        Err(error) => return (Vec::new(), vec![unseen(folder, &file::cause(&error))]),
    };
    let mut expected = Vec::new();
    if !pods.is_empty() && Path::new(KUBELET_CONF).exists() {
        expected.push(Expected::Kubelet);
    }
    // Of two files that define the same pod, kubelet runs the later one.
    for pod in pods.into_iter().rev().filter(is_client) {
        if !expected.iter().any(|it| matches!(it, Expected::InPod(it) if it.is_same_pod(&pod))) {
            expected.push(Expected::InPod(pod.into()));
        }
    }
    // kubelet ignores a file that defines no pod, but it can read those that this user cannot.
    let denied = file::Unreadable::Denied.to_string();
    let hidden = skipped.iter().filter(|(_, why)| *why == denied);
    (expected, hidden.map(|(path, why)| unseen(path, why)).collect())
}

/// A scan sees only the processes on the host's network.
fn is_client(pod: &StaticPod) -> bool {
    let on_host_network = pod
        .manifest
        .pods()
        .first()
        .and_then(|pod| pod.value().pointer("/spec/hostNetwork")?.as_bool());
    pod.component.is_some() && on_host_network == Some(true)
}

impl Expected {
    pub(super) fn name(&self) -> String {
        let line = self.command_line();
        line.component().map_or(line.program(), |component| component.name()).into()
    }

    pub(super) fn command_line(&self) -> CommandLine {
        match self {
            Self::InPod(pod) => {
                pod.manifest.pods().first().and_then(|pod| pod.command_line()).unwrap_or_default()
            }
            Self::Kubelet => {
                CommandLine::new(["kubelet", "--kubeconfig", KUBELET_CONF].map(Into::into).into())
            }
        }
    }

    /// Where the host has a file that the client knows by this path.
    pub(super) fn on_host(&self, path: &Path) -> Option<PathBuf> {
        match self {
            Self::InPod(pod) => pod.manifest.pods().first()?.mounts()?.host_path(path),
            Self::Kubelet => Some(path.into()),
        }
    }

    pub(super) fn is_run_by(&self, running: &Running) -> bool {
        running.name() == self.name()
            && match self {
                Self::InPod(pod) => running.container().is_some_and(|it| pod.runs(it)),
                Self::Kubelet => running.runs_as_root(),
            }
    }

    /// Without root, a process of the right name may be this client.
    pub(super) fn may_be_run_by(&self, running: &Running) -> bool {
        let is_hidden = running.private.is_none() && !rustix::process::geteuid().is_root();
        self.is_run_by(running) || (is_hidden && running.name() == self.name())
    }
}
