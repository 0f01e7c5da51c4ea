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
use crate::{commands::static_pods::StaticPod, process::Process};

/// Longer than kubelet takes to list its folder again and stop a pod that ignores SIGTERM.
const WAIT: Duration = Duration::from_secs(60);

struct Removal<'a> {
    pod: &'a StaticPod,
    manifest: Swap,
    replaced: Option<Process>,
}

pub(super) async fn run(selection: &Selection, interrupts: &mut Interrupts) -> Result<(), Failure> {
    let folder = Folder::open(selection)?;
    let mut removals = Vec::new();
    for pod in folder.select(selection)? {
        removals.extend(Removal::prepare(pod)?);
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
    fn prepare(pod: &'a StaticPod) -> Result<Option<Self>, Failure> {
        let removed = pod.manifest.remove().map_err(Failure::in_file(&pod.path))?;
        let Some(manifest) = folder::prepare_manifest(pod, &removed.text)? else {
            say(format_args!("{}: has no sidecar", pod.name));
            return Ok(None);
        };
        let target = running::target(pod);
        if let Some(Err(why)) = target.as_ref().map(|it| checks::can_start_again(pod, it)) {
            let advice = "uninstall would restart it, so put that right first";
            return Err(Failure(format!("{}: {why}; {advice}", pod.name)));
        }
        Ok(Some(Self { pod, manifest, replaced: target.map(|it| it.process) }))
    }

    /// A target that does not come back is only a warning, as the cause may be the apiserver.
    async fn wait_for_new_pod(&self) -> Result<(), Failure> {
        let Self { pod, replaced, .. } = self;
        let stopped = async || match (running::sidecar(pod), running::target(pod)) {
            (None, None) => Ok(()),
            (None, Some(target)) if Some(target.process) != *replaced => Ok(()),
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
