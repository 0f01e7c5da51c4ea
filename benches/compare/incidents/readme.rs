//! The manifest in README.md, and a real kubelet that runs it.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{
    lab::{Lab, SLOW, node, run, tools},
    pod::{self, HOST_FILE},
    support::wait_up_to,
};

const STATIC_POD: &str = "/etc/kubernetes/manifests/kube-scheduler.yaml";
/// What kubeadm makes of the README's manifest.
const PATCHED: &str = "readme-pod.yaml";
const SCHEDULER: &str = "kube-scheduler";
const SIDECAR: &str = "kube-authprobe";
const KUBELET_PORT: u16 = 10255;

/// The README's first YAML block.
fn manifest() -> &'static str {
    let readme = include_str!("../../../README.md");
    readme.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap()
}

/// The sidecar's flags in that manifest, apart from the two that [`pod`] sets itself.
pub(super) fn flags() -> Vec<String> {
    let mut manifest: Value = serde_saphyr::from_str(manifest()).unwrap();
    let mut flags: Vec<String> =
        serde_json::from_value(container(&mut manifest, SIDECAR)["args"].take()).unwrap();
    flags.retain(|flag| !flag.starts_with("--kubeconfig=") && !flag.starts_with("--listen="));
    flags
}

/// Applies the `changes` of an incident. Each replaces the flag that has the same name.
pub(super) fn change_flags(flags: &mut Vec<String>, changes: &[&str]) {
    for change in changes {
        flags.retain(|flag| flag.split('=').next() != change.split('=').next());
        flags.push((*change).into());
    }
}

/// Starts a kubelet that serves only static pods, so that no incident breaks its own credentials.
pub(super) fn start_kubelet(lab: &mut Lab) {
    fs::create_dir("patches").unwrap();
    fs::write("patches/kube-scheduler+strategic.yaml", manifest()).unwrap();
    lab.write_static_pod("scheduler", "patches".as_ref());
    fs::write(PATCHED, fs::read(STATIC_POD).unwrap()).unwrap();
    fs::remove_file(STATIC_POD).unwrap();

    lab.start_containerd(&[SCHEDULER]);
    let mut settings = node::kubelet_settings();
    settings["authentication"] = json!({"webhook": {"enabled": false}});
    settings["authorization"] = json!({"mode": "AlwaysAllow"});
    settings["readOnlyPort"] = KUBELET_PORT.into();
    fs::write("kubelet.json", settings.to_string()).unwrap();
    lab.start("kubelet", "--config kubelet.json");
}

/// What an incident changes in the pod.
#[derive(Default)]
pub(super) struct Changes {
    pub(super) sidecar_flags: Vec<&'static str>,
    pub(super) scheduler_flag: Option<&'static str>,
    /// A shell command that runs in the scheduler's container before the scheduler.
    pub(super) wrapper: Option<String>,
}

/// Has kubelet start the pod, and returns the process id of the scheduler.
pub(super) fn start_pod(lab: &Lab, changes: &Changes) -> u32 {
    node::import_sidecar_image();
    let mut pod: Value = serde_saphyr::from_str(&fs::read_to_string(PATCHED).unwrap()).unwrap();
    // A new UID makes kubelet forget the back-off from the last incident.
    pod["metadata"]["uid"] = format!("{:x}", fastrand::u64(..)).into();
    pod["spec"]["volumes"][0]["hostPath"]["path"] = json!(lab.dir.join(HOST_FILE));
    change_words(&mut container(&mut pod, SIDECAR)["args"], &changes.sidecar_flags);
    // Without leader election the scheduler never exits by itself, like a standby.
    let flags: Vec<_> =
        changes.scheduler_flag.into_iter().chain(["--leader-elect=false"]).collect();
    change_words(&mut container(&mut pod, SCHEDULER)["command"], &flags);
    if changes.scheduler_flag.is_some() || changes.wrapper.is_some() {
        mount_in_scheduler(&mut pod, "lab", json!(lab.dir), "/lab");
        container(&mut pod, SCHEDULER)["workingDir"] = "/lab".into();
    }
    if let Some(wrapper) = &changes.wrapper {
        mount_in_scheduler(
            &mut pod,
            "shell",
            json!(tools().join("debian/bin/busybox")),
            "/busybox",
        );
        let scheduler = container(&mut pod, SCHEDULER);
        scheduler["args"] = scheduler["command"].take();
        scheduler["command"] =
            json!(["/busybox", "sh", "-c", format!("{wrapper} && exec \"$@\""), "-"]);
        scheduler["volumeMounts"][0]["readOnly"] = false.into();
    }
    fs::write("/etc/kubernetes/next.json", pod.to_string()).unwrap();
    fs::rename("/etc/kubernetes/next.json", STATIC_POD).unwrap();
    wait_for_sidecar(None);
    wait_for_scheduler(None)
}

fn container<'a>(pod: &'a mut Value, name: &str) -> &'a mut Value {
    let containers = pod["spec"]["containers"].as_array_mut().unwrap();
    containers.iter_mut().find(|container| container["name"] == name).unwrap()
}

fn change_words(list: &mut Value, changes: &[&str]) {
    let mut words = serde_json::from_value(list.take()).unwrap();
    change_flags(&mut words, changes);
    *list = words.into();
}

fn mount_in_scheduler(pod: &mut Value, name: &str, host_path: Value, mount_path: &str) {
    let volume = json!({"name": name, "hostPath": {"path": host_path}});
    pod["spec"]["volumes"].as_array_mut().unwrap().push(volume);
    let mount = json!({"name": name, "mountPath": mount_path});
    container(pod, SCHEDULER)["volumeMounts"].as_array_mut().unwrap().push(mount);
}

/// Waits until a scheduler other than `old` answers, and returns its process id.
pub(super) fn wait_for_scheduler(old: Option<u32>) -> u32 {
    let pid = wait_for_process(SCHEDULER, old);
    wait_up_to(SLOW, pod::scheduler_answers);
    pid
}

/// kubelet sends no liveness probe until the scheduler has passed kubeadm's startup probe.
pub(super) fn wait_for_startup_probe() {
    wait_up_to(SLOW, || {
        let pods = run(&format!("curl -sf http://127.0.0.1:{KUBELET_PORT}/pods"));
        (pods.matches("\"started\":true").count() == 2).then_some(()).ok_or(pods)
    });
}

fn wait_for_sidecar(old: Option<u32>) {
    wait_for_process(SIDECAR, old);
    pod::wait_for_a_round(pod::sidecar_port());
}

fn wait_for_process(program: &str, old: Option<u32>) -> u32 {
    wait_up_to(SLOW, || {
        node::pid_of(program).filter(|pid| Some(*pid) != old).ok_or(format!("no new {program}"))
    })
}

/// Kills the program, as a crash would, and returns the id that it had.
fn kill(program: &str) -> Option<u32> {
    let pid = node::pid_of(program)?;
    // It may have ended by itself since the search.
    let _ = kill_process(Pid::from_raw(pid.cast_signed())?, Signal::KILL);
    Some(pid)
}

pub(super) fn restart_scheduler() -> u32 {
    wait_for_scheduler(kill(SCHEDULER))
}

pub(super) fn restart_sidecar() {
    wait_for_sidecar(kill(SIDECAR));
}

/// Without its image, kubelet cannot start the sidecar again.
pub(super) fn lose_sidecar() {
    run(&format!("ctr -n k8s.io images remove {}", node::IMAGE));
    kill(SIDECAR);
}

pub(super) fn sidecar_log() -> String {
    node::log(SIDECAR)
}

pub(super) fn remove_pod(lab: &Lab) {
    fs::remove_file(STATIC_POD).unwrap();
    wait_up_to(SLOW, || match run("ctr -n k8s.io tasks list -q") {
        tasks if tasks.is_empty() => Ok(()),
        tasks => Err(format!("these containers still run: {tasks}")),
    });
    // Its logs would be taken for the next pod's. kubelet may be deleting them too.
    for folder in fs::read_dir(lab.dir.join("log/pods")).unwrap().flatten() {
        let _ = fs::remove_dir_all(folder.path());
    }
}
