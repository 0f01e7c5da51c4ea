//! Carries out the changes, one component after the other, and undoes what fails.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use serde_json::Value;

use super::{binary::Binary, change::Change, failed_install, folder, proof, report::Report, trial};
use crate::{
    node::host::{
        interrupts::Interrupts,
        progress::{Failure, say},
        restart::{RestartProof, SETTLE},
        static_pods::SIDECAR,
        swap::{self, Swap},
    },
    process::container::Member,
};

/// kubelet rereads its manifest folder this often. Only then does it notice a change behind a
/// symbolic link.
const KUBELET_FILE_CHECK_FREQUENCY: Duration = Duration::from_secs(20);
/// The longest delay of CrashLoopBackOff, after which kubelet restarts a failed container.
const KUBELET_MAX_BACKOFF: Duration = Duration::from_secs(300);

/// The work for one component.
pub(super) struct Step<'a> {
    pub(super) change: &'a Change<'a>,
    /// Whether its `--bin-dir` lacked this binary.
    pub(super) needs_binary: bool,
    /// The running target, which the new manifest will stop.
    old_target: Option<Member>,
    /// The files to replace. If several steps share a binary, only the first step replaces it.
    binary: Option<Swap>,
    manifest: Option<Swap>,
    /// The time from replacing the files until the sidecar was proved to work.
    pub(super) took: Duration,
}

/// Stages every new file, so that we notice a full disk before anything restarts.
pub(super) fn prepare(steps: &mut [Step<'_>], binary: &Binary) -> Result<(), Failure> {
    let mut folders = Vec::new();
    for step in steps {
        let Change { pod, text, plan, .. } = step.change;
        if let Some(folder) = plan.bin_dir.as_ref().filter(|folder| !folders.contains(folder)) {
            step.binary = binary.prepare_in(folder)?;
            folders.push(folder);
        }
        step.manifest = folder::prepare_manifest(pod, text)?;
    }
    Ok(())
}

/// Applies the steps in order, and stops at the first failure. Returns the steps that succeeded and
/// were not undone.
pub(super) async fn carry_out<'a>(
    steps: Vec<Step<'a>>,
    binary: &Binary,
    wait: Duration,
    interrupts: &mut Interrupts,
    report: &mut Report,
) -> Vec<Step<'a>> {
    let mut begun = Vec::new();
    for mut step in steps {
        let done = interrupts.run(step.apply_and_prove(binary, wait)).await;
        let name = &step.change.pod.name;
        begun.push(step);
        if let Err(why) = done {
            let why = Failure(format!("{name}: no proof that it is protected: {why}"));
            // The components share one binary. If we restore the old binary, we must also restore
            // the manifest of every component that was moved to the new one. Otherwise only the
            // failed step is undone, and the earlier components stay protected.
            let first = begun.iter().position(Step::replaced_a_binary).unwrap_or(begun.len() - 1);
            undo(begun.split_off(first), &why, wait, interrupts, report).await;
            break;
        }
    }
    begun
}

async fn undo(
    steps: Vec<Step<'_>>,
    why: &Failure,
    wait: Duration,
    interrupts: &mut Interrupts,
    report: &mut Report,
) {
    // Restore every file before doing anything that could block, such as printing. The binaries
    // come first, because the old pods will run them.
    let binaries = steps
        .iter()
        .filter(|step| step.replaced_a_binary())
        .filter_map(|step| step.binary.as_ref());
    let manifests = steps.iter().filter_map(|step| step.manifest.as_ref());
    let swaps = binaries.chain(manifests).filter(|swap| swap.can_be_undone());
    let undone: Vec<_> = swaps.map(|swap| swap.undo().map(|()| swap.path())).collect();
    report.fail(why);
    let swaps = steps.iter().flat_map(|step| [&step.binary, &step.manifest]).flatten();
    report.changed |=
        swaps.filter(|swap| swap.is_applied()).count() > undone.iter().flatten().count();
    for result in undone {
        match result {
            Ok(path) => say(format_args!("put back {}", path.display())),
            Err(failure) => report.fail(&failure),
        }
    }
    // An interruption does not show that the change is bad, so the timer may try it again.
    for step in steps.iter().filter(|step| step.manifest.is_some() && !interrupts.received()) {
        if let Err(error) = failed_install::remember(step.change) {
            say(format_args!("warning: a timer may try this again, as it was not noted: {error}"));
        }
    }
    for step in steps {
        if let Err(why) = interrupts.run(step.wait_for_old_pod(wait)).await {
            report.fail(&Failure(format!("{}: {why}", step.change.pod.name)));
        }
    }
}

impl<'a> Step<'a> {
    pub(super) fn new(change: &'a Change<'a>, binary: &Binary, old_target: Option<Member>) -> Self {
        let needs_binary =
            change.plan.bin_dir.as_ref().is_some_and(|folder| !binary.is_installed_in(folder));
        Self {
            change,
            needs_binary,
            old_target,
            binary: None,
            manifest: None,
            took: Duration::ZERO,
        }
    }

    pub(super) fn changes_a_file(&self) -> bool {
        self.needs_binary || self.change.alters_manifest()
    }

    /// Runs the trial pod, if this step would restart the component.
    pub(super) async fn run_trial_pod(&self, wait: Duration) -> Result<(), Failure> {
        let Some(target) = &self.old_target else { return Ok(()) };
        let mut new_pod = self.change.value.clone();
        let containers = new_pod.pointer_mut("/spec/containers").and_then(Value::as_array_mut);
        let sidecar =
            containers.into_iter().flatten().find(|container| container["name"] == SIDECAR);
        if let Some(Value::String(program)) =
            sidecar.and_then(|container| container.pointer_mut("/command/0"))
            && self.needs_binary
        {
            *program = swap::waiting(Path::new(program)).to_string_lossy().into();
        }
        trial::run(self.change.pod, target, &new_pod, wait).await
    }

    /// Whether this step replaced a binary that is worth restoring. If the manifest needed no
    /// change, it already had this binary's hash, so the file that we replaced was damaged.
    fn replaced_a_binary(&self) -> bool {
        self.manifest.is_some() && self.binary.as_ref().is_some_and(Swap::can_be_undone)
    }

    /// A run that was killed may have left a manifest that kubelet has not read yet. In that case
    /// we wait longer, so that the old pod is not mistaken for the new one.
    fn time_to_settle(&self) -> Duration {
        let pod = self.change.pod;
        let is_older = |target: Member| target.process.predates(&pod.path);
        let may_be_unread = self.manifest.is_none() && pod.target().is_some_and(is_older);
        if may_be_unread { KUBELET_FILE_CHECK_FREQUENCY + SETTLE } else { SETTLE }
    }

    async fn apply_and_prove(&mut self, binary: &Binary, wait: Duration) -> Result<(), Failure> {
        let pod = self.change.pod;
        let start = Instant::now();
        // Look up the target again, because it may have restarted while the trial pods ran.
        let old_target =
            self.manifest.as_ref().and_then(|_| pod.target()).map(|target| target.process);
        for swap in [&mut self.binary, &mut self.manifest].into_iter().flatten() {
            swap.apply()?;
            say(format_args!("{}: wrote {}", pod.name, swap.path().display()));
        }
        if self.manifest.is_none() {
            say(format_args!("{}: nothing to change in {}", pod.name, pod.path.display()));
        }
        let mut limit = wait;
        if self.manifest.is_none() && self.needs_binary {
            say(format_args!("{}: kubelet may take 5 minutes to try the sidecar again", pod.name));
            limit += KUBELET_MAX_BACKOFF;
        }
        let restart = RestartProof::new(pod, old_target, limit).lasting(self.time_to_settle());
        restart
            .prove(async |target| proof::guarding_sidecar(self.change, binary, target).await)
            .await?;
        self.took = start.elapsed();
        Ok(())
    }

    /// Waits for the target after an undo, and reports whether it is running. The old manifest
    /// gives the pod its old UID again. That distinguishes it from the failed pod, which kubelet
    /// may still be stopping.
    async fn wait_for_old_pod(&self, wait: Duration) -> Result<(), Failure> {
        let pod = self.change.pod;
        if self.manifest.is_none() {
            say(format_args!("{}: the sidecar stays installed; uninstall takes it out", pod.name));
        }
        if let Some(old) = &self.old_target {
            let is_old_pod = async |target: &Member| {
                let is_same = target.container.pod_uid == old.container.pod_uid;
                is_same.then_some(()).ok_or("the earlier pod does not run yet".into())
            };
            if RestartProof::new(pod, None, wait).prove(is_old_pod).await.is_ok() {
                say(format_args!("{}: it runs as it did before", pod.name));
                return Ok(());
            }
        }
        pod.target().ok_or(Failure("it does NOT run: see kubelet's log".into()))?;
        say(format_args!("{}: it runs", pod.name));
        Ok(())
    }
}
