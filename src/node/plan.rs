//! The steps that put a node right, in the order in which to take them: first the files, then
//! kubelet, which starts everything else, then the servers, and then their clients.
//!
//! A command holds only fixed words, numbers and a node's name, never a process's own text.

use std::time::Duration;

use super::clients::judge::{Action, Client, Restart};
use crate::{
    apiserver::{
        Expiring,
        renewal::{RENEW_ALL, RENEW_CA, Renewal},
    },
    base::{
        finding::{Class, ProbeResult},
        text,
    },
};

pub(crate) struct Step {
    pub(crate) text: String,
    pub(crate) commands: Vec<String>,
}

struct Planner<'a> {
    clients: &'a [Client],
    /// `--expires-within`
    limit: Option<Duration>,
    /// One of kubeadm's files has a CA that has expired, or soon will.
    renews_ca: bool,
    /// The apiserver's own certificates need renewing too.
    renews_all: bool,
    steps: Vec<Step>,
}

/// `servers` are the processes of etcd's and the apiserver's static pods.
pub(crate) fn steps(clients: &[Client], servers: &[u32], limit: Option<Duration>) -> Vec<Step> {
    let kubeadms = || clients.iter().filter(|it| matches!(it.renewal, Some(Renewal::Kubeadm(_))));
    let renews_ca = kubeadms().any(|client| {
        let expiry = client.facts.disk.expiry.filter(|it| it.left < 0 || it.is_within(limit));
        expiry.is_some_and(|expiry| expiry.what == Expiring::Authority)
    });
    // kubeadm makes a node's certificates on one day, so a dead apiserver has likely met that day too.
    let renews_all = renews_ca
        || kubeadms().any(|client| match client.facts.disk().result {
            ProbeResult::ServerCertificateExpired => true,
            kind => kind.class() == Class::Unavailable && has_expired(client),
        });
    let mut planner = Planner { clients, limit, renews_ca, renews_all, steps: Vec::new() };
    planner.fix_files();
    planner.restart(servers);
    planner.look_further();
    planner.steps
}

fn has_expired(client: &Client) -> bool {
    client.facts.disk.expiry.is_some_and(|expiry| expiry.left < 0)
}

impl<'a> Planner<'a> {
    fn add(&mut self, text: impl Into<String>, commands: impl IntoIterator<Item = String>) {
        let (text, commands) = (text.into(), commands.into_iter().collect());
        if !self.steps.iter().any(|step| step.text == text) {
            self.steps.push(Step { text, commands });
        }
    }

    fn ends_soon(&self, client: &Client) -> bool {
        client.facts.disk.expiry.is_some_and(|expiry| expiry.is_within(self.limit))
    }

    fn needs_new_file(&self, client: &Client) -> bool {
        client.facts.action() == Action::FixFile || self.ends_soon(client)
    }

    fn is_renewed_with_all(&self, client: &Client) -> bool {
        self.renews_all && matches!(client.renewal, Some(Renewal::Kubeadm(_)))
    }

    fn needs_restart(&self, client: &Client) -> bool {
        client.facts.action() == Action::Restart
            || (client.facts.disk().result == ProbeResult::Ok
                && client.facts.expiring(self.limit).is_some())
            || self.needs_new_file(client)
            || self.is_renewed_with_all(client)
    }

    /// The renewal of this client's file, unless its fault is one that a new certificate leaves.
    fn helpful_renewal(&self, client: &'a Client) -> Option<&'a Renewal> {
        let disk = client.facts.disk();
        client.renewal.as_ref().filter(|renewal| match disk.result {
            // kubeadm also writes the node's CA into the file. kubelet's command does not.
            ProbeResult::ServerUntrusted => matches!(renewal, Renewal::Kubeadm(_)),
            ProbeResult::Ok | ProbeResult::CredentialsRejected => true,
            kind => kind.class() == Class::Unavailable,
        })
    }

    fn fix_files(&mut self) {
        let clients = self.clients;
        let has_dates = |client: &Client| has_expired(client) || self.ends_soon(client);
        if self.renews_all || clients.iter().any(|it| it.renewal.is_some() && has_dates(it)) {
            let text = "See when the certificates that are no client's expire, such as etcd's.";
            self.add(text, ["kubeadm certs check-expiration".into()]);
        }
        if self.renews_ca {
            self.add(
                "Renew the CA. It keeps its key, so all that it signed stays valid.",
                [RENEW_CA.into()],
            );
        }
        if self.renews_all {
            self.add("If this node's clock is right, renew its certificates.", [RENEW_ALL.into()]);
        }
        for client in clients {
            if !self.needs_new_file(client) || self.is_renewed_with_all(client) {
                continue;
            }
            let file = client.kubeconfig.as_deref().unwrap_or("its kubeconfig");
            match (self.helpful_renewal(client), client.facts.cure()) {
                (Some(renewal), _) => self.add(
                    format!(
                        "Renew {file}. This needs the CA's key, which a control-plane node has."
                    ),
                    [renewal.command()],
                ),
                (None, Some(cure)) if client.facts.action() == Action::FixFile => {
                    self.add(format!("Fix {file}: {cure}."), []);
                }
                _ => self.add(format!("Renew the credentials in {file}."), []),
            }
            if self.renews_ca && client.restart == Restart::Kubelet {
                self.add(
                    format!("Put the renewed CA into {file}, as certificate-authority-data."),
                    [],
                );
            }
        }
    }

    fn restart(&mut self, servers: &[u32]) {
        let due: Vec<_> = self.clients.iter().filter(|it| self.needs_restart(it)).collect();
        if due.iter().any(|client| client.restart == Restart::Kubelet) {
            self.add("Restart kubelet.", ["systemctl restart kubelet".into()]);
        }
        if self.renews_all {
            let text = "Restart etcd and the apiserver, if they run. kubelet starts them again.";
            self.add(text, servers.iter().map(|pid| format!("kill {pid}")));
        }
        for client in due {
            let name = &client.name;
            match (client.restart, client.pid) {
                (Restart::Container(pid), _) => self.add(
                    format!("End {name}. kubelet starts it again, with the file on disk."),
                    [format!("kill {pid}")],
                ),
                (Restart::ByKubelet, _) => {
                    self.add(format!("Wait for kubelet to start {name}, for up to 5 minutes."), []);
                }
                (Restart::Unknown, Some(pid)) => {
                    self.add(format!("Restart {name} (pid {pid})."), [])
                }
                _ => {}
            }
        }
    }

    /// What is left to do for the clients that neither a new file nor a restart would help.
    fn look_further(&mut self) {
        let is_left = |client: &&Client| {
            let waits_for_apiserver = client.facts.disk().result.class() == Class::Unavailable;
            !(self.needs_restart(client) || (self.renews_all && waits_for_apiserver))
        };
        let left: Vec<_> = self.clients.iter().filter(is_left).collect();
        for cure in left.iter().filter_map(|client| client.facts.cure()) {
            let sharing = left.iter().filter(|client| client.facts.cure() == Some(cure));
            let names = text::list(sharing.map(|client| client.name.clone()), 5);
            self.add(format!("For {names}: {cure}."), []);
        }
    }
}
