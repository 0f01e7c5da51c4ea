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

/// kubelet lists its folder this often, and notices a change behind a link only then.
const KUBELET_REREADS: Duration = Duration::from_secs(20);
/// The longest that kubelet waits before it starts a container that has failed.
const KUBELET_BACKS_OFF: Duration = Duration::from_secs(300);

/// The work for one component.
pub(super) struct Step<'a> {
    pub(super) change: &'a Change<'a>,
    /// Whether its `--bin-dir` lacked this binary.
    pub(super) needs_binary: bool,
    /// The target that the new manifest will end.
    old_target: Option<Member>,
    /// The files to replace. Of the steps that share a binary, only the first has its swap.
    binary: Option<Swap>,
    manifest: Option<Swap>,
    /// From the swap to the proof.
    pub(super) took: Duration,
}

/// Writes every new file beside the old one, so that a full disk shows before anything restarts.
pub(super) fn prepare(steps: &mut [Step<'_>], binary: &Binary) -> Result<(), Failure> {
    let mut folders = Vec::new();
    for step in steps {
        let Change { pod, text, plan, .. } = step.change;
        if let Some(folder) = plan.bin_dir.as_ref().filter(|it| !folders.contains(it)) {
            step.binary = binary.prepare_in(folder)?;
            folders.push(folder);
        }
        step.manifest = folder::prepare_manifest(pod, text)?;
    }
    Ok(())
}

/// Gives the steps that were proved and stay. It stops at the first failure.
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
            // The components share the binary. If the old one comes back, so must the manifests of
            // all that were moved to the new one. Otherwise those that were proved stay protected.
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
    // Every file goes back before anything that could block, such as printing. Binaries go first,
    // as the old pods will run them.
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
    // A signal says nothing against the change.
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
            change.plan.bin_dir.as_ref().is_some_and(|it| !binary.is_installed_in(it));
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
    pub(super) async fn rehearse(&self, wait: Duration) -> Result<(), Failure> {
        let Some(target) = &self.old_target else { return Ok(()) };
        let mut future = self.change.value.clone();
        let containers = future.pointer_mut("/spec/containers").and_then(Value::as_array_mut);
        let sidecar = containers.into_iter().flatten().find(|it| it["name"] == SIDECAR);
        if let Some(Value::String(program)) = sidecar.and_then(|it| it.pointer_mut("/command/0"))
            && self.needs_binary
        {
            *program = swap::waiting(Path::new(program)).to_string_lossy().into();
        }
        trial::run(self.change.pod, target, &future, wait).await
    }

    /// A manifest that needs no change has this binary's hash already. The file that was there is
    /// then a damaged one, and not worth putting back.
    fn replaced_a_binary(&self) -> bool {
        self.manifest.is_some() && self.binary.as_ref().is_some_and(Swap::can_be_undone)
    }

    /// A run that was killed may have left a manifest that kubelet has not read yet. The old pod
    /// must not pass for its proof.
    fn time_to_settle(&self) -> Duration {
        let pod = self.change.pod;
        let is_older = |target: Member| target.process.predates(&pod.path);
        let may_be_unread = self.manifest.is_none() && pod.target().is_some_and(is_older);
        if may_be_unread { KUBELET_REREADS + SETTLE } else { SETTLE }
    }

    async fn apply_and_prove(&mut self, binary: &Binary, wait: Duration) -> Result<(), Failure> {
        let pod = self.change.pod;
        let start = Instant::now();
        // A trial may have taken minutes, in which the target may have been started again.
        let old_target = self.manifest.as_ref().and_then(|_| pod.target()).map(|it| it.process);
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
            limit += KUBELET_BACKS_OFF;
        }
        let restart = RestartProof::new(pod, old_target, limit).lasting(self.time_to_settle());
        restart.prove(async |target| proof::look(self.change, binary, target).await).await?;
        self.took = start.elapsed();
        Ok(())
    }

    /// Says whether the target runs. The old manifest gives the pod its old UID again, which tells
    /// it from the failed pod while kubelet is still stopping that.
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
