//! `/readyz`, in the manner of Kubernetes's own.

use crate::{
    base::finding::Class,
    decide::tracker::Presence,
    process::health::Health,
    sidecar::{Set, Snapshot},
};

/// A pass with an optional note, or why it fails.
type Check = Result<Option<&'static str>, String>;

fn checks(now: &Snapshot) -> [(&'static str, Check); 5] {
    let usable = |class| matches!(class, Class::Ok | Class::Unavailable);
    let held = probed(now, &now.held, usable).map_err(|why| match now.held.at_risk() {
        true => format!("at risk, as only an old connection still works: {why}"),
        false => why,
    });
    let disk = match now.situation.detached_for {
        Some(_) => Ok(Some("the mount is detached, so the host's file cannot be seen")),
        None => probed(now, &now.disk, usable),
    };
    [
        ("credentials", held),
        ("kubeconfig", disk),
        ("apiserver", probed(now, &now.held, |class| class != Class::Unavailable)),
        ("target", target(now)),
        ("dns", dns(now)),
    ]
}

fn probed(now: &Snapshot, set: &Set, passes: impl Fn(Class) -> bool) -> Check {
    match set.finding() {
        None => Err("no round has ended yet".into()),
        Some(_) if now.stalled() => Err("the rounds have stalled".into()),
        Some(finding) if passes(finding.kind.class()) => Ok(None),
        Some(finding) => Err(format!("{finding}; cure: {}", finding.cure)),
    }
}

fn target(now: &Snapshot) -> Check {
    if let Some(name) = &now.expected_process
        && !matches!(now.situation.presence, Presence::Running(_))
    {
        return Err(format!("no process named {name} is in view"));
    }
    match &now.health {
        Some(Health::Failing(why) | Health::Unknown(why)) => Err(why.clone()),
        Some(Health::Passing) | None => Ok(None),
    }
}

fn dns(now: &Snapshot) -> Check {
    let failed = now
        .dns
        .iter()
        .filter_map(|(query, last)| Some(format!("{query}: {}", last.as_ref().err()?)));
    let failed: Vec<_> = failed.collect();
    if failed.is_empty() { Ok(None) } else { Err(failed.join("; ")) }
}

/// The body of a pass or of a failure; `None` if `only` names no check.
pub(super) fn report(
    now: &Snapshot,
    only: Option<&str>,
    query: &str,
) -> Option<Result<String, String>> {
    let options = || query.split('&').map(|option| option.split_once('=').unwrap_or((option, "")));
    let excluded = |name| {
        let mut lists = options().filter(|(key, _)| *key == "exclude");
        lists.any(|(_, list)| list.split(',').any(|excluded| excluded == name))
    };
    let (mut lines, mut passed) = (String::new(), true);
    for (name, check) in checks(now) {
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
