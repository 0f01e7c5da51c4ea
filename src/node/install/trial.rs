//! The trial pod is a short-lived static pod. Before we stop a component, it shows that kubelet can
//! create the component's new pod.
//!
//! Its container has the component's image and mounts, and prints its version. For `install`, an init
//! container first runs `check` as the sidecar. The outcome is read from the containers' logs, so no
//! apiserver is needed.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde_json::{Map, Value, json};

use crate::{
    node::host::{
        kubelet_settings::KubeletSettings,
        progress::{Failure, say},
        restart::{self, Pending},
        static_pods::{SIDECAR, StaticPod, TRIAL_FILE},
        swap::{self, Access, Swap},
    },
    process::container::Member,
};

const CHECK: &str = "check";
const COMPONENT: &str = "component";
/// The sidecar's flags that `check` also accepts.
const CHECK_FLAGS: [&str; 5] = ["--kubeconfig", "--context", "--server", "--timeout", "--require"];

/// Only these fields are copied. If the trial pod had resource requests or ports, kubelet might
/// evict another pod to make room for it.
const POD_FIELDS: [&str; 7] = [
    "hostNetwork",
    "hostAliases",
    "dnsPolicy",
    "dnsConfig",
    "runtimeClassName",
    "securityContext",
    "volumes",
];
const CONTAINER_FIELDS: [&str; 7] =
    ["image", "imagePullPolicy", "command", "workingDir", "env", "securityContext", "volumeMounts"];

/// Runs a trial pod for `new_pod`, the Pod object that will replace `pod`.
pub(super) async fn run(
    pod: &StaticPod,
    target: &Member,
    new_pod: &Value,
    limit: Duration,
) -> Result<(), Failure> {
    let kubelet = KubeletSettings::read();
    if kubelet.may_be_full() {
        say(format_args!(
            "warning: {}: no trial pod is run, as the node is full and kubelet would evict a pod",
            pod.name
        ));
        return Ok(());
    }
    // A unique name keeps this pod from being mistaken for an earlier trial pod, or having to wait
    // for one.
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let name = format!("kube-authprobe-trial-{:x}", now.as_millis());
    let program = target.command_line.words().first().map_or("", String::as_str);
    let text = manifest(&name, new_pod, &target.container.name, program).to_string();

    let file = TrialFile(pod.path.with_file_name(TRIAL_FILE));
    Swap::prepare(&file.0, None, text.into_bytes(), Access::Private)?.apply()?;
    let poll = async || judge(log_folder(&kubelet.pod_logs, &name).as_deref());
    let tried = restart::wait_for(&pod.name, limit, Duration::ZERO, poll).await;
    tried.map_err(|why| Failure(format!("{}: {why}; so it was left running", pod.name)))?;
    say(format_args!("{}: the trial pod passed", pod.name));
    Ok(())
}

/// Removes the trial pod that a killed run has left behind.
pub(super) fn remove_leftover(manifests: &Path) {
    drop(TrialFile(manifests.join(TRIAL_FILE)));
}

/// Dropping it removes the trial's manifest, and kubelet then removes the pod.
struct TrialFile(PathBuf);

impl Drop for TrialFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
        swap::remove_leftovers(&self.0);
    }
}

fn manifest(name: &str, pod: &Value, container: &str, program: &str) -> Value {
    let named = |name: &str| {
        pod.pointer("/spec/containers")?
            .as_array()?
            .iter()
            .find(|container| container["name"] == name)
    };
    let component = json!({"name": COMPONENT, "command": [program, "--version"]});
    let component =
        with_fields(component, named(container).unwrap_or(&Value::Null), &CONTAINER_FIELDS);
    let check = named(SIDECAR).map(|sidecar| {
        let flags = sidecar["args"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let flags = flags.filter(|flag| CHECK_FLAGS.iter().any(|name| flag.starts_with(name)));
        let args: Vec<_> = [CHECK].into_iter().chain(flags).collect();
        with_fields(json!({"name": CHECK, "args": args}), sidecar, &CONTAINER_FIELDS)
    });
    let spec = json!({
        "initContainers": Vec::from_iter(check),
        "containers": [component],
        // kubelet restarts a failed container at once, so a second log file shows a failure.
        "restartPolicy": "OnFailure",
        "terminationGracePeriodSeconds": 1,
    });
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": pod.pointer("/metadata/namespace")},
        "spec": with_fields(spec, &pod["spec"], &POD_FIELDS),
    })
}

/// Returns `own`, with the fields in `names` copied from `from` unless `own` already has them.
fn with_fields(own: Value, from: &Value, names: &[&str]) -> Value {
    let copied = names.iter().filter_map(|name| Some((name.to_string(), from.get(name)?.clone())));
    copied.chain(own.as_object().cloned().unwrap_or_default()).collect::<Map<_, _>>().into()
}

fn log_folder(pod_logs: &Path, name: &str) -> Option<PathBuf> {
    let mut folders = fs::read_dir(pod_logs).ok()?.flatten();
    Some(folders.find(|folder| folder.file_name().to_string_lossy().contains(name))?.path())
}

/// Reads the outcome from the pod's log folder. kubelet creates that folder before the pod's
/// sandbox, and adds a file each time a container starts.
fn judge(logs: Option<&Path>) -> Result<(), Pending> {
    let logs = logs.ok_or("kubelet has not begun the trial pod")?;
    let log = |container: &str, start: u8| logs.join(format!("{container}/{start}.log"));
    let lines = |container| restart::last_lines(&log(container, 0));
    if lines(COMPONENT).iter().any(|line| line.contains("Kubernetes")) {
        return Ok(());
    }
    for (container, failure) in [
        (CHECK, "in a trial pod, with the sidecar's user and mounts, check fails"),
        (COMPONENT, "in a trial pod, its program does not start"),
    ] {
        if log(container, 1).exists() {
            let lines = lines(container);
            let cause = lines.iter().find(|line| line.starts_with("FAIL")).or(lines.last());
            let cause: Vec<_> =
                cause.map_or("see kubelet's log", String::as_str).split_whitespace().collect();
            return Err(Pending::Never(format!("{failure}: {}", cause.join(" "))));
        }
    }
    Err("the trial pod has not run (kubelet's log says if an image is missing)".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trial_has_the_users_and_mounts_and_asks_for_no_room() {
        let claims = json!({
            "ports": [{"containerPort": 1}], "resources": {"requests": {"cpu": "1"}},
            "livenessProbe": {}, "securityContext": {"runAsUser": 7}, "volumeMounts": ["m"],
        });
        let claiming = |own| {
            with_fields(own, &claims, &["ports", "resources", "securityContext", "volumeMounts"])
        };
        let component =
            claiming(json!({"name": "main", "image": "a", "command": ["sh"], "args": ["-c"]}));
        let args = ["--kubeconfig=/k", "--listen=:1", "--require=get pods", "--dry-run"];
        let sidecar = claiming(json!({"name": SIDECAR, "image": "b", "args": args}));
        let pod = json!({
            "metadata": {"name": "x", "namespace": "n", "uid": "ab", "labels": {"component": "x"}},
            "spec": {"hostNetwork": true, "volumes": ["v"], "containers": [sidecar, component]},
        });
        let trial = manifest("t", &pod, "main", "/bin/x");

        assert_eq!(trial["metadata"], json!({"name": "t", "namespace": "n"}));
        let (user, mounts) = (&claims["securityContext"], &claims["volumeMounts"]);
        let expected = json!({
            "hostNetwork": true, "volumes": ["v"],
            "restartPolicy": "OnFailure", "terminationGracePeriodSeconds": 1,
            "initContainers": [{
                "name": "check", "image": "b", "securityContext": user, "volumeMounts": mounts,
                "args": ["check", "--kubeconfig=/k", "--require=get pods"],
            }],
            "containers": [{
                "name": "component", "image": "a", "securityContext": user, "volumeMounts": mounts,
                "command": ["/bin/x", "--version"],
            }],
        });
        assert_eq!(trial["spec"], expected);
    }

    #[test]
    fn only_the_components_version_passes_and_a_second_start_fails_at_once() {
        let outcome = |files: &[(&str, &str)]| {
            let logs = tempfile::tempdir().unwrap();
            for (name, text) in files {
                let path = logs.path().join(name);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                let lines =
                    text.lines().map(|line| format!("2026-01-01T00:00:00Z stdout F {line}\n"));
                fs::write(path, lines.collect::<String>()).unwrap();
            }
            judge(Some(logs.path()))
        };
        assert!(outcome(&[("component/0.log", "Kubernetes v1.34.3")]).is_ok());
        for unfinished in [&[][..], &[("check/0.log", "result: ok"), ("component/0.log", "")]] {
            assert!(matches!(outcome(unfinished), Err(Pending::Yet(_))));
        }
        let denied = [("check/0.log", "FAIL  file   denied\ncure: x"), ("check/1.log", "")];
        assert!(
            matches!(outcome(&denied), Err(Pending::Never(why)) if why.ends_with("file denied"))
        );
        let crashed = [("component/0.log", "exec format error"), ("component/1.log", "")];
        assert!(matches!(outcome(&crashed), Err(Pending::Never(why)) if why.contains("format")));
    }
}
