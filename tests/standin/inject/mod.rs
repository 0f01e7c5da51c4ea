//! `inject`, which needs no server. The cluster tests hold its output against Go's reading.

mod files;
mod golden;
mod layout;
mod properties;
mod refusals;
mod stored;
mod worked_out;

use std::{fs, io::Write, path::Path, process::Stdio};

use serde_json::{Value, json};

use crate::{
    PROGRAM,
    support::{
        assert_has,
        process::{Ended, isolated},
    },
};

const ANNOTATION: &str = "kube-authprobe/injection";

fn input(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/standin/inject/inputs");
    fs::read_to_string(folder.join(name)).unwrap()
}

/// Runs `inject -` with these flags, which hold no spaces but those between them.
fn run(manifest: impl AsRef<[u8]>, flags: &str) -> Ended {
    let mut command = isolated(PROGRAM);
    command.args(["inject", "-"]).args(flags.split_whitespace());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // It may refuse its flags, or a long input, without reading to the end.
    let _ = child.stdin.take().unwrap().write_all(manifest.as_ref());
    child.wait_with_output().unwrap().into()
}

#[track_caller]
fn output(manifest: impl AsRef<[u8]>, flags: &str) -> String {
    let ended = run(manifest, flags);
    assert_eq!(ended.code, Some(0), "{flags}: {ended}");
    ended.stdout
}

#[track_caller]
fn injected(manifest: &Value, flags: &str) -> Value {
    serde_json::from_str(&output(manifest.to_string(), flags)).unwrap()
}

#[track_caller]
fn assert_refused(ended: &Ended, code: i32, parts: &[&str]) {
    assert_eq!((ended.code, ended.stdout.as_str()), (Some(code), ""), "{parts:?}: {ended}");
    assert_eq!(ended.stderr.lines().count(), 1, "{ended}");
    assert_has(&ended.stderr, parts);
}

/// A small static pod whose kubeconfig is on no machine.
fn pod() -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "s"}, "spec": {
        "hostNetwork": true,
        "containers": [{
            "name": "main", "image": "k:1", "command": ["kube-scheduler", "--kubeconfig=/k/config"],
            "livenessProbe": {"httpGet": {"port": 10259, "path": "/livez", "scheme": "HTTPS"}},
            "volumeMounts": [{"name": "k", "mountPath": "/k/config"}],
        }],
        "volumes": [{"name": "k", "hostPath": {"path": "/nowhere/config"}}],
    }})
}

/// That pod with other fields in its `spec` and in its container.
fn pod_with(spec: Value, container: Value) -> Value {
    let mut pod = pod();
    for (pointer, fields) in [("/spec/containers/0", container), ("/spec", spec)] {
        let place = pod.pointer_mut(pointer).unwrap().as_object_mut().unwrap();
        place.extend(fields.as_object().unwrap().clone());
    }
    pod
}

fn workload(kind: &str, pod: &Value) -> Value {
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": pod["metadata"], "spec": {"template": {"spec": pod["spec"]}}})
}

fn list(items: &[Value]) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

fn sidecar(pod: &Value) -> &Value {
    let containers = pod["spec"]["containers"].as_array().unwrap();
    containers.iter().find(|container| container["name"] == "kube-authprobe").unwrap()
}

/// The value of one of the sidecar's flags.
fn flag<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    let mut flags = sidecar(pod)["args"].as_array().unwrap().iter();
    flags.find_map(|flag| flag.as_str()?.strip_prefix(name)?.strip_prefix('='))
}
