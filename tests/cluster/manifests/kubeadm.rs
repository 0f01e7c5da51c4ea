//! The commands of `docs/install.md`, run as they are written there.

use std::{fs, process::Command};

use crate::{
    kubelet::{QUIET, settled},
    lab::{
        Lab, SCHEDULER_HEALTH, SLOW, command, in_lab,
        node::{self, restarts, wait_for_restarts},
        run, shipped, status_of, succeed,
    },
    support::{
        assert_has,
        process::{Port, finish},
        throughout, wait_up_to,
    },
};

const MANIFEST: &str = "/etc/kubernetes/manifests/kube-scheduler.yaml";

fn shell_blocks(text: &str) -> Vec<&str> {
    text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next()).collect()
}

/// The shell block under this heading.
fn block(heading: &str) -> Command {
    let page = fs::read_to_string(shipped("../docs/install.md")).unwrap();
    let section = page.split_once(&format!("\n## {heading}\n")).unwrap().1;
    let mut shell = command("bash -ec");
    shell.arg(shell_blocks(section)[0]);
    shell
}

fn follow(heading: &str) -> String {
    succeed(&mut block(heading))
}

fn prepare(lab: &mut Lab) {
    std::os::unix::fs::symlink(shipped(""), "manifests").unwrap();
    lab.kubectl("create clusterrolebinding admins --clusterrole=cluster-admin --group=kubeadm:cluster-admins");
    run(
        "kubeadm init phase upload-config kubeadm --config kubeadm.yaml --kubeconfig /etc/kubernetes/super-admin.conf",
    );
    follow("Save the cluster's configuration");
    lab.start_kubelet();
}

fn load_the_image() {
    node::write_sidecar_image();
    follow("Load the image");
}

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
        prepare(lab);
        load_the_image();
        follow("Observe first");
        for port in [10279, 10277] {
            assert_eq!(settled(port).status()["dry_run"], true);
        }
        follow("Protect");
        for (port, user) in
            [(10279, "system:kube-scheduler"), (10277, "system:kube-controller-manager")]
        {
            Port::local(port).wait_within(SLOW, "/status", 200, &["\"dry_run\": false"]);
            assert_eq!(settled(port).status()["held"]["user"], user);
        }

        assert_eq!(follow("Verify").matches("readyz check passed").count(), 2);
        assert_has(follow("Fit the patches"), &["port: 10279", "port: 10277"]);

        // Regenerated with `--patches`, as by an upgrade, the manifest is the same.
        let patched = fs::read_to_string(MANIFEST).unwrap();
        lab.write_static_pod("scheduler", "/etc/kubernetes/patches".as_ref());
        assert_eq!(fs::read_to_string(MANIFEST).unwrap(), patched);
        run("kubeadm certs renew controller-manager.conf --config kubeadm.yaml");
        wait_for_restarts("kube-controller-manager", 1, SLOW);
        settled(10277).wait_status("/target/restarts", 1);
        settled(10277);
        assert_eq!(restarts("kube-scheduler"), Some(0));
        lab.assert_schedules();

        lab.stop("kube-apiserver");
        // This fails now, and must leave the saved files as they are.
        assert_eq!(finish(&mut block("Save the cluster's configuration")).code, Some(1));
        follow("Remove");
        assert!(!fs::read_to_string(MANIFEST).unwrap().contains("authprobe"));
        wait_for_status("http://127.0.0.1:10279/livez", 0);
        wait_for_status("http://127.0.0.1:10277/livez", 0);
        wait_for_status(SCHEDULER_HEALTH, 200);
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn observing_with_a_missing_image_or_a_crashing_sidecar_leaves_the_scheduler_alone() {
    in_lab(|lab| {
        lab.start_containerd(&["kube-scheduler"]);
        prepare(lab);
        follow("Observe first");
        lab.assert_schedules();
        let pod = wait_up_to(SLOW, || {
            let pod = lab.try_kubectl("-n kube-system get pod kube-scheduler-cp1 -o json");
            if pod.stdout.contains("ImagePull") { Ok(pod.json()) } else { Err(pod.to_string()) }
        });
        assert_eq!(pod["spec"]["containers"][0]["livenessProbe"]["httpGet"]["path"], "/livez");
        assert_eq!(restarts("kube-authprobe"), None);

        load_the_image();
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

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn kubeadm_still_manages_a_patched_coredns() {
    in_lab(|lab| {
        let add_on =
            "kubeadm init phase addon coredns --config kubeadm.yaml --kubeconfig admin.conf";
        let containers = "-n kube-system get deployment coredns -o jsonpath={..containers[*].name}";
        run(add_on);
        let page = fs::read_to_string(shipped("../docs/kube-dns.md")).unwrap();
        let blocks = shell_blocks(&page);
        std::os::unix::fs::symlink(shipped(""), "manifests").unwrap();
        for (block, expected) in
            [(0, "coredns kube-authprobe"), (1, "coredns"), (0, "coredns kube-authprobe")]
        {
            let script = blocks[block].replace("deployment kube-dns", "deployment coredns");
            succeed(command("bash -ec").arg(script).env("KUBECONFIG", "admin.conf"));
            assert_eq!(lab.kubectl(containers), expected);
        }
        run(add_on);
        assert_eq!(lab.kubectl(containers), "coredns");
    });
}
