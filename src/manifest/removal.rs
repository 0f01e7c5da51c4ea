//! Removes the sidecar from a pod. Only the changes that injecting made are undone, so other edits
//! since then stay.

use serde_json::Value;

use super::{
    error::{Error, refuse},
    flags,
    json::{self, Fields},
    options::Mode,
    ports,
    record::{self, BINARY_VOLUME, FOLDER_VOLUME, MODE_LABEL, Record, SIDECAR, VERSION_LABEL},
};
use crate::base::text;

/// The pod without the sidecar.
pub(super) fn undo(injected: &Value, record: &Record) -> Result<Value, Error> {
    let mut pod = injected.clone();
    retain(&mut pod, "/spec/containers", |container| container.text("/name") != SIDECAR);
    restore_probe(&mut pod, &sidecar_ports(injected, record), record)?;

    let containers = [pod.items("/spec/containers"), pod.items("/spec/initContainers")];
    let mounted = |name: &&str| {
        containers.iter().copied().flatten().any(|c| c.named("/volumeMounts", name).is_some())
    };
    let unused: Vec<_> =
        [BINARY_VOLUME, FOLDER_VOLUME].into_iter().filter(|name| !mounted(name)).collect();
    retain(&mut pod, "/spec/volumes", |volume| !unused.contains(&volume.text("/name")));
    json::set(&mut pod, record::POINTER, None);
    restore(&mut pod, &record::metadata_pointer("labels", MODE_LABEL), record);
    if record.options.version.is_some() {
        restore(&mut pod, &record::metadata_pointer("labels", VERSION_LABEL), record);
    }
    for pointer in ["/spec/volumes", "/metadata/annotations", "/metadata/labels", "/metadata"] {
        if json::is_empty(pod.at(pointer)) && !json::is_empty(injected.at(pointer)) {
            restore(&mut pod, pointer, record);
        }
    }
    if record.replaced.contains_key("uid") {
        restore(&mut pod, "/metadata/uid", record);
    }
    if pod.is_true("/spec/shareProcessNamespace") && !pod.is_true("/spec/hostPID") {
        restore(&mut pod, "/spec/shareProcessNamespace", record);
    }
    Ok(pod)
}

/// Release 0.2.0 left a static pod's fixed UID as it was. kubelet can crash when a pod loses a
/// container and keeps its UID, so such a pod gets a new one.
pub(super) fn renew_uid(pod: &mut Value, record: &Record) {
    if record.sidecar_hash.is_none() && !pod.text("/metadata/uid").is_empty() {
        json::set(pod, "/metadata/uid", Some(json::hash(pod).into()));
    }
}

/// The port that was injected, and the one in the sidecar's flags, which someone may have edited.
fn sidecar_ports(pod: &Value, record: &Record) -> Vec<u16> {
    let flags = record::sidecar(pod).and_then(|sidecar| flags::of_container(sidecar).ok());
    flags.map(|flags| flags.listen.port()).into_iter().chain(record.options.port).collect()
}

/// Points the liveness probe back at the target. A probe that still pointed at the removed sidecar
/// would get its container restarted for ever.
fn restore_probe(pod: &mut Value, sidecar_ports: &[u16], record: &Record) -> Result<(), Error> {
    let mut may_restore = record.options.mode == Some(Mode::Probe);
    for index in 0..pod.items("/spec/containers").len() {
        let container = format!("/spec/containers/{index}");
        for kind in ["livenessProbe", "readinessProbe", "startupProbe"] {
            let probe = format!("{container}/{kind}");
            let http_get = format!("{probe}/httpGet");
            if !ports::number(pod.at(&http_get).at("/port"))
                .is_some_and(|port| sidecar_ports.contains(&port))
            {
                continue;
            }
            if kind != "livenessProbe" || !std::mem::take(&mut may_restore) {
                return refuse(format!(
                    "the {kind} of container {} was pointed at the sidecar by hand: change that back first",
                    text::sanitize(pod.at(&container).text("/name"))
                ));
            }
            let had_probe = record.replaced.contains_key("httpGet");
            restore(pod, if had_probe { &http_get } else { &probe }, record);
        }
    }
    Ok(())
}

/// Gives a field its former value, or removes it if it had none.
fn restore(pod: &mut Value, pointer: &str, record: &Record) {
    let former = pointer.rsplit('/').next().and_then(|name| record.replaced.get(name));
    json::set(pod, pointer, former.cloned());
}

fn retain(pod: &mut Value, list: &str, keep: impl FnMut(&Value) -> bool) {
    if let Some(Value::Array(items)) = pod.pointer_mut(list) {
        items.retain(keep);
    }
}
