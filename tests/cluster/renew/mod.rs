//! `renew` on a node with all four static pods, and `docs/renewing.md` run as it is written.

pub(crate) mod expired;
mod extend;
mod files;
mod killed;
mod kubespray;
mod refusals;
mod rotation;
mod timer;
mod upgrade;
mod worker;

use std::{fs, time::Instant};

use serde_json::{Value, json};

use crate::{
    lab::{
        Lab, SLOW,
        node::pid_of,
        shell::{blocks, shadow},
        whole::in_whole_node,
    },
    scan::{
        commands,
        differential::{assert_works, redate_leaves},
    },
    support::{assert_has, pki::DAY, secs, wait_up_to},
};

const PKI: &str = "/etc/kubernetes/pki";
const PROGRAMS: [&str; 5] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"];
const CLIENTS: [&str; 2] = [PROGRAMS[2], PROGRAMS[3]];

/// Its report. It must succeed.
#[track_caller]
fn renew(lab: &mut Lab, flags: &str) -> Value {
    let start = Instant::now();
    let ended = lab.shell(&format!("kube-authprobe renew --output json {flags}"));
    assert_eq!(ended.code, Some(0), "{ended}");
    eprintln!("renew {flags} took {:.0?}:\n{}", start.elapsed(), ended.stderr);
    ended.json()
}

/// A command that prints the certificate in a PEM file, or the client's in a kubeconfig.
fn print_certificate(file: &str) -> String {
    match file.ends_with(".conf") {
        true => format!("awk '/client-certificate-data/ {{print $2}}' {file} | base64 -d"),
        false => format!("cat {file}"),
    }
}

#[track_caller]
fn assert_pairs_match(lab: &mut Lab) {
    lab.succeed(&format!(
        "for key in $(ls {PKI}/*.key {PKI}/etcd/*.key | grep -v /sa.key); do \
         cmp <(openssl pkey -pubout -in $key) <(openssl x509 -noout -pubkey -in ${{key%.key}}.crt); done"
    ));
}

fn pids() -> [Option<u32>; 5] {
    PROGRAMS.map(pid_of)
}

fn restarted_since(before: [Option<u32>; 5]) -> Vec<&'static str> {
    let changed = PROGRAMS.into_iter().zip(before).filter(|(name, pid)| pid_of(name) != *pid);
    changed.map(|(name, _)| name).collect()
}

/// They have 15 days left.
fn make_due() {
    redate_leaves(350, 365);
}

/// The file of the lab's settings for kubeadm, with another life for new certificates.
fn settings_with_life(life: &str) -> &'static str {
    let kind = r#""kind":"ClusterConfiguration""#;
    let with = format!(r#"{kind},"certificateValidityPeriod":"{life}""#);
    let settings = fs::read_to_string("kubeadm.yaml").unwrap().replace(kind, &with);
    fs::write("life.yaml", settings).unwrap();
    "life.yaml"
}

fn renew_by_hand(lab: &mut Lab, life: &str) {
    lab.succeed(&format!("kubeadm certs renew all --config {}", settings_with_life(life)));
}

#[track_caller]
fn assert_nothing_is_left(lab: &mut Lab) {
    assert_works(lab);
    lab.succeed("kube-authprobe scan --expires-within 30d");
    assert_eq!(renew(lab, "")["changed"], false);
}

fn in_time(lab: &mut Lab) {
    make_due();
    let before = pids();
    let foretold = renew(lab, "--dry-run");
    let report = renew(lab, "");
    assert_eq!(report["renewed"].as_array().unwrap().len(), 11, "{report}");
    assert_eq!(report["restarted"], json!(CLIENTS));
    for field in ["changed", "renewed", "restarted"] {
        assert_eq!(foretold[field], report[field]);
    }
    assert_nothing_is_left(lab);
    assert_eq!(restarted_since(before), CLIENTS);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_renewal_in_time_restarts_only_what_holds_old_credentials_and_can_start_again() {
    in_whole_node(
        |_| {},
        |lab| {
            assert_works(lab);
            assert_has(lab.succeed(&blocks("Renew a node")[0]), &["Nothing is due"]);
            in_time(lab);

            lab.succeed("kube-authprobe install");
            lab.wait_for_controllers();
            renew_by_hand(lab, "9000h");
            lab.succeed("mv /etc/kubernetes/pki/sa.key .");
            let before = pids();
            let ended = lab.shell("kube-authprobe renew");
            let named = "kube-controller-manager keeps its old credentials";
            assert_has(&ended, &["exit Some(1)", named, "sa.key", "Restarted kube-scheduler."]);
            assert_eq!(restarted_since(before), ["kube-scheduler"]);

            lab.succeed("mv sa.key /etc/kubernetes/pki");
            let report = renew(lab, "");
            assert_eq!(
                [&report["renewed"], &report["restarted"]],
                [&json!([]), &json!([CLIENTS[0]])]
            );
            assert_works(lab);
            in_time(lab);
        },
    );
}
