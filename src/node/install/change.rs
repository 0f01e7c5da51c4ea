//! Works out each pod's new manifest, with ports that its sidecar can have.

use std::{io, ops::RangeInclusive, path::Path};

use super::binary::{self, Binary};
use crate::{
    base::file,
    manifest::{self, Options, Plan},
    net::ListenAddress,
    node::{progress::Failure, static_pods::StaticPod},
    sidecar::{self, server},
};

/// Tried in turn when a component's usual port is taken.
const SPARE_PORTS: RangeInclusive<u16> = 10281..=10299;

/// A static pod, and what it is to become.
pub(super) struct Change<'a> {
    pub(super) pod: &'a StaticPod,
    pub(super) text: String,
    pub(super) plan: Plan,
    pub(super) sidecar: sidecar::Flags,
}

/// A change for each of `selected`, which are among `all` the node's static pods.
pub(super) fn work_out<'a>(
    selected: &[&'a StaticPod],
    all: &[StaticPod],
    given: &Options,
    binary_sha256: &str,
) -> Result<Vec<Change<'a>>, Failure> {
    let mut changes: Vec<Change> = Vec::new();
    for pod in selected {
        let mut options = given.or(pod.installed.clone().unwrap_or_default());
        if options.image.is_none() {
            options.binary_sha256 = Some(binary_sha256.into());
        }
        // A sidecar that is down for the moment has no socket, but will want its ports again.
        let others = all.iter().filter(|other| !other.is_same_pod(pod));
        let installed = others.filter_map(Change::as_installed).flat_map(|it| it.ports());
        let reserved: Vec<_> = installed.chain(changes.iter().flat_map(Change::ports)).collect();
        changes.push(Change::with_free_ports(pod, &options, &reserved)?);
    }
    Ok(changes)
}

/// The sidecars share one binary. Replacing it for some would give the others a binary that they
/// have not been proved with, at their next start.
pub(super) fn check_none_is_left_out(
    changes: &[Change],
    all: &[StaticPod],
    binary: &Binary,
) -> Result<(), Failure> {
    let others = all.iter().filter(|pod| !changes.iter().any(|it| it.pod.is_same_pod(pod)));
    for other in others.filter_map(Change::as_installed) {
        let is_shared = changes.iter().any(|change| change.plan.bin_dir == other.plan.bin_dir);
        if let Some(path) = other.plan.bin_dir.as_deref().map(binary::path_in)
            && is_shared
            && path.exists()
            && !binary.is_at(&path)
        {
            return Err(Failure(format!(
                "this would replace {}, which the sidecar of {} runs too: \
                 first run install with no component, which upgrades both",
                path.display(),
                other.pod.name
            )));
        }
    }
    Ok(())
}

impl<'a> Change<'a> {
    fn new(pod: &'a StaticPod, options: &Options) -> Result<Self, Failure> {
        let read_host = |path: &Path| {
            file::read(path, manifest::LIMIT).map(|it| it.to_vec()).map_err(|why| why.to_string())
        };
        let injected =
            pod.manifest.inject(options, &read_host).map_err(Failure::in_file(&pod.path))?;
        let Ok([plan]) = <[Plan; 1]>::try_from(injected.plans) else {
            return Err(Failure::in_file(&pod.path)("a static pod's file must define one pod"));
        };
        // kubelet will fill in each `$(NAME)`. A wildcard address fits wherever one can stand.
        let fill = |flag: &String| manifest::substitute(flag, |_| Some("0.0.0.0".into()));
        let arguments: Vec<_> = plan.arguments.iter().map(fill).collect();
        let sidecar =
            sidecar::Flags::read(&arguments, |_| None).map_err(Failure::in_file(&pod.path))?;
        Ok(Self { pod, text: injected.text, plan, sidecar })
    }

    /// The sidecar that the pod has now, if any.
    fn as_installed(pod: &'a StaticPod) -> Option<Self> {
        pod.installed.as_ref().and_then(|_| Self::new(pod, &Options::default()).ok())
    }

    fn with_free_ports(
        pod: &'a StaticPod,
        options: &Options,
        reserved: &[u16],
    ) -> Result<Self, Failure> {
        let wanted = Self::new(pod, options)?;
        if !wanted.alters_manifest() {
            return Ok(wanted);
        }
        let Err(taken) = wanted.check_ports(reserved) else {
            return Ok(wanted);
        };
        if pod.installed.is_some() {
            return Err(taken);
        }
        // `--listen` outranks `port`, so a port that the operator chose is refused and not moved.
        let on_port = |port| Self::new(pod, &Options { port: Some(port), ..options.clone() }).ok();
        SPARE_PORTS.filter_map(on_port).find(|it| it.check_ports(reserved).is_ok()).ok_or(taken)
    }

    pub(super) fn alters_manifest(&self) -> bool {
        self.text.as_bytes() != self.pod.bytes
    }

    fn addresses(&self) -> impl Iterator<Item = (&'static str, ListenAddress)> {
        let metrics = self.sidecar.metrics_listen.map(|address| ("--metrics-listen", address));
        [("--listen", self.sidecar.listen)].into_iter().chain(metrics)
    }

    fn ports(&self) -> Vec<u16> {
        self.addresses().map(|(_, address)| address.port()).collect()
    }

    fn check_ports(&self, reserved: &[u16]) -> Result<(), Failure> {
        // The sidecar that runs now gives up its ports when its pod is replaced.
        let outgoing = self.pod.sidecar().and_then(|_| Self::as_installed(self.pod));
        let released = outgoing.map(|it| it.ports()).unwrap_or_default();
        let mut taken = reserved.to_vec();
        for (flag, address) in self.addresses() {
            let port = address.port();
            let bound = if taken.contains(&port) {
                Err(io::Error::other("a sidecar on this node has that port already"))
            } else if released.contains(&port) {
                Ok(())
            } else {
                server::bind(address).map(drop)
            };
            bound.map_err(|error| {
                Failure(format!(
                    "{0}: the sidecar cannot listen on {address}: {error}; \
                     choose another with: install {0} -- {flag}=ADDRESS",
                    self.pod.name
                ))
            })?;
            taken.push(port);
        }
        Ok(())
    }
}
