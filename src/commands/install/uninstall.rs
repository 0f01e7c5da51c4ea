//! `uninstall`: the way out, which needs neither the apiserver nor the sidecar.

use std::time::Duration;

use super::{
    checks,
    folder::{self, Folder, Selection},
    interrupts::Interrupts,
    report::{Failure, say},
    running::{self, SETTLE},
    swap::Swap,
};
use crate::{node::static_pods::StaticPod, process::Process};

/// Longer than kubelet takes to list its folder again and stop a pod that ignores SIGTERM.
const WAIT: Duration = Duration::from_secs(60);

struct Removal<'a> {
    pod: &'a StaticPod,
    manifest: Swap,
    old_target: Option<Process>,
}

pub(super) async fn run(selection: &Selection, interrupts: &mut Interrupts) -> Result<(), Failure> {
    let folder = Folder::open(selection)?;
    let mut removals = Vec::new();
    for pod in folder.select(selection)? {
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
        let target = running::target(pod);
        if let Some(target) = &target {
            let advice = "uninstall would restart it, so put that right first";
            let refuse = |why| Failure(format!("{}: {why}; {advice}", pod.name));
            checks::can_start_again(pod, target).map_err(refuse)?;
            checks::kubeconfig_loads(pod, target).await.map_err(refuse)?;
        }
        Ok(Some(Self { pod, manifest, old_target: target.map(|it| it.process) }))
    }

    /// A target that does not come back is only a warning, as the cause may be the apiserver.
    async fn wait_for_new_pod(&self) -> Result<(), Failure> {
        let Self { pod, old_target, .. } = self;
        let stopped = async || match (running::sidecar(pod), running::target(pod)) {
            (None, None) => Ok(()),
            (None, Some(target)) if Some(target.process) != *old_target => Ok(()),
            _ => Err("kubelet has not stopped the old pod".into()),
        };
        let waited = running::wait_for(pod, WAIT, Duration::ZERO, stopped).await;
        waited.map_err(|why| Failure(format!("{}: {why}; see kubelet's log", pod.name)))?;

        let started =
            async || running::target(pod).map(|it| it.process).ok_or("it does not run".into());
        match running::wait_for(pod, WAIT, SETTLE, started).await {
            Ok(_) => say(format_args!("{}: it runs without the sidecar", pod.name)),
            Err(why) => say(format_args!("warning: {}: {why}; kubelet keeps trying", pod.name)),
        }
        Ok(())
    }
}
