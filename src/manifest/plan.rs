//! Works out the sidecar for one pod, as a JSON patch.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use serde_json::{Map, Value, json};

use super::{
    container::{BIN_DIR, Sidecar},
    credentials::Credentials,
    error::{Error, refuse},
    json::{self, Fields},
    mounts::{Mounts, Sources},
    options::{Mode, Options},
    patch::Operation,
    pod::Pod,
    probe::Ports,
    record::{self, ANNOTATION, BINARY_VOLUME, Record},
    target::Target,
};
use crate::process::command_line::CommandLine;

/// What was worked out for one pod.
pub(crate) struct Plan {
    /// The pod's kind and name, for a message.
    pub(crate) pod: String,
    pub(crate) container: String,
    /// The client's own, behind any wrapper, with the manifest's variables filled in.
    pub(crate) command_line: CommandLine,
    pub(crate) process: String,
    pub(crate) mode: Mode,
    /// The options that were given, with the installed ones filled in.
    pub(crate) options: Options,
    /// The host's folder that must hold the binary, unless the sidecar has an image of its own.
    pub(crate) bin_dir: Option<PathBuf>,
    /// Its path in the container. Without one, the target uses the pod's service account.
    pub(crate) kubeconfig: Option<PathBuf>,
    /// Where a process in the pod's network reaches the sidecar.
    pub(crate) address: SocketAddr,
    pub(super) metrics_port: Option<u16>,
    pub(super) on_host_network: bool,
    pub(crate) arguments: Vec<String>,
    /// The change from the Pod or the workload without the sidecar.
    pub(crate) patch: Value,
    /// The patch then adds to the pod's annotations. Otherwise it sets them all.
    pub(crate) has_other_annotations: bool,
    pub(crate) warnings: Vec<String>,
}

impl Plan {
    /// The plan, and the operations that carry it out. The target's pod must have no sidecar.
    pub(super) fn make(
        pod: &Pod<'_>,
        target: &Target<'_>,
        options: Options,
        sources: &Sources<'_>,
    ) -> Result<(Self, Vec<Operation>), Error> {
        let mode = options.mode.unwrap_or_default();
        check_fit(pod, target, mode, &options)?;
        let ports = Ports::choose(target, &options)?;
        let options = Options { mode: Some(mode), port: Some(ports.port), ..options };
        let mounts = Mounts::of(target);
        let read = |path: &Path| mounts.read(path, pod.namespace(), sources);
        let credentials = Credentials::of(target, &mounts, &options, &read)?;
        let sidecar = Sidecar {
            target,
            options: &options,
            credentials: &credentials,
            ports: &ports,
            in_workload: !pod.is_bare(),
        };
        let arguments = sidecar.arguments()?;
        let bin_dir = options
            .image
            .is_none()
            .then(|| PathBuf::from(options.bin_dir.as_deref().unwrap_or(BIN_DIR)));

        let mut patch = Patch {
            pod: target.pod,
            prefix: pod.template(),
            operations: Vec::new(),
            replaced: Map::new(),
        };
        patch.add_sidecar(target, sidecar.container(&arguments)?);
        // A missing folder must not keep the pod, and so the target, from starting.
        let binary = bin_dir.as_ref().map(|path| json!({"name": BINARY_VOLUME, "hostPath": {"path": path, "type": "DirectoryOrCreate"}}));
        patch.add_volumes(credentials.volume.iter().cloned().chain(binary).collect())?;
        if mode == Mode::Probe {
            patch.point_probe(target, ports.http_get("/healthz"));
        }
        // The printed patch is for other nodes too, which may have another binary.
        let printed = patch.clone().finish(Options { binary_sha256: None, ..options.clone() });
        let operations = patch.finish(options.clone());

        let plan = Self {
            pod: pod.to_string(),
            container: target.name().into(),
            command_line: target.command_line.clone(),
            process: target.process(&options)?,
            mode,
            bin_dir,
            kubeconfig: credentials.kubeconfig,
            address: ports.address(),
            metrics_port: ports.metrics,
            on_host_network: target.on_host_network(),
            arguments,
            patch: json!(printed),
            has_other_annotations: !target.pod.at("/metadata/annotations").is_null(),
            warnings: [credentials.warnings, warnings(pod, target, &ports)].concat(),
            options,
        };
        Ok((plan, operations))
    }
}

/// Refuses options that cannot work in this pod, or would do it harm.
fn check_fit(
    pod: &Pod<'_>,
    target: &Target<'_>,
    mode: Mode,
    options: &Options,
) -> Result<(), Error> {
    if options.image.is_none() && !pod.is_bare() {
        return refuse(
            "a workload may run on any node, so its sidecar needs an image: give --image",
        );
    }
    if options.image.is_none() && target.container.text("/image").is_empty() {
        return refuse("the container has no image for the sidecar to run in: give --image");
    }
    if mode == Mode::Signal && target.pod.is_true("/spec/hostPID") {
        return refuse(
            "with hostPID, a signal could reach another pod's process: use --mode probe",
        );
    }
    if mode != Mode::Observe && !["", "Always"].contains(&target.pod.text("/spec/restartPolicy")) {
        return refuse(
            "its restartPolicy is not Always, so kubelet might not start it again: use --mode observe",
        );
    }
    Ok(())
}

fn warnings(pod: &Pod<'_>, target: &Target<'_>, ports: &Ports) -> Vec<String> {
    let mut warnings = Vec::new();
    if !target.container.items("/envFrom").is_empty() {
        warnings.push(
            "the sidecar does not get the container's envFrom: move any proxy variable to env"
                .into(),
        );
    }
    if target.on_host_network() && !pod.is_bare() {
        warnings.push(format!(
            "port {} must be free on each of its nodes, and a static pod's sidecar may have it: \
             -- --listen chooses another",
            ports.port
        ));
    }
    warnings
}

/// Collects the operations, and the values that they overwrite.
#[derive(Clone)]
struct Patch<'a> {
    pod: &'a Value,
    /// Where the pod is in the object that the patch is for.
    prefix: &'a str,
    operations: Vec<Operation>,
    replaced: Map<String, Value>,
}

impl Patch<'_> {
    fn add_sidecar(&mut self, target: &Target<'_>, container: Value) {
        let place = |index| format!("/spec/containers/{index}");
        let needs_image = container.get("image").is_none();
        self.add(&place(target.index + 1), container);
        if needs_image {
            let image = |index| format!("{}{}/image", self.prefix, place(index));
            self.operations
                .push(Operation::Copy { from: image(target.index), path: image(target.index + 1) });
        }
        // With hostPID the sidecar sees the target anyway, and the apiserver refuses both together.
        if !self.pod.is_true("/spec/hostPID") {
            self.remember("/spec/shareProcessNamespace");
            self.add("/spec/shareProcessNamespace", true.into());
        }
    }

    fn add_volumes(&mut self, volumes: Vec<Value>) -> Result<(), Error> {
        let mut names = volumes.iter().map(|volume| volume.text("/name"));
        if let Some(name) = names.find(|name| self.pod.named("/spec/volumes", name).is_some()) {
            return refuse(format!("has a volume named {name} already: rename it"));
        }
        if json::is_empty(self.pod.at("/spec/volumes")) {
            self.remember("/spec/volumes");
            if !volumes.is_empty() {
                self.add("/spec/volumes", volumes.into());
            }
        } else {
            volumes.into_iter().for_each(|volume| self.add("/spec/volumes/-", volume));
        }
        Ok(())
    }

    /// The startup and readiness probes stay on the target. So kubelet still waits for the target
    /// itself before it asks the sidecar, and the pod's readiness means what it did.
    fn point_probe(&mut self, target: &Target<'_>, http_get: Value) {
        let probe = format!("/spec/containers/{}/livenessProbe", target.index);
        let (pointer, value) = match self.pod.at(&probe) {
            Value::Null => (
                probe,
                json!({"httpGet": http_get, "initialDelaySeconds": 10, "timeoutSeconds": 15, "failureThreshold": 4}),
            ),
            _ => (format!("{probe}/httpGet"), http_get),
        };
        self.remember(&pointer);
        self.add(&pointer, value);
    }

    /// Adds the annotation, and whichever mappings around it are missing.
    fn finish(mut self, options: Options) -> Vec<Operation> {
        for mapping in ["/metadata", "/metadata/annotations"] {
            if json::is_empty(self.pod.at(mapping)) {
                self.remember(mapping);
            }
        }
        let replaced = std::mem::take(&mut self.replaced);
        let text = Record { options, replaced }.text();
        match (self.pod.at("/metadata"), self.pod.at("/metadata/annotations")) {
            (Value::Null, _) => self.add("/metadata", json!({"annotations": {ANNOTATION: text}})),
            (_, Value::Null) => self.add("/metadata/annotations", json!({ANNOTATION: text})),
            _ => self.add(record::POINTER, text.into()),
        }
        self.operations
    }

    fn add(&mut self, pointer: &str, value: Value) {
        self.operations.push(Operation::Add { path: format!("{}{pointer}", self.prefix), value });
    }

    fn remember(&mut self, pointer: &str) {
        if let Some((name, value)) = pointer.rsplit('/').next().zip(self.pod.pointer(pointer)) {
            self.replaced.insert(name.into(), value.clone());
        }
    }
}
