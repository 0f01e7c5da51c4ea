//! `install`: `inject`, applied to this node's static pods.
//!
//! It works out each [`change`], makes all its checks before it touches anything, and then takes the
//! [`steps`]: swap the files, wait for [`proof`], and undo what fails.

mod advice;
mod binary;
mod change;
mod proof;
mod steps;

use std::{path::Path, time::Duration};

use super::{
    folder::Folder,
    interrupts::Interrupts,
    progress::{Failure, say},
    restart, startable,
    view::View,
};
use crate::{
    apiserver::Prober,
    base::finding::ProbeResult,
    kubeconfig::ClientFiles,
    manifest::Options,
    process::{
        command_line::{Component, Kubeconfig},
        container::Member,
    },
};
use binary::Binary;
use change::Change;

/// kubelet may be in the middle of replacing the pod, as just after kubeadm has written it.
const GRACE: Duration = Duration::from_secs(20);

pub(crate) struct Request<'a> {
    pub(crate) manifests: &'a Path,
    pub(crate) components: &'a [Component],
    pub(crate) options: Options,
    pub(crate) dry_run: bool,
    pub(crate) wait: Duration,
}

/// Whether every component was proved, or a refusal that came before any file was replaced.
pub(crate) async fn run(
    request: &Request<'_>,
    interrupts: &mut Interrupts,
) -> Result<bool, Failure> {
    let folder = Folder::open(request.manifests)?;
    let binary = Binary::own()?;
    let selected = folder.select(request.components)?;
    let changes = change::work_out(&selected, &folder.pods, &request.options, &binary.sha256())?;
    change::check_none_is_left_out(&changes, &folder.pods, &binary)?;
    for change in &changes {
        interrupts.run(check(change, &folder, request.wait)).await?;
    }
    if request.dry_run {
        changes.iter().for_each(|change| advice::print_difference(change, &binary));
        return Ok(true);
    }
    let steps = steps::prepare(&changes, &binary)?;
    let proved = steps::carry_out(steps, &binary, request.wait, interrupts).await;
    if proved {
        advice::print_how_to_keep(&changes, &folder.path);
    }
    Ok(proved)
}

/// A new manifest restarts its component, which must therefore run now and be able to start again.
async fn check(change: &Change<'_>, folder: &Folder, wait: Duration) -> Result<(), Failure> {
    let Change { pod, plan, .. } = change;
    if let Some(bin_dir) = &plan.bin_dir {
        Binary::check_fits(bin_dir, &folder.path)?;
    }
    if !change.alters_manifest() {
        return Ok(());
    }
    let refuse = |why: String| Failure(format!("{}: {why}", pod.name));
    say(format_args!("{}: checking {}", pod.name, pod.path.display()));
    if !pod.is_on_host_network() {
        return Err(refuse("the pod is not on the host's network: use inject for it".into()));
    }
    let look = async || pod.target().ok_or("it does not run".into());
    let target = restart::wait_for(&pod.name, wait.min(GRACE), Duration::ZERO, look).await;
    let target = target.map_err(|why| match pod.installed {
        Some(_) => refuse(format!("{why}: if the sidecar is the cause, uninstall first")),
        None => refuse(format!("{why}: get it running first")),
    })?;
    startable::check(pod, &target).map_err(|why| refuse(why.to_string()))?;
    let passed = check_kubeconfig(change, &target).await.map_err(refuse)?;
    say(format_args!("{}: it runs, and its kubeconfig works ({passed})", pod.name));
    for warning in &plan.warnings {
        say(format_args!("warning: {}: {warning}", pod.name));
    }
    Ok(())
}

/// One round of `check`, on what the target would load.
async fn check_kubeconfig(change: &Change<'_>, target: &Member) -> Result<String, String> {
    let view = View::of_pod(change.pod, Some(target.process));
    let path = change.plan.kubeconfig.as_ref().ok_or("it names no kubeconfig")?;
    if let Kubeconfig::File(own) = view.kubeconfig(&target.command_line)
        && own.is_absolute()
        && view.locate(&own) != view.locate(path)
    {
        let (own, path) = (own.display(), path.display());
        return Err(format!("it loads {own}, not {path}: give --target-kubeconfig={own}"));
    }
    let settings = change.sidecar.probe.settings();
    let files = ClientFiles::of(view.source(&target.command_line, path), settings.timeout);
    let finding = match files.load().await {
        Ok(credentials) => Prober::new(settings, false).probe(&credentials).await.finding,
        Err(finding) => finding,
    };
    match finding.result {
        ProbeResult::Ok => Ok(finding.detail.to_string()),
        _ => Err(format!("its kubeconfig does not pass check: {finding}; cure: {}", finding.cure)),
    }
}
