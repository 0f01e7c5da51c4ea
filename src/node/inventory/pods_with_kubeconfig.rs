//! Static pods outside the control plane that use one of the node's kubeconfigs, as kube-vip does.
//!
//! Nothing shows which credentials such a pod has loaded, but the age of its container tells whether
//! they can be the current ones. All calls here block.

use std::{
    cell::LazyCell,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::Value;

use crate::{
    base::text,
    node::host::{
        programs::{Restart, Supervisor},
        startable::pod_obstacles,
        static_pods::{SIDECAR, StaticPod},
    },
    process::container,
};

/// One running container, with one kubeconfig.
#[derive(Clone)]
pub(crate) struct PodWithKubeconfig {
    pub(crate) restart: Restart,
    pub(crate) kubeconfig: PathBuf,
    /// Whether the file has been written since the container started.
    pub(crate) is_stale: bool,
}

/// Each pod comes with the kubeconfig on its command line, if it has one there.
pub(super) fn find(
    pods: &[(Arc<StaticPod>, Option<PathBuf>)],
    kubeconfigs: &[PathBuf],
) -> Vec<PodWithKubeconfig> {
    let members = LazyCell::new(|| container::all_members().collect::<Vec<_>>());
    let real = |path: &Path| fs::canonicalize(path).ok();
    let known = |mounted: &str| {
        let mounted = real(mounted.as_ref())?;
        kubeconfigs.iter().find(|path| real(path).as_ref() == Some(&mounted))
    };
    let mut found = Vec::new();
    for (pod, named) in pods {
        let containers = pod.containers().filter(|(name, _)| *name != SIDECAR);
        for (index, (name, container)) in containers.enumerate() {
            let mounted = host_paths(pod, container).filter_map(known);
            let mut files: Vec<_> = mounted.chain(named.iter().filter(|_| index == 0)).collect();
            files.dedup();
            for kubeconfig in files {
                let Some(member) = pod.process_of(name, &members) else { continue };
                let process = Some(member.process);
                let restart = Restart {
                    manifest: Some(pod.path.clone()),
                    container: Some(name.into()),
                    obstacle: pod_obstacles(pod, member.process).first().map(ToString::to_string),
                    ..Restart::of_process(text::sanitize(&pod.name), process, Supervisor::Kubelet)
                };
                let is_stale = member.process.predates(kubeconfig);
                found.push(PodWithKubeconfig { restart, kubeconfig: kubeconfig.clone(), is_stale });
            }
        }
    }
    found
}

/// The hostPath volumes that any container of this pod mounts.
pub(super) fn mounted_by(pod: &StaticPod) -> impl Iterator<Item = &Path> {
    pod.containers().flat_map(|(_, container)| host_paths(pod, container)).map(Path::new)
}

/// The hostPath volumes that this container mounts.
fn host_paths<'a>(pod: &'a StaticPod, container: &'a Value) -> impl Iterator<Item = &'a str> {
    let list = |value: &'a Value, pointer| {
        value.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
    };
    let is_mounted = move |volume: &&Value| {
        list(container, "/volumeMounts").any(|mount| mount.get("name") == volume.get("name"))
    };
    let volumes = list(&pod.value, "/spec/volumes").filter(is_mounted);
    volumes.filter_map(|volume| volume.pointer("/hostPath/path")?.as_str())
}
