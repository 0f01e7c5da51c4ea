//! The manifest folder, as `install` and `uninstall` work on it: one run at a time, and only on
//! pods that one file defines.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use clap::{Args, ValueEnum, builder::PossibleValue};

use super::{
    report::{Failure, say},
    swap::{self, Access, Swap},
};
use crate::{
    node::static_pods::{self, ManifestsFlag, StaticPod},
    process::command_line::Component,
};

#[derive(Args)]
pub(super) struct Selection {
    /// The components to work on [default: whichever of the two this node has]
    #[arg(value_name = "COMPONENT")]
    components: Vec<Component>,
    #[command(flatten)]
    manifests: ManifestsFlag,
}

pub(super) struct Folder {
    pub(super) path: PathBuf,
    pub(super) pods: Vec<StaticPod>,
    /// The kernel releases the lock however this process ends.
    _lock: File,
}

impl Folder {
    pub(super) fn open(selection: &Selection) -> Result<Self, Failure> {
        if !rustix::process::geteuid().is_root() {
            return Err(Failure("run this as root, on a control-plane node".into()));
        }
        let path = &selection.manifests.folder;
        let unreadable = |error| {
            Failure(format!(
                "cannot read {}: {error}; on a control-plane node, give kubelet's folder of \
                 static pods as --manifests",
                path.display()
            ))
        };
        let lock = File::open(path.join(".")).map_err(unreadable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Failure(format!(
                "another install or uninstall is at work in {}: wait until it has ended",
                path.display()
            )),
            TryLockError::Error(error) => Failure::to("lock", path)(error),
        })?;
        let listing = static_pods::list(path).map_err(unreadable)?;
        for (file, why) in &listing.skipped {
            say(format_args!("warning: skipping {}: {why}", file.display()));
        }
        Ok(Self { path: path.clone(), pods: listing.pods, _lock: lock })
    }

    /// The pods of the chosen components, the scheduler's first.
    pub(super) fn select(&self, selection: &Selection) -> Result<Vec<&StaticPod>, Failure> {
        let missing = |what: &str| {
            let folder = self.path.display();
            Failure(format!("{folder} has no static pod of {what}: is --manifests right?"))
        };
        let mut selected = Vec::new();
        for component in Component::ALL {
            let named = selection.components.contains(&component);
            let of_it = |pod: &&StaticPod| pod.component == Some(component);
            if named && !self.pods.iter().any(|pod| of_it(&pod)) {
                return Err(missing(component.name()));
            }
            if named || selection.components.is_empty() {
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
        match self.pods.iter().find(|other| other.is_same_pod(pod) && other.path != pod.path) {
            None => Ok(()),
            Some(other) => Err(Failure(format!(
                "{} and {} both define the pod {}, and kubelet silently runs the last by name: \
                 move one out of the folder, which stops the pod for up to 20 seconds",
                pod.path.display(),
                other.path.display(),
                pod.name,
            ))),
        }
    }
}

/// `None` if the pod's manifest has this text already. A manifest that is a link stays one.
pub(super) fn prepare_manifest(pod: &StaticPod, text: &str) -> Result<Option<Swap>, Failure> {
    let path = real_path(&pod.path)?;
    if text.as_bytes() == pod.bytes {
        swap::remove_leftovers(&path);
        return Ok(None);
    }
    Swap::prepare(&path, Some(pod.bytes.clone()), text.into(), Access::AsBefore).map(Some)
}

fn real_path(path: &Path) -> Result<PathBuf, Failure> {
    fs::canonicalize(path).map_err(Failure::to("find", path))
}

impl ValueEnum for Component {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    /// kubeadm's commands leave out the `kube-`, so that is accepted too.
    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()).alias(self.name().trim_start_matches("kube-")))
    }
}
