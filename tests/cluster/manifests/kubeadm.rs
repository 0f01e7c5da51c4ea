//! The fixed kubeadm patches, applied by the commands of `docs/install.md` as they are written.

use std::{fs, os::unix::fs::symlink};

use crate::{
    install::{manual::block, wait_for_status},
    kubelet::settled,
    lab::{
        Lab, SCHEDULER_HEALTH, SLOW, binary, in_lab,
        node::{self, restarts, wait_for_restarts},
        run, shipped, succeed,
    },
    support::{
        assert_has,
        process::{finish, isolated},
        wait_up_to,
    },
};

const MANIFEST: &str = "/etc/kubernetes/manifests/kube-scheduler.yaml";
const PATCHES: &str = "/etc/kubernetes/patches";

fn follow(heading: &str) -> String {
    succeed(&mut block(heading))
}

/// The manual's commands will find the patches of this shipped folder in `manifests/kubeadm`.
fn prepare(lab: &mut Lab, patches: &str) {
    fs::create_dir("manifests").unwrap();
    symlink(shipped(patches), "manifests/kubeadm").unwrap();
    lab.kubectl("create clusterrolebinding admins --clusterrole=cluster-admin --group=kubeadm:cluster-admins");
    run(
        "kubeadm init phase upload-config kubeadm --config kubeadm.yaml --kubeconfig /etc/kubernetes/super-admin.conf",
    );
    lab.start_containerd(&["kube-scheduler", "kube-controller-manager"]);
    lab.start_kubelet();
}

fn load_the_image() {
    node::write_sidecar_image();
    follow("Load the image");
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn the_patches_protect_both_components_and_come_out_with_the_apiserver_down() {
    in_lab(|lab| {
        prepare(lab, "kubeadm");
        fs::create_dir(PATCHES).unwrap();
        let own_patch = format!("{PATCHES}/kube-scheduler+strategic.yaml");
        fs::write(own_patch, "metadata: {labels: {owner: operator}}").unwrap();
        load_the_image();
        assert_has(run("ctr -n k8s.io images list name~=kube-authprobe"), &["pinned=pinned"]);
        follow("Copy the patches");
        follow("Write the manifests");
        for (port, name) in [(10279, "kube-scheduler"), (10277, "kube-controller-manager")] {
            let status = settled(port).status();
            assert_eq!(status["held"]["user"], format!("system:{name}"));
            assert_has(&status["events_for"], &[&format!("kube-system/{name}-cp1/")]);
        }
        let patched = fs::read_to_string(MANIFEST).unwrap();
        assert_has(&patched, &["owner: operator"]);

        // These patches, like those of 0.1.0, leave no record from which they could be undone.
        for command in ["install", "uninstall"] {
            let refused = finish(isolated(binary()).arg(command));
            assert_eq!(refused.code, Some(1), "{refused}");
            assert_has(refused, &[MANIFEST, "patch"]);
            assert_eq!(fs::read_to_string(MANIFEST).unwrap(), patched);
        }

        run("kubeadm certs renew controller-manager.conf --config kubeadm.yaml");
        wait_for_restarts("kube-controller-manager", 1, SLOW);
        settled(10277).wait_status("/target/restarts", 1);
        assert_eq!(restarts("kube-scheduler"), Some(0));
        lab.assert_schedules();

        lab.stop("kube-apiserver");
        // This fails now, and must leave the saved settings as they are.
        assert_eq!(finish(&mut block("Copy the patches")).code, Some(1));
        for name in ["kube-scheduler", "kube-controller-manager"] {
            fs::remove_file(format!("{PATCHES}/{name}-authprobe+strategic.yaml")).unwrap();
        }
        follow("Write the manifests");
        wait_for_status("http://127.0.0.1:10279/livez", 0);
        wait_for_status("http://127.0.0.1:10277/livez", 0);
        wait_for_status(SCHEDULER_HEALTH, 200);

        lab.start_apiserver(&[]);
        assert_has(succeed(isolated(binary()).args(["install", "scheduler"])), &["protected"]);
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn the_trial_patches_leave_the_components_running_without_the_image_and_restart_nothing() {
    in_lab(|lab| {
        prepare(lab, "observe-only");
        follow("Copy the patches");
        follow("Write the manifests");
        lab.assert_schedules();
        let pod = wait_up_to(SLOW, || {
            let pod = lab.try_kubectl("-n kube-system get pod kube-scheduler-cp1 -o json");
            if pod.stdout.contains("ImagePull") { Ok(pod.json()) } else { Err(pod.to_string()) }
        });
        // This is why `kubeadm upgrade` would wait.
        assert_eq!(pod["status"]["phase"], "Pending");
        // kubelet does not ask the sidecar, so a dead one restarts nothing.
        assert_eq!(pod["spec"]["containers"][0]["livenessProbe"]["httpGet"]["path"], "/livez");

        load_the_image();
        assert_eq!(settled(10277).status()["dry_run"], true);
        let sidecar = settled(10279);
        run("kubeadm certs renew scheduler.conf --config kubeadm.yaml");
        assert_has(node::wait_for_log("kube-authprobe", "dry run: would ask"), &["renewed: "]);
        assert_eq!((sidecar.get("/healthz").0, &sidecar.status()["restart"]), (200, &true.into()));
        node::crash("kube-authprobe");
        wait_for_restarts("kube-authprobe", 1, SLOW);
        assert_eq!(restarts("kube-scheduler"), Some(0));
    });
}
