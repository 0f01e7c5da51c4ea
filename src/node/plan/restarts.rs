//! Decides which programs are restarted, in which order, and what to wait for in between.

use std::path::Path;

use super::{
    kubelet::KUBELET_PAIR,
    planner::Planner,
    step::{Remedy, Step, Topic},
};
use crate::{
    base::finding::ProbeResult,
    kubeconfig::shown,
    node::{
        host::{
            backups::Backup,
            programs::{APISERVER, ETCD, KUBELET, Restart, Supervisor},
        },
        inventory::{
            certificate_row::Role,
            clients::{Client, Presence, Renewer},
            problem::ProblemKind,
        },
    },
};

/// For this many seconds after an expired certificate was replaced, a later `renew` still treats
/// the node as recovering, and may restart kubelet.
const REVIVAL: i64 = 1800;
const READ_THE_LOG: &str = "If it does not start within 5 minutes, read its last log.";

/// The order of the restarts.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// kubelet starts all the others.
    Kubelet,
    /// A pod such as kube-vip, which may provide the cluster's address. It goes this early only if
    /// that address does not answer.
    AddressHolder,
    Etcd,
    Apiserver,
    Client,
    OtherPod,
}

const STAGES: [Stage; 6] = [
    Stage::Kubelet,
    Stage::AddressHolder,
    Stage::Etcd,
    Stage::Apiserver,
    Stage::Client,
    Stage::OtherPod,
];

/// Why `renew` does not restart a program. Each text is a clause that can follow "because".
pub(super) enum Refusal {
    /// A restart would stop the program for good, or would not help.
    Harmful(String),
    /// A restart may be right, but a person has to decide that.
    ByHand(String),
}

impl Planner<'_> {
    pub(super) fn restart_programs(&mut self) {
        let pods = self.inventory.pods.iter();
        let stale_pods = pods.filter(|pod| pod.is_stale || self.written.contains(&*pod.kubeconfig));
        let mut programs: Vec<_> = stale_pods.map(|pod| pod.restart.clone()).collect();
        programs.extend(self.idle_kubelet());
        programs.append(&mut self.stale_programs);
        programs.sort_by_key(|program| (program.name.clone(), program.id()));
        programs.dedup_by_key(|program| program.id());
        for stage in STAGES {
            for program in &programs {
                if self.stage_of(program) == stage {
                    self.restart_or_explain(program);
                }
            }
            match stage {
                Stage::Etcd => self.wait_for_etcd(),
                Stage::Apiserver => self.wait_for_servers(),
                Stage::Client => self.wait_for_clients(),
                Stage::Kubelet | Stage::AddressHolder | Stage::OtherPod => {}
            }
        }
    }

    fn stage_of(&self, program: &Restart) -> Stage {
        let address_is_silent =
            self.inventory.clients.iter().any(|client| {
                client.disk().result == ProbeResult::Unreachable && client.works_locally
            });
        match (&*program.name, program.by) {
            _ if program.container.is_some() && address_is_silent => Stage::AddressHolder,
            _ if program.container.is_some() => Stage::OtherPod,
            (ETCD, _) => Stage::Etcd,
            (APISERVER, _) => Stage::Apiserver,
            (_, Supervisor::Service(_)) => Stage::Kubelet,
            _ => Stage::Client,
        }
    }

    fn restart_or_explain(&mut self, program: &Restart) {
        let name = &program.name;
        let state = match program.process {
            None if name == KUBELET => format!("{name} is not started"),
            _ => format!("{name} keeps its old credentials"),
        };
        let is_the_nodes = program.by != Supervisor::Unknown
            || self.clients_of(program).iter().any(|client| client.renewer != Renewer::Unknown);
        let topic = if is_the_nodes { Topic::Credentials } else { Topic::Other };
        let (why, remedy) = match self.refusal(program) {
            None => return self.steps.push(Step::Restart(program.clone())),
            Some(Refusal::Harmful(why)) => (why, Remedy::None),
            Some(Refusal::ByHand(why)) => (why, Remedy::Restart(program.clone().into())),
        };
        self.block(format!("{state}, because {why}."), remedy, topic);
    }

    /// The restarts that the plan has so far.
    pub(super) fn restarts(&self) -> impl Iterator<Item = &Restart> {
        self.steps.iter().filter_map(|step| match step {
            Step::Restart(program) => Some(program),
            _ => None,
        })
    }

    pub(super) fn kubelet_runs(&self) -> bool {
        self.inventory.kubelet().is_some_and(|kubelet| kubelet.process.is_some())
    }

    /// Whether a program depends on this file. An administrator's kubeconfig expires without any
    /// effect on the node, unless a pod mounts it.
    fn matters_to_a_program(&self, file: &Path) -> bool {
        let is_for_people =
            file.to_string_lossy().ends_with("admin.conf") || file.ends_with(".kube/config");
        !is_for_people || self.inventory.pods.iter().any(|pod| pod.kubeconfig == file)
    }

    /// Whether this plan makes a program's files usable again.
    pub(super) fn repairs_the_node(&self) -> bool {
        self.repaired.iter().any(|file| self.matters_to_a_program(file))
    }

    /// Whether this plan replaces, or a recent run has replaced, an expired certificate that a
    /// program needs.
    pub(super) fn is_being_revived(&self) -> bool {
        // If an earlier run has already restarted kubelet, the timer must not restart it again.
        // Both times are whole seconds, and that restart can come in the backup's own second.
        let kubelet_start = self.inventory.kubelet().map_or(0, |kubelet| kubelet.started);
        let counts = |backup: &&Backup| {
            (0..REVIVAL).contains(&(self.now - backup.time))
                && !(self.policy.is_unattended && backup.time <= kubelet_start)
        };
        let had_expired = self.pki.backups.iter().filter(counts).any(|backup| {
            let mut files = backup.files.iter().filter(|(file, _)| self.matters_to_a_program(file));
            files.any(|(_, old)| old.expires.is_some_and(|expiry| expiry <= backup.time))
        });
        let has_new_pair = self.policy.renewed.contains(KUBELET_PAIR) && !self.kubelet_runs();
        had_expired || has_new_pair || self.repairs_the_node()
    }

    /// Whether `renew` is being run by hand, and this run or a recent one has changed kubelet's
    /// kubeconfig. We then assume that the person wants kubelet to run with the new file.
    pub(super) fn kubelet_was_updated_by_hand(&self) -> bool {
        let Some(kubelet) = &self.pki.kubelet else { return false };
        let file = &*kubelet.kubeconfig;
        let is_recent = |backup: &&Backup| (0..REVIVAL).contains(&(self.now - backup.time));
        let mut recent = self.pki.backups.iter().filter(is_recent);
        !self.policy.is_unattended
            && (self.written.contains(file) || recent.any(|backup| backup.files.contains_key(file)))
    }

    /// Returns kubelet if it needs a restart: it is stopped, or an expiry has made static pods
    /// crash. A running kubelet waits up to 5 minutes before it starts a crashed pod again, but a
    /// restarted kubelet starts the pod at once.
    pub(super) fn idle_kubelet(&self) -> Option<Restart> {
        let kubelet = self.inventory.kubelet()?;
        let is_down = |program: &Restart| program.manifest.is_some() && program.process.is_none();
        let holds_pods_back = self.inventory.programs.iter().any(is_down)
            && self.is_being_revived()
            && !self.policy.restarted.contains(&kubelet.id());
        (kubelet.process.is_none() || holds_pods_back).then(|| kubelet.clone())
    }

    /// Adds a wait. It is left out if an earlier step repairs files or starts a program, because
    /// that step may make it unnecessary.
    pub(super) fn wait(&mut self, text: String) {
        let revives = |program: &Restart| {
            program.process.is_none() || self.stage_of(program) == Stage::AddressHolder
        };
        let wait = Step::Wait(text);
        if !self.repairs_the_node() && !self.restarts().any(revives) && !self.steps.contains(&wait)
        {
            self.steps.push(wait);
        }
    }

    fn wait_for_etcd(&mut self) {
        let lacks_leader = matches!(&self.inventory.etcd, Some(Ok(health)) if !health.has_leader);
        if lacks_leader && self.restarts().all(|program| program.name != ETCD) {
            let text = "etcd has no leader. Run renew --extend-ca on the other members' nodes too.";
            self.wait(text.into());
        }
    }

    fn wait_for_servers(&mut self) {
        let inventory = self.inventory;
        for problem in &inventory.problems {
            if problem.kind == ProblemKind::NotRunning {
                self.wait(format!("{} {READ_THE_LOG}", problem.detail));
            }
        }
        for row in &inventory.certificates {
            if let (Role::InMemory, Some(file), []) = (row.role, &row.file, &row.stale_in[..]) {
                let (port, file) = (&row.path, shown::path(file));
                self.wait(format!("{port} does not serve the new {file} yet."));
            }
        }
        let mut clients = inventory.clients.iter().filter(|client| client.renewer == Renewer::Node);
        if let Some(client) = clients.find(|client| client.is_unanswered()) {
            self.wait(format!(
                "{} reaches no working apiserver ({}). If etcd has other members whose certificates \
                 have expired, run renew on their nodes too.",
                client.name,
                client.disk().detail
            ));
        }
    }

    fn wait_for_clients(&mut self) {
        let is_due_to_start = |client: &&Client| {
            client.presence == Presence::Absent
                && client.restart.as_ref().is_some_and(|program| program.by == Supervisor::Kubelet)
                && !client.disk().result.prevents_start()
        };
        for client in self.inventory.clients.iter().filter(is_due_to_start) {
            self.wait(format!("{} does not run. {READ_THE_LOG}", client.name));
        }
    }
}
