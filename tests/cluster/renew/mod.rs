//! `renew` on a node with all four static pods.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    lab::{
        Lab, SLOW, binary, command,
        node::pid_of,
        run,
        whole::{in_whole_node, kubelet_certificate, rotate},
    },
    support::{
        ms,
        pki::DAY,
        process::{Ended, finish, isolated},
        wait_up_to,
    },
};

const PROGRAMS: [&str; 5] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"];

/// A program that `renew` finds before the real one.
fn shadow(name: &str, script: &str) {
    fs::create_dir_all("bin").unwrap();
    fs::write(format!("bin/{name}"), format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(format!("bin/{name}"), fs::Permissions::from_mode(0o755)).unwrap();
}

/// Runs one of our commands, and restarts kubelet when that asks systemctl to.
fn authprobe(lab: &mut Lab, arguments: &str) -> Ended {
    shadow(
        "systemctl",
        "test \"$*\" = 'restart kubelet' && touch asked && while test -e asked; do sleep 0.1; done",
    );
    let mut command = isolated(binary());
    let path = format!("{}/bin:{}", lab.dir.display(), std::env::var("PATH").unwrap());
    command.args(arguments.split_whitespace()).env("PATH", path);
    let ended = std::thread::scope(|scope| {
        let running = scope.spawn(|| finish(&mut command));
        while !running.is_finished() {
            if fs::exists("asked").unwrap() {
                lab.restart_kubelet();
                fs::remove_file("asked").unwrap();
            }
            std::thread::sleep(ms(50));
        }
        running.join().unwrap()
    });
    // The second is how a PEM key starts in base64.
    for secret in ["PRIVATE KEY", "LS0tLS1CRUdJTi"] {
        assert!(!ended.to_string().contains(secret), "{ended}");
    }
    ended
}

#[track_caller]
fn renew(lab: &mut Lab, flags: &str) -> Value {
    let start = Instant::now();
    let ended = authprobe(lab, &format!("renew --output json {flags}"));
    assert_eq!(ended.code, Some(0), "{ended}");
    eprintln!("renew {flags} took {:.0?}:\n{}", start.elapsed(), ended.stderr);
    serde_json::from_str(&ended.stdout).unwrap()
}

fn pids() -> BTreeMap<&'static str, Option<u32>> {
    PROGRAMS.into_iter().map(|name| (name, pid_of(name))).collect()
}

fn restarted_since(before: &BTreeMap<&'static str, Option<u32>>) -> Vec<&'static str> {
    PROGRAMS.into_iter().filter(|name| pid_of(name) != before[name]).collect()
}

fn wait_until_well(lab: &mut Lab) {
    wait_up_to(SLOW, || {
        let ended = finish(isolated(binary()).arg("scan"));
        (ended.code == Some(0)).then_some(()).ok_or(ended.to_string())
    });
    lab.assert_schedules();
}

/// The lab's settings for kubeadm, with another life for new certificates.
fn settings_with_life(life: &str) -> &'static str {
    let kind = r#""kind":"ClusterConfiguration""#;
    let with = format!(r#"{kind},"certificateValidityPeriod":"{life}""#);
    fs::write("short.yaml", fs::read_to_string("kubeadm.yaml").unwrap().replace(kind, &with))
        .unwrap();
    "short.yaml"
}

fn renew_by_hand(life: &str) {
    run(&format!("kubeadm certs renew all --config {}", settings_with_life(life)));
}

/// Gives the time from the command to a bound pod.
fn recover(lab: &mut Lab) -> Duration {
    let start = Instant::now();
    let report = renew(lab, "");
    assert_eq!(report["renewed"].as_array().unwrap().len(), 12, "{report}");
    lab.assert_schedules();
    eprintln!("a pod was bound after {:.0?}", start.elapsed());
    start.elapsed()
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_rebooted_node_on_which_all_has_expired_comes_back_and_is_later_renewed_in_time() {
    in_whole_node(
        |_| {},
        |lab| {
            lab.stop("kubelet");
            for name in &PROGRAMS[..4] {
                crate::lab::node::crash(name);
            }
            renew_by_hand("1s");
            rotate(
                "kubelet-client-2021",
                &kubelet_certificate().dates(-366 * DAY, -DAY).signed_by(&lab.ca),
            );
            wait_up_to(SLOW, || {
                let ended = finish(&mut command(
                    "openssl x509 -checkend 0 -in /etc/kubernetes/pki/apiserver.crt",
                ));
                (ended.code == Some(1)).then_some(()).ok_or("it is still valid".into())
            });
            lab.restart_kubelet();
            recover(lab);
            wait_until_well(lab);

            let before = pids();
            assert_eq!(renew(lab, "")["changed"], false);
            let report = renew(lab, "--expires-within 400d");
            assert_eq!(report["restarted"], json!(PROGRAMS[2..4]));
            assert_eq!(restarted_since(&before), PROGRAMS[2..4]);
            wait_until_well(lab);
        },
    );
}
