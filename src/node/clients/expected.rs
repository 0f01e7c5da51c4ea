//! The clients that should run on this node, so that one without a process is not passed over.

use std::{io, path::Path, sync::Arc};

use crate::{
    base::{file, text},
    node::{
        processes::Running,
        static_pods::{self, Listing, StaticPod},
        view::View,
    },
    process::command_line::CommandLine,
};

/// Where kubeadm keeps kubelet's kubeconfig.
const KUBELET_CONF: &str = "/etc/kubernetes/kubelet.conf";

#[derive(Clone)]
pub(crate) enum Expected {
    InPod(Arc<StaticPod>),
    /// Static pods need a kubelet, and that exits if its certificate has expired.
    Kubelet,
}

/// The clients, and a sentence for each thing that could not be read.
pub(crate) fn list(folder: &Path) -> (Vec<Expected>, Vec<String>) {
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
    pub(crate) fn name(&self) -> String {
        let line = self.command_line();
        line.component().map_or(line.program(), |component| component.name()).into()
    }

    pub(crate) fn command_line(&self) -> CommandLine {
        match self {
            Self::InPod(pod) => {
                pod.manifest.pods().first().and_then(|pod| pod.command_line()).unwrap_or_default()
            }
            Self::Kubelet => {
                CommandLine::new(["kubelet", "--kubeconfig", KUBELET_CONF].map(Into::into).into())
            }
        }
    }

    pub(crate) fn view(&self) -> View {
        match self {
            Self::InPod(pod) => View::of_pod(pod, None),
            Self::Kubelet => View::host(),
        }
    }

    pub(crate) fn is_run_by(&self, running: &Running) -> bool {
        running.name() == self.name()
            && match self {
                Self::InPod(pod) => running.container().is_some_and(|it| pod.runs(it)),
                Self::Kubelet => running.runs_as_root(),
            }
    }

    /// Without root, a process of the right name may be this client.
    pub(crate) fn may_be_run_by(&self, running: &Running) -> bool {
        let is_hidden = running.private.is_none() && !rustix::process::geteuid().is_root();
        self.is_run_by(running) || (is_hidden && running.name() == self.name())
    }
}
