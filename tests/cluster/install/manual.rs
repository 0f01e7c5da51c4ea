//! The commands of `docs/install.md` and of a fleet's patches, run as they are written there.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use super::*;
use crate::{
    lab::{CURRENT, command, in_lab, shipped, succeed},
    support::process::Port,
};

/// The shell block under this heading.
fn block(heading: &str) -> Command {
    let page = read(shipped("../docs/install.md")) + &read(shipped("../docs/patches.md"));
    let section = page.split_once(&format!("# {heading}\n")).unwrap().1;
    let script = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let mut shell = command("bash -ec");
    shell.arg(format!("PATH=$PWD:$PATH\n{script}"));
    shell
}

const PORTS: [u16; 2] = [10279, 10277];

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn both_components_are_protected_verified_and_freed_with_the_apiserver_down() {
    in_lab(|lab| {
        symlink(binary(), "kube-authprobe").unwrap();
        start_node(lab, &BOTH);
        let plain = manifests();

        let difference =
            ["would change /etc/kubernetes/manifests/kube-scheduler.yaml", "would copy"];
        touches_nothing(&mut authprobe("install --dry-run"), 0, &difference);
        assert!(changes("install --dry-run"));
        assert!(run("ls -A /opt").is_empty() && !Path::new(RECORD).exists());

        ends(&mut block("Protect"), 0, &["kube-scheduler: protected", "kubeadm upgrade"]);
        assert_installed(binary());
        for (port, component) in PORTS.into_iter().zip(BOTH) {
            let status = Port::local(port).status();
            assert_eq!(status["held"]["user"], format!("system:{component}"));
            assert_eq!(
                (&status["dry_run"], &status["restart_by"]),
                (&false.into(), &"signal".into())
            );
        }
        assert!(manifests().values().all(|(mode, _)| mode & 0o777 == 0o600));
        touches_nothing(
            &mut block("Verify, restore and upgrade"),
            0,
            &["nothing to change", "protected"],
        );

        // The two pods are told apart even if kubelet keeps its logs elsewhere.
        let without_logs = "mount -t tmpfs tmpfs /var/log/pods && ./kube-authprobe install";
        let verified = ["kube-controller-manager: protected"];
        touches_nothing(command("unshare --mount sh -c").arg(without_logs), 0, &verified);

        // A renewal changes the kubeconfig, which is tested and so is no obstacle.
        run("kubeadm certs renew all --config kubeadm.yaml");
        ends(&mut block("Choose a mode"), 0, &["kube-controller-manager: observed"]);
        for port in PORTS {
            assert_eq!(Port::local(port).status()["dry_run"], true);
        }
        lab.assert_schedules();

        lab.stop("kube-apiserver");
        ends(&mut block("Remove"), 0, &["kube-scheduler: it runs without the sidecar"]);
        assert_eq!(manifests(), plain);
        assert_eq!(pid_of("kube-authprobe"), None);
        assert!(!read(RECORD).contains("kube-system"));
        assert_installed(binary());
        wait_until_healthy(SCHEDULER);
        assert!(!changes("uninstall"));
        ends(&mut block("Remove"), 0, &["kube-controller-manager: has no sidecar"]);
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn the_printed_command_or_the_patch_keeps_the_sidecar_when_kubeadm_writes_the_manifest_anew() {
    in_lab(|lab| {
        symlink(binary(), "kube-authprobe").unwrap();
        start_node(lab, &BOTH);
        let with_options = "install scheduler --mode=probe -- --metrics-listen=:10280";
        let printed = ends(&mut authprobe(with_options), 0, &["(mode probe"]);
        let protected = manifests();
        assert!(!read(manifest_of(MANAGER)).contains("authprobe"));

        let old = pid_of(SCHEDULER);
        write_plain_pod(lab, SCHEDULER);
        wait_until_replaced(SCHEDULER, old);
        let advice = printed.lines().find(|line| line.trim().starts_with(INSTALLED)).unwrap();
        ends(command("bash -ec").arg(advice), 0, &["restoring", "(mode probe"]);
        assert_eq!(manifests(), protected);
        assert!(!changes("install scheduler"));
        ends(&mut authprobe("install scheduler --mode=signal"), 0, &["(mode signal"]);

        succeed(&mut block("A fleet"));
        let old = BOTH.map(pid_of);
        for component in BOTH {
            let image = format!("registry.k8s.io/{component}");
            run(&format!("ctr -n k8s.io images tag {image}:v{CURRENT} {image}:v1.34.99"));
            let phase = format!("kubeadm init phase control-plane {}", &component[5..]);
            run(&format!("{phase} --kubernetes-version 1.34.99 --patches /etc/kubernetes/patches"));
            let manifest = read(manifest_of(component));
            assert_eq!(manifest.matches(&format!("image: {image}:v1.34.99")).count(), 2);
        }
        for ((component, old), port) in BOTH.into_iter().zip(old).zip(PORTS) {
            wait_until_replaced(component, old);
            Port::local(port).wait_within(SLOW, "/readyz", 200, &[]);
            assert_eq!(Port::local(port).status()["restart_by"], "signal");
        }
        assert_eq!(Port::local(10280).get("/metrics").0, 200);

        ends(&mut block("Remove"), 0, &["kube-controller-manager: it runs without the sidecar"]);
        assert!(manifests().values().all(|(_, text)| !text.contains("authprobe")));
        assert_eq!(fs::read_dir(Path::new("/etc/kubernetes/patches")).unwrap().count(), 0);
    });
}
