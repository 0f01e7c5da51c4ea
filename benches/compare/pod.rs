//! The scheduler and its sidecar as kubeadm's static pod runs them, but without a kubelet. Each has
//! the host's kubeconfig as a single-file mount of its own.

use std::{fs, net::TcpStream, path::Path, process::Command};

use crate::{
    lab::{SCHEDULER_HEALTH, SLOW, binary, status_of},
    support::{
        process::{Port, Running, isolated},
        wait_until, wait_up_to,
    },
};

/// The kubeconfig on the host.
pub(crate) const HOST_FILE: &str = "host/scheduler.conf";
/// Where the containers see it. Outside them, this is the file that kubeadm wrote for the lab.
pub(crate) const MOUNTED: &str = "/etc/kubernetes/scheduler.conf";
pub(crate) const LIVEZ: &str = "https://127.0.0.1:10259/livez";
pub(crate) const SIDECAR_PORT: u16 = 10279;
const APART_PORT: u16 = 10281;

pub(crate) fn use_kubeadms_kubeconfig() {
    fs::create_dir("host").unwrap();
    fs::copy(MOUNTED, HOST_FILE).unwrap();
}

fn container(program: impl AsRef<Path>) -> Command {
    let mut command = isolated("unshare");
    let script = format!("mount --bind {HOST_FILE} {MOUNTED} && exec \"$@\"");
    command.args(["--mount", "sh", "-c", &script, "-"]).arg(program.as_ref());
    command
}

/// `wrapper` is a shell command that runs in the container first. The flags are kubeadm's, but for
/// leader election: without it the scheduler never exits by itself, like a standby.
pub(crate) fn launch_scheduler(wrapper: &str, more_flags: &str) -> Running {
    Running::start(container("sh").arg("-c").arg(format!(
        "{wrapper} && exec kube-scheduler --kubeconfig={MOUNTED} --bind-address=127.0.0.1 \
         --authentication-kubeconfig={MOUNTED} --authorization-kubeconfig={MOUNTED} \
         --leader-elect=false {more_flags}"
    )))
}

pub(crate) fn scheduler_answers() -> Result<(), String> {
    match status_of(SCHEDULER_HEALTH) {
        200 => Ok(()),
        status => Err(format!("the scheduler answers {status}")),
    }
}

pub(crate) fn start_scheduler() -> Running {
    let scheduler = launch_scheduler("true", "");
    wait_up_to(SLOW, scheduler_answers);
    scheduler
}

pub(crate) fn sidecar_port() -> Port {
    Port::local(SIDECAR_PORT)
}

pub(crate) fn apart_port() -> Port {
    Port::local(APART_PORT)
}

/// Returns once it has made a round.
pub(crate) fn start_sidecar(flags: &[&str]) -> Running {
    start(container(binary()), sidecar_port(), flags)
}

/// The same in a process namespace of its own, as without `shareProcessNamespace`. It is the child of the
/// process that is returned.
pub(crate) fn start_sidecar_apart(flags: &[&str]) -> Running {
    let mut unshare = container("unshare");
    unshare.args(["--pid", "--fork", "--kill-child", "--mount-proc"]).arg(binary());
    // The kernel ends an earlier one a moment after its parent.
    wait_until("the port is free", || TcpStream::connect(apart_port().0).is_err());
    start(unshare, apart_port(), flags)
}

fn start(mut command: Command, port: Port, flags: &[&str]) -> Running {
    command.args(["--kubeconfig", MOUNTED, &format!("--listen={}", port.0)]);
    let sidecar = Running::start(command.args(flags));
    wait_for_a_round(port);
    sidecar
}

pub(crate) fn wait_for_a_round(port: Port) {
    port.wait_within(SLOW, "/status", 200, &["\"result\": \""]);
}
