//! Restarts one program, and waits for the proof that it is back.

use std::{path::Path, time::Duration};

use rustix::process::Signal;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{
    node::host::{
        command,
        processes::census,
        programs::{APISERVER, KUBELET, Restart, Supervisor},
        progress::Failure,
        restart::{RestartProof, SETTLE},
        static_pods::{self, StaticPod},
    },
    process::{Process, signal::Handle},
};

/// How long to wait for a restarted program. It is this long because kubelet delays the start of a
/// container that has exited several times.
const PATIENCE: Duration = Duration::from_secs(180);
const KUBELET_START: Duration = Duration::from_secs(10);
/// The time that an apiserver gets for its open requests, once it has closed its port.
const DRAIN: Duration = Duration::from_secs(5);

/// Restarts a program, and waits until it is back. `is_served` says whether an apiserver answers.
/// Without an apiserver, even a healthy component may exit. So if no apiserver answers, the restart
/// counts as a success as soon as the new process has started.
pub(super) async fn restart(
    program: &Restart,
    manifests: &Path,
    is_served: bool,
) -> Result<(), Failure> {
    if let Supervisor::Service(service) = program.by {
        command::run("systemctl", &["restart", service]).await?;
        return if service == KUBELET { wait_for_kubelet().await } else { Ok(()) };
    }
    let pods = static_pods::list(manifests).map_err(Failure::to("read", manifests))?.pods;
    let pod = pods.iter().find(|pod| Some(&pod.path) == program.manifest.as_ref());
    let pod = pod.ok_or_else(|| Failure("its manifest is gone".into()))?;
    let proof = RestartProof::new(pod, program.process, PATIENCE);
    if let Some(process) = program.process {
        stop(process, grace_period(pod)).await?;
    }
    let settle = if is_served { SETTLE } else { Duration::ZERO };
    proof.of_container(program.container.as_deref()).lasting(settle).prove(async |_| Ok(())).await
}

/// systemd reports kubelet as started as soon as it has forked, so we wait for the process. That
/// process must then stay alive for `SETTLE`, because we stop static pods next, and only kubelet
/// can start them again.
///
/// The wait has a second purpose. A new kubelet asks the apiserver about each static pod before it
/// starts any. If `renew` stopped etcd in those first seconds, kubelet's request would hang, and
/// kubelet would not start etcd again for over 30 s.
async fn wait_for_kubelet() -> Result<(), Failure> {
    let find = || census(|line| line.program() == KUBELET).unwrap_or_default().programs;
    let deadline = Instant::now() + KUBELET_START;
    while find().is_empty() && Instant::now() < deadline {
        sleep(Duration::from_millis(100)).await;
    }
    let started = find();
    sleep(SETTLE).await;
    match started.iter().any(|kubelet| kubelet.process.is_alive().unwrap_or(false)) {
        true => Ok(()),
        false => Err(Failure("it does not keep running. See journalctl -u kubelet".into())),
    }
}

/// As kubelet does, this sends SIGTERM, and SIGKILL after the grace period.
async fn stop(process: Process, grace: Duration) -> Result<(), Failure> {
    let handle = match Handle::open(process) {
        Ok(handle) => handle,
        // Its sidecar may have restarted it since the inventory was taken.
        Err(_) if !process.is_alive().unwrap_or(true) => return Ok(()),
        Err(_) => {
            return Err(Failure("sending it a signal needs Linux 5.3 or later".into()));
        }
    };
    let send = |signal| match handle.send(signal) {
        Err(why) if !handle.has_ended() => Err(Failure(why.to_string())),
        _ => Ok(()),
    };
    send(Signal::TERM)?;
    let deadline = Instant::now() + grace;
    while !handle.has_ended() && Instant::now() < deadline {
        sleep(Duration::from_millis(100)).await;
    }
    send(Signal::KILL)
}

/// An apiserver closes its port after `--shutdown-delay-duration`, and then waits up to a minute for
/// watches that never end. The new apiserver cannot start until the old one has exited, so we kill
/// the old one `DRAIN` after it closes its port.
fn grace_period(pod: &StaticPod) -> Duration {
    if pod.command_line.program() == APISERVER {
        let delay = pod.command_line.flag("shutdown-delay-duration");
        let delay = delay.and_then(|delay| humantime::parse_duration(delay).ok());
        return delay.unwrap_or_default().min(PATIENCE) + DRAIN;
    }
    let seconds = pod.value.pointer("/spec/terminationGracePeriodSeconds").and_then(Value::as_u64);
    Duration::from_secs(seconds.unwrap_or(30)).min(PATIENCE)
}
