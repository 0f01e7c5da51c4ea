//! A small model of a control-plane node. It gives an inventory, and can take the steps of a plan.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, LazyLock},
};

use crate::{
    apiserver::{Evidence, Expiring, Expiry, Outcome},
    base::finding::{self, ProbeResult},
    node::{
        host::{
            backups::{Backup, OldFile},
            pem_file::{Fingerprint, Place, StoredCertificate},
            programs::{Restart, Supervisor},
        },
        inventory::{
            Inventory,
            certificate_row::{CertificateRow, Role},
            clients::{Client, Presence, Probed, Renewer, Sidecar},
            etcd::EtcdHealth,
            pki::{Authority, Credential, KeyState, Kubelet, MissingKey, Pki, Purpose, StoredPair},
        },
        plan::{Change, Policy, Step, YEAR},
        test_ca::Ca,
    },
    process::Process,
    tls::Certificate,
};

pub(super) const DAY: i64 = 86_400;
pub(super) const NOW: i64 = 20 * YEAR;
pub(super) const CLUSTER_CA: usize = 0;
pub(super) const ETCD_CA: usize = 1;

static CAS: LazyLock<[Ca; 2]> = LazyLock::new(|| [Ca::new("kubernetes"), Ca::new("etcd-ca")]);

pub(super) struct Node {
    pub(super) now: i64,
    pub(super) cas: [ModelCa; 2],
    pub(super) leaves: Vec<Leaf>,
    pub(super) programs: Vec<Program>,
    /// The apiserver is down for a reason that no certificate explains.
    pub(super) is_down: bool,
    pub(super) kubelet_rotates: bool,
    pub(super) etcd: EtcdHealth,
    backups: Vec<Backup>,
}

pub(super) struct ModelCa {
    name: &'static str,
    pub(super) end: i64,
    pub(super) missing_key: Option<MissingKey>,
    pub(super) is_rotating: bool,
}

pub(super) struct Leaf {
    pub(super) name: &'static str,
    ca: usize,
    pub(super) start: i64,
    pub(super) end: i64,
    pub(super) key: KeyState,
    pub(super) is_read_only: bool,
    /// When the copy of the CA in a kubeconfig expires. `None` for a pair of files.
    pub(super) ca_copy_end: Option<i64>,
}

pub(super) struct Program {
    pub(super) name: &'static str,
    /// The kubeconfig or the CA file that it reads once.
    file: &'static str,
    pub(super) runs: bool,
    pub(super) started: i64,
    /// When what it has loaded expires, if that file has been written since.
    pub(super) loaded: Option<i64>,
    pub(super) obstacle: Option<String>,
}

fn path(name: &str) -> PathBuf {
    match name.ends_with(".conf") {
        true => format!("/etc/kubernetes/{name}").into(),
        false => format!("/etc/kubernetes/pki/{}.crt", name.replace("etcd-", "etcd/")).into(),
    }
}

fn place(name: &str, what: &str) -> Place {
    Place { file: path(name), block: Some(Fingerprint::of(what.as_bytes())) }
}

impl Leaf {
    /// When a program that loads this file can no longer use it.
    fn expires(&self) -> i64 {
        self.end.min(self.ca_copy_end.unwrap_or(i64::MAX))
    }
}

impl Node {
    /// All is well on it, and its certificates are 100 days old.
    pub(super) fn new() -> Self {
        let ca_end = NOW + 9 * YEAR;
        let ca = |name| ModelCa { name, end: ca_end, missing_key: None, is_rotating: false };
        let leaf = |name: &'static str| Leaf {
            name,
            ca: if name.starts_with("etcd") { ETCD_CA } else { CLUSTER_CA },
            start: NOW - 100 * DAY,
            end: NOW + 265 * DAY,
            key: KeyState::Matches,
            is_read_only: false,
            ca_copy_end: name.ends_with(".conf").then_some(ca_end),
        };
        let program = |(name, file)| Program {
            name,
            file,
            runs: true,
            started: NOW - DAY,
            loaded: None,
            obstacle: None,
        };
        let leaves = [
            "apiserver",
            "etcd-server",
            "scheduler.conf",
            "controller-manager.conf",
            "super-admin.conf",
            "kubelet.conf",
        ];
        let programs = [
            ("etcd", "etcd-ca"),
            ("kube-apiserver", "etcd-ca"),
            ("kube-controller-manager", "controller-manager.conf"),
            ("kube-scheduler", "scheduler.conf"),
            ("kubelet", "kubelet.conf"),
        ];
        Self {
            now: NOW,
            cas: [ca("ca"), ca("etcd-ca")],
            leaves: leaves.map(leaf).into(),
            programs: programs.map(program).into(),
            is_down: false,
            kubelet_rotates: true,
            etcd: EtcdHealth { has_leader: true, unhealthy_others: Vec::new() },
            backups: Vec::new(),
        }
    }

    pub(super) fn leaf(&mut self, name: &str) -> &mut Leaf {
        self.leaves.iter_mut().find(|leaf| leaf.name == name).unwrap()
    }

    pub(super) fn program(&mut self, name: &str) -> &mut Program {
        self.programs.iter_mut().find(|program| program.name == name).unwrap()
    }

    /// Gives a year-long certificate this much time to go.
    pub(super) fn leave(&mut self, name: &str, left: i64) {
        let leaf = self.leaf(name);
        leaf.start = NOW + left - YEAR;
        leaf.end = NOW + left;
    }

    /// Gives a CA and all its copies this much time to go.
    pub(super) fn leave_ca(&mut self, ca: usize, left: i64) {
        self.cas[ca].end = NOW + left;
        for leaf in self.leaves.iter_mut().filter(|leaf| leaf.ca == ca) {
            leaf.ca_copy_end = leaf.ca_copy_end.and(Some(NOW + left));
        }
    }

    /// Whether a program that started now would fail, though the old process may work.
    pub(super) fn would_fail(&self, name: &str) -> bool {
        let program = self.programs.iter().find(|program| program.name == name).unwrap();
        let leaf = self.leaves.iter().find(|leaf| leaf.name == program.file);
        let is_unusable = |leaf: &Leaf| leaf.expires() <= self.now || leaf.key != KeyState::Matches;
        program.obstacle.is_some() || leaf.is_some_and(is_unusable)
    }

    fn probe(&self, leaf: &Leaf, certificate: &Arc<Certificate>) -> Probed {
        let has_expired = |name| self.leaves.iter().any(|it| it.name == name && it.end <= self.now);
        let result = match leaf.ca_copy_end {
            _ if leaf.key != KeyState::Matches => ProbeResult::KubeconfigInvalid,
            _ if self.is_down => ProbeResult::Unreachable,
            Some(end) if end <= self.now => ProbeResult::ServerUntrusted,
            _ if has_expired("apiserver") => ProbeResult::ServerCertificateExpired,
            _ if leaf.end <= self.now => ProbeResult::CredentialsRejected,
            _ => ProbeResult::Ok,
        };
        let finding = result.at(finding::Step::Identity, "");
        let evidence = Evidence {
            time: self.now,
            client: Some(certificate.clone()),
            authority: leaf.ca_copy_end.map(|end| CAS[leaf.ca].copy_until(end)),
            file_faults: (leaf.expires() <= self.now)
                .then(|| finding.clone())
                .into_iter()
                .collect(),
            ..Evidence::default()
        };
        let at = leaf.expires();
        let what = if at == leaf.end { Expiring::ClientCertificate } else { Expiring::Authority };
        let expiry = Some(Expiry { at, left: at - self.now, what });
        Probed { outcome: Outcome { evidence, ..finding.into() }, expiry }
    }

    fn restart(program: &Program) -> Restart {
        let is_kubelet = program.name == "kubelet";
        Restart {
            name: program.name.into(),
            process: program.runs.then_some(Process { started: 0, pid: 7 }),
            started: program.started,
            by: if is_kubelet { Supervisor::Service("kubelet") } else { Supervisor::Kubelet },
            manifest: (!is_kubelet).then(|| program.name.into()),
            obstacle: program.obstacle.clone(),
            ..Restart::default()
        }
    }

    fn client(&self, leaf: &Leaf, certificate: &Arc<Certificate>) -> Client {
        let program = self.programs.iter().find(|program| program.file == leaf.name);
        let restart = program.map(Self::restart);
        let is_stale = program.is_some_and(|program| program.runs && program.loaded.is_some());
        let disk = Arc::new(self.probe(leaf, certificate));
        let process = restart.as_ref().and_then(|restart| restart.process);
        Client {
            name: program.map_or(leaf.name, |program| program.name).into(),
            kubeconfig: Some(path(leaf.name).display().to_string()),
            file: Some(path(leaf.name)),
            read_once: program.map(|_| path(leaf.name)).into_iter().collect(),
            reread: Vec::new(),
            presence: match (process, program) {
                (Some(process), _) => Presence::Running(process),
                (None, Some(_)) => Presence::Absent,
                (None, None) => Presence::OnlyAFile,
            },
            answer: None,
            held: (process.is_some() && !is_stale).then(|| disk.clone()),
            disk,
            works_locally: false,
            change: is_stale.then(|| "its kubeconfig changed".into()),
            trouble: None,
            sidecar: Sidecar::default(),
            restart,
            renewer: Renewer::Node,
            rotates: leaf.name == "kubelet.conf" && self.kubelet_rotates,
        }
    }

    fn row(&self, name: &str, role: Role, certificate: Arc<Certificate>) -> CertificateRow {
        let holders = || self.programs.iter().filter(|it| it.file == name && it.runs);
        CertificateRow {
            path: path(name).display().to_string(),
            file: Some(path(name)),
            role,
            certificate: Some(certificate),
            held_by: holders().map(Self::restart).collect(),
            stale_in: holders().filter(|it| it.loaded.is_some()).map(Self::restart).collect(),
            loaded_expires: holders().filter_map(|program| program.loaded).min(),
            ..CertificateRow::default()
        }
    }

    pub(super) fn inventory(&self) -> Inventory {
        let mut inventory = Inventory {
            now: self.now,
            programs: self.programs.iter().map(Self::restart).collect(),
            etcd: Some(Ok(self.etcd.clone())),
            ..Inventory::default()
        };
        let mut pki = Pki {
            folder: "/etc/kubernetes/pki".into(),
            backups: self.backups.clone(),
            ..Pki::default()
        };
        for (index, ca) in self.cas.iter().enumerate() {
            let certificate = CAS[index].copy_until(ca.end);
            inventory.certificates.push(self.row(ca.name, Role::Authority, certificate.clone()));
            let best = StoredCertificate { place: place(ca.name, "ca"), certificate };
            pki.authorities.push(Authority {
                name: ca.name.into(),
                copies: vec![best.clone()],
                best,
                key: ca.missing_key.clone().map_or(Ok(Place::default()), Err),
                rotating_file: ca.is_rotating.then(|| path(ca.name)),
                is_cluster_ca: index == CLUSTER_CA,
            });
        }
        for leaf in &self.leaves {
            self.add_leaf(leaf, &mut inventory, &mut pki);
        }
        pki.kubelet = Some(Kubelet {
            node_name: Some("cp1".into()),
            kubeconfig: path("kubelet.conf"),
            places: Some((place("kubelet.conf", "certificate"), place("kubelet.conf", "key"))),
            rotated: self.kubelet_rotates.then(|| path("kubelet.conf")),
            embedded: None,
        });
        Inventory { pki, ..inventory }
    }

    fn add_leaf(&self, leaf: &Leaf, inventory: &mut Inventory, pki: &mut Pki) {
        let certificate = CAS[leaf.ca].sign_between(leaf.start, leaf.end);
        if let Some(end) = leaf.ca_copy_end {
            let copy = CAS[leaf.ca].copy_until(end);
            let copy = StoredCertificate { place: place(leaf.name, "ca"), certificate: copy };
            pki.authorities[leaf.ca].copies.push(copy);
            pki.kubeconfigs.insert(path(leaf.name), None);
            inventory.clients.push(self.client(leaf, &certificate));
        } else {
            inventory.certificates.push(self.row(leaf.name, Role::Leaf, certificate.clone()));
        }
        if leaf.is_read_only {
            pki.unwritable.insert(path(leaf.name), "it is read-only".into());
        }
        pki.credentials.push(Credential {
            name: leaf.name.into(),
            pair: StoredPair {
                certificate,
                certificate_place: place(leaf.name, "certificate"),
                key_place: place(leaf.name, "key"),
            },
            key: leaf.key.clone(),
            key_is_shared: false,
            issuer: Some(leaf.ca),
            purpose: match leaf.name {
                "apiserver" => Purpose::ApiserverServing,
                "kubelet.conf" => Purpose::KubeletClient,
                _ => Purpose::Other,
            },
            kubeconfigs: leaf.ca_copy_end.map(|_| path(leaf.name)).into_iter().collect(),
            predecessor: None,
            copies: Vec::new(),
        });
    }

    /// Makes all changes to files in these steps, as one batch with one backup.
    pub(super) fn write(&mut self, steps: &[Step], policy: &mut Policy) {
        self.now += 1;
        let mut files = BTreeMap::new();
        for step in steps {
            let Step::Change(change) = step else { continue };
            let (name, expires) = self.change(change, policy);
            let authorities = match self.cas.iter().position(|ca| ca.name == name) {
                Some(index) => vec![CAS[index].copy_until(expires)],
                None => Vec::new(),
            };
            let old = OldFile { expires: Some(expires), server: None, authorities };
            files.entry(path(name)).or_insert(old);
            for program in self.programs.iter_mut().filter(|program| program.file == name) {
                program.loaded.get_or_insert(expires);
            }
        }
        self.backups.push(Backup { folder: "/backup".into(), time: self.now, files });
    }

    /// Returns the name of the file, and when its old content expires.
    fn change(&mut self, change: &Change, policy: &mut Policy) -> (&'static str, i64) {
        let kubelet = self.leaves.len() - 1;
        let (index, start, end) = match change {
            Change::ExtendCa { authority, expires } => {
                let ca = &mut self.cas[*authority];
                policy.renewed.insert(ca.name.into());
                return (ca.name, std::mem::replace(&mut ca.end, *expires));
            }
            Change::UpdateCaCopy { authority, copy } => {
                let leaf =
                    self.leaves.iter_mut().find(|leaf| path(leaf.name) == copy.file).unwrap();
                let old = (leaf.name, leaf.expires());
                leaf.ca_copy_end = Some(self.cas[*authority].end);
                return old;
            }
            Change::Reissue { credential, dates, .. } => (*credential, dates.start, dates.end),
            Change::IssueForKubelet { dates, .. } => (kubelet, dates.start, dates.end),
            Change::RequestForKubelet => (kubelet, self.now, self.now + YEAR),
            other => panic!("the model cannot make {other:?}"),
        };
        let leaf = &mut self.leaves[index];
        let old = (leaf.name, leaf.expires());
        leaf.start = start;
        leaf.end = end;
        leaf.key = KeyState::Matches;
        policy.renewed.insert(leaf.name.into());
        old
    }

    pub(super) fn start_again(&mut self, restart: &Restart, policy: &mut Policy) {
        self.now += 1;
        let now = self.now;
        let program = self.program(&restart.name);
        program.runs = true;
        program.started = now;
        program.loaded = None;
        policy.restarted.insert(restart.id());
    }
}
