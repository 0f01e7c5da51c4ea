//! The proof that a component is protected, from the node's processes and the sidecar's answers.

use std::{net::SocketAddr, path::Path, time::Duration};

use serde_json::Value;

use super::{
    binary::Binary,
    change::Change,
    running::{self, Pending},
};
use crate::{
    base::{finding::Step, text},
    manifest::Mode,
    net::{Connection, Reply, Route, Url},
    process::{Process, container::Member},
    tls::{Handshake, Trust},
};

const TIMEOUT: Duration = Duration::from_secs(3);

/// The target and the sidecar, if all is as the change asks. `old_target` is the one that the
/// change has ended.
pub(super) async fn look(
    change: &Change<'_>,
    binary: &Binary,
    old_target: Option<Process>,
) -> Result<(Process, Process), Pending> {
    let Change { pod, plan, .. } = change;
    let target = running::target(pod).ok_or("it does not run")?;
    if Some(target.process) == old_target {
        return Err("kubelet has not stopped the old pod".into());
    }
    let sidecar = running::sidecar(pod).ok_or("the sidecar does not run")?;
    if sidecar.container.pod_uid != target.container.pod_uid
        || !matches_plan(&sidecar, change, binary)
    {
        return Err("the sidecar that runs has another binary or other flags".into());
    }
    // A sidecar that cannot have its port exits at once. So if this one lasts, it is what answers.
    let status = get(plan.address, "/status").await?;
    let status = serde_json::from_slice(&status.body);
    judge(&status.or(Err("another program answers on the sidecar's port"))?, plan.mode)?;
    let readiness = get(plan.address, "/readyz").await?;
    if !readiness.status.is_success() {
        return Err(Pending::Yet(readiness.told("the sidecar's /readyz")));
    }
    Ok((target.process, sidecar.process))
}

fn matches_plan(sidecar: &Member, change: &Change, binary: &Binary) -> bool {
    let program = format!("/proc/{}/exe", sidecar.process.pid);
    let (running, wanted) = (sidecar.command_line.words(), &change.plan.arguments);
    // kubelet has filled in each `$(NAME)`.
    let is_same = |(running, wanted): (&String, &String)| running == wanted || wanted.contains('$');
    running.len() == 1 + wanted.len()
        && running.iter().skip(1).zip(wanted).all(is_same)
        && (change.plan.bin_dir.is_none() || binary.is_at(Path::new(&program)))
}

/// Checks what `/readyz` does not: the mode, the target, and a differing or detached kubeconfig.
fn judge(status: &Value, mode: Mode) -> Result<(), Pending> {
    let field = |pointer| status.pointer(pointer).unwrap_or(&Value::Null);
    let words = |pointer| text::sanitize(field(pointer).as_str().unwrap_or_default());
    let running_mode = match (field("/dry_run").as_bool(), field("/restart_by").as_str()) {
        (Some(true), _) => Mode::Observe,
        (_, Some("signal")) => Mode::Signal,
        _ => Mode::Probe,
    };
    if running_mode != mode {
        return Err(Pending::Yet(format!("the sidecar is in mode {}", running_mode.name())));
    }
    if field("/target/pid").is_null() {
        return Err("the sidecar has not found its target".into());
    }
    if field("/target/kubeconfig_differs") == true {
        return Err(Pending::Never(
            "the sidecar tests another kubeconfig than its target's".into(),
        ));
    }
    if field("/disk/detached") == true {
        return Err(Pending::Never(
            "the kubeconfig was moved or replaced on the host, and the pod still sees the old \
             file: check the new file, then uninstall and install again"
                .into(),
        ));
    }
    match field("/disk/result").as_str() {
        Some("ok") => Ok(()),
        None => Err("the sidecar has not finished its first round".into()),
        Some(_) => Err(Pending::Yet(format!(
            "the sidecar finds the kubeconfig {}: {}",
            words("/disk/result"),
            words("/disk/detail")
        ))),
    }
}

async fn get(address: SocketAddr, path: &str) -> Result<Reply, Pending> {
    let ask = async {
        let server = Url::parse(&format!("http://{address}")).ok()?;
        let route = Route { server, proxy: None, name: None, trust: Trust::Anyone };
        let handshake = Handshake::new(Trust::Anyone, None);
        let mut connection = Connection::open(&route, None, &handshake).await.ok()?;
        connection.get(path, Step::Connection).await.ok()
    };
    let reply = tokio::time::timeout(TIMEOUT, ask).await.ok().flatten();
    reply.ok_or_else(|| Pending::Yet(format!("the sidecar does not answer at {address}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_part_of_the_status_can_withhold_the_proof() {
        let good = json!({
            "dry_run": false, "restart_by": "signal",
            "target": {"pid": 7, "kubeconfig_differs": false},
            "disk": {"result": "ok", "detail": "", "detached": false},
        });
        assert!(judge(&good, Mode::Signal).is_ok());
        for (pointer, value, expected) in [
            ("/dry_run", json!(true), "in mode observe"),
            ("/restart_by", json!("probe"), "in mode probe"),
            ("/target/pid", json!(null), "not found its target"),
            ("/target/kubeconfig_differs", json!(true), "another kubeconfig"),
            ("/disk/detached", json!(true), "moved or replaced"),
            ("/disk/result", json!(null), "first round"),
            ("/disk/result", json!("unreachable"), "unreachable"),
        ] {
            let mut status = good.clone();
            *status.pointer_mut(pointer).unwrap() = value;
            let (Pending::Yet(why) | Pending::Never(why)) =
                judge(&status, Mode::Signal).unwrap_err();
            assert!(why.contains(expected), "{why}");
        }
    }
}
