//! `uninstall`: the way out, which needs neither the apiserver nor the sidecar.

use std::{path::Path, time::Duration};

use super::{
    folder::{self, Folder},
    interrupts::Interrupts,
    progress::{Failure, say},
    restart::{self, Restart},
    startable,
    static_pods::StaticPod,
    swap::Swap,
    view::View,
};
use crate::{
    kubeconfig::ClientFiles,
    process::{
        Process,
        command_line::{Component, Kubeconfig},
        container::Member,
    },
};

/// Longer than kubelet takes to list its folder again and stop a pod that ignores SIGTERM.
const WAIT: Duration = Duration::from_secs(60);

struct Removal<'a> {
    pod: &'a StaticPod,
    manifest: Swap,
    old_target: Option<Process>,
}

pub(crate) async fn run(
    manifests: &Path,
    components: &[Component],
    interrupts: &mut Interrupts,
) -> Result<(), Failure> {
    let folder = Folder::open(manifests)?;
    let mut removals = Vec::new();
    for pod in folder.select(components)? {
        removals.extend(Removal::prepare(pod).await?);
    }
    // Every manifest changes before any wait, so that neither a signal nor a component that does
    // not start leaves the job half done.
    for Removal { pod, manifest, .. } in &mut removals {
        manifest.apply()?;
        say(format_args!("{}: took the sidecar out of {}", pod.name, manifest.path().display()));
    }
    for removal in &removals {
        interrupts.run(removal.wait_for_new_pod()).await?;
    }
    if !removals.is_empty() {
        say("The binary stays in place. If a kubeadm patch adds the sidecar, remove that too.");
    }
    Ok(())
}

impl<'a> Removal<'a> {
    /// `None` if the pod has no sidecar.
    async fn prepare(pod: &'a StaticPod) -> Result<Option<Self>, Failure> {
        let removed = pod.manifest.remove().map_err(Failure::in_file(&pod.path))?;
        let manifest = match removed.pods.is_empty() {
            true => None,
            false => folder::prepare_manifest(pod, &removed.text)?,
        };
        let Some(manifest) = manifest else {
            say(format_args!("{}: has no sidecar", pod.name));
            return Ok(None);
        };
        let target = pod.target();
        if let Some(target) = &target {
            let advice = "uninstall would restart it, so put that right first";
            let refuse = |why| Failure(format!("{}: {why}; {advice}", pod.name));
            startable::check(pod, target).map_err(|why| refuse(why.to_string()))?;
            kubeconfig_loads(pod, target).await.map_err(refuse)?;
        }
        Ok(Some(Self { pod, manifest, old_target: target.map(|it| it.process) }))
    }

    /// A target that does not come back is only a warning, as the cause may be the apiserver.
    async fn wait_for_new_pod(&self) -> Result<(), Failure> {
        let Self { pod, old_target, .. } = self;
        let stopped = async || match (pod.sidecar(), pod.target()) {
            (None, None) => Ok(()),
            (None, Some(target)) if Some(target.process) != *old_target => Ok(()),
            _ => Err("kubelet has not stopped the old pod".into()),
        };
        let waited = restart::wait_for(&pod.name, WAIT, Duration::ZERO, stopped).await;
        waited.map_err(|why| Failure(format!("{}: {why}; see kubelet's log", pod.name)))?;

        match Restart::new(pod, *old_target, WAIT).prove(async |_| Ok(())).await {
            Ok(_) => say(format_args!("{}: it runs without the sidecar", pod.name)),
            Err(why) => say(format_args!("warning: {}: {why}; kubelet keeps trying", pod.name)),
        }
        Ok(())
    }
}

/// `uninstall` must work without the apiserver, so this only loads the file.
async fn kubeconfig_loads(pod: &StaticPod, target: &Member) -> Result<(), String> {
    let view = View::of_pod(pod, Some(target.process));
    let Kubeconfig::File(path) = view.kubeconfig(&target.command_line) else { return Ok(()) };
    match ClientFiles::of(view.source(&target.command_line, &path), Duration::ZERO).load().await {
        Err(finding) if path.is_absolute() && finding.result.prevents_start() => {
            Err(format!("it might not start again, as its kubeconfig does not load: {finding}"))
        }
        _ => Ok(()),
    }
}
