//! The reasons to leave a program running, although it has loaded something old.

use std::{path::Path, sync::Arc};

use super::{planner::Planner, restarts::Refusal};
use crate::{
    base::{finding::ProbeResult, text},
    kubeconfig::shown,
    node::{
        host::programs::{APISERVER, ETCD, KUBELET, Restart, Supervisor},
        inventory::{
            certificate_row::{CertificateRow, Role},
            clients::{Client, Renewer},
        },
    },
    tls::Certificate,
};

impl<'a> Planner<'a> {
    /// Returns `None` if `renew` may restart this program.
    pub(super) fn refusal(&self, program: &Restart) -> Option<Refusal> {
        let harmful = |why: String| Some(Refusal::Harmful(why));
        if let Some(why) = &program.obstacle {
            return harmful(format!("it would not start again: {why}. Put that right first"));
        }
        if let Some(file) =
            program.expired_files.iter().find(|file| !self.written.contains(&***file))
        {
            let file = shown::path(file);
            return harmful(format!("it might not start again while {file} is outside its dates"));
        }
        let clients = self.clients_of(program);
        if let Some(refusal) =
            clients.iter().find_map(|client| self.kubeconfig_refusal(program, client))
        {
            return Some(refusal);
        }
        if let Some(why) = self.reason_to_ask_a_person(program) {
            return Some(Refusal::ByHand(why));
        }
        // A run tries each restart only once.
        let starts_kubelet =
            |other: &Restart| other.name == KUBELET && !self.policy.restarted.contains(&other.id());
        let has_kubelet = self.kubelet_runs() || self.restarts().any(starts_kubelet);
        if program.by == Supervisor::Kubelet && !has_kubelet {
            return harmful("kubelet does not run, so nothing would start it again".into());
        }
        match &*program.name {
            _ if program.container.is_some() => None,
            ETCD => self.etcd_refusal(program),
            APISERVER => self.apiserver_refusal(program),
            _ => None,
        }
    }

    /// The rows of the kubeconfigs that this program would load.
    pub(super) fn clients_of(&self, program: &Restart) -> Vec<&'a Client> {
        let inventory = self.inventory;
        let id = program.id();
        let pods = inventory.pods.iter().filter(|pod| pod.restart.id() == id);
        let mounted = pods.filter_map(|pod| inventory.client_of(&pod.kubeconfig));
        let is_its_own =
            |client: &&Client| client.restart.as_ref().is_some_and(|own| own.id() == id);
        inventory.clients.iter().filter(is_its_own).chain(mounted).collect()
    }

    /// The rows of the certificates that this program reads only when it starts.
    fn rows_held_by(&self, program: &Restart) -> impl Iterator<Item = &'a CertificateRow> {
        self.inventory.certificates.iter().filter(|row| row.held_by.contains(program))
    }

    /// A program is restarted only onto a kubeconfig that an apiserver has accepted, unless what it
    /// has loaded has expired. For a file that this plan has yet to write, the answer is a forecast:
    /// `renew` plans again before each restart.
    fn kubeconfig_refusal(&self, program: &Restart, client: &Client) -> Option<Refusal> {
        let disk = client.disk();
        if program.container.is_some() && client.renewer != Renewer::Node {
            let why = "the current context of its kubeconfig is another cluster. Select this one";
            return Some(Refusal::Harmful(why.into()));
        }
        let files = || client.file.iter().chain(&client.read_once).chain(&client.reread);
        let is_repaired = files().any(|file| self.repaired.contains(&**file));
        let renews_itself = matches!(client.renewer, Renewer::Service(_));
        if disk.result == ProbeResult::Ok || is_repaired || renews_itself {
            return None;
        }
        if !client.is_unanswered() || !client.disk.outcome.evidence.file_faults.is_empty() {
            let why =
                format!("its kubeconfig does not work ({disk}). The cure is to {}", disk.cure);
            return Some(Refusal::Harmful(why));
        }

        let file = client.file.as_deref().unwrap_or(Path::new(""));
        let loaded = self.pki.loaded_copy(program, file, self.now);
        let mut pods = self.inventory.pods.iter();
        let has_changed = client.change.is_some()
            || pods.any(|pod| pod.is_stale && pod.restart.id() == program.id());
        // A mistyped address is silent too, so the local apiserver speaks only for an unchanged one.
        let has_same_server = loaded
            .map_or(!has_changed, |loaded| self.pki.kubeconfigs.get(file) == Some(&loaded.server));
        let loaded_expiry = match (&program.container, client.held_expiry()) {
            (Some(_), _) => loaded.and_then(|loaded| loaded.expires),
            (None, Some(held)) => Some(held.at),
            (None, None) => self.inventory.loaded_expiry(client),
        };
        let loses_nothing = program.process.is_none()
            || loaded_expiry.is_some_and(|expiry| expiry <= self.now)
            || program.name == KUBELET
                && !has_changed
                && !files().any(|file| self.written.contains(&**file));
        if loses_nothing || has_same_server && (client.works_locally || self.repairs_the_node()) {
            return None;
        }
        Some(match client.works_locally && program.container.is_some() {
            true => Refusal::ByHand(format!(
                "only this node's apiserver has accepted its kubeconfig, and the address in that \
                 file may be wrong ({disk})"
            )),
            false => Refusal::Harmful(format!(
                "no apiserver has accepted its kubeconfig ({disk}). Run renew again once one answers"
            )),
        })
    }

    fn reason_to_ask_a_person(&self, program: &Restart) -> Option<String> {
        let is_rotating = self.pki.cluster_authorities().any(|ca| ca.rotating_file.is_some());
        let untested = self.untested_files(program);
        let may_start = self.is_being_revived()
            || program.name == KUBELET && self.kubelet_was_updated_by_hand();
        Some(match program.by {
            Supervisor::Unknown => "nothing is known to start it again".into(),
            Supervisor::Service(service) if ![KUBELET, ETCD].contains(&service) => {
                "it renews its own certificates, and only when it is restarted".into()
            }
            _ if program.process.is_none() && !may_start => {
                "somebody may have stopped it on purpose".into()
            }
            _ if is_rotating => "a CA rotation is under way, and renew leaves that to you".into(),
            _ if !untested.is_empty() => format!(
                "these files have changed since it started, and nothing shows that it works with \
                 them: {}",
                text::list(untested, 5)
            ),
            _ if !self.has_new_files(program) => {
                "its files have not changed since it started, so a restart may not help".into()
            }
            _ => return None,
        })
    }

    /// The changed files that have not been tested. A server's CA file counts as tested if a backup
    /// shows that it still holds every CA that the server has loaded.
    fn untested_files(&self, program: &Restart) -> Vec<String> {
        let has_lost_no_ca = |file: &Path| {
            let is_in_file = |loaded: &Arc<Certificate>| {
                let mut copies = self.pki.authorities.iter().flat_map(|ca| &ca.copies);
                copies.any(|copy| copy.place.file == file && copy.certificate.is_same_ca(loaded))
            };
            let loaded = self.pki.loaded_copy(program, file, self.now);
            loaded.is_some_and(|loaded| loaded.authorities.iter().all(is_in_file))
        };
        let is_server = [ETCD, APISERVER].contains(&&*program.name);
        let changed_cas = self.rows_held_by(program).filter(|row| {
            is_server && row.role == Role::Authority && row.stale_in.contains(program)
        });
        let untested = changed_cas.filter(|row| !row.file.as_deref().is_some_and(has_lost_no_ca));
        program.changed_files.iter().cloned().chain(untested.map(|row| row.path.clone())).collect()
    }

    /// Whether a restart would give the program anything new. If not, an hourly run would restart it
    /// again and again.
    fn has_new_files(&self, program: &Restart) -> bool {
        let is_new = |file: &Path| {
            self.written.contains(file) || self.pki.loaded_copy(program, file, self.now).is_some()
        };
        let has_new_kubeconfig = self.clients_of(program).iter().any(|client| {
            let mut files = client.read_once.iter().chain(&client.reread);
            client.change.is_some() || files.any(|file| is_new(file))
        });
        let has_new_certificate = self.rows_held_by(program).any(|row| match &row.file {
            Some(file) => row.stale_in.contains(program) || self.written.contains(&**file),
            None => row.role == Role::Loopback && self.row_is_due(row),
        });
        let is_idle_kubelet = self.idle_kubelet().as_ref() == Some(program);
        has_new_kubeconfig || has_new_certificate || is_idle_kubelet || program.container.is_some()
    }

    fn has_loaded_an_expired_file(&self, program: &Restart) -> bool {
        let loaded_expiry = |row: &CertificateRow| match row.stale_in.contains(program) {
            true => self.pki.loaded_copy(program, row.file.as_ref()?, self.now)?.expires,
            false => Some(row.certificate.as_ref()?.not_after),
        };
        self.rows_held_by(program).filter_map(loaded_expiry).any(|expiry| expiry <= self.now)
    }

    fn etcd_refusal(&self, etcd: &Restart) -> Option<Refusal> {
        if !self.policy.extends_ca {
            let why =
                "renew stops etcd only with --extend-ca, which checks the other members first";
            return Some(Refusal::ByHand(why.into()));
        }
        match &self.inventory.etcd {
            _ if self.has_loaded_an_expired_file(etcd) => None,
            Some(Ok(health)) if !health.has_leader || health.unhealthy_others.is_empty() => None,
            Some(Ok(health)) => Some(Refusal::Harmful(format!(
                "another etcd member is not healthy ({}), so a restart could cost the quorum. Run \
                 renew --extend-ca again once all members are healthy",
                text::list(health.unhealthy_others.iter().cloned(), 5)
            ))),
            Some(Err(why)) => {
                Some(Refusal::ByHand(format!("the health of etcd is unknown: {why}")))
            }
            None => Some(Refusal::ByHand("the health of etcd is unknown".into())),
        }
    }

    /// An apiserver that runs would not get through its start while etcd is away.
    fn apiserver_refusal(&self, apiserver: &Restart) -> Option<Refusal> {
        let clients =
            || self.inventory.clients.iter().filter(|client| client.renewer == Renewer::Node);
        let is_down = clients().next().is_some()
            && clients().all(|client| client.is_unanswered() && !client.works_locally);
        let has_nothing_to_lose =
            self.has_loaded_an_expired_file(apiserver) || self.repairs_the_node();
        let why = "it is not ready, and might not start again. Run renew again once it is ready";
        (is_down && !has_nothing_to_lose).then(|| Refusal::Harmful(why.into()))
    }
}
