//! The steps of `docs/install.md`.

use std::fs;

use crate::{
    kubelet::{QUIET, settled},
    lab::{
        SCHEDULER_HEALTH, SLOW, in_lab,
        node::{self, restarts, wait_for_restarts},
        run, shipped, status_of,
    },
    support::{assert_has, throughout, wait_up_to},
};

const MANIFEST: &str = "/etc/kubernetes/manifests/kube-scheduler.yaml";

fn wait_for_status(url: &str, expected: u16) {
    wait_up_to(SLOW, || {
        (status_of(url) == expected).then_some(()).ok_or(format!("{url} is not {expected}"))
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn both_components_are_protected_on_one_node_and_the_patch_comes_out_with_the_apiserver_down() {
    in_lab(|lab| {
        lab.start_containerd(&["kube-scheduler", "kube-controller-manager"]);
        node::import_sidecar_image();
        for component in ["scheduler", "controller-manager"] {
            lab.write_static_pod(component, Some(&shipped("kubeadm")));
        }
        lab.start_kubelet();
        for (port, user) in
            [(10279, "system:kube-scheduler"), (10277, "system:kube-controller-manager")]
        {
            assert_eq!(settled(port).status()["held"]["user"], user);
        }

        // Regenerated with the patches, the manifest is the same, and nothing restarts.
        let patched = fs::read_to_string(MANIFEST).unwrap();
        lab.write_static_pod("scheduler", Some(&shipped("kubeadm")));
        assert_eq!(fs::read_to_string(MANIFEST).unwrap(), patched);
        run("kubeadm certs renew controller-manager.conf --config kubeadm.yaml");
        wait_for_restarts("kube-controller-manager", 1, SLOW);
        settled(10277).wait_status("/target/restarts", 1);
        settled(10277);
        assert_eq!(restarts("kube-scheduler"), Some(0));
        lab.assert_schedules();

        lab.stop("kube-apiserver");
        lab.write_static_pod("scheduler", None);
        assert!(!fs::read_to_string(MANIFEST).unwrap().contains("authprobe"));
        wait_for_status("http://127.0.0.1:10279/livez", 0);
        wait_for_status(SCHEDULER_HEALTH, 200);
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn observing_with_a_missing_image_or_a_crashing_sidecar_leaves_the_scheduler_alone() {
    in_lab(|lab| {
        lab.start_containerd(&["kube-scheduler"]);
        lab.write_static_pod("scheduler", Some(&shipped("observe-only")));
        lab.start_kubelet();
        lab.assert_schedules();
        let pod = wait_up_to(SLOW, || {
            let pod = lab.try_kubectl("-n kube-system get pod kube-scheduler-cp1 -o json");
            if pod.stdout.contains("ImagePull") { Ok(pod.json()) } else { Err(pod.to_string()) }
        });
        assert_eq!(pod["spec"]["containers"][0]["livenessProbe"]["httpGet"]["path"], "/livez");
        assert_eq!(restarts("kube-authprobe"), None);

        node::import_sidecar_image();
        let sidecar = settled(10279);
        run("kubeadm certs renew scheduler.conf --config kubeadm.yaml");
        assert_has(node::wait_for_log("kube-authprobe", "dry run: would ask"), &["renewed: "]);
        assert_eq!((sidecar.get("/healthz").0, &sidecar.status()["restart"]), (200, &true.into()));
        throughout(QUIET, || {
            node::crash("kube-authprobe");
            assert_eq!(restarts("kube-scheduler"), Some(0));
        });
        assert!(restarts("kube-authprobe") >= Some(2));
        lab.assert_schedules();
    });
}
