//! The inventory itself.

use std::path::{Path, PathBuf};

use super::{
    certificate_row::{CertificateRow, Role},
    clients::{Client, Renewer},
    cluster::Cluster,
    etcd::EtcdHealth,
    pki::Pki,
    pods_with_kubeconfig::PodWithKubeconfig,
    problem::Problem,
};
use crate::{
    apiserver::{Expiring, renewal::KUBERNETES},
    base::finding::ProbeResult,
    kubeconfig::Credentials,
    node::host::programs::{KUBELET, Restart, Supervisor},
};

#[derive(Clone, Default)]
pub(crate) struct Inventory {
    /// In the order of their names. The kubeconfigs that no process names come last.
    pub(crate) clients: Vec<Client>,
    pub(crate) certificates: Vec<CertificateRow>,
    pub(crate) pods: Vec<PodWithKubeconfig>,
    pub(crate) pki: Pki,
    pub(crate) cluster: Cluster,
    /// `None` if etcd was not asked, or does not run here.
    pub(crate) etcd: Option<Result<EtcdHealth, String>>,
    /// Every program of the control plane that runs or should run.
    pub(crate) programs: Vec<Restart>,
    /// What kubelet would load now, with which the node can write its own report.
    pub(crate) kubelet_credentials: Option<Credentials>,
    pub(crate) problems: Vec<Problem>,
    /// What could not be seen, with one sentence for each.
    pub(crate) unseen: Vec<String>,
    /// This is only asked if a certificate is not valid yet.
    pub(crate) clock_is_synchronised: bool,
    /// In seconds since 1970.
    pub(crate) now: i64,
}

impl Inventory {
    pub(crate) fn kubelet(&self) -> Option<&Restart> {
        self.programs.iter().find(|program| program.by == Supervisor::Service(KUBELET))
    }

    /// The node's name and the credentials with which it can report, or why it cannot.
    pub(crate) fn node_identity(&self) -> Result<(&str, &Credentials), String> {
        let kubelet =
            self.pki.kubelet.as_ref().ok_or("this machine has no kubelet with a kubeconfig")?;
        let name = kubelet.node_name.as_deref().ok_or("the node's name is not a DNS name")?;
        let credentials = self.kubelet_credentials.as_ref().ok_or_else(|| {
            let why = self.client_of(&kubelet.kubeconfig).map(|client| client.disk().to_string());
            format!("kubelet's credentials cannot be used ({})", why.unwrap_or_default())
        })?;
        Ok((name, credentials))
    }

    /// The row that has tested this kubeconfig of the host.
    pub(crate) fn client_of(&self, kubeconfig: &Path) -> Option<&Client> {
        self.clients.iter().find(|client| client.file.as_deref() == Some(kubeconfig))
    }

    /// The node's kubeconfigs that work and may be allowed to read kubeadm's ConfigMaps.
    pub(crate) fn admin_kubeconfigs(&self) -> Vec<PathBuf> {
        let works = |path: &PathBuf| {
            self.client_of(path).is_some_and(|client| {
                client.renewer == Renewer::Node && client.disk().result == ProbeResult::Ok
            })
        };
        let names = ["admin.conf", "super-admin.conf", "kubelet.conf"];
        names.map(|name| Path::new(KUBERNETES).join(name)).into_iter().filter(works).collect()
    }

    /// The first expiry on the node, and the path of what expires then. It leaves out self-signed
    /// serving certificates, and tokens that a network plugin replaces by itself.
    pub(crate) fn soonest_expiry(&self) -> Option<(i64, &str)> {
        let rows = self.certificates.iter().filter(|row| row.role != Role::SelfSigned);
        let of_rows = rows.filter_map(|row| Some((row.expires()?, &*row.path)));
        let of_clients = self.clients.iter().filter_map(|client| {
            let mut known: Vec<_> =
                client.held_expiry().into_iter().chain(client.disk.expiry).collect();
            known.retain(|expiry| {
                expiry.what != Expiring::Token || client.renewer != Renewer::NetworkPlugin
            });
            let expiries = known.iter().map(|expiry| expiry.at).chain(self.loaded_expiry(client));
            Some((expiries.min()?, client.kubeconfig.as_deref()?))
        });
        of_rows.chain(of_clients).min()
    }

    /// When the credentials that this client loaded expire, according to the backups.
    pub(crate) fn loaded_expiry(&self, client: &Client) -> Option<i64> {
        let program = client.restart.as_ref()?;
        let is_refused =
            client.answer.as_ref().is_some_and(|answer| answer.result != ProbeResult::Ok);
        // A client picks up a pair that its kubeconfig names by path, but that can take minutes.
        let files = client.read_once.iter().chain(client.reread.iter().filter(|_| is_refused));
        let copies = files.filter_map(|file| self.pki.loaded_copy(program, file, self.now));
        copies
            .filter_map(|copy| copy.expires)
            .min()
            .filter(|_| client.change.is_some() || is_refused)
    }
}
