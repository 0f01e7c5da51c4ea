//! Derives the sidecar for one pod from its manifest.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::{
    container::{BIN_DIR, Sidecar},
    credentials::Credentials,
    error::{Error, Refusals},
    flags,
    hand_edit::HandEdit,
    json::Fields,
    mounts::{Mounts, Sources},
    options::{Mode, Options},
    patch::{Additions, Patch, RecordIn},
    pod::Pod,
    ports::Ports,
    record::BINARY_VOLUME,
    target::Target,
};
use crate::sidecar::Flags;

/// The sidecar that was derived for one pod.
pub(crate) struct Plan {
    /// The pod's kind and name, for a message.
    pub(crate) pod: String,
    pub(crate) container: String,
    pub(crate) process: String,
    pub(crate) mode: Mode,
    /// The options that were given, with the installed ones filled in.
    pub(crate) options: Options,
    /// The host's folder that must hold the binary, unless the sidecar has an image of its own.
    pub(crate) bin_dir: Option<PathBuf>,
    /// The kubeconfig's path in the container. `None` means that the target uses the pod's service
    /// account.
    pub(crate) kubeconfig: Option<PathBuf>,
    /// Where a process in the pod's network reaches the sidecar.
    pub(crate) address: SocketAddr,
    pub(super) metrics_port: Option<u16>,
    pub(super) on_host_network: bool,
    pub(crate) arguments: Vec<String>,
    /// Those arguments, parsed as the sidecar will parse them.
    pub(crate) flags: Flags,
    /// The JSON patch that adds the sidecar to the Pod or the workload.
    pub(crate) patch: Value,
    /// Whether the target is the pod's first container, as it is in what kubeadm writes.
    pub(crate) is_first_container: bool,
    /// What the pod's present sidecar would lose.
    pub(crate) hand_edit: Option<HandEdit>,
    pub(crate) warnings: Vec<String>,
}

impl Plan {
    /// Returns the plan, and the target's pod with the sidecar added. The pod must not have a
    /// sidecar yet.
    pub(super) fn make(
        pod: &Pod<'_>,
        target: &Target<'_>,
        options: Options,
        sources: &Sources<'_>,
    ) -> Result<(Self, Value), Error> {
        let mode = options.mode.unwrap_or_default();
        let mut refusals = Refusals::default();
        let process = refusals.collect(target.process(&options));
        check_options_fit_pod(target, &process, &options, &mut refusals);
        let ports = refusals.collect(Ports::choose(pod, target, &options));
        let options = Options { mode: Some(mode), port: Some(ports.port), ..options };
        let mounts = Mounts::of(target);
        let read = |path: &Path| mounts.read(path, pod.namespace(), sources);
        let credentials = refusals.collect(Credentials::of(target, &mounts, &options, &read));
        let sidecar = Sidecar {
            target,
            options: &options,
            credentials: &credentials,
            ports: &ports,
            process: &process,
        };
        let arguments = sidecar.arguments(&mut refusals);
        let sidecar = sidecar.container(&arguments, &mut refusals);
        refusals.into_result()?;
        let flags = flags::of_arguments(&arguments).map_err(|why| {
            Error::new(format!("the sidecar would not start ({why}): give that flag after --"))
        })?;

        let bin_dir = options
            .image
            .is_none()
            .then(|| PathBuf::from(options.bin_dir.as_deref().unwrap_or(BIN_DIR)));
        // A missing folder must not keep the pod, and so the target, from starting.
        let binary = bin_dir.as_ref().map(|path| {
            json!({"name": BINARY_VOLUME, "hostPath": {"path": path, "type": "DirectoryOrCreate"}})
        });
        let additions = Additions {
            sidecar,
            volumes: credentials.volume.into_iter().chain(binary).collect(),
            liveness: (mode == Mode::Probe).then(|| ports.http_get("/healthz")),
        };
        let injected = Patch::new(target, &additions, options.clone(), RecordIn::Annotation)?;
        // The printed patch is for other nodes too, which may have another binary.
        let printed = Patch::new(target, &additions, options.chosen(), RecordIn::Sidecar)?;
        let plan = Self {
            pod: pod.to_string(),
            container: target.name().into(),
            process,
            mode,
            bin_dir,
            kubeconfig: credentials.kubeconfig,
            address: ports.address(),
            metrics_port: ports.metrics,
            on_host_network: target.on_host_network(),
            arguments,
            flags,
            patch: printed.operations(),
            is_first_container: target.index == 0,
            hand_edit: None,
            warnings: [credentials.warnings, warnings(target, &ports)].concat(),
            options,
        };
        Ok((plan, injected.into_pod()))
    }
}

/// Refuses options that cannot work in this pod, or would do it harm.
fn check_options_fit_pod(
    target: &Target<'_>,
    process: &str,
    options: &Options,
    refusals: &mut Refusals,
) {
    let mode = options.mode.unwrap_or_default();
    if options.image.is_none() && !target.is_bare() {
        refusals.add("a workload may run on any node, so its sidecar needs an image: give --image");
    } else if options.image.is_none() && target.container.text("/image").is_empty() {
        refusals.add("the container has no image for the sidecar to run in: give --image");
    }
    if mode == Mode::Signal && target.pod.is_true("/spec/hostPID") {
        refusals.add("with hostPID, a signal could reach another pod's process: use --mode probe");
    }
    if mode == Mode::Signal && !process.is_empty() && target.runs_in_another_container(process) {
        refusals.add(
            "another container runs the same program, so a signal could reach the wrong one: \
             use --mode probe",
        );
    }
    if mode != Mode::Observe && !["", "Always"].contains(&target.pod.text("/spec/restartPolicy")) {
        refusals.add(
            "its restartPolicy is not Always, so kubelet might not start it again: use --mode observe",
        );
    }
}

fn warnings(target: &Target<'_>, ports: &Ports) -> Vec<String> {
    let mut warnings = Vec::new();
    if !target.container.items("/envFrom").is_empty() {
        warnings.push(
            "the sidecar does not get the container's envFrom: move any proxy variable to env"
                .into(),
        );
    }
    if target.on_host_network() && !target.is_bare() {
        warnings.push(format!(
            "port {} must be free on each of its nodes: -- --listen chooses another",
            ports.port
        ));
    }
    warnings
}
