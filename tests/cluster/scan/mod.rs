//! `scan` on a node of the real programs.

pub(crate) mod differential;
mod expired;
mod processes;
mod users;
mod whole;
mod yearly;

use std::{fs, os::unix::process::CommandExt, path::Path, process::Command};

use serde_json::Value;

use crate::{
    lab::{Lab, SLOW, binary, command, succeed, whole::KUBELET_CONF},
    support::{
        process::{Ended, finish, isolated},
        wait_up_to,
    },
};

const SCHEDULER_CONF: &str = "/etc/kubernetes/scheduler.conf";
const MANAGER_CONF: &str = "/etc/kubernetes/controller-manager.conf";
const MANAGER: &str = "system:kube-controller-manager";
const ALL_OK: [&str; 3] =
    ["kube-controller-manager ok none", "kube-scheduler ok none", "kubelet ok none"];

fn scan(flags: &[&str]) -> Ended {
    // On a busy machine, a slow answer must not pass for an outage.
    let mut command = isolated(binary());
    finish(command.arg0("kube-authprobe").arg("scan").env("AUTHPROBE_TIMEOUT", "20s").args(flags))
}

/// Each client's name, state and action. kubeadm's admin files are left out.
fn rows(report: &Value) -> Vec<String> {
    let released = "pid name kubeconfig state action result answer detail cure expires \
                    disk_expires guarded";
    let row = |client: &Value| {
        assert!(released.split(' ').all(|field| client.get(field).is_some()), "{client}");
        ["name", "state", "action"].map(|key| client[key].as_str().unwrap()).join(" ")
    };
    report["clients"]
        .as_array()
        .unwrap()
        .iter()
        .map(row)
        .filter(|row| !row.contains("admin.conf "))
        .collect()
}

#[track_caller]
fn client<'a>(report: &'a Value, name: &str) -> &'a Value {
    let found = report["clients"].as_array().unwrap().iter().find(|it| it["name"] == name);
    found.unwrap_or_else(|| panic!("{name} is not in {report:#}"))
}

/// Scans until the report is as wanted.
#[track_caller]
fn wait_for(code: i32, expected: &[&str], also: impl Fn(&Value) -> bool) -> Value {
    wait_up_to(SLOW, || {
        let ended = scan(&["--output=json"]);
        let report = ended.json();
        let is_so = ended.code == Some(code) && rows(&report) == expected && also(&report);
        is_so.then_some(report).ok_or(format!("wanted {expected:?}, but: {ended}"))
    })
}

/// Until all is ok, and both components say so themselves.
#[track_caller]
fn wait_until_well() -> Value {
    wait_for(0, &ALL_OK, |report| {
        ["kube-scheduler", "kube-controller-manager"].map(|it| &client(report, it)["answer"])
            == ["ok"; 2]
    })
}

#[track_caller]
fn assert_rows(code: i32, expected: &[&str]) -> Value {
    let ended = scan(&["--output=json"]);
    assert!(ended.code == Some(code) && rows(&ended.json()) == expected, "{ended}");
    ended.json()
}

/// The commands in a text report, which are the lines that are indented furthest.
pub(crate) fn commands(text: &str) -> Vec<&str> {
    text.lines().filter_map(|line| line.strip_prefix("        ")).collect()
}

pub(crate) fn take_steps(lab: &mut Lab, text: &str) {
    eprintln!("{text}");
    for line in commands(text) {
        // The process may have ended by itself since the scan.
        if line.strip_prefix("kill ").is_none_or(|pid| Path::new("/proc").join(pid).exists()) {
            lab.succeed(line);
        }
    }
}

/// Starts kubelet with kubeadm's own pods for these components.
fn start_node(lab: &mut Lab, components: &[&str]) {
    lab.start_containerd(components);
    fs::create_dir("patches").unwrap();
    for component in components {
        lab.write_static_pod(component.trim_start_matches("kube-"), Path::new("patches"));
    }
}

/// For a test that wants no rows but those of its own processes.
fn remove_admin_files() {
    succeed(&mut command("rm /etc/kubernetes/admin.conf /etc/kubernetes/super-admin.conf"));
}

/// A program of this name that only waits, with these arguments on its command line.
fn pretender(name: &str, arguments: &[&str]) -> Command {
    let mut shell = isolated("sh");
    shell.arg0(name).args(["-c", "read line", "-"]).args(arguments);
    shell
}

#[track_caller]
fn assert_passes_promtool(metrics: &str) {
    fs::write("scan.prom", metrics).unwrap();
    succeed(command("promtool check metrics").stdin(fs::File::open("scan.prom").unwrap()));
}
