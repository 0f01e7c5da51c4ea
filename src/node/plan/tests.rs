use std::sync::Arc;

use super::*;
use crate::{
    apiserver::renewal::PKI,
    node::{
        certificates::kubeadm::{Authority, Pki},
        clients::{Probed, Sidecar},
        survey::Health,
        test_ca::{Ca, LATE, NOW, PAST},
    },
    process::Process,
};

fn restart(name: &str) -> Restart {
    let by = if name == "kubelet" { Supervisor::Service("kubelet") } else { Supervisor::Kubelet };
    Restart { name: name.into(), pid: Some(7), by, ..Restart::default() }
}

/// A node that is well. It has a control plane's files, but `renew` does not apply to it.
struct Node(Survey, Ca);

impl Node {
    fn new() -> Self {
        Self::with_ca(Ca::new(LATE))
    }

    fn with_ca(ca: Ca) -> Self {
        let authority = |name| (name, Authority { certificates: vec![ca.own()], has_key: true });
        let pki = Pki {
            folder: PKI.into(),
            authorities: AUTHORITIES.map(authority).into(),
            ..Pki::default()
        };
        let listed = |name, role| {
            let life = Some((0, LATE));
            NodeCertificate { path: pki.path(name), role, life, ..NodeCertificate::default() }
        };
        let certificates = (AUTHORITIES.iter().map(|name| listed(name, Role::Authority)))
            .chain(LEAVES.iter().map(|(name, _)| listed(name, Role::Leaf)))
            .collect();
        let client = |(name, renewal): (&str, _)| {
            let disk = Arc::new(ca.probe(ProbeResult::Ok, LATE));
            let runs = name != "admin";
            let process = Presence::Running(Process { started: 0, pid: 7 });
            Client {
                name: name.into(),
                kubeconfig: Some(format!("{name}.conf")),
                presence: if runs { process } else { Presence::OnlyAFile },
                answer: None,
                held: runs.then(|| disk.clone()),
                disk,
                change: None,
                trouble: None,
                sidecar: Sidecar::default(),
                restart: runs.then(|| restart(name)),
                renewer: Renewer::Kubeadm(renewal),
                rotates: name == "kubelet",
            }
        };
        let clients = [
            ("manager", Renewal::Kubeadm("controller-manager.conf")),
            ("scheduler", Renewal::Kubeadm("scheduler.conf")),
            ("kubelet", Renewal::Kubelet("system:node:a".into())),
            ("admin", Renewal::Kubeadm("admin.conf")),
        ];
        let clients = clients.map(client).into();
        Self(Survey { clients, certificates, pki, now: NOW, horizon: NOW, ..Survey::default() }, ca)
    }

    fn client(&mut self, name: &str) -> &mut Client {
        self.0.clients.iter_mut().find(|it| it.name == name).unwrap()
    }

    fn certificate(&mut self, name: &str) -> &mut NodeCertificate {
        let path = self.0.pki.path(name);
        self.0.certificates.iter_mut().find(|it| it.path == path).unwrap()
    }

    fn cluster_ca(&mut self) -> &mut Authority {
        self.0.pki.authorities.get_mut(CLUSTER_CA).unwrap()
    }

    /// The client holds these credentials, and has them on disk.
    fn give(&mut self, name: &str, probed: Probed) -> &mut Client {
        let client = self.client(name);
        client.disk = probed.into();
        client.held = Some(client.disk.clone());
        client
    }

    fn probes(&mut self, name: &str, result: ProbeResult, end: i64) -> &mut Client {
        self.give(name, self.1.probe(result, end))
    }

    /// Its file has been renewed since it started.
    fn stale(&mut self, name: &str) -> &mut Client {
        let client = self.client(name);
        (client.held, client.change) = (None, Some("changed".into()));
        client
    }

    #[track_caller]
    fn assert(&self, health: Health, expected: &[&str]) {
        let brief = |step: &Step| match step {
            Step::RenewCertificates { are_all: true, .. } => "renew all".into(),
            Step::RenewCertificates { names, .. } => format!("renew {}", names.join(" ")),
            Step::Restart(restart) => format!("restart {}", restart.name),
            Step::Manual(text) => text.clone(),
            other => format!("{other:?}"),
        };
        let got: Vec<String> = steps(&self.0).iter().map(brief).collect();
        let fits = got.iter().zip(expected).all(|(got, expected)| got.contains(expected));
        assert!(fits && got.len() == expected.len(), "{got:#?}");
        assert_eq!(self.0.health(), health);
    }
}

use Health::{Uncertain, Unwell, Well};
use ProbeResult::{CredentialsRejected, Ok, ServerUntrusted, Unreachable};

const RENEWAL: [&str; 3] = ["renew all", "restart manager", "restart scheduler"];

#[test]
fn one_certificate_that_is_due_renews_all_and_restarts_no_server() {
    Node::new().assert(Well, &[]);
    for (name, _) in LEAVES {
        let mut node = Node::new();
        node.certificate(name).life = Some((0, NOW + 50));
        node.assert(Well, &[]);
        node.0.horizon += 100;
        node.assert(Unwell, &RENEWAL);
    }
}

#[test]
fn an_expired_credential_is_broken_though_the_apiserver_is_down() {
    let mut node = Node::new();
    node.probes("scheduler", Unreachable, LATE);
    node.assert(Uncertain, &["For scheduler: check that the apiserver runs"]);
    assert_eq!(node.probes("scheduler", Unreachable, PAST).verdict().state, State::Broken);
    node.assert(Unwell, &RENEWAL);
}

#[test]
fn what_a_node_lacks_or_cannot_sign_is_not_asked_of_kubeadm() {
    let mut node = Node::new();
    node.0.certificates.retain(|it| !it.path.contains("etcd/") || it.role == Role::Authority);
    node.0.pki.authorities.get_mut("etcd/ca").unwrap().has_key = false;
    node.certificate("apiserver-etcd-client").life = Some((0, PAST));
    node.assert(Unwell, &["Get a new /etc/kubernetes/pki/apiserver-etcd-client.crt"]);
    node.certificate("apiserver-etcd-client").life = Some((0, LATE));
    node.certificate("apiserver").life = Some((0, PAST));
    let by_name = "renew admin.conf apiserver apiserver-kubelet-client controller-manager.conf \
                   front-proxy-client scheduler.conf";
    node.assert(Unwell, &[by_name, RENEWAL[1], RENEWAL[2]]);
}

#[test]
fn a_renewed_ca_reaches_every_kubeconfig_and_whoever_reads_it_once() {
    let mut node = Node::with_ca(Ca::new(PAST));
    let ca = node.certificate(CLUSTER_CA);
    (ca.life, ca.held_by) = (Some((0, PAST)), vec![restart(APISERVER), restart(ETCD)]);
    let embed = r#"["admin.conf", "controller-manager.conf", "kubelet.conf", "scheduler.conf"]"#;
    let restarts = ["kubelet", ETCD, APISERVER, "manager", "scheduler"];
    node.assert(Unwell, &[&[r#"RenewAuthority("ca")"#, embed], &restarts[..]].concat());
}

#[test]
fn in_a_ca_rotation_the_whole_bundle_is_embedded_and_no_step_comes_for_ever() {
    let (mut node, new) = (Node::new(), Ca::new(LATE));
    let mut untrusted = node.1.probe(ServerUntrusted, LATE);
    untrusted.outcome.evidence.tls.serving = Some(new.sign(LATE));
    node.give("scheduler", untrusted);
    // The node's file would not help, so no command is given and nothing is restarted.
    node.assert(Unwell, &["Fix scheduler.conf"]);
    node.cluster_ca().certificates.push(new.own());
    node.assert(Unwell, &[r#"EmbedAuthority(["scheduler.conf"])"#, "restart scheduler"]);
    node.probes("scheduler", CredentialsRejected, PAST);
    let embed = r#"["admin.conf", "controller-manager.conf", "scheduler.conf"]"#;
    node.assert(Unwell, &[RENEWAL[0], embed, RENEWAL[1], RENEWAL[2]]);
}

#[test]
fn a_refused_certificate_is_renewed_only_if_the_next_would_differ() {
    let mut node = Node::new();
    node.probes("scheduler", CredentialsRejected, LATE);
    node.assert(Unwell, &["Fix scheduler.conf"]);
    node.give("scheduler", Ca::new(LATE).probe(CredentialsRejected, LATE));
    node.assert(Unwell, &["renew scheduler.conf", "restart scheduler"]);
}

#[test]
fn no_restart_is_advised_that_would_fail_or_that_a_sidecar_is_making() {
    let mut node = Node::new();
    node.stale("scheduler");
    node.assert(Unwell, &["restart scheduler"]);
    node.client("scheduler").sidecar.is_restarting = true;
    node.assert(Unwell, &["AwaitSidecar"]);

    let mut node = Node::new();
    node.stale("manager").restart.as_mut().unwrap().obstacle = Some("a key is missing".into());
    node.assert(Unwell, &["would not start again: a key is missing"]);

    let mut node = Node::new();
    node.certificate(CLUSTER_CA).stale_in = vec![restart("manager")];
    node.assert(Unwell, &["restart manager"]);
    node.probes("manager", ProbeResult::KubeconfigInvalid, LATE);
    node.stale("manager").renewer = Renewer::Unknown;
    node.assert(Unwell, &["Fix manager.conf"]);
}

#[test]
fn kubelet_is_left_to_rotate_until_that_is_overdue() {
    let mut node = Node::new();
    node.0.horizon = 2 * NOW;
    node.probes("kubelet", Ok, NOW + NOW / 5);
    node.assert(Well, &[]);
    node.probes("kubelet", Ok, NOW + NOW / 10);
    let renewal = ["has_key: true", "UseRotatedPair", "restart kubelet"];
    node.assert(Unwell, &[&["ListSigningRequests"], &renewal[..]].concat());
    node.0.horizon = NOW;
    node.assert(Uncertain, &["ListSigningRequests"]);

    let dead = node.probes("kubelet", CredentialsRejected, PAST);
    (dead.presence, dead.held) = (Presence::Absent, None);
    node.cluster_ca().has_key = false;
    node.assert(Unwell, &["has_key: false", renewal[1], renewal[2]]);
}

#[test]
fn the_files_of_k3s_are_cured_by_one_restart_of_its_service() {
    let mut node = Node::new();
    for name in ["admin", "scheduler"] {
        node.probes(name, CredentialsRejected, PAST).renewer = Renewer::Service("k3s");
    }
    node.assert(Unwell, &["restart k3s"]);
}

#[test]
fn a_sidecar_that_is_down_or_lost_is_not_well() {
    let mut node = Node::new();
    node.client("manager").sidecar.guard = Some(Guard::Lost);
    node.client("scheduler").sidecar.guard = Some(Guard::Down);
    node.assert(Unwell, &["Install", "scheduler's sidecar"]);
}

#[test]
fn a_client_that_is_known_to_work_is_not_called_broken() {
    let mut node = Node::new();
    let client = node.probes("scheduler", ServerUntrusted, LATE);
    assert_eq!(client.verdict().state, State::Broken);
    client.sidecar.kept_works = true;
    assert_eq!(client.verdict().state, State::Stale);
    let client = node.client("manager");
    client.trouble = Some("its own /readyz fails".into());
    assert_eq!(client.verdict().state, State::Unknown);
}

#[test]
fn renew_stands_for_the_steps_only_if_it_can_take_them_all() {
    let expired = || {
        let mut node = Node::new();
        node.0.is_control_plane = true;
        node.probes("scheduler", CredentialsRejected, PAST);
        node
    };
    let mut node = expired();
    node.assert(Unwell, &["Renew"]);
    node.probes("kubelet", CredentialsRejected, PAST);
    node.client("manager").sidecar.guard = Some(Guard::Lost);
    node.assert(Unwell, &["Renew", "Install"]);

    let mut node = expired();
    node.stale("admin").restart = Some(Restart { name: "a user's".into(), ..Restart::default() });
    node.client("admin").presence = node.client("manager").presence;
    node.client("admin").renewer = Renewer::Unknown;
    node.assert(Unwell, &["Renew", "restart a user's"]);
    let mut node = expired();
    node.0.pki.has_foreign_leaf = true;
    node.assert(Unwell, &RENEWAL);
    let mut node = expired();
    node.client("manager").restart.as_mut().unwrap().changed_files.push("/config".into());
    node.assert(Unwell, &RENEWAL);
    let mut node = expired();
    node.certificate("etcd/ca").stale_in = vec![restart(ETCD)];
    node.assert(Unwell, &[RENEWAL[0], "restart etcd", RENEWAL[1], RENEWAL[2]]);
    let mut node = expired();
    node.cluster_ca().certificates.push(Ca::new(LATE).own());
    node.assert(Unwell, &[RENEWAL[0], "EmbedAuthority", RENEWAL[1], RENEWAL[2]]);
    let mut node = expired();
    node.give("scheduler", Ca::new(LATE).probe(CredentialsRejected, LATE));
    node.assert(Unwell, &["renew scheduler.conf", RENEWAL[2]]);
}
