//! A control-plane node as kubeadm makes it: all four static pods, and a kubelet that rotates its
//! certificate.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::{CURRENT, Lab, NODE, NODE_IP, SERVER, SLOW, command, in_empty_lab, node, run, tools};
use crate::support::{
    config::Config,
    pki::{DAY, Pair, Template},
    process::finish,
    wait_up_to,
};

pub const KUBELET_CONF: &str = "/etc/kubernetes/kubelet.conf";
pub const ROTATED: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
pub const ETCD_IMAGE: &str = "lab.test/etcd:3.6.4-0";

/// `prepare` may change kubeadm's files before anything has read them.
pub fn in_whole_node(prepare: impl FnOnce(&mut Lab), test: impl FnOnce(&mut Lab)) {
    in_whole_node_of(CURRENT, prepare, test);
}

pub fn in_whole_node_of(
    version: &'static str,
    prepare: impl FnOnce(&mut Lab),
    test: impl FnOnce(&mut Lab),
) {
    in_empty_lab(version, |lab| {
        lab.stop("etcd");
        lab.boot_whole_node(prepare);
        test(lab);
    });
}

/// kubeadm's folder of certificates.
pub fn pki() -> PathBuf {
    let settings = fs::read_to_string("kubeadm.yaml").unwrap();
    let cluster: Value = serde_json::from_str(settings.lines().last().unwrap()).unwrap();
    cluster["certificatesDir"].as_str().unwrap_or("/etc/kubernetes/pki").into()
}

pub fn kubelet_certificate() -> Template {
    member_of("system:nodes", &format!("system:node:{NODE}"))
}

pub fn member_of(group: &str, name: &str) -> Template {
    Template::client(name)
        .with(|it| it.distinguished_name.push(rcgen::DnType::OrganizationName, group))
}

/// As kubelet does it: a new file with both halves, and the link moved to it.
pub fn rotate(file: &str, pair: &Pair) {
    let file = format!("/var/lib/kubelet/pki/{file}.pem");
    fs::create_dir_all("/var/lib/kubelet/pki").unwrap();
    fs::write(&file, format!("{}{}", pair.cert, pair.key)).unwrap();
    symlink(file, "/var/lib/kubelet/pki/next").unwrap();
    fs::rename("/var/lib/kubelet/pki/next", ROTATED).unwrap();
}

impl Lab {
    /// Has kubeadm make all credentials anew, with these fields in the cluster's settings.
    pub fn start_over_with(&mut self, fields: Value) {
        let settings = fs::read_to_string("kubeadm.yaml").unwrap();
        let (init, cluster) = settings.split_once("\n---\n").unwrap();
        let mut cluster: Value = serde_json::from_str(cluster).unwrap();
        cluster.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        fs::write("kubeadm.yaml", format!("{init}\n---\n{cluster}\n")).unwrap();
        self.succeed("rm -r /etc/kubernetes/pki /etc/kubernetes/*.conf");
        run("kubeadm init phase certs all --config kubeadm.yaml");
        run("kubeadm init phase kubeconfig all --config kubeadm.yaml");
        let read = |name| fs::read_to_string(pki().join(name)).unwrap();
        // Go writes ECDSA keys in a form that rcgen does not read.
        let key = run(&format!("openssl pkey -in {}/ca.key", pki().display()));
        self.ca = Pair { cert: read("ca.crt"), key };
    }

    pub fn boot_whole_node(&mut self, prepare: impl FnOnce(&mut Self)) {
        self.write_whole_node();
        prepare(self);
        self.restart_kubelet();
        self.wait_for_apiserver(SERVER);
        // kubeadm reads its settings back from the cluster, and from the apiserver's mirror pod.
        wait_up_to(SLOW, || {
            let ended = self.try_kubectl(&format!("get pod -n kube-system kube-apiserver-{NODE}"));
            (ended.code == Some(0)).then_some(()).ok_or(ended.stderr)
        });
        run("kubeadm init phase upload-config all --config kubeadm.yaml");
    }

    fn write_whole_node(&mut self) {
        self.start_containerd(&["kube-apiserver", "kube-controller-manager", "kube-scheduler"]);
        import_etcd();
        run("mkdir /var/lib/etcd");
        run("mount -t tmpfs tmpfs /var/lib/etcd");
        run("kubeadm init phase etcd local --config kubeadm.yaml");
        // There is no manifest if the configuration names an external etcd.
        let manifest = "/etc/kubernetes/manifests/etcd.yaml";
        if let Ok(text) = fs::read_to_string(manifest) {
            let mut pod: Value = serde_saphyr::from_str(&text).unwrap();
            let etcd = pod["spec"]["containers"][0].as_object_mut().unwrap();
            // Debian's etcd is older than kubeadm expects, and lacks the routes of these probes.
            etcd.retain(|field, _| !field.ends_with("Probe"));
            etcd.insert("image".into(), ETCD_IMAGE.into());
            fs::write(manifest, pod.to_string()).unwrap();
        }
        run("kubeadm init phase control-plane all --config kubeadm.yaml");
        self.write_rotating_kubelet();
        self.write_own_kubeconfig();
    }

    /// The files of a kubelet that rotates its certificate. [`Self::restart_kubelet`] starts it.
    pub fn write_rotating_kubelet(&self) {
        let pair = kubelet_certificate().dates(-100 * DAY, 265 * DAY).signed_by(&self.ca);
        rotate("kubelet-client-2020-01-01-00-00-00", &pair);
        let rotating = json!({"client-certificate": ROTATED, "client-key": ROTATED});
        self.config().only(rotating).write(KUBELET_CONF);
        let socket = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        });
        fs::write("/var/lib/kubelet/instance-config.yaml", socket.to_string()).unwrap();
        let mut settings = node::kubelet_settings();
        settings["rotateCertificates"] = true.into();
        settings["authentication"] = json!({"x509": {"clientCAFile": pki().join("ca.crt")}});
        if self.minor() >= 32 {
            // A test stops the same container many times, and would wait ever longer for it.
            settings["featureGates"] = json!({"KubeletCrashLoopBackOffMax": true});
            settings["crashLoopBackOff"] = json!({"maxContainerRestartPeriod": "5s"});
        }
        fs::write("/var/lib/kubelet/config.yaml", settings.to_string()).unwrap();
    }

    /// The controller-manager reads its signing keys only when it starts its controllers, which can
    /// be long after its own start. It exits if a test has spoilt one of those keys by then.
    pub fn wait_for_controllers(&self) {
        wait_up_to(SLOW, || {
            let ask = "curl -sk -m 3 https://127.0.0.1:10257/healthz?verbose";
            // The checks of all controllers appear together, after the last one has started.
            let checks = finish(&mut command(ask)).stdout;
            checks.contains("[+]namespace-controller ok").then_some(()).ok_or(checks)
        });
    }

    fn minor(&self) -> u32 {
        self.version.split('.').nth(1).unwrap().parse().unwrap()
    }

    /// The lab's own client does not depend on the files that a test lets expire.
    pub fn write_own_kubeconfig(&self) {
        let admin = member_of("system:masters", "lab").signed_by(&self.ca);
        let blind = json!({"certificate-authority-data": null, "insecure-skip-tls-verify": true});
        Config::new(SERVER, &self.ca, &admin).cluster(blind).write("admin.conf");
    }

    /// With the flags of kubeadm's systemd unit.
    pub fn restart_kubelet(&mut self) {
        let runtime = match self.minor() {
            ..27 => {
                "--container-runtime=remote --container-runtime-endpoint=unix:///run/containerd/containerd.sock"
            }
            _ => "",
        };
        self.start(
            "kubelet",
            &format!(
                "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
                 --kubeconfig={KUBELET_CONF} --config=/var/lib/kubelet/config.yaml --node-ip={NODE_IP} {runtime}"
            ),
        );
    }
}

/// A script in front of Debian's etcd drops the flags that it does not know yet.
pub fn import_etcd() {
    let script = "#!/busybox sh\nfor flag; do\n  shift\n  case $flag in\n    \
                  --feature-gates=* | --watch-progress-*) ;;\n    *) set -- \"$@\" \"$flag\" ;;\n  \
                  esac\ndone\nexec /debian/etcd \"$@\"\n";
    fs::write("etcd.sh", script).unwrap();
    run("chmod +x etcd.sh");
    let libraries = ["/lib64/ld-linux-x86-64.so.2", "/lib/x86_64-linux-gnu/libc.so.6"];
    let own = [
        ("/usr/local/bin/etcd", &*fs::canonicalize("etcd.sh").unwrap()),
        ("/debian/etcd", &tools().join("debian/usr/bin/etcd")),
        ("/busybox", &tools().join("debian/bin/busybox")),
    ];
    node::import(ETCD_IMAGE, &[&own[..], &libraries.map(|it| (it, Path::new(it)))].concat(), &[]);
}
