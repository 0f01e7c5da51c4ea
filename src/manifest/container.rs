//! The sidecar's container.

use std::{collections::BTreeSet, path::Path};

use serde_json::{Value, json};

use super::{
    credentials::Credentials,
    error::{Error, Refusals, refuse},
    json::{self, Fields},
    options::{Mode, Options},
    ports::Ports,
    probe,
    record::{BINARY_VOLUME, SIDECAR},
    target::Target,
    variables,
};
use crate::{
    base::text,
    process::command_line::{CommandLine, Component},
};

/// The mount path of the host's folder that holds the binary. It is also that folder's default path
/// on the host.
pub(super) const BIN_DIR: &str = "/opt/kube-authprobe";
/// The name of the port at which Prometheus finds `/metrics`.
const METRICS_PORT: &str = "authprobe";

/// The target's variables that change where and how a Go client connects.
const CLIENT_VARIABLES: [&str; 10] = [
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "https_proxy",
    "http_proxy",
    "no_proxy",
    "KUBERNETES_SERVICE_HOST",
    "KUBERNETES_SERVICE_PORT",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

/// The limits that the sidecar gets for each resource on which the target has one.
const LIMITS: [(&str, &str); 2] = [("cpu", "100m"), ("memory", "64Mi")];

/// The variables that the sidecar's flags may refer to. In a static pod, `POD_UID` differs from the
/// mirror pod's UID, and is the one by which `kubectl describe` finds Events.
const DOWNWARD_VARIABLES: [(&str, &str); 4] = [
    ("POD_NAMESPACE", "metadata.namespace"),
    ("POD_NAME", "metadata.name"),
    ("POD_UID", "metadata.uid"),
    ("POD_IP", "status.podIP"),
];

pub(super) struct Sidecar<'a> {
    pub(super) target: &'a Target<'a>,
    pub(super) options: &'a Options,
    pub(super) credentials: &'a Credentials,
    pub(super) ports: &'a Ports,
    pub(super) process: &'a str,
}

impl Sidecar<'_> {
    /// The sidecar's flags: those derived from the manifest, with the operator's replacing any of
    /// the same name.
    pub(super) fn arguments(&self, refusals: &mut Refusals) -> Vec<String> {
        let mode = self.mode();
        let health = match mode {
            Mode::Probe => refusals.collect(probe::target_health(self.target, self.options)),
            Mode::Signal | Mode::Observe => None,
        };
        // Only mode probe promises that `/healthz` fails whenever the credentials do. A workload's
        // replicas share their credentials, so `broken` would restart them all together.
        let restart_on =
            if mode == Mode::Probe && self.target.is_bare() { "broken" } else { "curable" };
        let kubeconfig = self.credentials.kubeconfig.as_ref();
        let own_pod = "$(POD_NAMESPACE)/$(POD_NAME)/$(POD_UID)";
        let derived = [
            ("events-for", self.credentials.reach_own_cluster.then(|| own_pod.into())),
            ("kubeconfig", kubeconfig.map(|path| path.to_string_lossy().into())),
            ("listen", Some(self.ports.listen.clone())),
            ("metrics-listen", self.ports.metrics_listen.clone()),
            ("require", required_right(&self.target.command_line)),
            ("restart-by", (mode == Mode::Signal).then(|| "signal".into())),
            ("restart-on", Some(restart_on.into())),
            ("server", refusals.collect(self.server())),
            ("target-health", health),
            ("target-process", Some(self.process.into())),
        ];
        let set =
            derived.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
        let dry_run = (mode == Mode::Observe).then(|| "--dry-run".into());
        self.options.flags_over(set.chain(dry_run).collect())
    }

    /// The sidecar's container. Without `--image` it has no image yet, because the patch copies the
    /// target's.
    pub(super) fn container(&self, arguments: &[String], refusals: &mut Refusals) -> Value {
        let mut mounts = self.credentials.mounts.clone();
        let (mut command, mut pull_policy) = (Value::Null, Value::Null);
        if self.options.image.is_none() {
            // The runtime cannot make a mount point inside another read-only mount.
            let covers = |mount: &Value| Path::new(BIN_DIR).starts_with(mount.text("/mountPath"));
            let folder = if mounts.iter().any(covers) { "/kube-authprobe" } else { BIN_DIR };
            command = json!([format!("{folder}/kube-authprobe")]);
            pull_policy = self.target.container.at("/imagePullPolicy").clone();
            mounts.push(json!({"name": BINARY_VOLUME, "mountPath": folder, "readOnly": true}));
        }
        // On the host's network, `--listen` is on loopback, where Prometheus cannot reach it.
        let scraped =
            self.ports.metrics.or((!self.target.on_host_network()).then_some(self.ports.port));
        json::mapping([
            ("name", SIDECAR.into()),
            ("image", self.options.image.clone().into()),
            ("imagePullPolicy", pull_policy),
            ("command", command),
            ("args", arguments.into()),
            ("env", refusals.collect(self.env(arguments)).into()),
            (
                "ports",
                scraped.map(|port| json!([{"name": METRICS_PORT, "containerPort": port}])).into(),
            ),
            (
                "livenessProbe",
                json!({"httpGet": self.ports.http_get("/livez"), "timeoutSeconds": 15}),
            ),
            ("readinessProbe", self.readiness_probe().into()),
            ("resources", self.resources()),
            ("securityContext", refusals.collect(self.security_context())),
            ("volumeMounts", mounts.into()),
        ])
    }

    /// A readiness probe, which makes the pod show `1/2` while the credentials fail. Only the
    /// scheduler and the controller-manager get one. Another client may be behind a Service, which
    /// would lose all its replicas at once.
    fn readiness_probe(&self) -> Option<Value> {
        let is_component = self.target.command_line.component().is_some()
            || Component::ALL.iter().any(|component| component.name() == self.process);
        (is_component && self.mode() != Mode::Observe).then(|| {
            let http_get = self.ports.http_get("/readyz/credentials");
            json!({"httpGet": http_get, "periodSeconds": 5, "timeoutSeconds": 5})
        })
    }

    /// Chooses resources that keep the pod's QoS class, and satisfy any quota that the target
    /// satisfies.
    fn resources(&self) -> Value {
        // Pod-level resources decide the QoS class and the quota by themselves, and the containers'
        // requests must fit inside them. The sidecar shares that budget, which may have no room left.
        let pod_has = |field| !json::is_empty(self.target.pod.at(field));
        if pod_has("/spec/resources/requests") || pod_has("/spec/resources/limits") {
            return Value::Null;
        }
        let containers = self.target.pod.items("/spec/containers");
        let has = |field| containers.iter().any(|container| !json::is_empty(container.at(field)));
        if !has("/resources/requests") && !has("/resources/limits") {
            return Value::Null;
        }
        let limited = self.target.container.at("/resources/limits");
        let limits = LIMITS.into_iter().filter(|(resource, _)| limited.get(resource).is_some());
        // A Guaranteed pod's containers must request just what they are limited to.
        let requests = [("cpu", "5m"), ("memory", "16Mi")].into_iter().chain(limits.clone());
        json::mapping([("limits", limits.collect()), ("requests", requests.collect())])
    }

    fn mode(&self) -> Mode {
        self.options.mode.unwrap_or_default()
    }

    /// The value of the target's `--master`. kubelet expands `$(NAME)` for the sidecar too, but
    /// there is no shell to expand `$NAME`.
    fn server(&self) -> Result<Option<String>, Error> {
        match self.options.flag("--server").or(self.target.command_line.flag("master")) {
            Some(server)
                if variables::substitute(server, |_| Some(String::new())).contains(['$', '`']) =>
            {
                refuse("its --master holds a shell's variable: give -- --server=URL")
            }
            server => Ok(server.map(Into::into)),
        }
    }

    /// The sidecar's environment: the target's variables that affect a Go client, and those that
    /// the sidecar's arguments and mounts refer to.
    fn env(&self, arguments: &[String]) -> Result<Vec<Value>, Error> {
        let sub_paths = self.credentials.mounts.iter().map(|mount| mount.text("/subPathExpr"));
        let texts = arguments.iter().map(String::as_str).chain(sub_paths);
        let mut names: BTreeSet<_> = texts.flat_map(variables::references).collect();
        let mut env = Vec::new();
        for (name, field) in DOWNWARD_VARIABLES {
            if names.remove(name) {
                env.push(json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}}));
            }
        }
        let container = self.target.container;
        if let Some(name) = names.iter().find(|name| container.named("/env", name).is_none()) {
            return refuse(format!(
                "the sidecar's flags would refer to $({}), which is not in the container's env: \
                 define it there, or give the flag's value after --",
                text::sanitize(name)
            ));
        }
        names.extend(CLIENT_VARIABLES.map(String::from));
        let mut copied = variables::select(container.items("/env"), names);
        copied.retain(|copy| env.iter().all(|own| own.at("/name") != copy.at("/name")));
        env.extend(copied);
        Ok(env)
    }

    /// Gives the sidecar the target's user and security profiles, with no more privilege than a
    /// signal needs.
    fn security_context(&self) -> Result<Value, Error> {
        let copied = [
            "runAsUser",
            "runAsGroup",
            "runAsNonRoot",
            "appArmorProfile",
            "seLinuxOptions",
            "seccompProfile",
        ];
        let copied = copied
            .map(|key| (key, self.target.container.at(&format!("/securityContext/{key}")).clone()));
        // If the manifest names no user, each container runs as its own image says.
        let may_differ =
            self.options.image.is_some() && self.target.security("runAsUser").is_null();
        let may_be_root = *self.target.security("runAsNonRoot") != true;
        let signals_other_user = may_differ && self.mode() == Mode::Signal;
        if signals_other_user && !may_be_root {
            return refuse(
                "to send a signal, the sidecar must run as the container's user, which only its image knows: \
                 set runAsUser in the manifest, or use --mode probe",
            );
        }
        // The sidecar then needs root: to use CAP_KILL, or to read files that only root may read.
        let reads_files = may_differ && may_be_root && !self.credentials.mounts.is_empty();
        let added = ("add", signals_other_user.then(|| json!(["KILL"])).into());
        let own = [
            ("runAsUser", (signals_other_user || reads_files).then_some(0).into()),
            ("allowPrivilegeEscalation", false.into()),
            ("capabilities", json::mapping([added, ("drop", json!(["ALL"]))])),
            ("readOnlyRootFilesystem", true.into()),
        ];
        Ok(json::mapping(copied.into_iter().chain(own)))
    }
}

/// One RBAC permission without which the component cannot work.
pub(crate) fn required_right(line: &CommandLine) -> Option<String> {
    match line.component()? {
        Component::Scheduler => Some("create pods/binding".into()),
        Component::ControllerManager if line.is_switched_off("leader-elect") => None,
        Component::ControllerManager => {
            let namespace = line.flag("leader-elect-resource-namespace").unwrap_or("kube-system");
            let name = line.flag("leader-elect-resource-name").unwrap_or("kube-controller-manager");
            let right =
                format!("update leases.coordination.k8s.io namespace={namespace} name={name}");
            (!right.contains(['$', '`'])).then_some(right)
        }
    }
}
