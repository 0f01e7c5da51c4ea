//! Static pods that mount one of kubeadm's kubeconfigs and name it on no command line, as kube-vip
//! does. Nothing shows what they hold, but their containers' ages do. All of it blocks.

use std::{fs, path::Path, time::SystemTime};

use serde_json::Value;

use super::{kubelet_settings::KubeletSettings, programs::Program, static_pods::StaticPod};
use crate::{
    apiserver::renewal::{KUBECONFIGS, KUBERNETES},
    process::container,
};

/// A kubeconfig that this pod mounts, if it has been written since the pod's newest container was made.
pub(super) fn stale_kubeconfig(pod: &StaticPod) -> Option<&str> {
    let volumes = pod.value.pointer("/spec/volumes").and_then(Value::as_array)?;
    let paths = volumes.iter().filter_map(|volume| volume.pointer("/hostPath/path")?.as_str());
    let is_kubeadms = |path: &&str| {
        KUBECONFIGS.iter().any(|(it, _)| Path::new(KUBERNETES).join(it) == Path::new(path))
    };
    let mut files = paths.filter(is_kubeadms).filter(|_| !Program::matters(&pod.command_line));
    files.find(|file| started(pod).is_some_and(|start| modified(file.as_ref()) > Some(start)))
}

/// kubelet makes an empty file for the termination message of each new container.
fn started(pod: &StaticPod) -> Option<SystemTime> {
    let pods = KubeletSettings::read().root_dir.join("pods");
    let logs = container::log_folders().filter(|folder| pod.logs_in(folder));
    let folders = logs.filter_map(|it| Some(pods.join(it.rsplit('_').next()?).join("containers")));
    let inside = |folder| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    folders.flat_map(inside).flat_map(inside).filter_map(|file| modified(&file)).max()
}

fn modified(file: &Path) -> Option<SystemTime> {
    file.metadata().ok()?.modified().ok()
}
