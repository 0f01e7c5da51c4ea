//! Finds the sidecar that watches a client.

use crate::{manifest::Mode, node::processes::Running};

/// The mode of this client's sidecar, if it has one that runs.
pub(super) fn mode(client: &Running, sidecars: &[Running]) -> Option<Mode> {
    let sidecar = sidecars.iter().find(|sidecar| watches(sidecar, client))?;
    let is_on =
        |value: &str| ["true", "t", "yes", "y", "on", "1"].contains(&&*value.to_lowercase());
    let has_switch = sidecar.command_line.words().iter().any(|word| word == "--dry-run");
    Some(match setting(sidecar, "restart-by") {
        _ if has_switch || setting(sidecar, "dry-run").is_some_and(is_on) => Mode::Observe,
        Some(way) if way.eq_ignore_ascii_case("signal") => Mode::Signal,
        _ => Mode::Probe,
    })
}

fn watches(sidecar: &Running, client: &Running) -> bool {
    let (Some(its), Some(clients)) = (&sidecar.private, &client.private) else { return false };
    let has_command = sidecar.command_line.words().get(1).is_some_and(|it| !it.starts_with('-'));
    let target = setting(sidecar, "target-process").unwrap_or("kube-scheduler");
    let is_named = target == client.command_line.program();
    !has_command
        && match (&its.container, &clients.container) {
            (Some(one), Some(other)) => {
                one.pod_uid == other.pod_uid && (is_named || target == "none")
            }
            (None, None) => {
                is_named && (its.user.uid == clients.user.uid || sidecar.runs_as_root())
            }
            _ => false,
        }
}

/// A flag's value, or else its variable's.
fn setting<'a>(sidecar: &'a Running, flag: &str) -> Option<&'a str> {
    let variable = format!("AUTHPROBE_{}", flag.replace('-', "_").to_uppercase());
    let from_variable = sidecar.private.as_ref()?.variables.get(&variable).map(String::as_str);
    sidecar.command_line.flag(flag).or(from_variable.filter(|value| !value.is_empty()))
}
