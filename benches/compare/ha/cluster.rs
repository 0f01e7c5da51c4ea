//! Three control-plane nodes with stacked etcd, made and upgraded by kubeadm itself.

use std::{fs, time::Duration};

use serde_json::{Value, json};

use super::{
    host::{BRIDGE, GATEWAY, Host},
    note,
};
use crate::{
    lab::{CURRENT, Lab, node, run, whole},
    support::pki::Pair,
};

pub(super) const FIRST_VERSION: &str = "1.34.0";
const TOKEN: &str = "labjoi.nsthethreenodes1";
const API: &str = "kubeadm.k8s.io/v1beta4";

pub(super) struct Cluster {
    pub(super) hosts: Vec<Host>,
    pub(super) ca: Pair,
    lifetime: Duration,
    certificate_key: String,
}

impl Cluster {
    /// The hosts are on, and have only the cluster's CA.
    pub(super) fn new(lab: &mut Lab, lifetime: Duration) -> Self {
        lab.stop("etcd");
        import_images(lab);
        run(&format!("ip link add {BRIDGE} type bridge"));
        run(&format!("ip address add {GATEWAY}/24 dev {BRIDGE}"));
        run(&format!("ip link set {BRIDGE} address 02:00:00:00:00:01 up"));
        let mut hosts: Vec<_> = (1..=3).map(|number| Host::new(number, FIRST_VERSION)).collect();
        for host in &mut hosts {
            // kubelet calls a node ready only if it has a pod network. No pod here uses it.
            let network = json!({"cniVersion": "1.0.0", "name": "none", "type": "loopback"});
            host.write("etc/cni/net.d/none.conf", network);
            host.power_on();
        }
        hosts[0].write("kubernetes/pki/ca.crt", &lab.ca.cert);
        hosts[0].write("kubernetes/pki/ca.key", &lab.ca.key);
        let certificate_key = run("kubeadm certs certificate-key").trim().into();
        Self { hosts, ca: lab.ca.clone(), lifetime, certificate_key }
    }

    pub(super) fn init_and_join(&self) {
        for host in &self.hosts {
            let (verb, documents) = match host.name.as_str() {
                "cp1" => ("init --upload-certs", self.init_settings(host, self.lifetime)),
                _ => ("join", self.join_settings(host).to_string()),
            };
            let file = host.write("kubeadm.yaml", documents);
            host.run(&format!("kubeadm {verb} --config {file} --ignore-preflight-errors=all"));
            note(format!("{} is in the cluster", host.name));
        }
    }

    fn init_settings(&self, host: &Host, lifetime: Duration) -> String {
        let lifetime = format!("{}s", lifetime.as_secs());
        let init = json!({
            "apiVersion": API, "kind": "InitConfiguration", "bootstrapTokens": [{"token": TOKEN}],
            "certificateKey": self.certificate_key, "patches": {"directory": patches(host)},
            "localAPIEndpoint": {"advertiseAddress": host.ip},
        });
        let flag = |name: &str, value: &str| json!({"extraArgs": [{"name": name, "value": value}]});
        let cluster = json!({
            "apiVersion": API, "kind": "ClusterConfiguration",
            "kubernetesVersion": format!("v{FIRST_VERSION}"),
            "controlPlaneEndpoint": format!("{GATEWAY}:6443"),
            "certificateValidityPeriod": lifetime,
            "controllerManager": flag("cluster-signing-duration", &lifetime),
            "etcd": {"local": flag("listen-metrics-urls", "http://0.0.0.0:2381")},
            "dns": {"disabled": true}, "proxy": {"disabled": true},
        });
        let mut kubelet = node::kubelet_settings();
        // kubeadm would drop an empty list.
        kubelet["enforceNodeAllocatable"] = json!(["none"]);
        format!("{init}\n---\n{cluster}\n---\n{kubelet}\n")
    }

    fn join_settings(&self, host: &Host) -> Value {
        json!({
            "apiVersion": API, "kind": "JoinConfiguration", "patches": {"directory": patches(host)},
            "discovery": {"bootstrapToken": {
                "apiServerEndpoint": format!("{GATEWAY}:6443"), "token": TOKEN,
                "unsafeSkipCAVerification": true,
            }},
            "controlPlane": {
                "certificateKey": self.certificate_key,
                "localAPIEndpoint": {"advertiseAddress": host.ip},
            },
        })
    }

    /// In the order of Kubernetes' manual: kubeadm, the control plane, then kubelet.
    pub(super) fn upgrade(&self, host: &Host) -> bool {
        host.install_package("kubeadm", CURRENT);
        let how = match host.name.as_str() {
            // These checks need a pod network, and CoreDNS.
            "cp1" => &format!(
                "apply v{CURRENT} --yes --ignore-preflight-errors=CreateJob,CoreDNSUnsupportedPlugins,CoreDNSMigration"
            ),
            _ => "node",
        };
        let ended = host.try_run(&format!("kubeadm upgrade {how} --patches {}", patches(host)));
        if ended.code != Some(0) {
            note(format!("kubeadm upgrade failed on {}: {ended}", host.name));
            return false;
        }
        host.install_package("kubelet", CURRENT);
        host.run("systemctl restart kubelet");
        note(format!("{} is upgraded", host.name));
        true
    }

    /// Cuts the power of all three at once, just after each has got certificates that end within
    /// `left`, kubelet's too. That saves waiting for another whole lifetime.
    pub(super) fn power_off_before_expiry(&mut self, left: Duration) {
        for host in &self.hosts {
            let file = host.write("last.yaml", self.init_settings(host, left));
            host.run(&format!("kubeadm certs renew all --config {file}"));
        }
        self.hosts.iter_mut().for_each(Host::power_off);
        for host in &self.hosts {
            let kubelet = whole::member_of("system:nodes", &format!("system:node:{}", host.name));
            let dates = [self.lifetime, left].map(|it| it.as_secs().cast_signed());
            let pair = kubelet.dates(-dates[0], dates[1]).signed_by(&self.ca);
            let folder = host.dir.join("lib/kubelet/pki");
            let current = fs::read_link(folder.join("kubelet-client-current.pem")).unwrap();
            fs::write(folder.join(current.file_name().unwrap()), pair.cert + &pair.key).unwrap();
        }
    }

    pub(super) fn power_on(&mut self) {
        for host in &mut self.hosts {
            host.power_on();
            host.run("systemctl start kubelet");
        }
    }
}

/// etcd's image has another tag in each version, so the upgrade restarts it, as a real one does.
fn import_images(lab: &mut Lab) {
    for version in [FIRST_VERSION, CURRENT] {
        lab.version = version;
        lab.start_containerd(&["kube-apiserver", "kube-controller-manager", "kube-scheduler"]);
    }
    whole::import_etcd();
    for (ours, theirs) in [
        (whole::ETCD_IMAGE, "etcd:3.6.4-0"),
        (whole::ETCD_IMAGE, "etcd:3.6.5-0"),
        (node::PAUSE, "pause:3.10.1"),
    ] {
        run(&format!("ctr -n k8s.io images tag {ours} registry.k8s.io/{theirs}"));
    }
    lab.stop("containerd");
}

/// Debian's etcd is older than kubeadm expects, and lacks the routes of its probes.
fn patches(host: &Host) -> String {
    let removals = ["liveness", "readiness", "startup"]
        .map(|kind| json!({"op": "remove", "path": format!("/spec/containers/0/{kind}Probe")}));
    host.write("patches/etcd+json.json", json!(removals));
    format!("{}/patches", host.dir.display())
}
