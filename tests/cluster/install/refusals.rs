//! Mistakes that `install` must notice before it touches anything.

use std::{net::TcpListener, os::unix::process::CommandExt};

use super::*;
use crate::{
    lab::in_lab,
    support::pki::{Pair, Template},
};

#[track_caller]
fn refuses(arguments: &str, parts: &[&str]) {
    let printed = touches_nothing(&mut authprobe(arguments), 1, parts);
    assert_has(printed, &["Nothing was changed."]);
    assert_eq!(run("find /opt -type f -not -name filler"), "");
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn no_mistake_that_can_be_foreseen_changes_a_file_or_restarts_a_component() {
    in_lab(|lab| {
        shrink_etc_kubernetes();
        // kubelet's own files are on a file system that the test can fill.
        run("mkdir /var/lib/kubelet");
        run("mount -t tmpfs -o size=32m tmpfs /var/lib/kubelet");
        start_node(lab, &BOTH);

        wrong_program_or_place();
        wrong_ports();
        a_damaged_record();
        full_disks();
        a_component_that_would_not_come_back(lab);

        let plain = read(manifest_of(SCHEDULER));
        fs::write(manifest_of(SCHEDULER), format!("\u{feff}{plain}")).unwrap();
        touches_nothing(&mut authprobe("uninstall"), 0, &["kube-scheduler: has no sidecar"]);

        // A copy that sorts last takes the pod over, and a new manifest would have no effect.
        let copy = format!("{MANIFESTS}/kube-scheduler.yaml.bak");
        fs::copy(manifest_of(SCHEDULER), &copy).unwrap();
        for command in ["install", "uninstall"] {
            let before = manifests();
            ends(&mut authprobe(command), 1, &[&copy, "both define the pod kube-scheduler"]);
            assert_eq!(manifests(), before);
        }

        let broken = read(manifest_of(MANAGER)).replace("--leader-elect=", "--no-such-flag=");
        fs::write(manifest_of(MANAGER), &broken).unwrap();
        wait_for_status("https://127.0.0.1:10257/healthz", 0);
        let not_running = ["get it running first", "Nothing was changed."];
        ends(&mut authprobe("install controller-manager --wait=5s"), 1, &not_running);
        assert_eq!(read(manifest_of(MANAGER)), broken);
    });
}

fn wrong_program_or_place() {
    let dynamic = env!("CARGO_BIN_EXE_kube-authprobe");
    touches_nothing(&mut command_of(dynamic, "install"), 1, &["is not static"]);
    fs::copy(binary(), "/run/for-anyone").unwrap();
    touches_nothing(command_of("/run/for-anyone", "install").uid(65534), 1, &["as root"]);
    touches_nothing(&mut authprobe("install -- --interval=soon"), 2, &["--interval"]);

    refuses("install --manifests=/run/absent", &["/run/absent", "--manifests"]);
    refuses("install --manifests=no-patches", &["has no static pod of kube-scheduler or"]);
    refuses(&format!("install --bin-dir={MANIFESTS}"), &["another --bin-dir"]);
    run("mkdir -m 1777 /opt/shared");
    refuses("install --bin-dir=/opt/shared", &["can be written by other users"]);
    run("install -d -m 775 -g 65534 /opt/team");
    refuses("install --bin-dir=/opt/team", &["can be written by other users"]);
    run("mount -t tmpfs -o noexec,mode=755 tmpfs /opt");
    refuses("install", &["is mounted noexec"]);
    run("umount /opt");
}

fn a_damaged_record() {
    fs::create_dir("/etc/kube-authprobe").unwrap();
    fs::write(RECORD, "{").unwrap();
    refuses("install", &[RECORD, "is not JSON"]);
    fs::remove_file(RECORD).unwrap();
}

fn wrong_ports() {
    let _taken = TcpListener::bind("127.0.0.1:10300").unwrap();
    refuses("install scheduler -- --listen=127.0.0.1:10300", &["cannot listen on 127.0.0.1:10300"]);
    refuses("install -- --metrics-listen=:10280", &["kube-controller-manager", "has that port"]);
}

fn full_disks() {
    run("mount -t tmpfs -o size=1m,mode=755 tmpfs /opt");
    refuses("install", &["is in memory", INSTALLED, "No space left"]);
    run("umount /opt");
    for (folder, words) in
        [("/etc/kubernetes", "No space left"), ("/var/lib/kubelet", "the disk of kubelet is full")]
    {
        let filler = fill(folder);
        refuses("install", &[words]);
        fs::remove_file(filler).unwrap();
    }
}

/// In each case the component runs, on what it loaded earlier, and a restart would end that.
fn a_component_that_would_not_come_back(lab: &Lab) {
    lab.wait_for_controllers();
    // The fault is the second component's, and even the first is left alone.
    let key = "/etc/kubernetes/pki/ca.key";
    fs::rename(key, format!("{key}.away")).unwrap();
    refuses("install", &["might not start again", key, "--cluster-signing-key-file"]);
    fs::rename(format!("{key}.away"), key).unwrap();
    // The controller-manager does not start with two certificates to sign with.
    let bundle = format!("{}{}", lab.ca.cert, Pair::new_ca("next").cert);
    fs::write("/etc/kubernetes/pki/ca.crt", bundle).unwrap();
    refuses("install", &["pki/ca.crt (--", "has changed since it started", "restart it by hand"]);
    fs::write("/etc/kubernetes/pki/ca.crt", &lab.ca.cert).unwrap();

    let good = read(KUBECONFIG);
    for (client, result) in [
        (Template::client("system:kube-scheduler").expired(), "credentials-rejected"),
        (Template::client("somebody-else"), "forbidden"),
    ] {
        fs::write(KUBECONFIG, lab.config_for(client).yaml()).unwrap();
        refuses("install", &["does not pass check", result]);
    }
    // The pod's mount still shows the good file, but a new pod's would not.
    fs::write(KUBECONFIG, &good).unwrap();
    fs::rename(KUBECONFIG, format!("{KUBECONFIG}.old")).unwrap();
    fs::write(KUBECONFIG, "clusters: 3").unwrap();
    refuses("install", &["does not pass check", "kubeconfig-invalid"]);
    fs::write(KUBECONFIG, good).unwrap();
}
