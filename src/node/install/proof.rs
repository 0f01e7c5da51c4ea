//! Proves that a component is protected, using the node's processes and the sidecar's HTTP
//! endpoints.

use std::path::Path;

use super::{binary::Binary, change::Change};
use crate::{
    base::{finding::ProbeResult, text},
    manifest::Mode,
    node::host::restart::{Pending, ask_sidecar},
    process::{Process, container::Member},
    sidecar::Status,
};

/// Returns the sidecar's process, if that sidecar guards this target as the change specifies.
pub(super) async fn guarding_sidecar(
    change: &Change<'_>,
    binary: &Binary,
    target: &Member,
) -> Result<Process, Pending> {
    let Change { pod, plan, .. } = change;
    let sidecar = pod.sidecar().ok_or("the sidecar does not run")?;
    if sidecar.container.pod_uid != target.container.pod_uid
        || !matches_plan(&sidecar, change, binary)
    {
        return Err("the sidecar that runs has another binary or other flags".into());
    }
    // A sidecar that cannot bind its port exits at once. So if this process stays up, the replies
    // on the port are its own.
    let status = ask_sidecar(plan.address, "/status").await?;
    let status = serde_json::from_slice(&status.body);
    judge(&status.or(Err("another program answers on the sidecar's port"))?, plan.mode)?;
    let readiness = ask_sidecar(plan.address, "/readyz").await?;
    if !readiness.status.is_success() {
        return Err(Pending::Yet(readiness.told("the sidecar's /readyz")));
    }
    Ok(sidecar.process)
}

fn matches_plan(sidecar: &Member, change: &Change, binary: &Binary) -> bool {
    let program = format!("/proc/{}/exe", sidecar.process.pid);
    let running = sidecar.command_line.words();
    let wanted = &change.plan.arguments;
    // kubelet expands each `$(NAME)`, so an argument that has one cannot be compared.
    let is_same = |(running, wanted): (&String, &String)| running == wanted || wanted.contains('$');
    running.len() == 1 + wanted.len()
        && running.iter().skip(1).zip(wanted).all(is_same)
        && (change.plan.bin_dir.is_none() || binary.is_at(Path::new(&program)))
}

/// Checks what `/readyz` does not: the mode, the target, and a differing or detached kubeconfig.
fn judge(status: &Status, mode: Mode) -> Result<(), Pending> {
    let running_mode = Mode::of(status.dry_run, status.restart_by);
    if running_mode != mode {
        return Err(Pending::Yet(format!("the sidecar is in mode {}", running_mode.name())));
    }
    if status.target.pid.is_none() {
        return Err("the sidecar has not found its target".into());
    }
    if status.target.kubeconfig_differs {
        return Err(Pending::Never(
            "the sidecar tests another kubeconfig than its target's".into(),
        ));
    }
    if status.disk.detached {
        return Err(Pending::Never(
            "the kubeconfig was moved or replaced on the host, and the pod still sees the old \
             file: check the new file, then uninstall and install again"
                .into(),
        ));
    }
    match status.disk.probe.result {
        Some(ProbeResult::Ok) => Ok(()),
        None => Err("the sidecar has not finished its first round".into()),
        Some(result) => Err(Pending::Yet(format!(
            "the sidecar finds the kubeconfig {}: {}",
            result.name(),
            text::sanitize(status.disk.probe.detail.as_deref().unwrap_or_default())
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sidecar::RestartBy;

    #[test]
    fn each_part_of_the_status_can_withhold_the_proof() {
        let mut good = Status { restart_by: RestartBy::Signal, ..Status::default() };
        good.target.pid = Some(7);
        good.disk.probe.result = Some(ProbeResult::Ok);
        assert!(judge(&good, Mode::Signal).is_ok());
        let withholds = |spoil: fn(&mut Status), expected: &str| {
            let mut status = good.clone();
            spoil(&mut status);
            let (Pending::Yet(why) | Pending::Never(why)) =
                judge(&status, Mode::Signal).unwrap_err();
            assert!(why.contains(expected), "{why}");
        };
        withholds(|status| status.dry_run = true, "in mode observe");
        withholds(|status| status.restart_by = RestartBy::Probe, "in mode probe");
        withholds(|status| status.target.pid = None, "not found its target");
        withholds(|status| status.target.kubeconfig_differs = true, "another kubeconfig");
        withholds(|status| status.disk.detached = true, "moved or replaced");
        withholds(|status| status.disk.probe.result = None, "first round");
        withholds(
            |status| status.disk.probe.result = Some(ProbeResult::Unreachable),
            "unreachable",
        );
    }
}
