//! Nodes with one thing wrong, and the plan that each must get.

use std::path::Path;

use super::model::{CLUSTER_CA, DAY, ETCD_CA, NOW, Node};
use crate::{
    base::finding::{self, ProbeResult},
    node::{
        host::{
            backups::Backup,
            programs::{Restart, Supervisor},
        },
        inventory::{
            Inventory,
            clients::{Guard, Renewer},
            cluster::Settings,
            pki::{KeyState, MissingKey, StoredPair},
            pods_with_kubeconfig::PodWithKubeconfig,
            problem::{Problem, ProblemKind},
        },
        plan::{Change, Effect, Health, Policy, Step, Undo, YEAR, plan},
        test_ca::Ca,
    },
    process::Process,
};

const RENEW_ALL: &str =
    "renew apiserver etcd-server scheduler.conf controller-manager.conf super-admin.conf";
const MANAGER: &str = "restart kube-controller-manager";
const SCHEDULER: &str = "restart kube-scheduler";

/// One line for each step. Renewals that follow each other share a line.
fn lines(inventory: &Inventory, policy: &Policy) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for step in plan(inventory, policy) {
        let line = match (Effect::of(&step, &inventory.pki), step) {
            (Some(Effect::Renews(name)), _) => match lines.pop_if(|it| it.starts_with("renew ")) {
                Some(others) => format!("{others} {name}"),
                None => format!("renew {name}"),
            },
            (Some(Effect::Updates(name)), _) => format!("update {name}"),
            (Some(Effect::Restarts(name)), _) => format!("restart {name}"),
            (None, Step::Blocked(blocker)) => format!("{} [{:?}]", blocker.text, blocker.remedy),
            (None, other) => format!("{other:?}"),
        };
        lines.push(line);
    }
    lines
}

/// An action must be given in full. Of a blocker or a wait, a part of the text is enough.
#[track_caller]
fn assert_plan(inventory: &Inventory, policy: &Policy, expected: &[&str]) {
    let got = lines(inventory, policy);
    let fits = |(got, expected): (&String, &&str)| match expected.split(' ').next() {
        Some("renew" | "update" | "restart") => got == expected,
        _ => got.contains(expected),
    };
    assert!(got.len() == expected.len() && got.iter().zip(expected).all(fits), "{got:#?}");
}

impl Node {
    #[track_caller]
    fn assert(&self, expected: &[&str]) {
        assert_plan(&self.inventory(), &Policy::default(), expected);
    }

    fn with_due(name: &str) -> Self {
        let mut node = Self::new();
        node.leave(name, 5 * DAY);
        node
    }

    /// The node once the first batch of its plan is written.
    fn written(mut self, policy: &mut Policy) -> Self {
        self.write(&plan(&self.inventory(), policy), policy);
        self
    }
}

fn health(inventory: &Inventory, expires_within: Option<i64>) -> Health {
    let policy = Policy { expires_within, ..Policy::default() };
    Health::of(inventory, &policy, &plan(inventory, &policy))
}

fn extending() -> Policy {
    Policy { extends_ca: true, ..Policy::default() }
}

#[test]
fn one_due_certificate_renews_all_and_restarts_no_server() {
    Node::new().assert(&[]);
    for name in ["apiserver", "etcd-server", "super-admin.conf"] {
        let node = Node::with_due(name);
        node.assert(&[RENEW_ALL, MANAGER, SCHEDULER]);
        assert_eq!(health(&node.inventory(), None), Health::Well);
        assert_eq!(health(&node.inventory(), Some(30 * DAY)), Health::Unwell);
    }
}

#[test]
fn a_long_lived_certificate_is_not_cut_short_with_the_others() {
    let mut node = Node::with_due("super-admin.conf");
    node.leaf("apiserver").end = NOW + 9 * YEAR;
    node.leaf("scheduler.conf").end = NOW + 9 * YEAR;
    node.assert(&["renew etcd-server controller-manager.conf super-admin.conf", MANAGER]);
}

#[test]
fn an_unused_expired_file_does_not_excuse_an_untested_restart() {
    let mut node = Node::new();
    node.leave("super-admin.conf", -DAY);
    node.is_down = true;
    let mut policy = Policy::default();
    let left = ["Wait(", "kube-controller-manager keeps its old", "kube-scheduler keeps its old"];
    node.assert(&[&[RENEW_ALL], &left[..]].concat());
    let mut node = node.written(&mut policy);
    assert_plan(&node.inventory(), &policy, &left);
    node.is_down = false;
    assert_plan(&node.inventory(), &policy, &[MANAGER, SCHEDULER]);
}

#[test]
fn a_program_whose_own_certificate_has_expired_is_restarted_without_an_apiserver() {
    let mut node = Node::new();
    node.leave("scheduler.conf", -DAY);
    node.is_down = true;
    let mut policy = Policy::default();
    let inventory = node.written(&mut policy).inventory();
    assert_plan(&inventory, &policy, &["Wait(", SCHEDULER, "kube-controller-manager keeps"]);
}

#[test]
fn the_local_apiserver_speaks_for_a_silent_server_only_if_the_address_is_unchanged() {
    let mut policy = Policy::default();
    let mut node = Node::with_due("apiserver").written(&mut policy);
    node.is_down = true;
    let mut inventory = node.inventory();
    inventory.clients.iter_mut().for_each(|client| client.works_locally = true);
    let vip = Restart {
        manifest: Some("vip".into()),
        container: Some("vip".into()),
        ..Restart::of_process(
            "vip".into(),
            Some(Process { started: 0, pid: 9 }),
            Supervisor::Kubelet,
        )
    };
    let kubeconfig = "/etc/kubernetes/super-admin.conf".into();
    let restart = Restart { started: NOW - DAY, ..vip };
    inventory.pods.push(PodWithKubeconfig { restart, kubeconfig, is_stale: true });
    assert_plan(&inventory, &policy, &["restart vip", MANAGER, SCHEDULER]);

    let mistyped = Some("https://mistyped".into());
    inventory.pki.kubeconfigs.insert("/etc/kubernetes/scheduler.conf".into(), mistyped);
    assert_plan(&inventory, &policy, &["restart vip", MANAGER, "kube-scheduler keeps"]);

    let pods = inventory.pods;
    node.is_down = false;
    let inventory = Inventory { pods, ..node.inventory() };
    assert_plan(&inventory, &policy, &[MANAGER, SCHEDULER, "restart vip"]);
}

#[test]
fn a_blocker_names_its_cause_and_stops_only_what_depends_on_it() {
    let key = || "/etc/kubernetes/pki/etcd/ca.key".into();
    let others = "renew apiserver scheduler.conf controller-manager.conf super-admin.conf";
    for (missing, cause) in [
        (MissingKey::Absent, "etcd/ca.crt is not on this node"),
        (MissingKey::Encrypted(key()), "ca.key, is encrypted"),
        (MissingKey::Mismatched(key()), "ca.key is not the key of the CA"),
    ] {
        let mut node = Node::with_due("etcd-server");
        node.cas[ETCD_CA].missing_key = Some(missing);
        node.assert(&[cause]);
        node.leave("apiserver", DAY);
        node.assert(&[others, MANAGER, SCHEDULER, cause]);
    }
    let mut node = Node::with_due("apiserver");
    node.leaf("apiserver").is_read_only = true;
    node.assert(&["apiserver cannot be renewed, because it is read-only"]);
}

#[test]
fn a_program_that_could_not_start_is_left_running_in_the_forecast_too() {
    let mut node = Node::with_due("apiserver");
    node.program("kube-controller-manager").obstacle = Some("sa.key is missing".into());
    node.assert(&[RENEW_ALL, SCHEDULER, "would not start again: sa.key is missing"]);
}

#[test]
fn in_a_rotation_the_steps_are_single_commands() {
    let mut node = Node::with_due("scheduler.conf");
    node.cas[CLUSTER_CA].is_rotating = true;
    node.assert(&[r#"[Kubeadm(["scheduler.conf"])]"#]);
    node.leave("scheduler.conf", 300 * DAY);
    node.program("kube-scheduler").loaded = Some(NOW + DAY);
    node.assert(&["a CA rotation is under way, and renew leaves that to you. [Restart("]);
}

#[test]
fn a_forced_renewal_is_not_due_again_and_does_not_hide_a_ca() {
    let mut policy = Policy { expires_within: Some(400 * DAY), ..Policy::default() };
    let inventory = Node::new().written(&mut policy).inventory();
    assert_plan(&inventory, &policy, &[MANAGER, SCHEDULER]);

    let mut node = Node::with_due("apiserver");
    node.leave_ca(ETCD_CA, 45 * DAY);
    let mut policy = Policy { expires_within: Some(60 * DAY), ..Policy::default() };
    let inventory = node.written(&mut policy).inventory();
    assert_plan(&inventory, &policy, &[MANAGER, SCHEDULER, "etcd/ca.crt expires in 44 days"]);
}

#[test]
fn a_longer_validity_and_a_new_name_make_a_certificate_due() {
    let longer = Policy { valid_for: Some(5 * YEAR), ..Policy::default() };
    assert_plan(&Node::new().inventory(), &longer, &[RENEW_ALL, MANAGER, SCHEDULER]);

    let mut node = Node::new();
    node.leaves.iter_mut().for_each(|leaf| leaf.end = NOW + 9 * YEAR);
    let mut inventory = node.inventory();
    inventory.cluster.settings = Ok(Some(Settings::default()));
    let named = Policy { names: vec!["api.test".into()], ..Policy::default() };
    assert_plan(&inventory, &named, &["renew apiserver", "update kubeadm-config"]);
    let Step::Change(Change::Reissue { dates, .. }) = &plan(&inventory, &named)[0] else {
        panic!()
    };
    assert_eq!(dates.end, NOW + 9 * YEAR);
}

#[test]
fn a_key_that_does_not_match_is_cured_unless_that_would_grant_access() {
    let mut node = Node::new();
    node.leaf("etcd-server").key = KeyState::Mismatched;
    node.assert(&[RENEW_ALL, MANAGER, SCHEDULER]);
    let mut node = Node::with_due("etcd-server");
    node.leaf("etcd-server").key = KeyState::Unusable("root does not own it".into());
    node.assert(&["root does not own it. Remove what is left of"]);
}

#[test]
fn kubelet_is_left_to_rotate_until_that_is_overdue() {
    let mut node = Node::new();
    node.leave("kubelet.conf", 40 * DAY);
    let policy = Policy { expires_within: Some(60 * DAY), ..Policy::default() };
    assert_plan(&node.inventory(), &policy, &[]);
    node.leave("kubelet.conf", 20 * DAY);
    let all = format!("{RENEW_ALL} kubelet.conf");
    node.assert(&[&all, "restart kubelet", MANAGER, SCHEDULER, "[ListSigningRequests]"]);

    let mut node = Node::with_due("apiserver");
    node.kubelet_rotates = false;
    node.leave("kubelet.conf", 300 * DAY);
    node.assert(&[&all, "restart kubelet", MANAGER, SCHEDULER]);
    node.leave("kubelet.conf", YEAR - DAY);
    node.assert(&[RENEW_ALL, MANAGER, SCHEDULER]);
}

#[test]
fn no_pod_is_stopped_after_kubelet_has_failed_to_come_back() {
    let mut node = Node::with_due("apiserver");
    node.leave("kubelet.conf", -DAY);
    let mut policy = Policy::default();
    let mut node = node.written(&mut policy);
    node.program("kubelet").runs = false;
    let inventory = node.inventory();
    assert_plan(&inventory, &policy, &["restart kubelet", MANAGER, SCHEDULER]);
    policy.restarted.insert(inventory.kubelet().unwrap().id());
    let steps = lines(&inventory, &policy).join("\n");
    assert!(steps.contains("nothing would start it again") && !steps.contains(MANAGER), "{steps}");
}

#[test]
fn the_timer_restarts_kubelet_for_a_crashed_pod_only_once_after_a_revival() {
    let mut node = Node::new();
    node.leave("scheduler.conf", -DAY);
    let mut node = node.written(&mut Policy::default());
    node.program("kube-scheduler").runs = false;
    let next_run = Policy { is_unattended: true, ..Policy::default() };
    let restarts_kubelet =
        |node: &Node| lines(&node.inventory(), &next_run).contains(&"restart kubelet".into());
    assert!(restarts_kubelet(&node));
    // The restart can come within the same second as the backup.
    node.program("kubelet").started = node.now;
    assert!(!restarts_kubelet(&node));
}

#[test]
fn a_workers_kubelet_needs_a_token() {
    let mut node = Node::new();
    node.cas[CLUSTER_CA].missing_key = Some(MissingKey::Absent);
    node.leave("kubelet.conf", -DAY);
    node.program("kubelet").runs = false;
    node.assert(&["[Token]", "kubelet is not started"]);
    let with_token = Policy { has_token: true, ..Policy::default() };
    assert_plan(&node.inventory(), &with_token, &["renew kubelet.conf", "restart kubelet"]);
}

#[test]
fn a_kubelet_that_was_stopped_on_purpose_stays_stopped() {
    let mut node = Node::new();
    node.program("kubelet").runs = false;
    node.assert(&["somebody may have stopped it on purpose"]);

    // A person who has its kubeconfig updated gets it started, but the timer does not.
    node.leaf("kubelet.conf").ca_copy_end = Some(NOW + YEAR);
    let update = "update /etc/kubernetes/kubelet.conf";
    node.assert(&[update, "restart kubelet"]);
    let unattended = Policy { is_unattended: true, ..Policy::default() };
    assert_plan(&node.inventory(), &unattended, &[update, "on purpose"]);
}

#[test]
fn a_ca_is_extended_only_when_asked_and_then_everything_follows() {
    let mut node = Node::new();
    node.leave_ca(CLUSTER_CA, 10 * DAY);
    node.leave_ca(ETCD_CA, 3 * YEAR);
    node.assert(&["[ExtendCa]"]);
    let mut inventory = node.inventory();
    let published = inventory.pki.authorities[CLUSTER_CA].best.certificate.clone();
    inventory.cluster.published = Ok(Some(vec![published]));
    let copies = ["scheduler", "controller-manager", "super-admin", "kubelet"]
        .map(|name| format!("update /etc/kubernetes/{name}.conf"));
    let leaves = RENEW_ALL.replace("renew", "renew etcd-ca");
    let restarts =
        ["restart kubelet", "restart etcd", "restart kube-apiserver", MANAGER, SCHEDULER];
    let copies = copies.each_ref().map(String::as_str);
    let expected = [&["renew ca"], &copies[..], &[&leaves], &restarts, &["update cluster-info"]];
    assert_plan(&inventory, &extending(), &expected.concat());
}

#[test]
fn etcd_is_stopped_only_if_the_cluster_can_spare_it_or_has_nothing_to_lose() {
    let leftovers = |left, has_leader, policy: &Policy| {
        let mut node = Node::new();
        node.leave_ca(ETCD_CA, left);
        node.etcd.has_leader = has_leader;
        node.etcd.unhealthy_others = vec!["cp2".into()];
        lines(&node.written(&mut extending()).inventory(), policy).join("\n")
    };
    assert!(leftovers(YEAR, true, &extending()).contains("member is not healthy (cp2)"));
    assert!(!leftovers(YEAR, true, &extending()).contains("restart etcd"));
    assert!(leftovers(YEAR, false, &extending()).contains("restart etcd"));
    assert!(leftovers(-DAY, true, &extending()).contains("restart etcd"));
    assert!(leftovers(-DAY, false, &Policy::default()).contains("only with --extend-ca"));
}

#[test]
fn an_external_or_intermediate_ca_is_left_to_its_owner() {
    let mut node = Node::new();
    node.leave_ca(ETCD_CA, YEAR);
    node.cas[ETCD_CA].missing_key = Some(MissingKey::Absent);
    assert_plan(&node.inventory(), &extending(), &["an external CA's owner must"]);
    let mut inventory = Node::new().inventory();
    let signed_by_root = Ca::new("company").sign_between(0, NOW + YEAR);
    inventory.pki.authorities[ETCD_CA].best.certificate = signed_by_root;
    assert_plan(
        &inventory,
        &extending(),
        &[r#"an intermediate CA, which "CN=company" has signed"#],
    );
}

#[test]
fn a_later_copy_of_the_ca_reaches_kubelet_without_any_flag() {
    let mut node = Node::new();
    node.leaf("kubelet.conf").ca_copy_end = Some(NOW + YEAR);
    node.assert(&["update /etc/kubernetes/kubelet.conf", "restart kubelet"]);
    assert_eq!(health(&node.inventory(), None), Health::Unwell);
}

#[test]
fn an_unsynchronised_clock_renews_only_what_is_valid_by_it_and_keeps_the_start() {
    let doubting = Policy { doubts_clock: true, ..Policy::default() };
    let inventory = Node::with_due("apiserver").inventory();
    let Step::Change(Change::Reissue { dates, .. }) = &plan(&inventory, &doubting)[0] else {
        panic!()
    };
    assert_eq!(dates.start, inventory.pki.credentials[0].certificate().not_before);

    let mut node = Node::new();
    node.leave("etcd-server", -DAY);
    assert_plan(&node.inventory(), &doubting, &["set the clock"]);
    node.leave("etcd-server", YEAR + DAY);
    node.assert(&["is not yet valid"]);
    let synchronised = Inventory { clock_is_synchronised: true, ..node.inventory() };
    assert_plan(&synchronised, &Policy::default(), &[RENEW_ALL, MANAGER, SCHEDULER]);
}

#[test]
fn undo_refuses_what_has_expired_what_another_ca_signed_and_an_extension() {
    let undoing = Policy { undo: Undo::Asked, ..Policy::default() };
    let mut inventory = Node::new().inventory();
    assert_plan(&inventory, &undoing, &["There is no backup"]);
    inventory.pki.backups.push(Backup::default());
    let old = |node: Node| node.inventory().pki.credentials[0].pair.clone();
    let mut expired = Node::new();
    expired.leave("apiserver", -DAY);
    let certificate = Ca::new("kubernetes").sign_between(0, NOW + DAY);
    let foreign = StoredPair { certificate, ..old(Node::new()) };
    for (predecessor, expected) in [
        (old(expired), "in the backup expired at"),
        (foreign, "today's CA did not sign"),
        (old(Node::with_due("apiserver")), "renew apiserver"),
    ] {
        inventory.pki.credentials[0].predecessor = Some(predecessor);
        assert_plan(&inventory, &undoing, &[expected]);
    }
    let ca_file = inventory.pki.authorities[0].best.place.file.clone();
    inventory.pki.backups[0].files.insert(ca_file, Default::default());
    assert_plan(&inventory, &undoing, &["that of an --extend-ca"]);
}

#[test]
fn a_lost_file_is_to_come_from_the_backup_or_else_from_kubeadm() {
    let file = Path::new("/etc/kubernetes/pki/apiserver.key");
    let mut inventory = Node::new().inventory();
    inventory
        .problems
        .push(Problem { detail: "Gone.".into(), kind: ProblemKind::BadFile(file.into()) });
    assert_plan(&inventory, &Policy::default(), &["kubeadm init phase certs apiserver"]);
    let files = [(file.into(), Default::default())].into();
    inventory.pki.backups.push(Backup { folder: "/b".into(), time: 0, files });
    assert_plan(&inventory, &Policy::default(), &["Copy /b/etc/kubernetes/pki/apiserver.key back"]);
}

#[test]
fn two_pods_of_one_program_are_both_restarted() {
    let mut policy = Policy::default();
    let mut inventory = Node::with_due("apiserver").written(&mut policy).inventory();
    let mut second = inventory.clients[0].clone();
    second.restart.as_mut().unwrap().manifest = Some("second".into());
    inventory.clients.push(second);
    assert_plan(&inventory, &policy, &[MANAGER, SCHEDULER, SCHEDULER]);
}

#[test]
fn a_failure_that_no_changed_file_explains_is_left_to_a_person() {
    let mut inventory = Node::new().inventory();
    let refused = ProbeResult::CredentialsRejected.at(finding::Step::Identity, "");
    inventory.clients[0].answer = Some(refused);
    assert_plan(&inventory, &Policy::default(), &["so a restart may not help"]);
}

#[test]
fn k3s_gets_one_restart_of_its_service_and_sidecars_get_advice() {
    let mut node = Node::new();
    node.leave("super-admin.conf", -DAY);
    let mut inventory = node.inventory();
    inventory.pki = Default::default();
    inventory.clients[2].renewer = Renewer::Service("k3s");
    inventory.clients[0].sidecar.guard = Some(Guard::Lost);
    inventory.clients[1].sidecar.guard = Some(Guard::Down);
    let expected = [r#"Service("k3s")"#, "[Install]", "kube-controller-manager's sidecar"];
    assert_plan(&inventory, &Policy::default(), &expected);
}

#[test]
fn the_soonest_expiry_includes_the_clients_and_what_they_have_loaded() {
    let mut node = Node::with_due("scheduler.conf");
    let expected = Some((NOW + 5 * DAY, "/etc/kubernetes/scheduler.conf"));
    assert_eq!(node.inventory().soonest_expiry(), expected);
    node = node.written(&mut Policy::default());
    assert_eq!(node.inventory().soonest_expiry(), expected);
}
