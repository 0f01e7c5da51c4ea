//! Goes through the rows of a scan. It finds the programs that have loaded something old, and says
//! what to do about each fault that no change cures.

use std::{collections::BTreeMap, path::Path};

use super::{
    planner::Planner,
    step::{Remedy, Topic},
};
use crate::{
    base::{finding::ProbeResult, text},
    decide::verdict::{Action, State},
    kubeconfig::shown,
    node::{
        host::programs::Restart,
        inventory::{
            certificate_row::{CertificateRow, Role, is_overdue},
            clients::{Client, Guard, Presence, Renewer},
            pki::Credential,
            problem::ProblemKind,
            sources::kubeadm_phase,
        },
    },
};

const STUCK_ROTATION: &str = "kubelet has not got its next certificate. See whether its requests \
                              are approved, and whether the controller-manager signs them.";

impl Planner<'_> {
    pub(super) fn examine_certificates(&mut self) {
        for row in &self.inventory.certificates {
            let path = &row.path;
            let is_dealt_with = row.file.as_ref().is_some_and(|file| self.deals_with(file));
            let is_written = row.file.as_ref().is_some_and(|file| self.written.contains(&**file));
            match (&row.fault, row.role) {
                _ if is_written => self.stale_programs.extend(row.held_by.clone()),
                (Some(_), _) if is_dealt_with => {}
                (Some((State::Broken, why)), _) => {
                    let cure = self.how_to_restore(row.file.as_deref().unwrap_or(Path::new("")));
                    self.explain(format!("{path} does not load: {why}. {cure}"));
                }
                (Some(_), _) => {
                    let text = format!("Check {path} by hand, as it cannot be read here.");
                    self.block(text, Remedy::None, Topic::Other);
                }
                _ if !self.row_is_due(row) => self.stale_programs.extend(row.stale_in.clone()),
                _ if row.service.is_some() => {
                    self.stale_programs.extend(row.service.map(Restart::of_service));
                }
                (_, Role::Rotated) => {
                    self.block(
                        STUCK_ROTATION.into(),
                        Remedy::ListSigningRequests,
                        Topic::Credentials,
                    );
                }
                (_, Role::InMemory) if row.file.is_some() && row.stale_in.is_empty() => {}
                (_, Role::InMemory | Role::Loopback) => {
                    self.stale_programs.extend(row.held_by.clone())
                }
                _ if is_dealt_with || self.was_renewed(row) => {
                    self.stale_programs.extend(row.stale_in.clone());
                }
                _ => self.explain(format!(
                    "{path} cannot be renewed on this node, and {}. Get a new one from its issuer.",
                    row.detail(self.now)
                )),
            }
        }
    }

    pub(super) fn row_is_due(&self, row: &CertificateRow) -> bool {
        let Some(certificate) = &row.certificate else { return false };
        let is_restarted =
            row.held_by.iter().any(|holder| self.policy.restarted.contains(&holder.id()));
        let is_outside_dates = certificate.outside_dates(self.now).is_some();
        match row.role {
            Role::SelfSigned => false,
            Role::Loopback if is_restarted => false,
            Role::Loopback if self.policy.doubts_clock && is_outside_dates => false,
            Role::Authority => self.policy.ca_is_due(certificate, self.now),
            Role::Leaf => self.policy.is_due(certificate, Some(self.validity), self.now),
            Role::Rotated if !is_overdue(certificate, self.now) => false,
            _ => self.policy.is_due(certificate, None, self.now),
        }
    }

    fn renewed_in_this_run(&self) -> impl Iterator<Item = &Credential> {
        let credentials = self.pki.credentials.iter();
        credentials.filter(|credential| self.policy.renewed.contains(&credential.name))
    }

    fn was_renewed(&self, row: &CertificateRow) -> bool {
        let mut renewed = self.renewed_in_this_run();
        renewed.any(|credential| Some(&credential.pair.certificate) == row.certificate.as_ref())
    }

    /// A sentence that says where to get this file back from.
    pub(super) fn how_to_restore(&self, file: &Path) -> String {
        let mut backups = self.pki.backups.iter().rev();
        let backup = backups.find(|backup| backup.files.contains_key(file));
        let shown = shown::path(file);
        match (backup, kubeadm_phase(&self.pki.folder, file)) {
            (Some(backup), _) => format!(
                "Copy {} back over it, with its key if that is a file of its own, and run renew.",
                shown::path(&backup.path_of(file))
            ),
            (None, Some(phase)) => format!(
                "Remove what is left of {shown}, and make it anew with kubeadm init phase {phase} \
                 --config FILE, where FILE has the cluster's kubeadm configuration."
            ),
            (None, None) => "Restore it, for example from another control-plane node.".into(),
        }
    }

    pub(super) fn examine_clients(&mut self) {
        let mut cures = BTreeMap::<_, Vec<_>>::new();
        for client in &self.inventory.clients {
            if client.rotation_is_stuck() {
                self.block(STUCK_ROTATION.into(), Remedy::ListSigningRequests, Topic::Other);
            }
            let is_stale = self.has_loaded_something_old(client);
            if is_stale {
                self.stale_programs.extend(client.restart.clone());
            }
            // The restarts have waits for a program that is absent, and for a silent apiserver.
            let is_waited_for = client.renewer == Renewer::Node
                && (client.presence == Presence::Absent || client.is_unanswered());
            if self.needs_new_file(client) {
                self.advise_on_file(client);
            } else if let Some(cure) = client.cure()
                && !(is_stale
                    || is_waited_for
                    || client.rotation_is_stuck()
                    || self.deals_with_file_of(client))
            {
                cures
                    .entry((cure, topic_of(client) == Topic::Credentials))
                    .or_default()
                    .push(client.name.clone());
            }
        }
        for ((cure, is_about_credentials), names) in cures {
            let topic = if is_about_credentials { Topic::Credentials } else { Topic::Other };
            self.block(format!("For {}: {cure}.", text::list(names, 5)), Remedy::None, topic);
        }
    }

    fn deals_with_file_of(&self, client: &Client) -> bool {
        client.file.as_ref().is_some_and(|file| self.deals_with(file))
    }

    fn has_loaded_something_old(&self, client: &Client) -> bool {
        let is_written = client.read_once.iter().any(|file| self.written.contains(&**file))
            || client.reread.iter().any(|file| self.repaired.contains(&**file));
        let is_untested =
            client.change.is_some() && client.renewer == Renewer::Node && client.is_unanswered();
        let horizon = self.horizon_of(client);
        let expires_before_file = client.disk().result == ProbeResult::Ok
            && client.expiring(horizon).is_some()
            && client.ends_by(&client.disk, horizon).is_none();
        let needs_restart = client.verdict().action == Action::Restart;
        client.pid().is_some()
            && (is_written || is_untested || expires_before_file || needs_restart)
    }

    /// Even without `--expires-within`, a client in the last minutes of its certificate is stale.
    fn horizon_of(&self, client: &Client) -> i64 {
        let margin = if client.verdict().at_risk { 600 } else { 0 };
        self.policy.horizon(self.now).max(self.now + margin)
    }

    fn needs_new_file(&self, client: &Client) -> bool {
        let mut renewed = self.renewed_in_this_run();
        let was_renewed = renewed
            .any(|credential| client.file.iter().any(|file| credential.kubeconfigs.contains(file)));
        let expires =
            client.ends_by(&client.disk, self.horizon_of(client)).is_some() && !was_renewed;
        (client.verdict().action == Action::FixFile || expires) && !self.deals_with_file_of(client)
    }

    fn advise_on_file(&mut self, client: &Client) {
        if let Renewer::Service(service) = client.renewer {
            return self.stale_programs.push(Restart::of_service(service));
        }
        let shown = client.kubeconfig.as_deref().unwrap_or("its kubeconfig");
        let disk = client.disk();
        let own_file = client.file.as_ref().filter(|_| client.renewer == Renewer::Node);
        let (text, remedy) = match (own_file, client.cure()) {
            (Some(file), _) if self.would_work_with_the_nodes_ca(client) => (
                format!("{shown} does not trust the apiserver. Put the whole of ca.crt into it."),
                Remedy::EmbedCa(file.clone()),
            ),
            (Some(file), _) if disk.result.prevents_start() => {
                let cure = self.how_to_restore(file);
                (format!("Fix {shown}, which does not load ({disk}). {cure}"), Remedy::None)
            }
            (_, Some(cure)) if client.verdict().action == Action::FixFile => {
                (format!("Fix {shown} ({}): {cure}.", disk.result.name()), Remedy::None)
            }
            _ => (format!("Renew the credentials in {shown}, as this node cannot."), Remedy::None),
        };
        let topic =
            if client.renewer == Renewer::Unknown { Topic::Other } else { Topic::Credentials };
        self.block(text, remedy, topic);
    }

    fn would_work_with_the_nodes_ca(&self, client: &Client) -> bool {
        let serving = client.disk.outcome.evidence.tls.serving.as_ref();
        let mut valid =
            self.pki.cluster_authorities().filter(|ca| !ca.best.certificate.has_expired(self.now));
        client.disk().result == ProbeResult::ServerUntrusted
            && valid.any(|ca| serving.is_some_and(|leaf| leaf.is_signed_by(&ca.best.certificate)))
    }

    /// The node's problems, and its sidecars.
    pub(super) fn advise_on_the_rest(&mut self) {
        for problem in &self.inventory.problems {
            match &problem.kind {
                ProblemKind::BadFile(file) => {
                    self.explain(format!("{} {}", problem.detail, self.how_to_restore(file)));
                }
                ProblemKind::TwoManifests([ignored, later]) => {
                    let text = format!(
                        "Move either {ignored} or {later} out of the folder. The pod then stops \
                         for up to 20 seconds."
                    );
                    self.block(text, Remedy::None, Topic::Other);
                }
                ProblemKind::NotRunning | ProblemKind::StalePod => {}
            }
        }
        for client in &self.inventory.clients {
            let (text, remedy) = match client.sidecar.guard {
                Some(Guard::Lost) => ("Put the sidecar back.".into(), Remedy::Install),
                Some(Guard::Down) => {
                    let text = format!(
                        "Read the last log of {}'s sidecar, in /var/log/pods. If its binary is \
                         gone, run kube-authprobe install again.",
                        client.name
                    );
                    (text, Remedy::None)
                }
                Some(Guard::Ok) | None => continue,
            };
            self.block(text, remedy, Topic::Other);
        }
    }
}

/// `renew` answers for the node's own clients, but not for a user's program with an old kubeconfig.
fn topic_of(client: &Client) -> Topic {
    let is_unproven = client.renewer == Renewer::Node && client.disk().result != ProbeResult::Ok;
    let is_failing = client.renewer != Renewer::Unknown && client.verdict().state < State::Unknown;
    if is_unproven || is_failing { Topic::Credentials } else { Topic::Other }
}
