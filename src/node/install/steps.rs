//! Carries out the changes, one component after the other, and undoes what fails.

use std::time::{Duration, Instant};

use super::{binary::Binary, change::Change, proof};
use crate::{
    manifest::Mode,
    node::{
        folder,
        interrupts::Interrupts,
        progress::{Failure, say},
        restart::{Restart, SETTLE},
        swap::Swap,
    },
    process::container::Member,
};

/// kubelet lists its folder this often, and notices a change behind a link only then.
const KUBELET_REREADS: Duration = Duration::from_secs(20);

/// The files to replace for one component. Either is `None` if it is as it should be.
pub(super) struct Step<'a> {
    change: &'a Change<'a>,
    binary: Option<Swap>,
    manifest: Option<Swap>,
    /// The target that ran when the manifest was replaced.
    old_target: Option<Member>,
}

/// Writes every new file beside the old one, so that a full disk shows before anything restarts.
pub(super) fn prepare<'a>(
    changes: &'a [Change<'a>],
    binary: &Binary,
) -> Result<Vec<Step<'a>>, Failure> {
    let mut steps: Vec<Step> = Vec::new();
    for change in changes {
        let is_first =
            |folder: &_| steps.iter().all(|it| it.change.plan.bin_dir.as_ref() != Some(folder));
        let binary = match &change.plan.bin_dir {
            Some(folder) if is_first(folder) => binary.prepare_in(folder)?,
            _ => None,
        };
        let manifest = folder::prepare_manifest(change.pod, &change.text)?;
        steps.push(Step { change, binary, manifest, old_target: None });
    }
    Ok(steps)
}

/// Whether every component was proved to be protected. A failure is printed here, as the undoing
/// that follows it takes a while.
pub(super) async fn carry_out(
    steps: Vec<Step<'_>>,
    binary: &Binary,
    wait: Duration,
    interrupts: &mut Interrupts,
) -> bool {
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
            undo(begun.split_off(first), &why, wait, interrupts).await;
            return false;
        }
    }
    true
}

async fn undo(steps: Vec<Step<'_>>, why: &Failure, wait: Duration, interrupts: &mut Interrupts) {
    // Every file goes back before anything that could block, such as printing. Binaries go first,
    // as the old pods will run them.
    let binaries = steps
        .iter()
        .filter(|step| step.replaced_a_binary())
        .filter_map(|step| step.binary.as_ref());
    let manifests = steps.iter().filter_map(|step| step.manifest.as_ref());
    let swaps = binaries.chain(manifests).filter(|swap| swap.can_be_undone());
    let undone: Vec<_> = swaps.map(|swap| swap.undo().map(|()| swap.path())).collect();
    why.print();
    for result in undone {
        match result {
            Ok(path) => say(format_args!("put back {}", path.display())),
            Err(failure) => failure.print(),
        }
    }
    for step in steps {
        if let Err(why) = interrupts.run(step.wait_for_old_pod(wait)).await {
            Failure(format!("{}: {why}", step.change.pod.name)).print();
        }
    }
}

impl Step<'_> {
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
        let Change { pod, plan, .. } = self.change;
        let start = Instant::now();
        self.old_target = self.manifest.as_ref().and_then(|_| pod.target());
        for swap in [&mut self.binary, &mut self.manifest].into_iter().flatten() {
            swap.apply()?;
            say(format_args!("{}: wrote {}", pod.name, swap.path().display()));
        }
        if self.manifest.is_none() {
            say(format_args!("{}: nothing to change in {}", pod.name, pod.path.display()));
        }
        let old_target = self.old_target.as_ref().map(|target| target.process);
        let restart = Restart::new(pod, old_target, wait).lasting(self.time_to_settle());
        restart.prove(async |target| proof::look(self.change, binary, target).await).await?;
        say(format_args!(
            "{}: {} (mode {}, sidecar at {}, {}s)",
            pod.name,
            if plan.mode == Mode::Observe { "observed" } else { "protected" },
            plan.mode.name(),
            plan.address,
            start.elapsed().as_secs()
        ));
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
            if Restart::new(pod, None, wait).prove(is_old_pod).await.is_ok() {
                say(format_args!("{}: it runs as it did before", pod.name));
                return Ok(());
            }
        }
        pod.target().ok_or(Failure("it does NOT run: see kubelet's log".into()))?;
        say(format_args!("{}: it runs", pod.name));
        Ok(())
    }
}
