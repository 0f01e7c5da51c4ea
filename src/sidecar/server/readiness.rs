//! `/readyz`, in the same format as that of the Kubernetes components.

use crate::{
    base::finding::{Class, Finding, ProbeResult},
    sidecar::snapshot::{CredentialStatus, Snapshot},
};

/// The result of one check: a pass with an optional note, or the reason for a failure.
type Check = Result<Option<&'static str>, String>;

fn checks(snapshot: &Snapshot) -> [(&'static str, Check); 5] {
    let disk = match snapshot.situation.disk.is_detached() {
        true => Ok(Some("the mount is detached, so the host's file cannot be seen")),
        false => usable(snapshot, &snapshot.disk),
    };
    [
        ("credentials", credentials(snapshot)),
        ("kubeconfig", disk),
        ("apiserver", apiserver(snapshot)),
        ("target", target(snapshot)),
        ("dns", dns(snapshot)),
    ]
}

/// The first check that fails, and why.
pub(super) fn first_failure(snapshot: &Snapshot) -> Option<(&'static str, String)> {
    checks(snapshot).into_iter().find_map(|(name, check)| Some((name, check.err()?)))
}

fn latest<'a>(snapshot: &Snapshot, status: &'a CredentialStatus) -> Result<&'a Finding, String> {
    match &status.finding {
        None => Err("no round has ended yet".into()),
        Some(_) if snapshot.stalled() => Err("the rounds have stalled".into()),
        Some(finding) => Ok(finding),
    }
}

fn with_cure(finding: &Finding) -> String {
    format!("{finding}; cure: {}", finding.cure)
}

/// The pod's readiness probe uses this check, so it passes unless there is evidence against the
/// target.
fn credentials(snapshot: &Snapshot) -> Check {
    let is_guess = snapshot.situation.target.held_is_assumed();
    match usable(snapshot, &snapshot.held) {
        Ok(_) if snapshot.held.at_risk => Ok(Some("they are about to expire")),
        Err(_) if is_guess && snapshot.target.answer == Some(ProbeResult::Ok) => {
            Ok(Some("the target says that they work"))
        }
        Err(_) if latest(snapshot, &snapshot.held)?.result == ProbeResult::Unsupported => {
            Ok(Some("the sidecar cannot judge them"))
        }
        Err(why) if snapshot.held.at_risk => {
            Err(format!("at risk, as only an old connection can still work: {why}"))
        }
        check => check,
    }
}

/// Checks one set of credentials. During an apiserver outage, a fault that shows in the files
/// themselves still fails the check.
fn usable(snapshot: &Snapshot, status: &CredentialStatus) -> Check {
    let finding = latest(snapshot, status)?;
    let mut file_faults = status.outcome.iter().flat_map(|outcome| &outcome.evidence.file_faults);
    match finding.result.class() {
        Class::Ok => Ok(None),
        Class::Unavailable => file_faults.next().map_or(Ok(None), |fault| Err(with_cure(fault))),
        _ => Err(with_cure(finding)),
    }
}

fn apiserver(snapshot: &Snapshot) -> Check {
    let finding = latest(snapshot, &snapshot.held)?;
    if finding.result.class() == Class::Unavailable { Err(with_cure(finding)) } else { Ok(None) }
}

fn target(snapshot: &Snapshot) -> Check {
    if let (Some(name), None) = (&snapshot.expected_process, snapshot.situation.target.instance()) {
        return Err(format!("no process named {name} is in view"));
    }
    if let Some(theirs) = &snapshot.target.other_kubeconfig {
        return Err(format!(
            "it loads another kubeconfig, {theirs}, so a failed probe will not restart it; cure: \
             give the sidecar that kubeconfig"
        ));
    }
    if let Some(obstacle) = &snapshot.signal_obstacle {
        return Err(format!(
            "it cannot be restarted by signal: {obstacle}; cure: {}",
            obstacle.cure()
        ));
    }
    let trouble = snapshot.target.health.as_ref().and_then(|health| health.trouble());
    trouble.map_or(Ok(None), |why| Err(why.into()))
}

fn dns(snapshot: &Snapshot) -> Check {
    let failed = snapshot
        .dns
        .iter()
        .filter_map(|(query, last)| Some(format!("{query}: {}", last.as_ref().err()?)));
    let failed: Vec<_> = failed.collect();
    if failed.is_empty() { Ok(None) } else { Err(failed.join("; ")) }
}

/// The response body for a pass or for a failure. Returns `None` if `only` is not the name of a
/// check.
pub(super) fn report(
    snapshot: &Snapshot,
    only: Option<&str>,
    query: &str,
) -> Option<Result<String, String>> {
    let options = || query.split('&').map(|option| option.split_once('=').unwrap_or((option, "")));
    let excluded = |name| {
        let mut lists = options().filter(|(key, _)| *key == "exclude");
        lists.any(|(_, list)| list.split(',').any(|excluded| excluded == name))
    };
    let (mut lines, mut passed) = (String::new(), true);
    for (name, check) in checks(snapshot) {
        lines += &match check {
            _ if only.is_some_and(|only| only != name) => continue,
            _ if excluded(name) => format!("[+]{name} excluded: ok\n"),
            Ok(None) => format!("[+]{name} ok\n"),
            Ok(Some(note)) => format!("[+]{name} ok: {note}\n"),
            Err(why) => {
                passed = false;
                format!("[-]{name} failed: {why}\n")
            }
        };
    }
    (!lines.is_empty()).then(|| match passed {
        false => Err(lines + "readyz check failed\n"),
        true if options().any(|(key, _)| key == "verbose") => Ok(lines + "readyz check passed\n"),
        true => Ok("ok".into()),
    })
}
