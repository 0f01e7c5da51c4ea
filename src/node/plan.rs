//! The steps that put a node right, in the order in which to take them: first the files, then
//! kubelet, which starts everything else, then the servers, and then their clients.
//!
//! Where `renew` can take them all, it stands in their place. There is no I/O here.

use std::collections::BTreeSet;

use super::{
    certificates::{
        NodeCertificate, Role,
        kubeadm::{AUTHORITIES, CLUSTER_CA, LEAVES, vouch_for},
    },
    clients::{Client, Guard, Presence, Renewer},
    programs::{APISERVER, ETCD, Restart, Supervisor},
    survey::Survey,
};
use crate::{
    apiserver::renewal::Renewal,
    base::{
        finding::{Class, ProbeResult},
        text,
    },
    decide::verdict::{Action, State},
    manifest::Mode,
    tls::Certificate,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    /// Run `renew`.
    Renew,
    /// Sign this CA of kubeadm's again, with its own key.
    RenewAuthority(&'static str),
    /// Have kubeadm renew these, by its names. `are_all` if the node has every one that it knows.
    RenewCertificates {
        names: Vec<String>,
        are_all: bool,
    },
    /// Write the whole of the cluster CA's file into these kubeconfigs of kubeadm's.
    EmbedAuthority(Vec<&'static str>),
    /// Give kubelet a new pair for this user. Without the CA's key, another node must issue it.
    RenewKubelet {
        user: String,
        has_key: bool,
    },
    /// Make kubelet's kubeconfig name the rotated pair, in place of one that it embeds.
    UseRotatedPair,
    ListSigningRequests,
    Restart(Restart),
    /// Its sidecar restarts the program of this name.
    AwaitSidecar(String),
    /// Put the recorded sidecars back.
    Install,
    /// What only a person can do, in a sentence.
    Manual(String),
}

struct Planner<'a> {
    survey: &'a Survey,
    steps: Vec<Step>,
    restarts: Vec<Restart>,
    /// The restarts that sidecars will make.
    left_to_sidecars: Vec<Restart>,
    /// kubeadm's names of what it is to renew.
    renewed: BTreeSet<String>,
    /// A certificate of a server is put right, so the clients may only be waiting for that.
    repairs_servers: bool,
}

pub(crate) fn steps(survey: &Survey) -> Vec<Step> {
    let mut planner = Planner {
        survey,
        steps: Vec::new(),
        restarts: Vec::new(),
        left_to_sidecars: Vec::new(),
        renewed: BTreeSet::new(),
        repairs_servers: false,
    };
    planner.renew_authorities();
    planner.renew_with_kubeadm();
    survey.certificates.iter().for_each(|certificate| planner.repair_certificate(certificate));
    planner.embed_authority();
    let left: Vec<_> = survey.clients.iter().filter(|it| !planner.repair_client(it)).collect();
    planner.restart();
    planner.leave_to_renew();
    planner.advise(&left);
    planner.steps
}

fn kubeadms_file(client: &Client) -> Option<&'static str> {
    let Renewer::Kubeadm(renewal) = &client.renewer else { return None };
    Some(renewal.file())
}

impl Planner<'_> {
    fn add(&mut self, step: Step) {
        if !self.steps.contains(&step) {
            self.steps.push(step);
        }
    }

    /// Even without `--expires-within`, a client in the last minutes of its certificate is stale.
    fn horizon_of(&self, client: &Client) -> i64 {
        let is_about_to_end = client.verdict().at_risk;
        self.survey.horizon.max(self.survey.now + if is_about_to_end { 600 } else { 0 })
    }

    fn listed(&self, name: &str) -> Option<&NodeCertificate> {
        let path = self.survey.pki.path(name);
        self.survey.certificates.iter().find(|it| it.path == path && it.fault.is_none())
    }

    fn is_due(&self, name: &str) -> bool {
        self.listed(name).is_some_and(|it| it.is_due(self.survey.now, self.survey.horizon))
    }

    /// Whether this CA can sign, once the steps so far are taken.
    fn can_sign(&self, name: &'static str) -> bool {
        let is_valid = |signer: &Certificate| signer.outside_dates(self.survey.now).is_none();
        self.survey.pki.signer(name).is_some_and(is_valid) || self.renews(name)
    }

    fn renews(&self, authority: &'static str) -> bool {
        self.steps.contains(&Step::RenewAuthority(authority))
    }

    /// Only a root can be signed with its own key.
    fn renew_authorities(&mut self) {
        for name in AUTHORITIES {
            let signer = self.survey.pki.signer(name).filter(|it| it.subject == it.issuer);
            if self.is_due(name) && signer.is_some_and(|it| it.not_after <= self.survey.horizon) {
                self.add(Step::RenewAuthority(name));
            }
        }
    }

    /// Whether a CA's file is due only for an older CA in it, which has signed what is in use.
    fn is_being_replaced(&self, name: &'static str) -> bool {
        let signer = self.survey.pki.signer(name);
        self.is_due(name)
            && signer.is_some_and(|it| it.not_after > self.survey.horizon)
            && self.can_sign(name)
    }

    /// Whether the client certificate on disk is outside its dates, or will be.
    fn has_due_certificate(&self, client: &Client) -> bool {
        let is_rotated_in_time =
            client.rotates && client.pid().is_some() && !client.rotation_is_stuck();
        let horizon = if is_rotated_in_time { self.survey.now } else { self.horizon_of(client) };
        let certificate = client.disk.outcome.evidence.client.as_ref();
        certificate.is_some_and(|it| it.not_after <= horizon || self.survey.now < it.not_before)
    }

    /// Whether its certificate is refused and comes from another CA than the node's. Only then can
    /// a renewal help.
    fn has_foreign_certificate(&self, client: &Client) -> bool {
        let signer = self.survey.pki.cluster_bundle().get(..1).unwrap_or_default();
        let certificate = client.disk.outcome.evidence.client.as_ref();
        client.disk().result == ProbeResult::CredentialsRejected
            && certificate.is_some_and(|it| !vouch_for(signer, it))
    }

    /// kubeadm makes a node's certificates on one day. So if one is due, all are renewed.
    fn renew_with_kubeadm(&mut self) {
        let mut renewable = Vec::new();
        for (name, authority) in LEAVES {
            if self.listed(name).is_some() && self.can_sign(authority) {
                let is_due = self.is_due(name) || self.is_being_replaced(authority);
                renewable.push((name.replace('/', "-"), is_due, false));
            }
        }
        for client in self.survey.clients.iter().filter(|_| self.can_sign(CLUSTER_CA)) {
            if let Renewer::Kubeadm(Renewal::Kubeadm(file)) = client.renewer {
                let is_foreign = self.has_foreign_certificate(client);
                renewable.push((file.into(), self.has_due_certificate(client), is_foreign));
            }
        }
        let is_any_due = renewable.iter().any(|(_, is_due, _)| *is_due);
        let chosen = renewable.into_iter().filter(|(.., is_foreign)| is_any_due || *is_foreign);
        self.renewed = chosen.map(|(name, ..)| name).collect();
        // Only the first control-plane node has this file.
        let required = self.renewed.iter().filter(|name| *name != "super-admin.conf");
        let are_all = required.count() == LEAVES.len() + 3;
        if !self.renewed.is_empty() {
            self.add(Step::RenewCertificates {
                names: self.renewed.iter().cloned().collect(),
                are_all,
            });
        }
    }

    fn repair_certificate(&mut self, certificate: &NodeCertificate) {
        let (path, Survey { pki, now, horizon, .. }) = (&certificate.path, self.survey);
        let is_due = certificate.is_due(*now, *horizon);
        self.repairs_servers |= certificate.state(*now) < State::Unknown;
        let is_at = |name: &&str| pki.path(name) == *path;
        let leaf = LEAVES.iter().map(|(name, _)| *name).find(is_at);
        let authority = AUTHORITIES.into_iter().find(is_at);
        match (certificate.role, certificate.service, &certificate.fault) {
            (.., Some((State::Broken, _))) => {
                self.add(Step::Manual(format!("Restore {path}, and its key if it has one.")))
            }
            (.., Some(_)) => {
                self.add(Step::Manual(format!("Check {path} by hand, as scan cannot read it.")))
            }
            _ if !is_due => self.restarts.extend(certificate.stale_in.clone()),
            (_, Some(service), _) => self.restarts.push(Restart::of_service(service)),
            (Role::Rotated, ..) => self.add(Step::ListSigningRequests),
            (Role::InMemory | Role::Loopback, ..) => {
                self.restarts.extend(certificate.held_by.clone())
            }
            _ if authority.is_some_and(|it| self.renews(it)) => {
                self.restarts.extend(certificate.held_by.clone())
            }
            _ if authority.is_some_and(|it| self.is_being_replaced(it)) => {
                self.restarts.extend(certificate.stale_in.clone())
            }
            _ if leaf.is_some_and(|name| self.renewed.contains(&name.replace('/', "-"))) => {}
            _ => self.add(Step::Manual(format!(
                "Get a new {path} from where it was issued, as this node cannot sign it."
            ))),
        }
    }

    /// Whether the CA in the client's file is wrong or due, and the node's file has a better one.
    fn needs_authority(&self, client: &Client) -> bool {
        let (evidence, bundle) = (&client.disk.outcome.evidence, self.survey.pki.cluster_bundle());
        let horizon = self.horizon_of(client);
        let is_due = evidence.authority.as_ref().is_some_and(|it| it.not_after <= horizon);
        let is_untrusted = client.disk().result == ProbeResult::ServerUntrusted;
        let would_trust = evidence.tls.serving.as_ref().is_none_or(|it| vouch_for(bundle, it));
        let lasts = !self.is_due(CLUSTER_CA) && bundle.iter().any(|it| it.not_after > horizon);
        let is_rewritten = kubeadms_file(client).is_some_and(|file| self.renewed.contains(file));
        match is_rewritten {
            // kubeadm writes the node's CA into the file, but of several only the first.
            true => bundle.len() > 1,
            false => self.renews(CLUSTER_CA) || ((is_due || is_untrusted) && would_trust && lasts),
        }
    }

    fn embed_authority(&mut self) {
        let clients = self.survey.clients.iter().filter(|client| self.needs_authority(client));
        let files: BTreeSet<_> = clients.filter_map(kubeadms_file).collect();
        if !files.is_empty() {
            self.add(Step::EmbedAuthority(files.into_iter().collect()));
        }
    }

    /// Whether the steps give the client a new file.
    fn renew_file(&mut self, client: &Client) -> bool {
        let Renewer::Kubeadm(renewal) = &client.renewer else { return false };
        if let Renewal::Kubelet(user) = renewal
            && (self.has_due_certificate(client) || self.has_foreign_certificate(client))
        {
            let horizon = self.horizon_of(client);
            let has_good_pair =
                client.held.as_ref().filter(|_| client.rotates).is_some_and(|held| {
                    held.outcome.finding.result == ProbeResult::Ok
                        && client.ends_by(held, horizon).is_none()
                });
            if !has_good_pair {
                self.add(Step::RenewKubelet {
                    user: user.clone(),
                    has_key: self.can_sign(CLUSTER_CA),
                });
            }
            self.add(Step::UseRotatedPair);
            return true;
        }
        self.renewed.contains(renewal.file()) || self.needs_authority(client)
    }

    /// Whether the steps see to this client. It is restarted only with a file that works, or that
    /// a step before has put right.
    fn repair_client(&mut self, client: &Client) -> bool {
        let (verdict, horizon) = (client.verdict(), self.horizon_of(client));
        if client.rotation_is_stuck() {
            self.add(Step::ListSigningRequests);
        }
        let is_renewed = self.renew_file(client);
        let is_at_fault = verdict.action == Action::FixFile;
        let needs_new_file = is_at_fault || client.ends_by(&client.disk, horizon).is_some();
        if let (Renewer::Service(service), true) = (&client.renewer, needs_new_file) {
            self.restarts.push(Restart::of_service(service));
        } else if needs_new_file && !is_renewed {
            let file = client.kubeconfig.as_deref().unwrap_or("its kubeconfig");
            self.add(Step::Manual(match client.cure().filter(|_| is_at_fault) {
                Some(cure) => format!("Fix {file}: {cure}."),
                None => format!("Renew the credentials in {file}."),
            }));
        } else {
            let holds_old =
                client.disk().result == ProbeResult::Ok && client.expiring(horizon).is_some();
            let is_stopped_service = client.presence == Presence::Absent
                && client.restart.as_ref().is_some_and(|it| it.by != Supervisor::Kubelet);
            if !(is_renewed || verdict.action == Action::Restart || holds_old || is_stopped_service)
            {
                return client.rotation_is_stuck();
            }
            // A sidecar restarts a broken client as soon as its file works.
            let acts = client.sidecar.guard == Some(Guard::Ok)
                && client.sidecar.mode != Some(Mode::Observe);
            let is_refused =
                verdict.state == State::Broken && client.result().result.class() == Class::Broken;
            match client.sidecar.is_restarting || (acts && is_renewed && is_refused) {
                true => self.left_to_sidecars.extend(client.restart.clone()),
                false => self.restarts.extend(client.restart.clone()),
            }
        }
        true
    }

    fn restart(&mut self) {
        let mut restarts = std::mem::take(&mut self.restarts);
        restarts.sort_by_key(|it| (it.by, it.name != ETCD, it.name != APISERVER, it.name.clone()));
        for restart in restarts {
            // A client is not restarted for a certificate's sake while its kubeconfig is at fault.
            let is_its = |it: &&Client| it.restart.as_ref() == Some(&restart);
            let is_unfixed = |it: &Client| {
                it.disk().result.prevents_start() && !matches!(it.renewer, Renewer::Service(_))
            };
            if let Some(why) = &restart.obstacle {
                let name = &restart.name;
                self.add(Step::Manual(format!(
                    "{name} needs a restart, but would not start again: {why}. Put that right first."
                )));
            } else if !self.survey.clients.iter().filter(is_its).any(is_unfixed)
                && !self.left_to_sidecars.contains(&restart)
            {
                self.add(Step::Restart(restart));
            }
        }
        for Restart { name, .. } in std::mem::take(&mut self.left_to_sidecars) {
            self.add(Step::AwaitSidecar(name));
        }
    }

    /// `renew` checks more than a pasted command does. But it keeps away from a CA that is being
    /// changed, from etcd, and from any program that is not kubeadm's.
    fn leave_to_renew(&mut self) {
        let Survey { clients, pki, is_control_plane, .. } = self.survey;
        let renews_kubelet = self.steps.iter().any(|it| matches!(it, Step::RenewKubelet { .. }));
        let can_restart = |restart: &Restart| {
            let is_its = |it: &&Client| it.restart.as_ref() == Some(restart);
            let is_kubeadms = clients.iter().filter(is_its).any(|it| kubeadms_file(it).is_some());
            (is_kubeadms
                || restart.name == APISERVER && self.survey.changed_ca_of(restart).is_none())
                && (restart.pid.is_some() || renews_kubelet || restart.by == Supervisor::Kubelet)
                && restart.changed_files.is_empty()
        };
        // `None` for a step that is no business of renew's.
        let can_take = |step: &Step| match step {
            Step::RenewCertificates { .. } | Step::RenewKubelet { .. } => Some(true),
            Step::UseRotatedPair => Some(renews_kubelet),
            Step::Restart(restart) if restart.by != Supervisor::Unknown => {
                Some(can_restart(restart))
            }
            Step::RenewAuthority(_) | Step::EmbedAuthority(_) => Some(false),
            _ => None,
        };
        let applies = *is_control_plane
            && self.can_sign(CLUSTER_CA)
            && pki.authorities.values().all(|it| it.certificates.len() == 1 || !it.has_key)
            && !pki.has_foreign_leaf
            && !clients
                .iter()
                .any(|it| kubeadms_file(it).is_some() && self.has_foreign_certificate(it))
            && self.steps.iter().filter_map(can_take).all(|can| can);
        if let Some(first) = self.steps.iter().position(|it| can_take(it).is_some())
            && applies
        {
            self.steps.retain(|it| can_take(it).is_none() && !matches!(it, Step::AwaitSidecar(_)));
            self.steps.insert(first, Step::Renew);
        }
    }

    /// What is left: the clients that neither a new file nor a restart helps, and the sidecars.
    fn advise(&mut self, left: &[&Client]) {
        let repairs_servers = self.repairs_servers;
        let waits = |it: &Client| repairs_servers && it.disk().result.class() == Class::Unavailable;
        let cures: Vec<_> = left
            .iter()
            .filter(|it| !waits(it))
            .filter_map(|it| Some((it.cure()?, &it.name)))
            .collect();
        let mut given = BTreeSet::new();
        for (cure, _) in cures.iter().filter(|(cure, _)| given.insert(cure)) {
            let sharing = cures.iter().filter(|(other, _)| other == cure);
            let names = text::list(sharing.map(|(_, name)| name.to_string()), 5);
            self.add(Step::Manual(format!("For {names}: {cure}.")));
        }
        for problem in &self.survey.problems {
            self.add(Step::Manual(problem.cure.clone()));
        }
        for client in &self.survey.clients {
            match client.sidecar.guard {
                Some(Guard::Lost) => self.add(Step::Install),
                Some(Guard::Down) => self.add(Step::Manual(format!(
                    "Read the last log of {}'s sidecar, under /var/log/pods. If its binary is gone, \
                     run kube-authprobe install again.",
                    client.name
                ))),
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests;
