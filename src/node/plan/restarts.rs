//! Decides which programs are restarted, in which order, and which must be left running.

use std::path::Path;

use super::{
    kubelet::KUBELET_PAIR,
    planner::Planner,
    step::{Remedy, Step, Topic},
};
use crate::{
    base::{
        finding::{Class, ProbeResult},
        text,
    },
    kubeconfig::shown,
    node::{
        host::programs::{APISERVER, ETCD, KUBELET, Restart, Supervisor},
        inventory::{
            certificate_row::Role,
            clients::{Client, Presence, Renewer},
            problem::ProblemKind,
        },
    },
};

/// For this long after an expired certificate was replaced, the node counts as being revived. It is
/// shorter than the timer's interval, so that the timer does not restart kubelet a second time.
const REVIVAL: i64 = 1800;

/// The order of the restarts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// kubelet starts all the others.
    Kubelet,
    /// A pod such as kube-vip, while the cluster's address is silent.
    AddressHolder,
    Etcd,
    Apiserver,
    Client,
    OtherPod,
}

/// Why `renew` does not restart a program. Each text is a clause that can follow "because".
enum Refusal {
    /// A restart would stop the program for good, or would not help.
    Harmful(String),
    /// A restart may be right, but a person has to decide that.
    ByHand(String),
}

fn is_unanswered(client: &Client) -> bool {
    client.disk().result.class() == Class::Unavailable
}

/// Administrators' kubeconfigs expire without any effect on the node.
fn is_for_people(file: &Path) -> bool {
    file.to_string_lossy().ends_with("admin.conf") || file.ends_with(".kube/config")
}

impl<'a> Planner<'a> {
    pub(super) fn restart_programs(&mut self) {
        let pods = self.inventory.pods.iter();
        let stale_pods = pods.filter(|pod| pod.is_stale || self.written.contains(&*pod.kubeconfig));
        let stale_pods: Vec<_> = stale_pods.map(|pod| pod.restart.clone()).collect();
        let mut programs = std::mem::take(&mut self.stale_programs);
        programs.extend(stale_pods.into_iter().chain(self.idle_kubelet()));
        programs
            .sort_by_key(|program| (self.stage_of(program), program.name.clone(), program.id()));
        programs.dedup_by_key(|program| program.id());

        let stages = [
            Stage::Kubelet,
            Stage::AddressHolder,
            Stage::Etcd,
            Stage::Apiserver,
            Stage::Client,
            Stage::OtherPod,
        ];
        for stage in stages {
            for program in &programs {
                if self.stage_of(program) == stage {
                    self.restart_or_explain(program);
                }
            }
            self.wait_after(stage);
        }
    }

    fn stage_of(&self, program: &Restart) -> Stage {
        let is_silent =
            |it: &Client| it.disk().result == ProbeResult::Unreachable && it.works_locally;
        match (&*program.name, program.by) {
            _ if program.container.is_some() => {
                match self.inventory.clients.iter().any(is_silent) {
                    true => Stage::AddressHolder,
                    false => Stage::OtherPod,
                }
            }
            (ETCD, _) => Stage::Etcd,
            (APISERVER, _) => Stage::Apiserver,
            (_, Supervisor::Service(_)) => Stage::Kubelet,
            _ => Stage::Client,
        }
    }

    /// Whether this plan makes a program's files usable again.
    fn repairs_the_node(&self) -> bool {
        self.repaired.iter().any(|file| !is_for_people(file) || self.is_mounted(file))
    }

    fn is_mounted(&self, file: &Path) -> bool {
        self.inventory.pods.iter().any(|pod| pod.kubeconfig == file)
    }

    /// Whether something that a program needs had expired, and is replaced now or was just before.
    fn is_being_revived(&self) -> bool {
        let recent = self.pki.backups.iter().filter(|it| (self.now - it.time).abs() < REVIVAL);
        let had_expired = recent.into_iter().any(|backup| {
            let mut files = backup.files.iter().filter(|(file, _)| !is_for_people(file));
            files.any(|(_, old)| old.expires.is_some_and(|expiry| expiry <= backup.time))
        });
        had_expired
            || self.repairs_the_node()
            || self.policy.renewed.contains(KUBELET_PAIR) && !self.kubelet_runs()
    }

    fn kubelet_runs(&self) -> bool {
        self.inventory.kubelet().is_some_and(|kubelet| kubelet.process.is_some())
    }

    /// kubelet, if it is stopped, or if an expiry has made static pods crash. A running kubelet waits
    /// up to 5 minutes before it starts a crashed pod again, and a new one does not.
    fn idle_kubelet(&self) -> Option<Restart> {
        let kubelet = self.inventory.kubelet()?;
        let is_down = |program: &Restart| program.manifest.is_some() && program.process.is_none();
        let has_crashed_pods = self.inventory.programs.iter().any(is_down)
            && !self.policy.restarted.iter().any(|id| *id == kubelet.id());
        let is_idle = kubelet.process.is_none() || has_crashed_pods && self.is_being_revived();
        is_idle.then(|| kubelet.clone())
    }

    fn restart_or_explain(&mut self, program: &Restart) {
        let name = &program.name;
        let state = match program.process {
            Some(_) => format!("{name} keeps its old credentials"),
            None => format!("{name} is not started"),
        };
        let is_the_nodes = program.by != Supervisor::Unknown
            || self.clients_of(program).any(|client| client.renewer != Renewer::Unknown);
        let topic = if is_the_nodes { Topic::Credentials } else { Topic::Other };
        match self.refusal(program) {
            None => self.steps.push(Step::Restart(program.clone())),
            Some(Refusal::Harmful(why)) => {
                self.block(format!("{state}, because {why}."), Remedy::None, topic);
            }
            Some(Refusal::ByHand(why)) => {
                let remedy = Remedy::Restart(program.clone().into());
                self.block(format!("{state}, because {why}."), remedy, topic);
            }
        }
    }

    /// The rows of the kubeconfigs that this program would load.
    fn clients_of(&self, program: &Restart) -> impl Iterator<Item = &'a Client> + use<'a> {
        let inventory = self.inventory;
        let id = program.id();
        let pods = inventory.pods.iter().filter(|pod| pod.restart.id() == id);
        let mounted: Vec<_> = pods.filter_map(|pod| inventory.client_of(&pod.kubeconfig)).collect();
        let is_its = move |it: &&Client| it.restart.as_ref().is_some_and(|own| own.id() == id);
        inventory.clients.iter().filter(is_its).chain(mounted)
    }

    fn refusal(&self, program: &Restart) -> Option<Refusal> {
        if let Some(why) = &program.obstacle {
            return Some(Refusal::Harmful(format!(
                "it would not start again: {why}. Put that right first"
            )));
        }
        if let Some(why) =
            self.clients_of(program).find_map(|it| self.kubeconfig_fault(program, it))
        {
            return Some(Refusal::Harmful(why));
        }
        if let Some(why) = self.reason_to_ask_a_person(program) {
            return Some(Refusal::ByHand(why));
        }
        let starts_kubelet =
            self.steps.iter().any(|it| matches!(it, Step::Restart(it) if it.name == KUBELET));
        if program.by == Supervisor::Kubelet && !self.kubelet_runs() && !starts_kubelet {
            return Some(Refusal::Harmful(
                "kubelet does not run, so nothing would start it again".into(),
            ));
        }
        match self.stage_of(program) {
            Stage::Etcd => self.etcd_refusal(program),
            Stage::Apiserver => self.apiserver_refusal(program),
            _ => None,
        }
    }

    /// A program is restarted only onto a kubeconfig that an apiserver has accepted, unless what it
    /// has loaded has expired. For a file that this plan has yet to write, that is a forecast:
    /// `renew` plans again before each restart.
    fn kubeconfig_fault(&self, program: &Restart, client: &Client) -> Option<String> {
        let disk = client.disk();
        let files = || client.file.iter().chain(&client.read_once).chain(&client.reread);
        let is_repaired = files().any(|file| self.repaired.contains(&**file));
        let renews_itself = matches!(client.renewer, Renewer::Service(_));
        if disk.result == ProbeResult::Ok || is_repaired || renews_itself {
            return None;
        }
        if !is_unanswered(client) || !client.disk.outcome.evidence.file_faults.is_empty() {
            return Some(format!(
                "its kubeconfig does not work ({disk}). The cure is to {}",
                disk.cure
            ));
        }
        let file = client.file.as_deref().unwrap_or(Path::new(""));
        let loaded = self.pki.loaded_copy(program, file);
        // A mistyped address is silent too, so the local apiserver speaks only for an unchanged one.
        let has_same_server = match loaded {
            Some(loaded) => self.pki.kubeconfigs.get(file) == Some(&loaded.server),
            None => client.change.is_none() && !self.is_stale_pod(program),
        };
        let loaded_expiry = match program.container {
            Some(_) => loaded.and_then(|loaded| loaded.expires),
            None => client.held_expiry().map(|it| it.at).or(self.inventory.loaded_expiry(client)),
        };
        let is_unchanged =
            client.change.is_none() && !files().any(|it| self.written.contains(&**it));
        let may_restart = program.process.is_none()
            || loaded_expiry.is_some_and(|expiry| expiry <= self.now)
            || has_same_server && (client.works_locally || self.repairs_the_node())
            || program.name == KUBELET && is_unchanged;
        (!may_restart).then(|| {
            format!("no apiserver has accepted its kubeconfig ({disk}). Run renew again once one answers")
        })
    }

    fn is_stale_pod(&self, program: &Restart) -> bool {
        self.inventory.pods.iter().any(|pod| pod.is_stale && pod.restart.id() == program.id())
    }

    fn reason_to_ask_a_person(&self, program: &Restart) -> Option<String> {
        let is_rotating = self.pki.cluster_authorities().any(|ca| ca.rotating_file.is_some());
        let changed = self.changed_files(program);
        Some(match program.by {
            Supervisor::Unknown => "nothing is known to start it again".into(),
            Supervisor::Service(service) if ![KUBELET, ETCD].contains(&service) => {
                "it renews its own certificates when it is restarted".into()
            }
            _ if program.process.is_none() && !self.is_being_revived() => {
                "somebody may have stopped it on purpose".into()
            }
            _ if is_rotating => "a CA rotation is under way, and renew leaves that to you".into(),
            _ if !changed.is_empty() => format!(
                "these files have changed since it started, and nothing shows that it works with \
                 them: {}",
                text::list(changed, 5)
            ),
            _ if !self.has_new_files(program) => {
                "its files have not changed since it started, so a restart may not help".into()
            }
            _ => return None,
        })
    }

    /// The changed files that have not been tested. A CA file counts as tested if a backup shows that
    /// it still holds every CA that the program has loaded.
    fn changed_files(&self, program: &Restart) -> Vec<String> {
        let rows = self.inventory.certificates.iter();
        let stale =
            rows.filter(|row| row.role == Role::Authority && row.stale_in.contains(program));
        let unproven = stale.filter(|row| {
            let Some(file) = &row.file else { return true };
            let is_in_file = |loaded: &std::sync::Arc<crate::tls::Certificate>| {
                let mut copies = self.pki.authorities.iter().flat_map(|ca| &ca.copies);
                copies.any(|copy| copy.place.file == *file && copy.certificate.is_same_ca(loaded))
            };
            // A client's own kubeconfig has been tested, and its other CA files only reach pods.
            let is_server = [ETCD, APISERVER].contains(&&*program.name);
            is_server
                && self
                    .pki
                    .loaded_copy(program, file)
                    .is_none_or(|old| !old.authorities.iter().all(is_in_file))
        });
        program.changed_files.iter().cloned().chain(unproven.map(|row| row.path.clone())).collect()
    }

    /// Whether a restart would give the program anything new. If not, an hourly run would restart it
    /// again and again.
    fn has_new_files(&self, program: &Restart) -> bool {
        let has_new_kubeconfig = self.clients_of(program).any(|client| {
            let mut files = client.read_once.iter().chain(&client.reread);
            client.change.is_some()
                || files.any(|file| {
                    self.written.contains(&**file) || self.pki.loaded_copy(program, file).is_some()
                })
        });
        let mut rows = self.inventory.certificates.iter().filter(|it| it.held_by.contains(program));
        let has_new_certificate = rows.any(|row| match (&row.file, row.role) {
            (Some(file), _) => row.stale_in.contains(program) || self.written.contains(&**file),
            (None, role) => role == Role::Loopback && self.row_is_due(row),
        });
        let is_idle_kubelet = self.idle_kubelet().is_some_and(|kubelet| kubelet == *program);
        has_new_kubeconfig || has_new_certificate || is_idle_kubelet || program.container.is_some()
    }

    fn has_loaded_an_expired_file(&self, program: &Restart) -> bool {
        let mut rows = self.inventory.certificates.iter().filter(|it| it.held_by.contains(program));
        rows.any(|row| {
            let loaded = match row.stale_in.contains(program) {
                true => row.file.as_ref().and_then(|it| self.pki.loaded_copy(program, it)?.expires),
                false => row.certificate.as_ref().map(|certificate| certificate.not_after),
            };
            loaded.is_some_and(|expiry| expiry <= self.now)
        })
    }

    fn etcd_refusal(&self, etcd: &Restart) -> Option<Refusal> {
        if !self.policy.extends_ca {
            let why =
                "renew stops etcd only with --extend-ca, which checks the other members first";
            return Some(Refusal::ByHand(why.into()));
        }
        match self.inventory.etcd.as_ref()? {
            _ if self.has_loaded_an_expired_file(etcd) => None,
            Ok(health) if !health.has_leader || health.unhealthy_others.is_empty() => None,
            Ok(health) => Some(Refusal::Harmful(format!(
                "another etcd member is not healthy ({}), so a restart could cost the quorum. Run \
                 renew --extend-ca again once all members are healthy",
                text::list(health.unhealthy_others.iter().cloned(), 5)
            ))),
            Err(why) => {
                Some(Refusal::ByHand(format!("the health of etcd's members is unknown: {why}")))
            }
        }
    }

    /// An apiserver that runs would not get through its start while etcd is away.
    fn apiserver_refusal(&self, apiserver: &Restart) -> Option<Refusal> {
        let clients = || self.inventory.clients.iter().filter(|it| it.renewer == Renewer::Node);
        let is_down = clients().next().is_some()
            && clients().all(|it| is_unanswered(it) && !it.works_locally);
        let is_risky =
            is_down && !self.has_loaded_an_expired_file(apiserver) && !self.repairs_the_node();
        let why = "it is not ready, and might not start again. Run renew again once it is ready";
        is_risky.then(|| Refusal::Harmful(why.into()))
    }

    /// Adds a wait, unless the steps so far are going to change what there is to wait for.
    pub(super) fn wait(&mut self, text: String) {
        let starts_kubelet = !self.kubelet_runs()
            && self.steps.iter().any(|it| matches!(it, Step::Restart(it) if it.name == KUBELET));
        let wait = Step::Wait(text);
        if !self.repairs_the_node() && !starts_kubelet && !self.steps.contains(&wait) {
            self.steps.push(wait);
        }
    }

    fn wait_after(&mut self, stage: Stage) {
        let inventory = self.inventory;
        let look_at_log =
            "If it does not start within 5 minutes, read its last log in /var/log/pods.";
        match stage {
            Stage::Etcd => {
                let restarts_etcd =
                    self.steps.iter().any(|it| matches!(it, Step::Restart(it) if it.name == ETCD));
                if matches!(&inventory.etcd, Some(Ok(health)) if !health.has_leader)
                    && !restarts_etcd
                {
                    self.wait("etcd has no leader. Run renew --extend-ca on the other members' nodes too.".into());
                }
            }
            Stage::Apiserver => {
                for problem in
                    inventory.problems.iter().filter(|it| it.kind == ProblemKind::NotRunning)
                {
                    self.wait(format!("{} {look_at_log}", problem.detail));
                }
                let on_ports =
                    inventory.certificates.iter().filter(|row| row.role == Role::InMemory);
                for row in on_ports.filter(|row| row.stale_in.is_empty()) {
                    if let Some(file) = &row.file {
                        self.wait(format!(
                            "{} does not serve the new {} yet.",
                            row.path,
                            shown::path(file)
                        ));
                    }
                }
                let mut clients = inventory.clients.iter().filter(|it| it.renewer == Renewer::Node);
                if let Some(client) = clients.find(|client| is_unanswered(client)) {
                    self.wait(format!(
                        "{} reaches no working apiserver ({}). If etcd has other members whose \
                         certificates have expired, run renew on their nodes too.",
                        client.name,
                        client.disk().detail
                    ));
                }
            }
            Stage::Client => {
                let is_pod = |it: &&Client| {
                    it.restart.as_ref().is_some_and(|it| it.by == Supervisor::Kubelet)
                };
                for client in inventory.clients.iter().filter(is_pod) {
                    if client.presence == Presence::Absent && !client.disk().result.prevents_start()
                    {
                        self.wait(format!("{} does not run. {look_at_log}", client.name));
                    }
                }
            }
            Stage::Kubelet | Stage::AddressHolder | Stage::OtherPod => {}
        }
    }
}
