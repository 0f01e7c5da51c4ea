//! `install` adds the sidecar to this node's static pods, with the same edit that `inject` makes.
//!
//! Before it replaces any file, it works out each [`change`], and runs all [`checks`] and trial
//! pods. Then it takes the [`steps`]: it swaps the files, waits for [`proof`] that the sidecar
//! works, and undoes a change that fails.

mod binary;
mod change;
mod checks;
mod difference;
mod failed_install;
mod folder;
mod proof;
mod report;
mod steps;
mod timer;
mod trial;
pub(crate) mod uninstall;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use super::host::{
    installed::Installed,
    interrupts::Interrupts,
    lock::check_no_kubeadm_runs,
    progress::{Failure, quoted, say},
    static_pods,
};
use crate::{
    manifest::{BIN_DIR, Mode, Options},
    process::command_line::Component,
};
use binary::Binary;
use change::Change;
use folder::Folder;
use report::ComponentReport;
pub(crate) use report::Report;
use steps::Step;
use timer::Timer;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TimerChoice {
    None,
    WithSidecars,
    Alone,
}

pub(crate) struct Request<'a> {
    pub(crate) manifests: &'a Path,
    pub(crate) components: &'a [Component],
    pub(crate) options: Options,
    /// Restores only the pods in the node's record, and does not repeat a change that was undone.
    pub(crate) recorded: bool,
    pub(crate) timer: TimerChoice,
    pub(crate) dry_run: bool,
    pub(crate) wait: Duration,
}

pub(crate) async fn run(request: &Request<'_>, interrupts: &mut Interrupts) -> Report {
    let mut report = Report::default();
    if let Err(refusal) = install(request, interrupts, &mut report).await {
        report.fail(&refusal);
        say("Nothing was changed.");
    }
    report
}

/// Returns an error only if no file has been replaced yet. Later errors are added to the report.
async fn install(
    request: &Request<'_>,
    interrupts: &mut Interrupts,
    report: &mut Report,
) -> Result<(), Failure> {
    let folder = Folder::open(request.manifests)?;
    interrupts.run(check_no_kubeadm_runs()).await?;
    let binary = Binary::own()?;
    let mut record = Installed::read()?;
    // A worker has no component to guard, but it can have the timer.
    let is_worker = request.components.is_empty() && folder.has_no_components();
    if request.timer == TimerChoice::Alone || is_worker && request.timer != TimerChoice::None {
        return install_timer_alone(request, &folder, &binary, report).await;
    } else if is_worker && request.recorded && record.is_empty() {
        return Ok(());
    }
    let mut selected = folder.select(request.components)?;
    selected.retain(|pod| !request.recorded || record.options(pod).is_some());
    let mut changes =
        change::work_out(&selected, &folder.pods, &request.options, &record, &binary)?;
    if request.recorded {
        changes.retain(|change| may_restore(change, &binary, report));
    }
    let timer = match request.timer {
        TimerChoice::None => None,
        _ => Some(Timer::plan(&program_for_timer(&changes)?, &folder.path).await?),
    };
    change::check_none_is_left_out(&changes, &folder.pods, &binary)?;
    let mut steps = Vec::new();
    for change in &changes {
        if let Some(bin_dir) = &change.plan.bin_dir {
            Binary::check_fits(bin_dir, &folder.path)?;
        }
        let old_target = match change.alters_manifest() {
            true => Some(interrupts.run(checks::before_restart(change, request.wait)).await?),
            false => None,
        };
        steps.push(Step::new(change, &binary, old_target));
    }
    if request.dry_run {
        steps.iter().for_each(|step| report.add(dry_run_report(step, &record)));
        enable(timer, request, report).await;
        return Ok(());
    }
    steps::prepare(&mut steps, &binary)?;
    for step in &steps {
        interrupts.run(step.run_trial_pod(request.wait)).await?;
    }
    for step in steps::carry_out(steps, &binary, request.wait, interrupts, report).await {
        let Change { pod, plan, .. } = step.change;
        failed_install::forget(step.change);
        let recorded = record.set(pod, Some(plan.options.chosen()));
        let recorded = recorded.inspect_err(|failure| report.fail(failure)).unwrap_or(false);
        let state = if plan.mode == Mode::Observe { "observed" } else { "protected" };
        let mode = plan.mode.name();
        let seconds = step.took.as_secs();
        let detail = format!("{state} (mode {mode}, sidecar at {}, {seconds}s)", plan.address);
        let changed = step.changes_a_file() || recorded;
        report.add(ComponentReport::new(pod, changed, Some(plan.mode), &detail));
    }
    enable(timer, request, report).await;
    if report.changed && report.errors.is_empty() && !request.recorded && !Timer::exists() {
        say(
            "Whatever writes the manifests anew, as kubeadm upgrade does, drops the sidecar. Then run:",
        );
        say(format_args!("  {}", reinstall_command(request, &changes)));
    }
    Ok(())
}

/// Copies the binary into `--bin-dir`, and enables the timer.
async fn install_timer_alone(
    request: &Request<'_>,
    folder: &Folder,
    binary: &Binary,
    report: &mut Report,
) -> Result<(), Failure> {
    let bin_dir = Path::new(request.options.bin_dir.as_deref().unwrap_or(BIN_DIR));
    Binary::check_fits(bin_dir, &folder.path)?;
    if !binary.is_installed_in(bin_dir) && folder.pods.iter().any(|pod| pod.installed.is_some()) {
        return Err(Failure(
            "this node's sidecars run another binary, and replacing it is not safe without their \
             checks: use install --timer"
                .into(),
        ));
    }
    let timer = Timer::plan(&binary::path_in(bin_dir), &folder.path).await?;
    report.changed = !binary.is_installed_in(bin_dir);
    if !request.dry_run
        && let Some(mut copy) = binary.prepare_in(bin_dir)?
    {
        copy.apply()?;
    }
    enable(Some(timer), request, report).await;
    Ok(())
}

/// Whether the timer may make this change unattended.
fn may_restore(change: &Change<'_>, binary: &Binary, report: &mut Report) -> bool {
    let name = &change.pod.name;
    let plan = &change.plan;
    let installed = plan.bin_dir.as_deref().map(binary::path_in);
    let why = if plan.hand_edit.as_ref().is_some_and(|edit| edit.is_certain) {
        say(format_args!("{name}: its sidecar was edited by hand, and is left as it is"));
        return false;
    } else if installed.is_some_and(|path| path.exists() && !binary.is_at(&path)) {
        "its sidecar runs another binary than this: run install --timer with that one"
    } else if failed_install::contains(change) {
        "this change failed and was undone before: run install by hand to see why"
    } else {
        return true;
    };
    report.fail(&Failure(format!("{name}: {why}")));
    false
}

/// The timer runs the sidecar's binary, because each later `install` keeps that file up to date.
fn program_for_timer(changes: &[Change<'_>]) -> Result<PathBuf, Failure> {
    let folder = changes.iter().find_map(|change| change.plan.bin_dir.as_deref());
    let lacking = || Failure("--timer needs a sidecar that runs from --bin-dir".into());
    folder.map(binary::path_in).ok_or_else(lacking)
}

/// Enables the timer, but only if the installation had no errors. Otherwise the binary might not be
/// in place.
async fn enable(timer: Option<Timer>, request: &Request<'_>, report: &mut Report) {
    let Some(timer) = timer.filter(|_| report.errors.is_empty()) else { return };
    match timer.enable(request.dry_run).await {
        Ok(changed) => report.changed |= changed,
        Err(failure) => report.fail(&failure),
    }
}

/// Reports what this step would change.
fn dry_run_report(step: &Step<'_>, record: &Installed) -> ComponentReport {
    let Change { pod, value, plan, .. } = step.change;
    let manifest = pod.path.display();
    let mut detail = match step.change.alters_manifest() {
        true => format!("would change {manifest}"),
        false => format!("nothing to change in {manifest}"),
    };
    if let Some(folder) = plan.bin_dir.as_ref().filter(|_| step.needs_binary) {
        detail += &format!("; would copy this binary to {}", binary::path_in(folder).display());
    }
    let changed = step.changes_a_file() || record.options(pod) != Some(&plan.options.chosen());
    let difference = difference::lines(&pod.value, value);
    ComponentReport { difference, ..ComponentReport::new(pod, changed, Some(plan.mode), &detail) }
}

/// Returns the command that restores the sidecars. The options are in the node's record, so the
/// command only has to select the same pods.
fn reinstall_command(request: &Request<'_>, changes: &[Change<'_>]) -> String {
    let folder = changes.iter().find_map(|change| change.plan.bin_dir.as_deref());
    let program = binary::path_in(folder.unwrap_or(Path::new("")));
    let mut words = vec![program.display().to_string(), "install".into()];
    words.extend(request.components.iter().map(|component| component.name().into()));
    words.extend(static_pods::flag_for(request.manifests));
    words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
}
