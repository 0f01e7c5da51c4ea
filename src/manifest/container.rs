//! The sidecar's container.

use std::{collections::BTreeSet, path::Path};

use serde_json::{Value, json};

use super::{
    credentials::Credentials,
    error::{Error, refuse},
    json::{self, Fields},
    options::{Mode, Options},
    probe::{self, Ports},
    record::{BINARY_VOLUME, SIDECAR},
    target::Target,
    variables,
};
use crate::{base::text, process::command_line::Component};

/// Where the host's folder with the binary is mounted, and that folder's default.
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

/// For a static pod, the UID is kubelet's own and not the mirror pod's. `kubectl describe` looks
/// for Events by that one.
const DOWNWARD_VARIABLES: [(&str, &str); 3] = [
    ("POD_NAMESPACE", "metadata.namespace"),
    ("POD_NAME", "metadata.name"),
    ("POD_UID", "metadata.uid"),
];

pub(super) struct Sidecar<'a> {
    pub(super) target: &'a Target<'a>,
    pub(super) options: &'a Options,
    pub(super) credentials: &'a Credentials,
    pub(super) ports: &'a Ports,
    pub(super) in_workload: bool,
}

impl Sidecar<'_> {
    /// The flags that are worked out, and the operator's in place of any with the same name.
    pub(super) fn arguments(&self) -> Result<Vec<String>, Error> {
        let mode = self.mode();
        let health = match mode {
            Mode::Probe => probe::target_health(self.target, self.options)?,
            Mode::Signal | Mode::Observe => None,
        };
        // Only mode probe promises that `/healthz` fails whenever the credentials do. A workload's
        // replicas share their credentials, so `broken` would restart them all together.
        let restart_on =
            if mode == Mode::Probe && !self.in_workload { "broken" } else { "curable" };
        let kubeconfig = self.credentials.kubeconfig.as_ref();
        let worked_out = [
            ("events-for", Some("$(POD_NAMESPACE)/$(POD_NAME)/$(POD_UID)".into())),
            ("kubeconfig", kubeconfig.map(|path| path.to_string_lossy().into())),
            ("listen", Some(self.ports.listen.clone())),
            ("require", self.required_right()),
            ("restart-by", (mode == Mode::Signal).then(|| "signal".into())),
            ("restart-on", Some(restart_on.into())),
            ("server", self.server()?),
            ("target-health", health),
            ("target-process", Some(self.target.process(self.options)?)),
        ];
        let set =
            worked_out.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
        let dry_run = (mode == Mode::Observe).then(|| "--dry-run".into());
        Ok(self.options.flags_over(set.chain(dry_run).collect()))
    }

    /// Without `--image` it has no image yet, as the patch copies the target's.
    ///
    /// It has no readiness probe: kubeadm's upgrade and a Service would wait for that.
    pub(super) fn container(&self, arguments: &[String]) -> Result<Value, Error> {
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
        Ok(json::mapping([
            ("name", SIDECAR.into()),
            ("image", self.options.image.clone().into()),
            ("imagePullPolicy", pull_policy),
            ("command", command),
            ("args", arguments.into()),
            ("env", self.env(arguments)?.into()),
            (
                "ports",
                scraped.map(|port| json!([{"name": METRICS_PORT, "containerPort": port}])).into(),
            ),
            (
                "livenessProbe",
                json!({"httpGet": self.ports.http_get("/livez"), "timeoutSeconds": 15}),
            ),
            ("resources", json!({"requests": {"cpu": "5m", "memory": "16Mi"}})),
            ("securityContext", self.security_context()?),
            ("volumeMounts", mounts.into()),
        ]))
    }

    fn mode(&self) -> Mode {
        self.options.mode.unwrap_or_default()
    }

    /// One right without which the component cannot work.
    fn required_right(&self) -> Option<String> {
        let line = &self.target.command_line;
        match line.component()? {
            Component::Scheduler => Some("create pods/binding".into()),
            Component::ControllerManager if line.is_switched_off("leader-elect") => None,
            Component::ControllerManager => {
                let namespace =
                    line.flag("leader-elect-resource-namespace").unwrap_or("kube-system");
                let name =
                    line.flag("leader-elect-resource-name").unwrap_or("kube-controller-manager");
                let right =
                    format!("update leases.coordination.k8s.io namespace={namespace} name={name}");
                (!right.contains(['$', '`'])).then_some(right)
            }
        }
    }

    /// The target's `--master`. kubelet fills in a `$(NAME)` for the sidecar too, but no shell runs.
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

    /// The client's variables, and those that the arguments and the mounts refer to.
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

    /// The target's user and confinement, with no privilege of any kind.
    fn security_context(&self) -> Result<Value, Error> {
        let copied =
            ["runAsUser", "runAsGroup", "runAsNonRoot", "seLinuxOptions", "seccompProfile"];
        let copied = copied
            .map(|key| (key, self.target.container.at(&format!("/securityContext/{key}")).clone()));
        let own = [
            ("runAsUser", self.runs_as_root()?.then_some(0).into()),
            ("allowPrivilegeEscalation", false.into()),
            ("capabilities", json!({"drop": ["ALL"]})),
            ("readOnlyRootFilesystem", true.into()),
        ];
        Ok(json::mapping(copied.into_iter().chain(own)))
    }

    /// If the manifest names no user, each container runs as its image says. Kubernetes' images
    /// say root, and the sidecar's does not. That matters for reading files and for signals.
    fn runs_as_root(&self) -> Result<bool, Error> {
        let same_user =
            self.options.image.is_none() || !self.target.security("runAsUser").is_null();
        let signals = self.mode() == Mode::Signal;
        match (same_user, *self.target.security("runAsNonRoot") == true) {
            (true, _) => Ok(false),
            (false, false) => Ok(signals || !self.credentials.mounts.is_empty()),
            (false, true) if signals => refuse(
                "a signal needs the container's user, which only its image knows: \
                 set runAsUser in the manifest, or use --mode probe",
            ),
            (false, true) => Ok(false),
        }
    }
}
