//! Three control-plane nodes with stacked etcd, and some workers, made by kubeadm itself.

use std::{
    thread::{self, sleep},
    time::{Duration, Instant, SystemTime},
};

use serde_json::{Value, json};

use super::{
    api::{self, Client, etcd_has_quorum},
    eventually,
    host::{BRIDGE, GATEWAY, Host},
    note, watch,
};
use crate::{
    lab::{CURRENT, Lab, binary, command, node, run, succeed, whole},
    support::{
        config::Config,
        http::Listener,
        pki::Pair,
        process::{Ended, finish, isolated},
        secs,
    },
};

const CONTROL_PLANE_NODES: usize = 3;
const TOKEN: &str = "labjoi.nsthethreenodes1";
const API: &str = "kubeadm.k8s.io/v1beta4";

#[derive(Clone, Copy)]
pub(super) struct Validity {
    pub(super) certificates: Duration,
    pub(super) cas: Duration,
}

pub(super) struct Cluster {
    /// The control-plane nodes come first.
    pub(super) hosts: Vec<Host>,
    pub(super) client: Client,
    /// When the CAs were made.
    pub(super) birth: Instant,
    /// When the last of the three CAs expires, unless it is extended.
    pub(super) ca_expiry: SystemTime,
    /// For `--discovery-token-ca-cert-hash`, as kubeadm printed it for the new cluster.
    ca_hash: String,
    certificate_key: String,
    _balancer: Listener,
}

impl Cluster {
    pub(super) fn boot(lab: &mut Lab, workers: usize, validity: Validity) -> Self {
        lab.stop("etcd");
        import_images(lab);
        run(&format!("ip link add {BRIDGE} type bridge"));
        run(&format!("ip address add {GATEWAY}/24 dev {BRIDGE}"));
        run(&format!("ip link set {BRIDGE} address 02:00:00:00:00:01 up"));
        let hosts: Vec<_> = (0..CONTROL_PLANE_NODES + workers).map(new_host).collect();
        let mut cluster = Self::with_new_cas(hosts, validity);
        cluster.init();
        // Workers can join at any time, but etcd takes only one new member at once.
        thread::scope(|scope| {
            scope.spawn(|| cluster.workers().iter().for_each(|host| cluster.join(host)));
            cluster.control_plane()[1..].iter().for_each(|host| cluster.join(host));
        });
        assert!(eventually(|| cluster.has_worked_since(SystemTime::UNIX_EPOCH)));
        note("the cluster works");
        cluster
    }

    fn with_new_cas(hosts: Vec<Host>, validity: Validity) -> Self {
        let first = &hosts[0];
        let certificate_key: String = run("kubeadm certs certificate-key").trim().into();
        let settings =
            first.write("kubeadm.yaml", init_settings(first, validity, &certificate_key));
        let birth = Instant::now();
        for ca in ["ca", "etcd-ca", "front-proxy-ca"] {
            first.run(&format!("kubeadm init phase certs {ca} --config {settings}"));
        }
        let read = |name| first.run(&format!("cat /etc/kubernetes/pki/{name}"));
        let ca = Pair { cert: read("ca.crt"), key: read("ca.key") };
        let client = Client::new(&ca);
        // The observer's kubeconfig must outlive the CA's first certificate.
        let blind = json!({"certificate-authority-data": null, "insecure-skip-tls-verify": true});
        let observer = whole::member_of("system:masters", "lab").signed_by(&ca);
        Config::new(&format!("https://{GATEWAY}:6443"), &ca, &observer)
            .cluster(blind)
            .write("observer.conf");
        let ips: Vec<_> = hosts[..CONTROL_PLANE_NODES].iter().map(|host| host.ip.clone()).collect();
        Self {
            _balancer: api::start_load_balancer(&client, &ips),
            ca_expiry: first.expiry_of("/etc/kubernetes/pki/front-proxy-ca.crt"),
            ca_hash: String::new(),
            hosts,
            client,
            birth,
            certificate_key,
        }
    }

    fn init(&mut self) {
        let first = &self.hosts[0];
        let settings = first.dir.join("kubeadm.yaml");
        let printed = first.run(&format!(
            "kubeadm init --upload-certs --config {} --ignore-preflight-errors=all",
            settings.display()
        ));
        let hash = printed.split_whitespace().find(|word| word.starts_with("sha256:"));
        self.ca_hash = hash.unwrap().into();
        note(format!("{} is in the cluster", first.name));
    }

    fn join(&self, host: &Host) {
        let mut settings = json!({
            "apiVersion": API, "kind": "JoinConfiguration", "patches": {"directory": patches(host)},
            "discovery": {"bootstrapToken": {
                "apiServerEndpoint": format!("{GATEWAY}:6443"), "token": TOKEN,
                "caCertHashes": [self.ca_hash],
            }},
        });
        if self.is_control_plane(host) {
            settings["controlPlane"] = json!({
                "certificateKey": self.certificate_key,
                "localAPIEndpoint": {"advertiseAddress": host.ip},
            });
        }
        let file = host.write("kubeadm.yaml", settings);
        host.run(&format!("kubeadm join --config {file} --ignore-preflight-errors=all"));
        note(format!("{} is in the cluster", host.name));
    }

    pub(super) fn add_worker(&mut self) {
        let host = new_host(self.hosts.len());
        self.join(&host);
        self.hosts.push(host);
    }

    pub(super) fn control_plane(&self) -> &[Host] {
        &self.hosts[..CONTROL_PLANE_NODES]
    }

    pub(super) fn workers(&self) -> &[Host] {
        &self.hosts[CONTROL_PLANE_NODES..]
    }

    fn is_control_plane(&self, host: &Host) -> bool {
        self.control_plane().iter().any(|other| other.name == host.name)
    }

    pub(super) fn power_off(&mut self) {
        self.hosts.iter_mut().for_each(Host::power_off);
        note("the power is off");
    }

    pub(super) fn power_on(&mut self) {
        for host in &mut self.hosts {
            host.power_on();
            host.run("systemctl start kubelet");
        }
        note("the power is on");
    }

    pub(super) fn wait_past_ca_expiry(&self) {
        sleep((self.ca_expiry + secs(5)).duration_since(SystemTime::now()).unwrap_or_default());
        note("the first certificates of the CAs have expired");
    }

    pub(super) fn status(&self) -> Ended {
        finish(isolated(binary()).args(["status", "--kubeconfig=observer.conf"]))
    }

    pub(super) fn has_worked_since(&self, time: SystemTime) -> bool {
        self.hosts.iter().all(|host| self.works(host, time))
    }

    /// Its kubelet has renewed its lease after `since`, and its etcd member and apiserver are ready.
    pub(super) fn works(&self, host: &Host, since: SystemTime) -> bool {
        let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
        let (_, lease) = self.client.send(&format!("GET {leases}/{}", host.name), "");
        let renewed = lease["spec"]["renewTime"].as_str().map(humantime::parse_rfc3339);
        let serves = || etcd_has_quorum(&host.ip) && self.client.is_ready(&host.ip);
        renewed.is_some_and(|time| time.unwrap() > since)
            && (!self.is_control_plane(host) || serves())
    }

    pub(super) fn binds_a_pod(&self) -> bool {
        let name = format!("canary-{}", self.birth.elapsed().as_millis());
        eventually(|| {
            watch::create_pod(&self.client, &name)
                && watch::bound_pods(&self.client).contains(&name)
        })
    }

    /// Whether a bootstrap token exists besides those that `kubeadm init` made.
    pub(super) fn has_a_lent_token(&self) -> bool {
        run("kubeadm token list --kubeconfig observer.conf").contains("kube-authprobe")
    }

    /// The name, size and date of each file that a playbook could change on any host.
    pub(super) fn configuration(&self) -> String {
        let folders = ["bin", "etc", "kubernetes", "opt"];
        let paths = self.hosts.iter().flat_map(|host| folders.map(|name| host.dir.join(name)));
        succeed(command("find").args(paths).args(["-type", "f", "-printf", "%p %s %T@\n"]))
    }
}

fn new_host(index: usize) -> Host {
    let name = match index.checked_sub(CONTROL_PLANE_NODES) {
        None => format!("cp{}", index + 1),
        Some(worker) => format!("w{}", worker + 1),
    };
    let mut host = Host::new(name, format!("198.51.100.1{}", index + 1));
    // kubelet calls a node ready only if it has a pod network. No pod here uses it.
    let network = json!({"cniVersion": "1.0.0", "name": "none", "type": "loopback"});
    host.write("etc/cni/net.d/none.conf", network);
    host.power_on();
    host
}

fn init_settings(host: &Host, validity: Validity, certificate_key: &str) -> String {
    let [certificates, cas] =
        [validity.certificates, validity.cas].map(|time| format!("{}s", time.as_secs()));
    let init = json!({
        "apiVersion": API, "kind": "InitConfiguration", "bootstrapTokens": [{"token": TOKEN}],
        "certificateKey": certificate_key, "patches": {"directory": patches(host)},
        "localAPIEndpoint": {"advertiseAddress": host.ip},
    });
    let flag = |name: &str, value: &str| -> Value {
        json!({"extraArgs": [{"name": name, "value": value}]})
    };
    let cluster = json!({
        "apiVersion": API, "kind": "ClusterConfiguration",
        "kubernetesVersion": format!("v{CURRENT}"),
        "controlPlaneEndpoint": format!("{GATEWAY}:6443"),
        "certificateValidityPeriod": certificates, "caCertificateValidityPeriod": cas,
        "controllerManager": flag("cluster-signing-duration", &certificates),
        "etcd": {"local": flag("listen-metrics-urls", "http://0.0.0.0:2381")},
        "dns": {"disabled": true}, "proxy": {"disabled": true},
    });
    let mut kubelet = node::kubelet_settings();
    // kubeadm would drop an empty list.
    kubelet["enforceNodeAllocatable"] = json!(["none"]);
    format!("{init}\n---\n{cluster}\n---\n{kubelet}\n")
}

fn import_images(lab: &mut Lab) {
    lab.start_containerd(&["kube-apiserver", "kube-controller-manager", "kube-scheduler"]);
    whole::import_etcd();
    for (ours, theirs) in [(whole::ETCD_IMAGE, "etcd:3.6.5-0"), (node::PAUSE, "pause:3.10.1")] {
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
