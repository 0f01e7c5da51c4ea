//! One run of `renew`.

use std::{path::Path, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    changes::Changes, config_maps, edits::BackupDestination, report::Report, restart::restart,
};
use crate::{
    base::{Secret, finding::ProbeResult},
    node::{
        host::{
            clock,
            config_maps::ConfigMaps,
            lock::{Lock, check_no_kubeadm_runs},
            programs::{Restart, Supervisor},
            progress::{Failure, say},
        },
        inventory::{self, Inventory, Scope},
        plan::{Blocker, Change, Policy, Publication, Remedy, Step, Topic, Undo, plan},
    },
};

/// The time for the node to take up a change. It outlasts the 90 s after which a port that still
/// serves an old certificate counts as stale.
const PATIENCE: Duration = Duration::from_secs(95);
/// The time for the clock to be synchronised after a boot.
const CLOCK_PATIENCE: Duration = Duration::from_secs(120);
const TIMEOUT: Duration = Duration::from_secs(5);
/// A second batch of changes can follow from the first, as when the revived apiserver refuses
/// kubelet. More than this would mean that the changes do not stick.
const MOST_BATCHES: usize = 3;

pub(crate) struct Request<'a> {
    pub(crate) manifests: &'a Path,
    pub(crate) policy: Policy,
    pub(crate) token: Option<&'a Secret>,
    pub(crate) dry_run: bool,
}

struct Run<'a> {
    request: &'a Request<'a>,
    policy: Policy,
    report: &'a mut Report,
    batches: usize,
    published: Vec<Publication>,
    /// Until when the run waits for the node. `None` before its first action.
    patient_until: Option<Instant>,
    last_wait: String,
}

pub(crate) async fn run(request: &Request<'_>) -> Report {
    let mut report = Report::default();
    let run = Run {
        request,
        policy: request.policy.clone(),
        report: &mut report,
        batches: 0,
        published: Vec::new(),
        patient_until: None,
        last_wait: String::new(),
    };
    if let Err(failure) = run.finish().await {
        report.fail(&failure);
    }
    if !report.changed && !report.errors.is_empty() {
        say("Nothing was changed.");
    }
    report
}

impl Run<'_> {
    /// An error stops the run. What is merely left to do goes into the report.
    async fn finish(mut self) -> Result<(), Failure> {
        let _lock = Lock::take()?;
        check_no_kubeadm_runs().await?;
        let mut inventory = self.inventory().await;
        if self.policy.is_unattended && plan(&inventory, &self.policy).iter().any(Step::is_action) {
            self.policy.doubts_clock = !wait_for_clock().await;
            inventory = self.inventory().await;
        }
        loop {
            let steps = plan(&inventory, &self.policy);
            if self.request.dry_run {
                steps.iter().for_each(|step| self.report.add(step, &inventory.pki));
                self.report_leftovers(&inventory, steps.iter().filter(|step| !step.is_action()));
                return Ok(());
            }
            if !self.take_next_step(&inventory, &steps).await? {
                self.report_leftovers(&inventory, steps.iter());
                return Ok(());
            }
            inventory = self.inventory().await;
        }
    }

    async fn inventory(&self) -> Inventory {
        let request = inventory::Request {
            manifests: self.request.manifests,
            scope: Scope::Root,
            asks_etcd: self.policy.extends_ca,
            timeout: TIMEOUT,
        };
        inventory::take(&request).await
    }

    /// Returns false if no step is left that this run can take.
    async fn take_next_step(
        &mut self,
        inventory: &Inventory,
        steps: &[Step],
    ) -> Result<bool, Failure> {
        if steps.iter().any(Step::is_action) {
            self.patient_until.get_or_insert_with(|| Instant::now() + PATIENCE);
        }
        let is_patient = self.patient_until.is_some_and(|until| Instant::now() < until);
        let is_open = |step: &&Step| match step {
            Step::Change(_) => true,
            Step::Restart(program) => !self.policy.restarted.contains(&program.id()),
            Step::Publish(publication) => !self.published.contains(publication),
            Step::Wait(_) => is_patient,
            Step::Blocked(_) => false,
        };
        let Some(step) = steps.iter().find(is_open) else { return Ok(false) };
        if step.is_action() {
            // An upgrade may have begun since the last step, and works on the same files and programs.
            check_no_kubeadm_runs().await?;
        }
        match step {
            // The restarts that follow in the plan count on this change, so they cannot go ahead.
            Step::Change(_) if self.batches == MOST_BATCHES => return Ok(false),
            Step::Change(_) => self.change_files(inventory, steps).await?,
            Step::Restart(program) => self.restart(inventory, program).await?,
            Step::Publish(publication) => self.publish(inventory, publication).await,
            Step::Wait(text) => self.wait(text).await,
            Step::Blocked(_) => {}
        }
        // Each action gets a new wait, unless a whole wait has already been in vain.
        if step.is_action() && is_patient {
            self.patient_until = Some(Instant::now() + PATIENCE);
        }
        Ok(true)
    }

    async fn change_files(&mut self, inventory: &Inventory, steps: &[Step]) -> Result<(), Failure> {
        self.batches += 1;
        let mut changes = Changes::new(&inventory.pki);
        for step in steps {
            if let Step::Change(change) = step {
                changes.add(change, self.request.token).await?;
            }
        }
        let signs = |step: &Step| matches!(step, Step::Change(Change::Reissue { .. }));
        if self.policy.validity(inventory).is_none() && steps.iter().any(signs) {
            say("warning: kubeadm's ClusterConfiguration cannot be read, so the new certificates \
                 last a year; --valid-for can say otherwise");
        }
        let expiry = changes.expiry();
        let backup = changes.write(&self.backup_for(inventory, steps)).map_err(|failed| {
            if let Some(backup) = failed.backup {
                self.report.changed = true;
                self.report.backup = Some(backup);
            }
            failed.failure
        })?;
        say(format_args!("wrote the new files; the old ones are in {}", backup.display()));
        self.report.backup = Some(backup);
        expiry.into_iter().for_each(|expiry| self.report.add_expiry(expiry));
        for step in steps {
            match step {
                Step::Change(_) => self.report.add(step, &inventory.pki),
                Step::Blocked(Blocker { text, topic: Topic::Undo, .. }) => {
                    self.report.fail(&Failure(text.clone()));
                }
                _ => {}
            }
        }
        self.policy.renewed.extend(self.report.renewed.iter().cloned());
        if self.policy.undo == Undo::Asked {
            self.policy.undo = Undo::Done;
        }
        Ok(())
    }

    /// A `~/.kube/config` that follows an earlier renewal belongs to that renewal's backup.
    fn backup_for<'b>(&'b self, inventory: &'b Inventory, steps: &[Step]) -> BackupDestination<'b> {
        let only_follows = steps.iter().all(|step| match step {
            Step::Change(change) => matches!(change, Change::UpdatePersonalCopy { .. }),
            _ => true,
        });
        let latest = inventory.pki.backups.last().filter(|_| only_follows);
        match self.report.backup.as_ref().or(latest.map(|backup| &backup.folder)) {
            Some(folder) => BackupDestination::Existing(folder),
            None => BackupDestination::New { now: inventory.now },
        }
    }

    /// If a program does not come back, the run stops, because the next one might not either. The run
    /// goes on only if systemd has left the old process running.
    async fn restart(&mut self, inventory: &Inventory, program: &Restart) -> Result<(), Failure> {
        self.policy.restarted.insert(program.id());
        say(format_args!("{}: restarting", program.name));
        let is_served =
            inventory.clients.iter().any(|client| client.disk().result == ProbeResult::Ok);
        let restarted = restart(program, self.request.manifests, is_served).await;
        let is_untouched = program.by != Supervisor::Kubelet
            && program.process.is_some_and(|old| old.is_alive().unwrap_or(false));
        let name = &program.name;
        match restarted.map_err(|why| Failure(format!("the restart of {name} failed: {why}"))) {
            Ok(()) => self.report.add(&Step::Restart(program.clone()), &inventory.pki),
            Err(failure) if is_untouched => self.report.fail(&failure),
            Err(failure) => {
                self.report.changed = true;
                return Err(failure);
            }
        }
        Ok(())
    }

    async fn publish(&mut self, inventory: &Inventory, publication: &Publication) {
        self.published.push(publication.clone());
        let config_maps =
            ConfigMaps { kubeconfigs: inventory.admin_kubeconfigs(), timeout: TIMEOUT };
        match config_maps::publish(publication, inventory, &config_maps).await {
            Ok(()) => self.report.add(&Step::Publish(publication.clone()), &inventory.pki),
            Err(failure) => self.report.fail(&failure),
        }
    }

    async fn wait(&mut self, text: &str) {
        if self.last_wait != text {
            // The second sentence says what to do if the wait is in vain.
            say(format_args!("waiting: {}", text.split(". ").next().unwrap_or(text)));
            self.last_wait = text.into();
        }
        sleep(Duration::from_secs(1)).await;
    }

    fn report_leftovers<'s>(
        &mut self,
        inventory: &Inventory,
        steps: impl Iterator<Item = &'s Step>,
    ) {
        let has_failed = !self.report.errors.is_empty();
        let texts = steps.filter_map(|step| match step {
            Step::Blocked(Blocker { topic: Topic::Other, .. }) => None,
            Step::Blocked(Blocker { text, remedy: Remedy::None, .. }) | Step::Wait(text) => {
                Some(text.clone())
            }
            Step::Blocked(Blocker { text, remedy: Remedy::ExtendCa | Remedy::Token, .. }) => {
                Some(text.clone())
            }
            Step::Blocked(Blocker { text, .. }) => {
                Some(format!("{text} kube-authprobe scan prints the command."))
            }
            Step::Restart(program) => {
                Some(format!("{} still needs a restart, after one was tried.", program.name))
            }
            Step::Change(_) => Some("The node's files still need changes. Run renew again.".into()),
            Step::Publish(_) if has_failed => None,
            Step::Publish(_) => Some("A ConfigMap is still out of date. Run renew again.".into()),
        });
        let is_empty = inventory.pki.credentials.is_empty() && inventory.clients.is_empty();
        let nothing =
            is_empty.then(|| "This machine has no credentials of a Kubernetes node.".into());
        for text in inventory.unseen.iter().cloned().chain(texts).chain(nothing).collect::<Vec<_>>()
        {
            self.report.fail(&Failure(text));
        }
    }
}

/// Returns whether the clock is synchronised in the end.
async fn wait_for_clock() -> bool {
    let deadline = Instant::now() + CLOCK_PATIENCE;
    if clock::is_synchronised().await {
        return true;
    }
    say("waiting up to 2 minutes for a synchronised clock");
    while Instant::now() < deadline {
        sleep(Duration::from_secs(2)).await;
        if clock::is_synchronised().await {
            return true;
        }
    }
    false
}
