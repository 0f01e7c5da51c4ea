//! The manifest folder, opened for changes. Only one command can have it open at a time, and a pod
//! that two files define cannot be selected.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use super::trial;
use crate::{
    node::host::{
        lock::Lock,
        progress::{Failure, say},
        static_pods::{self, Listing, MANIFESTS, StaticPod},
        swap::{self, Access, Swap},
    },
    process::command_line::Component,
};

pub(super) struct Folder {
    pub(super) path: PathBuf,
    pub(super) pods: Vec<StaticPod>,
    _lock: Lock,
}

impl Folder {
    pub(super) fn open(path: &Path) -> Result<Self, Failure> {
        let lock = Lock::take()?;
        trial::remove_leftover(path);
        let listing = match static_pods::list(path) {
            // A worker need not have the folder.
            Err(error) if error.kind() == ErrorKind::NotFound && path == Path::new(MANIFESTS) => {
                Listing::default()
            }
            listed => listed.map_err(|error| {
                Failure(format!(
                    "cannot read {}: {error}; give kubelet's folder of static pods as --manifests",
                    path.display()
                ))
            })?,
        };
        for (file, why) in &listing.skipped {
            say(format_args!("warning: skipping {}: {why}", file.display()));
        }
        Ok(Self { path: path.into(), pods: listing.pods, _lock: lock })
    }

    /// Whether the node has neither a scheduler nor a controller-manager, as on a worker.
    pub(super) fn has_no_components(&self) -> bool {
        self.pods.iter().all(|pod| pod.component.is_none())
    }

    /// Returns the pods of the chosen components, or of both if none is chosen. The scheduler comes
    /// first.
    pub(super) fn select(&self, chosen: &[Component]) -> Result<Vec<&StaticPod>, Failure> {
        let missing = |what: &str| {
            let folder = self.path.display();
            Failure(format!("{folder} has no static pod of {what}: is --manifests right?"))
        };
        let mut selected = Vec::new();
        for component in Component::ALL {
            let named = chosen.contains(&component);
            let is_component = |pod: &&StaticPod| pod.component == Some(component);
            if named && !self.pods.iter().any(|pod| is_component(&pod)) {
                return Err(missing(component.name()));
            }
            if named || chosen.is_empty() {
                selected.extend(self.pods.iter().filter(is_component));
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

/// Stages the pod's new manifest, or returns `None` if the file already has this text. If the
/// manifest is a symbolic link, the file behind the link is replaced.
pub(super) fn prepare_manifest(pod: &StaticPod, text: &str) -> Result<Option<Swap>, Failure> {
    let path = fs::canonicalize(&pod.path).map_err(Failure::to("find", &pod.path))?;
    if text.as_bytes() == pod.bytes {
        swap::remove_leftovers(&path);
        return Ok(None);
    }
    Swap::prepare(&path, Some(pod.bytes.clone()), text.into(), Access::AsBefore).map(Some)
}
