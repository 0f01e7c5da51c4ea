//! The incident: the pod starts while the CA bundle lacks the apiserver's CA.

use std::fs;

use serde_json::Value;

use crate::{
    kubelet::settled,
    lab::{
        Lab, SLOW, in_lab,
        node::{self, restarts, wait_for_restarts},
        shipped,
    },
    support::{
        config::replace,
        pki::{Pair, SCHEDULER, Template},
        secs, throughout, wait_up_to,
    },
};

const FOLDER: &str = "/etc/kubernetes/scheduler";
const MANIFEST: &str = "/etc/kubernetes/manifests/kube-scheduler.yaml";
const POD: &str = "openshift-style/kube-scheduler-pod.yaml";

fn start_without_the_ca(lab: &mut Lab, manifest: &str) {
    let client = Template::client(SCHEDULER).signed_by(&lab.ca);
    let kubeconfig = fs::read_to_string(shipped("openshift-style/kubeconfig")).unwrap();
    let partial = Pair::new_ca("service-network-signer").cert;
    fs::create_dir(FOLDER).unwrap();
    for (name, text) in [
        ("kubeconfig", kubeconfig),
        ("tls.crt", client.cert),
        ("tls.key", client.key),
        ("ca-bundle.crt", partial),
    ] {
        fs::write(format!("{FOLDER}/{name}"), text).unwrap();
    }
    lab.start_containerd(&["kube-scheduler"]);
    node::import_sidecar_image();
    fs::write(MANIFEST, manifest).unwrap();
    lab.start_kubelet();
}

/// The last thing that anybody does by hand.
fn complete_the_bundle(lab: &Lab) {
    let bundle = format!("{FOLDER}/ca-bundle.crt");
    replace(&bundle, fs::read_to_string(&bundle).unwrap() + &lab.ca.cert);
    lab.assert_schedules();
    settled(10279);
    wait_for_ready(lab, "True");
}

fn wait_for_ready(lab: &Lab, expected: &str) {
    wait_up_to(SLOW, || {
        let asked = lab.try_kubectl("-n kube-system get pod kube-scheduler-cp1 -o jsonpath={.status.conditions[?(@.type=='Ready')].status}");
        (asked.stdout == expected).then_some(()).ok_or(asked.to_string())
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn with_the_gate_the_scheduler_waits() {
    in_lab(|lab| {
        start_without_the_ca(lab, &fs::read_to_string(shipped(POD)).unwrap());
        node::wait_for_log("wait-for-credentials", "server-untrusted");
        wait_for_ready(lab, "False");
        throughout(secs(5), || assert_eq!(restarts("kube-scheduler"), None));
        complete_the_bundle(lab);
        assert_eq!(restarts("kube-scheduler"), Some(0));
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn without_the_gate_the_sidecar_restarts_the_scheduler() {
    in_lab(|lab| {
        let mut pod: Value = lab
            .try_kubectl(&format!("create --dry-run=client -o json -f {}", shipped(POD).display()))
            .json();
        pod["spec"]["initContainers"].take();
        start_without_the_ca(lab, &pod.to_string());
        wait_for_restarts("kube-scheduler", 0, SLOW);
        node::wait_for_log("kube-authprobe", "broken: server-untrusted");
        wait_for_ready(lab, "False");
        complete_the_bundle(lab);
        assert_eq!(restarts("kube-scheduler"), Some(1));
    });
}
