//! `--dns` against the real dnsmasq, and its patch under the real kubeadm.

use std::fs;

use serde_json::json;

use crate::{
    lab::{CURRENT, Lab, NODE, NODE_IP, binary, command, in_lab, node::PAUSE, shipped, succeed},
    support::{
        dns,
        process::{Port, Running, Signal, isolated},
    },
};

pub(crate) const NAME: &str = "kubernetes.default.svc.cluster.local";

pub(crate) fn start_dnsmasq(lab: &mut Lab, address: &str, flags: &str) {
    let alone = "--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --bind-interfaces";
    lab.start("dnsmasq", &format!("{alone} --listen-address={address} {flags}"));
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn only_an_answering_dnsmasq_is_ready_whatever_the_apiserver_does() {
    in_lab(|lab| {
        let answering = format!("--address=/{NAME}/10.96.0.1");
        start_dnsmasq(lab, "127.0.0.1", &answering);
        lab.config().write("scheduler.conf");
        let query = format!("--dns=127.0.0.1:53/{NAME}");
        let sidecar = lab.sidecar(&[&query, "--timeout=1s", "--target-process=none"]);
        sidecar.wait_ready();
        let fails = |why| {
            sidecar.wait("/readyz/dns", 503, &[why]);
            sidecar.wait(
                "/metrics",
                200,
                &[&format!("authprobe_dns_up{{query=\"127.0.0.1:53/{NAME}\"}} 0")],
            );
            assert_eq!(sidecar.status()["dns"][0]["ok"], false);
            sidecar.stays(200);
        };

        lab.running["dnsmasq"].signal(Signal::STOP);
        fails("no answer within 1s");
        lab.running["dnsmasq"].signal(Signal::CONT);
        sidecar.wait_ready();
        lab.stop("dnsmasq");
        fails("refused");
        start_dnsmasq(lab, "127.0.0.1", "--local=/cluster.local/");
        fails("NXDOMAIN");
        start_dnsmasq(lab, "127.0.0.1", "");
        fails("REFUSED");

        // dnsmasq passes on the failure of the server behind it, as it does for kube-dns.
        let behind = dns::Server::start(|query, _| vec![dns::reply(query, 2, 0)]);
        start_dnsmasq(lab, "127.0.0.1", &format!("--server=127.0.0.1#{}", behind.address.port()));
        fails("SERVFAIL");

        // Too many addresses for one datagram, and then a name with no IPv4 address.
        fs::write(
            "many",
            (1..100).map(|last| format!("10.0.0.{last} {NAME}\n")).collect::<String>(),
        )
        .unwrap();
        for flags in [
            "--addn-hosts=many".into(),
            format!("--local=/cluster.local/ --host-record={NAME},2001:db8::1"),
        ] {
            lab.stop("dnsmasq");
            sidecar.wait("/readyz/dns", 503, &[]);
            start_dnsmasq(lab, "127.0.0.1", &flags);
            sidecar.wait_ready();
        }

        // A round now hangs, and DNS is still followed both ways.
        lab.running["kube-apiserver"].signal(Signal::STOP);
        let mut slow = isolated(binary());
        let slow = Running::start(slow.args([
            "--kubeconfig=scheduler.conf",
            "--timeout=10m",
            "--interval=250ms",
            &query,
        ]));
        slow.wait_for_log("DNS answers");
        let port = Port::local(10279);
        port.wait("/readyz/dns", 200, &[]);
        lab.stop("dnsmasq");
        port.wait("/readyz/dns", 503, &["refused"]);
        start_dnsmasq(lab, "127.0.0.1", &answering);
        port.wait("/readyz/dns", 200, &[]);
        assert_eq!(port.status()["rounds"], 0);
        sidecar.wait("/readyz", 503, &["[-]apiserver failed", "[+]dns ok"]);
    });
}

/// The shell block of a page of the manual that holds this text.
pub(crate) fn shell_block(page: &str, text: &str) -> String {
    let page = fs::read_to_string(shipped("../docs").join(page)).unwrap();
    let mut blocks = page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    blocks.find(|block| block.contains(text)).unwrap().into()
}

/// `kubeadm upgrade` reads this node's settings from its Node and from its apiserver's mirror pod.
fn register_the_node(lab: &Lab) {
    let socket =
        json!({"kubeadm.alpha.kubernetes.io/cri-socket": "unix:///run/containerd/containerd.sock"});
    let address = json!({
        "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint": format!("{NODE_IP}:6443"),
        "kubernetes.io/config.mirror": "lab",
    });
    lab.create([
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE, "annotations": socket}}),
        json!({"apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": format!("kube-apiserver-{NODE}"), "namespace": "kube-system",
                "labels": {"component": "kube-apiserver", "tier": "control-plane"}, "annotations": address},
            "spec": {"nodeName": NODE, "containers": [{"name": "kube-apiserver", "image": PAUSE}]}}),
    ]);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_kubeadm_patch_keeps_the_sidecar_in_coredns() {
    in_lab(|lab| {
        std::os::unix::fs::symlink(shipped(""), "manifests").unwrap();
        let follow = |text| {
            let block = shell_block("kube-dns.md", text)
                .replace("deployment kube-dns", "deployment coredns");
            succeed(command("bash -ec").arg(block).env("KUBECONFIG", "admin.conf"));
        };
        let containers = || {
            lab.kubectl("-n kube-system get deployment coredns -o jsonpath={..containers[*].name}")
        };
        // Without a version, kubeadm refuses to run this phase.
        let settings = json!({"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "UpgradeConfiguration", "apply": {"kubernetesVersion": format!("v{CURRENT}")}});
        fs::write("upgrade.json", settings.to_string()).unwrap();
        let upgrade = |flags| {
            succeed(&mut command(&format!(
                "kubeadm upgrade apply phase addon coredns --config upgrade.json --kubeconfig admin.conf {flags}"
            )));
        };
        register_the_node(lab);
        for phase in ["upload-config all", "addon coredns"] {
            succeed(&mut command(&format!(
                "kubeadm init phase {phase} --config kubeadm.yaml --kubeconfig admin.conf"
            )));
        }
        follow("--patch-file");
        assert_eq!(containers(), "coredns kube-authprobe");
        upgrade("");
        assert_eq!(containers(), "coredns");

        follow("corednsdeployment");
        // The second upgrade starts from a Deployment that has the sidecar.
        for _ in 0..2 {
            upgrade("--patches /etc/kubernetes/patches");
            assert_eq!(containers(), "coredns kube-authprobe");
        }
        follow("$patch");
        assert_eq!(containers(), "coredns");
    });
}
