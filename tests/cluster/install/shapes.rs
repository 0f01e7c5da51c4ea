//! Nodes that differ from a fresh one of kubeadm's.

use std::net::TcpListener;

use super::*;
use crate::{lab::in_lab, support::process::Port};

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_taken_port_is_avoided_edits_are_kept_and_a_detached_kubeconfig_is_not_called_protected() {
    in_lab(|lab| {
        start_node(lab, &[SCHEDULER]);
        let path = manifest_of(SCHEDULER);
        let plain = read(&path);

        // Without kubelet the new manifest would have no effect until kubelet's return. It is only
        // frozen: one that has just started can take 2 minutes over a changed pod.
        lab.running["kubelet"].signal(Signal::STOP);
        touches_nothing(&mut authprobe("install --wait=1s"), 1, &["has not begun the trial pod"]);
        lab.running["kubelet"].signal(Signal::CONT);

        let taken = TcpListener::bind("127.0.0.1:10279").unwrap();
        ends(&mut authprobe("install"), 0, &["sidecar at 127.0.0.1:10281"]);
        drop(taken);
        touches_nothing(&mut authprobe("install"), 0, &["sidecar at 127.0.0.1:10281"]);

        fs::rename(KUBECONFIG, format!("{KUBECONFIG}.old")).unwrap();
        run("kubeadm init phase kubeconfig scheduler --config kubeadm.yaml");
        Port::local(10281).wait_status("/disk/detached", true);
        let why = ["no proof", "moved or replaced on the host"];
        assert!(!touches_nothing(&mut authprobe("install"), 1, &why).contains(": protected"));

        let old = pid_of(SCHEDULER);
        let edit = |text: &str| text.replace("--leader-elect=true", "--leader-elect=false");
        assert_ne!(edit(&plain), plain);
        fs::write(&path, edit(&read(&path))).unwrap();
        wait_until_replaced(SCHEDULER, old);
        ends(&mut authprobe("uninstall"), 0, &["it runs without the sidecar"]);
        assert_eq!(read(&path), edit(&plain));
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_scheduler_with_a_config_file_and_its_own_paths_has_the_right_kubeconfig_tested() {
    in_lab(|lab| {
        // `--config` names the kubeconfig that counts, and the one in `--kubeconfig` is a decoy. The
        // pod sees the files at other paths than the host does.
        fs::create_dir("/etc/kubernetes/own").unwrap();
        let real = "/etc/kubernetes/own/real.conf";
        fs::write("/etc/kubernetes/own/ca.crt", &lab.ca.cert).unwrap();
        let good = lab.config().ca_file("/own/ca.crt").yaml();
        fs::write(real, &good).unwrap();
        let settings = "apiVersion: kubescheduler.config.k8s.io/v1\n\
                        kind: KubeSchedulerConfiguration\n\
                        clientConnection: {kubeconfig: /own/real.conf}\n";
        fs::write("/etc/kubernetes/own/settings.yaml", settings).unwrap();
        let mount = |name, path| serde_json::json!({"name": name, "mountPath": path});
        let volume = |name, path| serde_json::json!({"name": name, "hostPath": {"path": path}});
        let pod = serde_json::json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": SCHEDULER, "namespace": "kube-system"},
            "spec": {"hostNetwork": true, "containers": [{
                "name": "main", "image": format!("registry.k8s.io/{SCHEDULER}:v{}", lab.version),
                "command": [SCHEDULER, "--config=/own/settings.yaml", "--kubeconfig=/decoy.conf",
                    "--authentication-kubeconfig=/decoy.conf", "--authorization-kubeconfig=/decoy.conf"],
                "volumeMounts": [mount("own", "/own"), mount("decoy", "/decoy.conf")],
            }], "volumes": [volume("own", "/etc/kubernetes/own"), volume("decoy", KUBECONFIG)]},
        });
        // A tool that manages the node keeps the file elsewhere, and links to it.
        let link = Path::new(MANIFESTS).join("scheduler.manifest");
        fs::write("/etc/kubernetes/pod.json", pod.to_string()).unwrap();
        std::os::unix::fs::symlink("../pod.json", &link).unwrap();
        lab.start_containerd(&[SCHEDULER]);
        lab.start_kubelet();
        wait_until_healthy(SCHEDULER);

        let refused = lab.config().only(serde_json::json!({"token": "wrong"})).yaml();
        fs::write(real, &refused).unwrap();
        let install = &mut authprobe("install");
        touches_nothing(install, 1, &["credentials-rejected"]);
        fs::write(real, &good).unwrap();

        let decoy = &mut authprobe("install --target-kubeconfig=/decoy.conf");
        touches_nothing(decoy, 1, &["it loads /own/real.conf, not /decoy.conf"]);

        ends(install, 0, &["protected"]);
        assert!(link.is_symlink());
        assert_eq!(Port::local(10279).status()["source"], "/own/real.conf");
        fs::write(real, &refused).unwrap();
        Port::local(10279).wait_status("/disk/result", "credentials-rejected");
        touches_nothing(&mut authprobe("install --wait=2s"), 1, &["no proof"]);
        fs::write(real, &good).unwrap();

        // kubelet notices a change behind a link late, and the old pod is no proof of the new one.
        let killed =
            Watched::start(&mut authprobe("install -- --listen=127.0.0.1:80")).until("wrote");
        killed.signal(Signal::KILL);
        killed.finish();
        ends(&mut authprobe("install --wait=20s"), 1, &["no proof"]);
    });
}
