//! The fixed kubeadm patches, applied by the commands of `docs/patches.md` as they are written.

use std::{fs, os::unix::fs::symlink, process::Command};

use crate::{
    dns::shell_block,
    install::wait_for_status,
    kubelet::settled,
    lab::{
        Lab, SCHEDULER_HEALTH, binary, command, in_lab,
        node::{self, restarts},
        run, shipped, succeed,
    },
    support::{
        assert_has,
        process::{finish, isolated},
    },
};

const MANIFEST: &str = "/etc/kubernetes/manifests/kube-scheduler.yaml";
const PATCHES: &str = "/etc/kubernetes/patches";

/// Words by which the page's blocks are found.
const LOAD_THE_IMAGE: &str = "images import";
const COPY_THE_PATCHES: &str = "cp manifests";
const WRITE_THE_MANIFESTS: &str = "phase control-plane";

fn block(words: &str) -> Command {
    let mut shell = command("bash -ec");
    shell.arg(shell_block("patches.md", words));
    shell
}

fn follow(words: &str) {
    succeed(&mut block(words));
}

fn prepare(lab: &mut Lab) {
    symlink(shipped(""), "manifests").unwrap();
    lab.kubectl("create clusterrolebinding admins --clusterrole=cluster-admin --group=kubeadm:cluster-admins");
    run(
        "kubeadm init phase upload-config kubeadm --config kubeadm.yaml --kubeconfig /etc/kubernetes/super-admin.conf",
    );
    lab.start_containerd(&["kube-scheduler", "kube-controller-manager"]);
    lab.start_kubelet();
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn the_patches_protect_both_components_and_come_out_with_the_apiserver_down() {
    in_lab(|lab| {
        prepare(lab);
        fs::create_dir(PATCHES).unwrap();
        let own_patch = format!("{PATCHES}/kube-scheduler+strategic.yaml");
        fs::write(own_patch, "metadata: {labels: {owner: operator}}").unwrap();
        node::write_sidecar_image();
        follow(LOAD_THE_IMAGE);
        assert_has(run("ctr -n k8s.io images list name~=kube-authprobe"), &["pinned=pinned"]);
        follow(COPY_THE_PATCHES);
        follow(WRITE_THE_MANIFESTS);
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
        settled(10277).wait_status("/disk/differs", true);
        assert_eq!(["kube-scheduler", "kube-controller-manager"].map(restarts), [Some(0); 2]);
        lab.assert_schedules();

        lab.stop("kube-apiserver");
        // This fails now, and must leave the saved settings as they are.
        assert_eq!(finish(&mut block(COPY_THE_PATCHES)).code, Some(1));
        for name in ["kube-scheduler", "kube-controller-manager"] {
            fs::remove_file(format!("{PATCHES}/{name}-authprobe+strategic.yaml")).unwrap();
        }
        follow(WRITE_THE_MANIFESTS);
        wait_for_status("http://127.0.0.1:10279/livez", 0);
        wait_for_status("http://127.0.0.1:10277/livez", 0);
        wait_for_status(SCHEDULER_HEALTH, 200);

        lab.start_apiserver(&[]);
        assert_has(succeed(isolated(binary()).args(["install", "scheduler"])), &["protected"]);
    });
}
