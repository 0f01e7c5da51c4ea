//! Works out each pod's new manifest, and picks free ports for its sidecar.

use std::{io, ops::RangeInclusive, path::Path};

use serde_json::Value;

use super::binary::{self, Binary};
use crate::{
    base::file,
    manifest::{self, Options, Plan},
    net::ListenAddress,
    node::host::{
        installed::{self, Installed},
        progress::{Failure, say},
        static_pods::{self, StaticPod},
    },
    process::container::Member,
    sidecar::{Flags, server},
};

/// These ports are tried in turn when the usual port of a component's sidecar is taken.
const SPARE_PORTS: RangeInclusive<u16> = 10281..=10299;

/// A static pod and its new manifest.
pub(super) struct Change<'a> {
    pub(super) pod: &'a StaticPod,
    pub(super) text: String,
    /// The Pod object in that text.
    pub(super) value: Value,
    pub(super) plan: Plan,
}

/// Returns a change for each of the `selected` pods. `all` lists every static pod on the node.
pub(super) fn work_out<'a>(
    selected: &[&'a StaticPod],
    all: &[StaticPod],
    given: &Options,
    record: &Installed,
    binary: &Binary,
) -> Result<Vec<Change<'a>>, Failure> {
    let sha256 = binary.sha256();
    let mut changes: Vec<Change> = Vec::new();
    for pod in selected {
        let recorded = record.options(pod);
        if pod.installed.is_none() && recorded.is_some() {
            say(format_args!("{}: restoring the options in {}", pod.name, installed::PATH));
        }
        let mut options =
            given.or(pod.installed.as_ref().or(recorded).cloned().unwrap_or_default());
        if options.image.is_none() {
            options.binary_sha256 = Some(sha256.clone());
            options.version = Some(env!("CARGO_PKG_VERSION").into());
        }
        // A sidecar that is down at the moment holds no socket, but will need its ports again.
        let others = all.iter().filter(|other| !other.is_same_pod(pod));
        let installed = others.filter_map(StaticPod::sidecar_flags).flat_map(|flags| ports(&flags));
        let reserved: Vec<_> =
            installed.chain(changes.iter().flat_map(|change| ports(&change.plan.flags))).collect();
        changes.push(Change::with_free_ports(pod, &options, &reserved)?);
    }
    Ok(changes)
}

/// Refuses to replace the shared binary for only some of the sidecars. At their next start, the
/// others would run a binary that was never tested with them.
pub(super) fn check_none_is_left_out(
    changes: &[Change],
    all: &[StaticPod],
    binary: &Binary,
) -> Result<(), Failure> {
    let others = all.iter().filter(|pod| !changes.iter().any(|change| change.pod.is_same_pod(pod)));
    let installed = others.filter(|pod| pod.installed.is_some());
    for other in installed.filter_map(|pod| Change::new(pod, &Options::default()).ok()) {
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
            file::read(path, manifest::LIMIT)
                .map(|bytes| bytes.to_vec())
                .map_err(|why| why.to_string())
        };
        let injected =
            pod.manifest.inject(options, &read_host).map_err(Failure::in_file(&pod.path))?;
        let Ok([plan]) = <[Plan; 1]>::try_from(injected.plans) else {
            return Err(Failure::in_file(&pod.path)("a static pod's file must define one pod"));
        };
        let value = static_pods::object_in(&injected.text);
        Ok(Self { pod, text: injected.text, value, plan })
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
        // `--listen` takes precedence over `port`. So if the operator chose a port that is taken,
        // we fail and do not pick another one.
        let on_port = |port| Self::new(pod, &Options { port: Some(port), ..options.clone() }).ok();
        SPARE_PORTS
            .filter_map(on_port)
            .find(|change| change.check_ports(reserved).is_ok())
            .ok_or(taken)
    }

    pub(super) fn alters_manifest(&self) -> bool {
        self.text.as_bytes() != self.pod.bytes
    }

    fn check_ports(&self, reserved: &[u16]) -> Result<(), Failure> {
        // The sidecar that runs now gives up its ports when its pod is replaced.
        let flags_of =
            |sidecar: Member| Flags::read(sidecar.command_line.words().get(1..)?, |_| None).ok();
        let outgoing = self.pod.sidecar().and_then(flags_of);
        let released = outgoing.as_ref().map(ports).unwrap_or_default();
        let mut taken = reserved.to_vec();
        for (flag, address) in addresses(&self.plan.flags) {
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

fn addresses(sidecar: &Flags) -> impl Iterator<Item = (&'static str, ListenAddress)> {
    let metrics = sidecar.metrics_listen.map(|address| ("--metrics-listen", address));
    [("--listen", sidecar.listen)].into_iter().chain(metrics)
}

fn ports(sidecar: &Flags) -> Vec<u16> {
    addresses(sidecar).map(|(_, address)| address.port()).collect()
}
