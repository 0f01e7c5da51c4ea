//! A throw-away kubeadm cluster of the real programs. It has its own network, mounts and process
//! ids, so nothing reaches the outside, and several can run side by side.
#![allow(dead_code, unreachable_pub, clippy::expect_used, clippy::indexing_slicing)]
#![allow(clippy::panic, clippy::unwrap_used)]

mod namespaces;
pub mod node;
pub mod shell;
pub mod systemd;
pub mod whole;

pub use namespaces::{binary, tools};

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::support::{
    config::{Config, replace},
    ms,
    pki::{Pair, SCHEDULER, Template},
    process::{Ended, Running, Sidecar, finish, isolated},
    secs, wait_up_to,
};

pub const CURRENT: &str = "1.34.3";
pub const NODE: &str = "cp1";
pub const NODE_IP: &str = "192.0.2.10";
pub const SERVER: &str = "https://192.0.2.10:6443";
pub const SCHEDULER_HEALTH: &str = "https://127.0.0.1:10259/healthz";
/// With these, a component authorizes the requests on its own port through the apiserver.
pub const DELEGATING: &str = "--authentication-kubeconfig=scheduler.conf --authorization-kubeconfig=scheduler.conf --bind-address=127.0.0.1";
/// Belongs to `system:masters`.
pub const ADMIN_TOKEN: &str = "admin-token";
/// For a program to start on a busy machine.
pub const SLOW: Duration = secs(180);

pub struct Lab {
    pub dir: PathBuf,
    pub version: &'static str,
    pub ca: Pair,
    pub running: BTreeMap<&'static str, Running>,
}

/// Runs the calling test again in new namespaces, and there calls `test` with an apiserver up.
pub fn in_lab(test: impl FnOnce(&mut Lab)) {
    in_lab_of(CURRENT, test);
}

pub fn in_lab_of(version: &'static str, test: impl FnOnce(&mut Lab)) {
    in_empty_lab(version, |lab| {
        lab.start_apiserver(&[]);
        test(lab);
    });
}

/// With etcd, but no apiserver yet.
pub fn in_empty_lab(version: &'static str, test: impl FnOnce(&mut Lab)) {
    if let Some(dir) = namespaces::enter(version) {
        test(&mut Lab::new(dir, version));
    }
}

/// Runs a command line that holds no spaces but those between its words, and gives its output.
#[track_caller]
pub fn run(line: &str) -> String {
    succeed(&mut command(line))
}

pub fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = isolated(words.next().unwrap());
    command.args(words).envs(go_settings());
    command
}

/// The tests run many labs on few cores, and with these variables the Go programs take a quarter
/// less CPU time. They are not set for the benchmark, because it measures other Go programs.
fn go_settings() -> Vec<(&'static str, &'static str)> {
    match env!("CARGO_CRATE_NAME") {
        "cluster" => vec![("GOMAXPROCS", "1"), ("GOGC", "400")],
        _ => Vec::new(),
    }
}

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let ended = finish(command);
    assert_eq!(ended.code, Some(0), "{command:?}: {ended}");
    ended.stdout
}

pub fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("manifests").join(path)
}

/// The status of a GET, with no look at the server's certificate; 0 if there is none.
pub fn status_of(url: &str) -> u16 {
    let asked =
        finish(&mut command(&format!("curl -sk -m 3 -o /dev/null -w %{{http_code}} {url}")));
    asked.stdout.parse().unwrap()
}

impl Lab {
    fn new(dir: PathBuf, version: &'static str) -> Self {
        let minor: u32 = version.split('.').nth(1).unwrap().parse().unwrap();
        let api =
            format!("kubeadm.k8s.io/v1beta{}", 2 + u8::from(minor >= 22) + u8::from(minor >= 31));
        let init = json!({
            "apiVersion": api, "kind": "InitConfiguration",
            "localAPIEndpoint": {"advertiseAddress": NODE_IP, "bindPort": 6443},
            "nodeRegistration": {"name": NODE, "criSocket": "unix:///run/containerd/containerd.sock"},
        });
        let cluster = json!({
            "apiVersion": api, "kind": "ClusterConfiguration", "kubernetesVersion": format!("v{version}"),
            "apiServer": {"certSANs": ["localhost", "127.0.0.1", "::1", "api.lab.test"]},
        });
        fs::write("kubeadm.yaml", format!("{init}\n---\n{cluster}\n")).unwrap();
        run("kubeadm init phase certs all --config kubeadm.yaml");
        run("kubeadm init phase kubeconfig all --config kubeadm.yaml");

        let read = |name: &str| fs::read_to_string(format!("/etc/kubernetes/pki/{name}")).unwrap();
        let ca = Pair { cert: read("ca.crt"), key: read("ca.key") };
        let mut lab = Self { dir, version, ca, running: BTreeMap::new() };
        lab.serve_with(&Pair { cert: read("apiserver.crt"), key: read("apiserver.key") });
        lab.trust_clients_of(&lab.ca.cert);
        fs::write("tokens.csv", format!("{ADMIN_TOKEN},admin,1,system:masters\n")).unwrap();
        // The lab's own client outlives any swap of certificates.
        let blind = json!({"certificate-authority-data": null, "insecure-skip-tls-verify": true});
        lab.config().cluster(blind).only(json!({"token": ADMIN_TOKEN})).write("admin.conf");
        let url = "http://127.0.0.1:2379";
        lab.start(
            "etcd",
            &format!(
                "--data-dir /run/etcd --listen-client-urls {url} --advertise-client-urls {url}"
            ),
        );
        lab
    }

    pub fn start(&mut self, program: &'static str, flags: &str) {
        self.running.remove(program);
        // Even in the benchmark, these programs share few cores, so Go trades memory for less
        // work in its garbage collector.
        let running = Running::start(command(&format!("{program} {flags}")).env("GOGC", "400"));
        self.running.insert(program, running);
    }

    pub fn stop(&mut self, program: &str) {
        self.running.remove(program).unwrap();
    }

    /// The apiserver reloads this while it runs. Up to 1.22 that can take a minute.
    pub fn serve_with(&self, pair: &Pair) {
        replace("serving.pem", format!("{}{}", pair.cert, pair.key));
    }

    /// And this too.
    pub fn trust_clients_of(&self, pem: &str) {
        replace("client-ca.pem", pem);
    }

    /// A later flag wins.
    pub fn launch_apiserver(&mut self, flags: &[&str]) {
        let pki = "/etc/kubernetes/pki";
        let signing = match self.version {
            "1.17.5" => "--insecure-port=0".into(),
            _ => format!(
                "--service-account-issuer=https://kubernetes.default.svc --service-account-signing-key-file={pki}/sa.key"
            ),
        };
        let (dir, flags) = (self.dir.display(), flags.join(" "));
        let flags = format!(
            "--advertise-address={NODE_IP} --etcd-servers=http://127.0.0.1:2379 \
             --authorization-mode=Node,RBAC --service-cluster-ip-range=10.96.0.0/12 \
             --service-account-key-file={pki}/sa.pub {signing} \
             --requestheader-client-ca-file={pki}/front-proxy-ca.crt \
             --requestheader-allowed-names=front-proxy-client --requestheader-username-headers=X-Remote-User \
             --client-ca-file={dir}/client-ca.pem --token-auth-file=tokens.csv \
             --tls-cert-file={dir}/serving.pem --tls-private-key-file={dir}/serving.pem {flags}"
        );
        self.start("kube-apiserver", &flags);
    }

    pub fn start_apiserver(&mut self, flags: &[&str]) {
        self.launch_apiserver(flags);
        self.wait_for_apiserver(SERVER);
    }

    pub fn wait_for_apiserver(&self, url: &str) {
        wait_up_to(SLOW, || match status_of(&format!("{url}/readyz")) {
            200 => Ok(()),
            status => Err(format!("the apiserver answers {status}")),
        });
    }

    pub fn start_controller_manager(&mut self) {
        self.start(
            "kube-controller-manager",
            "--kubeconfig=admin.conf --leader-elect=false --secure-port=0 \
             --root-ca-file=/etc/kubernetes/pki/ca.crt \
             --service-account-private-key-file=/etc/kubernetes/pki/sa.key \
             --controllers=*,-nodelifecycle,-podgc",
        );
    }

    /// A good kubeconfig for the scheduler, with a new certificate each time.
    pub fn config(&self) -> Config {
        self.config_for(Template::client(SCHEDULER))
    }

    pub fn config_for(&self, client: Template) -> Config {
        Config::new(SERVER, &self.ca, &client.signed_by(&self.ca))
    }

    pub fn try_kubectl(&self, arguments: &str) -> Ended {
        finish(&mut command(&format!(
            "kubectl --kubeconfig admin.conf --cache-dir cache {arguments}"
        )))
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        let ended = self.try_kubectl(arguments);
        assert_eq!(ended.code, Some(0), "kubectl {arguments}: {ended}");
        ended.stdout
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} -o json"))).unwrap()
    }

    #[track_caller]
    pub fn create(&self, objects: impl IntoIterator<Item = Value>) {
        let items: Vec<_> = objects.into_iter().collect();
        fs::write(
            "objects.json",
            json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
        )
        .unwrap();
        self.kubectl("create --validate=false -f objects.json");
    }

    #[track_caller]
    pub fn patch_status(&self, path: &str, status: Value) {
        let mut curl =
            command(&format!("curl -sk --fail-with-body -X PATCH {SERVER}/api/v1/{path}/status"));
        curl.args(["-H", &format!("Authorization: Bearer {ADMIN_TOKEN}")]);
        curl.args(["-H", "Content-Type: application/merge-patch+json"]);
        succeed(curl.args(["-d", &json!({"status": status}).to_string()]));
    }

    /// A Node object with no kubelet behind it.
    pub fn add_node(&self, name: &str, ready: &str) {
        let room = json!({"cpu": "64", "memory": "64Gi", "pods": "2000"});
        let condition =
            json!({"type": "Ready", "status": ready, "lastTransitionTime": "2020-01-01T00:00:00Z"});
        let status = json!({"capacity": room, "allocatable": room, "conditions": [condition]});
        self.create([json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status})]);
    }

    /// Whether some scheduler binds a new pod within this time.
    pub fn binds_a_pod(&self, scheduler: &str, within: Duration) -> bool {
        self.try_kubectl("create serviceaccount default");
        let name = format!("canary-{}", time::OffsetDateTime::now_utc().unix_timestamp_nanos());
        self.create([json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {
            "schedulerName": scheduler, "hostNetwork": true, "automountServiceAccountToken": false,
            "tolerations": [{"operator": "Exists"}], "containers": [{"name": "canary", "image": node::PAUSE}],
        }})]);
        let start = Instant::now();
        while self.get(&format!("pod {name}"))["spec"]["nodeName"].is_null() {
            if start.elapsed() > within {
                return false;
            }
            std::thread::sleep(ms(500));
        }
        true
    }

    #[track_caller]
    pub fn assert_schedules(&self) {
        assert!(self.binds_a_pod("default-scheduler", SLOW), "no pod was bound");
    }

    /// As a plain process on `scheduler.conf`. Without leader election it never exits by itself,
    /// like a standby.
    pub fn start_scheduler(&mut self) -> u32 {
        self.start_scheduler_with("")
    }

    /// The same with the flags that kubeadm gives it, so that it can be asked.
    pub fn start_askable_scheduler(&mut self) -> u32 {
        self.start_scheduler_with(DELEGATING)
    }

    /// A later flag wins.
    pub fn start_scheduler_with(&mut self, flags: &str) -> u32 {
        self.start(
            "kube-scheduler",
            &format!("--kubeconfig=scheduler.conf --leader-elect=false {flags}"),
        );
        wait_up_to(SLOW, || match status_of(SCHEDULER_HEALTH) {
            200 => Ok(()),
            status => Err(format!("the scheduler answers {status}")),
        });
        self.running["kube-scheduler"].child.id()
    }

    /// On `scheduler.conf`, and fast.
    pub fn sidecar(&self, flags: &[&str]) -> Sidecar {
        let mut command = isolated(binary());
        let sidecar = Sidecar::start(
            command
                .env("AUTHPROBE_INTERVAL", "250ms")
                .arg("--kubeconfig=scheduler.conf")
                .args(flags),
        );
        wait_up_to(SLOW, || {
            (sidecar.status()["rounds"] != 0).then_some(()).ok_or("no round".into())
        });
        sidecar
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (name, running) in &self.running {
                eprintln!("--- {name}\n{}", tail(&running.log(), 8));
            }
            eprintln!("--- the sidecar's container\n{}", tail(&node::log("kube-authprobe"), 25));
        }
        if self.running.remove("kubelet").is_some() {
            node::remove_containers();
        }
    }
}

fn tail(log: &str, count: usize) -> String {
    let lines: Vec<String> = log.lines().map(|line| line.chars().take(400).collect()).collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
