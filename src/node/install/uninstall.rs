//! `uninstall` removes the sidecar. It needs neither the apiserver nor a working sidecar.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    time::Duration,
};

use super::{
    folder::{self, Folder},
    report::{ComponentReport, Report},
    timer::Timer,
    trial,
};
use crate::{
    apiserver::Settings,
    base::finding::{Class, ProbeResult},
    node::host::{
        installed::Installed,
        interrupts::Interrupts,
        progress::{Failure, say},
        restart::{self, RestartProof},
        startable,
        static_pods::{self, SIDECAR, StaticPod},
        view::View,
    },
    process::{
        command_line::{Component, Kubeconfig},
        container::Member,
    },
};

/// This is longer than kubelet needs to reread its manifest folder and stop a pod that ignores
/// SIGTERM.
const WAIT: Duration = Duration::from_secs(90);

pub(crate) async fn run(
    manifests: &Path,
    components: &[Component],
    interrupts: &mut Interrupts,
) -> Report {
    let mut report = Report::default();
    if let Err(failure) = remove_each(manifests, components, interrupts, &mut report).await {
        report.fail(&failure);
    }
    if report.changed {
        say("The binary stays in place. If a kubeadm patch adds the sidecar, remove that too.");
    }
    report
}

async fn remove_each(
    manifests: &Path,
    components: &[Component],
    interrupts: &mut Interrupts,
    report: &mut Report,
) -> Result<(), Failure> {
    let folder = Folder::open(manifests)?;
    let mut one_is_down = false;
    Installed::check_version()?;
    let has_only_the_timer = components.is_empty() && folder.has_no_components() && Timer::exists();
    let selected = if has_only_the_timer { Vec::new() } else { folder.select(components)? };
    let is_selected = |pod: &StaticPod| selected.iter().any(|other| other.is_same_pod(pod));
    let record = Installed::read().ok();
    let is_recorded = |pod| record.as_ref().is_some_and(|record| record.options(pod).is_some());
    // The timer is removed together with the last sidecar.
    if folder.pods.iter().all(|pod| is_selected(pod) || !is_recorded(pod)) {
        match Timer::remove().await {
            Ok(removed) => {
                report.changed |= removed;
                report.removed_timer = removed;
            }
            Err(failure) => report.fail(&failure),
        }
    }
    for pod in selected {
        match interrupts.run(remove(pod, &mut one_is_down, report)).await {
            Err(failure) if interrupts.received() => return Err(failure),
            // Carry on, because the next pod's sidecar may be down and must then be removed anyway.
            Err(failure) => report.fail(&failure),
            Ok(()) => {}
        }
    }
    Ok(())
}

/// `one_is_down` says whether a component that this run stopped has not come back.
async fn remove(
    pod: &StaticPod,
    one_is_down: &mut bool,
    report: &mut Report,
) -> Result<(), Failure> {
    let forget = || Installed::read()?.set(pod, None);
    let in_pod = |why: String| Failure(format!("{}: {why}", pod.name));
    let removed = pod.manifest.remove().map_err(Failure::in_file(&pod.path))?;
    let manifest = match removed.pods.is_empty() {
        true => None,
        false => folder::prepare_manifest(pod, &removed.text)?,
    };
    let Some(mut manifest) = manifest else {
        report.add(ComponentReport::new(pod, forget()?, None, "has no sidecar"));
        return Ok(());
    };
    let target = pod.target();
    if let Some(target) = &target
        && !is_restarted_anyway(pod).await
    {
        if *one_is_down {
            return Err(in_pod(
                "it was left running, because the other component has not come back".into(),
            ));
        }
        check(pod, target).await.map_err(in_pod)?;
        let new_pod = static_pods::object_in(&removed.text);
        trial::run(pod, target, &new_pod, WAIT).await?;
    }
    let old = target.map(|target| target.process);
    let restart = RestartProof::new(pod, old, WAIT);
    manifest.apply()?;
    report.changed = true;
    say(format_args!("{}: took the sidecar out of {}", pod.name, manifest.path().display()));
    if let Err(failure) = forget() {
        report.fail(&failure);
    }
    let has_no_sidecar = async |_: &Member| match pod.sidecar() {
        Some(_) => Err("kubelet has not stopped the old pod".into()),
        None => Ok(()),
    };
    let proved = restart.prove(has_no_sidecar).await;
    *one_is_down |= proved.is_err() && old.is_some();
    proved.map_err(|why| in_pod(format!("it has not come back: {why}; see kubelet's log")))?;
    report.add(ComponentReport::new(pod, true, None, "it runs without the sidecar"));
    Ok(())
}

/// In mode `probe`, kubelet keeps restarting the component while its sidecar is down. One more
/// restart then does no harm.
async fn is_restarted_anyway(pod: &StaticPod) -> bool {
    let port = pod.installed.as_ref().and_then(|options| options.port).unwrap_or_default();
    let others = pod.containers().filter(|(name, _)| *name != SIDECAR);
    let mut probes =
        others.filter_map(|(_, container)| container.pointer("/livenessProbe/httpGet"));
    let Some(probe) = probes.find(|probe| probe["port"] == port) else { return false };
    let host = probe["host"].as_str().and_then(|host| host.parse().ok());
    let address = SocketAddr::new(host.unwrap_or(Ipv4Addr::LOCALHOST.into()), port);
    pod.sidecar().is_none() || restart::ask_sidecar(address, "/livez").await.is_err()
}

async fn check(pod: &StaticPod, target: &Member) -> Result<(), String> {
    say(format_args!("{}: checking {}", pod.name, pod.path.display()));
    let view = View::of_pod(pod, Some(target.process));
    let Kubeconfig::File(path) = view.kubeconfig(&target.command_line) else {
        return startable::check(pod, target, &[]);
    };
    let settings = pod
        .sidecar_flags()
        .map_or(Settings { rights: Vec::new(), timeout: Duration::from_secs(5) }, |flags| {
            flags.probe.settings()
        });
    let finding = startable::probe_kubeconfig(&view, target, &path, settings).await;
    let has_changed = view.locate(&path).is_some_and(|file| target.process.predates(&file));
    if would_do_harm(finding.result, has_changed) {
        return Err(format!(
            "a restart would load a kubeconfig that fails ({finding}): put that right first"
        ));
    }
    startable::check(pod, target, &[&path])
}

/// Whether a restart that loads a kubeconfig with this result could leave the component worse off.
/// An apiserver outage does not show that the file is bad, and the component has already loaded a
/// file that is unchanged.
fn would_do_harm(result: ProbeResult, has_changed: bool) -> bool {
    result.prevents_start()
        || has_changed && matches!(result.class(), Class::Broken | Class::Denied)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kubeconfig_that_is_worse_than_the_held_one_keeps_the_sidecar_in() {
        for (result, if_changed, if_unchanged) in [
            (ProbeResult::Ok, false, false),
            (ProbeResult::Unreachable, false, false),
            (ProbeResult::CredentialsRejected, true, false),
            (ProbeResult::Forbidden, true, false),
            (ProbeResult::Unreadable, true, true),
        ] {
            let found = [true, false].map(|has_changed| would_do_harm(result, has_changed));
            assert_eq!(found, [if_changed, if_unchanged], "{result:?}");
        }
    }
}
