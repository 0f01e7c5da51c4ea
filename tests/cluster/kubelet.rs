//! A real kubelet runs kubeadm's scheduler pod with the shipped patch, unedited.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use crate::{
    lab::{
        Lab, SLOW, in_lab,
        node::{self, restarts, wait_for_restarts},
        run, shipped,
    },
    support::{
        assert_has,
        config::replace,
        http,
        pki::{SCHEDULER, Template},
        process::Port,
        secs, throughout, wait_up_to,
    },
};

pub(crate) const SCHEDULER_POD: &str = "kube-scheduler-cp1 -n kube-system";
pub(crate) const FILE: &str = "/etc/kubernetes/scheduler.conf";
/// Longer than 3 rounds and 4 of kubelet's probes, so a wrong restart would show.
pub(crate) const QUIET: Duration = secs(65);

/// A leader outside the pod, so that the pod's scheduler will be a standby.
pub(crate) fn prepare_standby(lab: &mut Lab, patches: &Path) {
    lab.config().write("leader.conf");
    lab.start("kube-scheduler", "--kubeconfig=leader.conf --secure-port=0");
    lab.running["kube-scheduler"].wait_for_log("acquired lease");
    lab.start_containerd(&["kube-scheduler"]);
    node::import_sidecar_image();
    lab.write_static_pod("scheduler", patches);
}

/// Once the sidecar on this port has its target, and all is well.
#[track_caller]
pub(crate) fn settled(port: u16) -> Port {
    let port = Port::local(port);
    port.wait_within(SLOW, "/readyz", 200, &[]);
    port
}

#[track_caller]
pub(crate) fn stays_at(container: &str, count: u32, window: Duration) {
    throughout(window, || assert_eq!(restarts(container), Some(count), "restarts of {container}"));
}

/// Waits until `kubectl describe` shows an Event of the sidecar's with all these parts.
#[track_caller]
pub(crate) fn describes(lab: &Lab, pod: &str, parts: &[&str]) {
    wait_up_to(SLOW, || {
        let described = lab.try_kubectl(&format!("describe pod {pod}"));
        let fits = |line: &str| parts.iter().all(|part| line.contains(part));
        described.stdout.lines().any(fits).then_some(()).ok_or(described.to_string())
    });
}

pub(crate) fn takes_over(lab: &mut Lab) {
    assert!(!node::log("kube-scheduler").contains("acquired lease"), "it was no standby");
    lab.stop("kube-scheduler");
    lab.assert_schedules();
    assert_eq!(restarts("kube-scheduler"), Some(1));
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_standby_whose_file_was_replaced_by_a_rename_is_restarted_once_when_it_expires() {
    in_lab(|lab| {
        prepare_standby(lab, &shipped("kubeadm"));
        let expiry = Instant::now() + secs(180);
        lab.config_for(Template::client(SCHEDULER).dates(-60, 180)).write(FILE);
        lab.start_kubelet();
        let sidecar = settled(10279);
        let old = sidecar.status()["target"]["pid"].clone();

        replace(FILE, lab.config().yaml());
        sidecar.wait("/readyz?verbose", 200, &["[+]kubeconfig ok: the mount is detached"]);
        let left = expiry - Instant::now();
        assert!(left > secs(120), "the pod took too long to start for this test");
        stays_at("kube-scheduler", 0, left);

        wait_up_to(secs(60), || match http::try_get(sidecar.0, "/status") {
            Ok((_, status)) if status.contains(&format!("\"pid\": {old},")) => Err(status),
            _ => Ok(()),
        });
        wait_for_restarts("kube-scheduler", 1, SLOW);
        eprintln!("restarted {:.0?} after the expiry", expiry.elapsed());
        wait_for_restarts("kube-authprobe", 1, SLOW);
        assert_eq!(settled(10279).status()["disk"]["result"], "ok");
        assert_has(
            node::log("kube-authprobe"),
            &["curable: credentials-rejected", "expired at", "exiting"],
        );
        // No credentials that this sidecar could see worked, so it posted no Event before it exited.
        describes(lab, SCHEDULER_POD, &["Message:", "RestartRequested: curable: ", "cure: "]);
        stays_at("kube-scheduler", 1, QUIET);
        takes_over(lab);
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn kubeadm_certs_renew_leads_to_exactly_one_restart() {
    in_lab(|lab| {
        prepare_standby(lab, &shipped("kubeadm"));
        lab.start_kubelet();
        settled(10279);
        let renewed = Instant::now();
        run("kubeadm certs renew scheduler.conf --config kubeadm.yaml");
        wait_for_restarts("kube-scheduler", 1, SLOW);
        eprintln!("restarted {:.0?} after the renewal", renewed.elapsed());
        assert_has(node::log("kube-authprobe"), &["reason=\"renewed: "]);
        describes(lab, SCHEDULER_POD, &["Normal", "RestartRequested", "renewed: ", "cure: "]);
        stays_at("kube-scheduler", 1, QUIET);
        assert_eq!(restarts("kube-authprobe"), Some(0));
        takes_over(lab);
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_kubelet_restart_a_sidecar_crash_and_an_outage_restart_nothing() {
    in_lab(|lab| {
        prepare_standby(lab, &shipped("kubeadm"));
        lab.start_kubelet();
        let sidecar = settled(10279);

        lab.start_kubelet();
        stays_at("kube-scheduler", 0, secs(15));
        node::crash("kube-authprobe");
        wait_for_restarts("kube-authprobe", 1, SLOW);
        assert_eq!(settled(10279).status()["held"]["unseen"], false);
        stays_at("kube-scheduler", 0, secs(20));

        lab.stop("kube-apiserver");
        stays_at("kube-scheduler", 0, QUIET);
        sidecar.wait("/readyz", 503, &["unreachable"]);
        lab.start_apiserver(&[]);
        lab.assert_schedules();
        assert_eq!(restarts("kube-scheduler"), Some(0));
        assert!(!node::log("kube-authprobe").contains("asking for a restart"));
    });
}
