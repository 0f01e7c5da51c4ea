//! A new manifest restarts its component. These checks allow that only if the component is running,
//! could start again, and has no manual edit to its sidecar that would be lost.

use std::time::Duration;

use super::change::Change;
use crate::{
    base::finding::ProbeResult,
    node::host::{
        progress::{Failure, quoted, say},
        restart, startable,
        view::View,
    },
    process::{command_line::Kubeconfig, container::Member},
};

/// How long to wait for the component's process. kubelet may be in the middle of replacing the pod,
/// for example just after kubeadm has written the manifest.
const GRACE: Duration = Duration::from_secs(20);

/// Returns the component's process, if it is safe to restart.
pub(super) async fn before_restart(change: &Change<'_>, wait: Duration) -> Result<Member, Failure> {
    let Change { pod, plan, .. } = change;
    let refuse = |why: String| Failure(format!("{}: {why}", pod.name));
    say(format_args!("{}: checking {}", pod.name, pod.path.display()));
    if !pod.is_on_host_network() {
        return Err(refuse("the pod is not on the host's network: use inject for it".into()));
    }
    check_hand_edit(change).map_err(refuse)?;
    let find_target = async || pod.target().ok_or("it does not run".into());
    let target = restart::wait_for(&pod.name, wait.min(GRACE), Duration::ZERO, find_target).await;
    let target = target.map_err(|why| match pod.installed {
        Some(_) => refuse(format!("{why}: if the sidecar is the cause, uninstall first")),
        None => refuse(format!("{why}: get it running first")),
    })?;
    let passed = check_files(change, &target).await.map_err(refuse)?;
    say(format_args!("{}: it runs, and its kubeconfig works ({passed})", pod.name));
    for warning in &plan.warnings {
        say(format_args!("warning: {}: {warning}", pod.name));
    }
    Ok(target)
}

fn check_hand_edit(Change { pod, plan, .. }: &Change<'_>) -> Result<(), String> {
    let Some(edit) = &plan.hand_edit else { return Ok(()) };
    say(format_args!(
        "warning: {}: the new sidecar differs from the one in the manifest:",
        pod.name
    ));
    edit.lines.iter().for_each(|line| say(format_args!("  {line}")));
    if !edit.is_certain {
        return Ok(());
    }
    let flags: Vec<_> = edit.flags.iter().map(|flag| quoted(flag)).collect();
    let keep = match flags.is_empty() {
        true => "To keep it, change this manifest only by hand".into(),
        false => format!("To keep its flags, add: -- {}", flags.join(" ")),
    };
    Err(format!("its sidecar was edited by hand. {keep}. To drop the edit, uninstall first"))
}

/// Fails unless the kubeconfig and the other files would let the target start. Returns what `check`
/// reports about the kubeconfig.
async fn check_files(change: &Change<'_>, target: &Member) -> Result<String, String> {
    let view = View::of_pod(change.pod, Some(target.process));
    let path = change.plan.kubeconfig.as_ref().ok_or("it names no kubeconfig")?;
    if let Kubeconfig::File(own) = view.kubeconfig(&target.command_line)
        && own.is_absolute()
        && view.locate(&own) != view.locate(path)
    {
        let (own, path) = (own.display(), path.display());
        return Err(format!("it loads {own}, not {path}: give --target-kubeconfig={own}"));
    }
    startable::check(change.pod, target, &[path])?;
    let settings = change.plan.flags.probe.settings();
    let finding = startable::probe_kubeconfig(&view, target, path, settings).await;
    match finding.result {
        ProbeResult::Ok => Ok(finding.detail.to_string()),
        _ => Err(format!("its kubeconfig does not pass check: {finding}; cure: {}", finding.cure)),
    }
}
