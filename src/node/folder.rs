//! The manifest folder, as the commands that change a node work on it: one run at a time, and only on
//! pods that one file defines.

use std::{
    fs::{self, File, TryLockError},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{
    progress::{Failure, say},
    restart::{Pending, wait_for},
    static_pods::{self, StaticPod},
    swap::{self, Access, Swap},
    trial,
};
use crate::process::{command_line::Component, table};

/// Whoever can open a file can lock it, so this one is for root alone.
const LOCK: &str = "/run/kube-authprobe.lock";

pub(super) struct Folder {
    pub(super) path: PathBuf,
    pub(super) pods: Vec<StaticPod>,
    /// The kernel releases the lock however this process ends.
    _lock: File,
}

impl Folder {
    pub(super) fn open(path: &Path) -> Result<Self, Failure> {
        if !rustix::process::geteuid().is_root() {
            return Err(Failure("run this as root, on a control-plane node".into()));
        }
        let unreadable = |error| {
            Failure(format!(
                "cannot read {}: {error}; on a control-plane node, give kubelet's folder of \
                 static pods as --manifests",
                path.display()
            ))
        };
        let lock = File::options().create(true).append(true).mode(0o600).open(LOCK);
        let lock = lock.map_err(Failure::to("open", LOCK.as_ref()))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Failure(
                "another install, uninstall or renew is at work: wait until it has ended".into(),
            ),
            TryLockError::Error(error) => Failure::to("lock", LOCK.as_ref())(error),
        })?;
        trial::remove_leftover(path);
        let listing = static_pods::list(path).map_err(unreadable)?;
        for (file, why) in &listing.skipped {
            say(format_args!("warning: skipping {}: {why}", file.display()));
        }
        Ok(Self { path: path.into(), pods: listing.pods, _lock: lock })
    }

    /// kubeadm writes the same files, and takes no lock. A short command of its gets time to end.
    pub(super) async fn check_no_kubeadm_runs() -> Result<(), Failure> {
        let look = async || match table::all_named("kubeadm")
            .into_iter()
            .flatten()
            .find(|it| it.is_roots())
        {
            Some(kubeadm) => Err(Pending::Yet(format!("kubeadm runs (pid {})", kubeadm.pid))),
            None => Ok(()),
        };
        let ended = wait_for("node", Duration::from_secs(10), Duration::ZERO, look).await;
        ended.map_err(|why| Failure(format!("{why}: try again when it has ended")))
    }

    /// The pods of the chosen components, or of both if none is chosen. The scheduler's is first.
    pub(super) fn select(&self, chosen: &[Component]) -> Result<Vec<&StaticPod>, Failure> {
        let missing = |what: &str| {
            let folder = self.path.display();
            Failure(format!("{folder} has no static pod of {what}: is --manifests right?"))
        };
        let mut selected = Vec::new();
        for component in Component::ALL {
            let named = chosen.contains(&component);
            let of_it = |pod: &&StaticPod| pod.component == Some(component);
            if named && !self.pods.iter().any(|pod| of_it(&pod)) {
                return Err(missing(component.name()));
            }
            if named || chosen.is_empty() {
                selected.extend(self.pods.iter().filter(of_it));
            }
        }
        if selected.is_empty() {
            return Err(missing("kube-scheduler or kube-controller-manager"));
        }
        selected.iter().try_for_each(|pod| self.check_defined_once(pod))?;
        Ok(selected)
    }

    fn check_defined_once(&self, pod: &StaticPod) -> Result<(), Failure> {
        match pod.second_file(&self.pods) {
            None => Ok(()),
            Some(other) => Err(Failure(format!(
                "{} and {} both define the pod {}, and kubelet silently runs the last by name: \
                 move one out of the folder, which stops the pod for up to 20 seconds",
                pod.path.display(),
                other.display(),
                pod.name,
            ))),
        }
    }
}

/// `None` if the pod's manifest has this text already. A manifest that is a link stays one.
pub(super) fn prepare_manifest(pod: &StaticPod, text: &str) -> Result<Option<Swap>, Failure> {
    let path = fs::canonicalize(&pod.path).map_err(Failure::to("find", &pod.path))?;
    if text.as_bytes() == pod.bytes {
        swap::remove_leftovers(&path);
        return Ok(None);
    }
    Swap::prepare(&path, Some(pod.bytes.clone()), text.into(), Access::AsBefore).map(Some)
}
