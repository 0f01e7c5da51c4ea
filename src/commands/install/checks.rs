//! A new manifest restarts its component. These checks refuse that unless the component runs now
//! and is likely to start again.

use std::{path::Path, time::Duration};

use serde_json::Value;

use super::{
    change::{self, Change},
    report::{Failure, say},
    running,
    view::{View, in_root_of},
};
use crate::{
    apiserver::Prober, base::finding::ProbeResult, node::static_pods::StaticPod,
    process::container::Member,
};

/// kubelet may be in the middle of replacing the pod, as just after kubeadm has written it.
const GRACE: Duration = Duration::from_secs(20);
/// Far more than the files that kubelet and the runtime make for a new pod.
const ROOM: u64 = 16 << 20;

pub(super) async fn before_install(change: &Change<'_>, wait: Duration) -> Result<(), Failure> {
    let pod = change.pod;
    let refuse = |why: String| Failure(format!("{}: {why}", pod.name));
    say(format_args!("{}: checking {}", pod.name, pod.path.display()));
    let on_host = Some(&true.into());
    if !pod.manifest.pods().iter().all(|pod| pod.value().pointer("/spec/hostNetwork") == on_host) {
        return Err(refuse("the pod is not on the host's network: use inject for it".into()));
    }
    let look = async || running::target(pod).ok_or("it does not run".into());
    let target = running::wait_for(pod, wait.min(GRACE), Duration::ZERO, look).await;
    let target = target.map_err(|why| match change::is_installed(pod) {
        true => refuse(format!("{why}: if the sidecar is the cause, uninstall first")),
        false => refuse(format!("{why}: get it running first")),
    })?;
    can_start_again(pod, &target).map_err(refuse)?;
    let passed = check_kubeconfig(change, &target).await.map_err(refuse)?;
    say(format_args!("{}: it runs, and its kubeconfig works ({passed})", pod.name));
    Ok(())
}

pub(super) fn can_start_again(pod: &StaticPod, target: &Member) -> Result<(), String> {
    let pods = pod.manifest.pods();
    let missing = input_files(target.command_line.words())
        .filter_map(|(flag, path)| Some((flag, pods.first()?.mounts()?.host_path(path)?)))
        .find(|(_, on_host)| !on_host.exists());
    if let Some((flag, on_host)) = missing {
        let file = on_host.display();
        return Err(format!("it might not start again, as {file}, its {flag}, is missing"));
    }
    if let Some(path) = pods.first().and_then(|pod| missing_volume(pod.value())) {
        return Err(format!("it might not start again, as {path}, one of its volumes, is missing"));
    }
    for (inside, owner) in [("/", "the container runtime"), ("/etc/hosts", "kubelet")] {
        if is_full(&in_root_of(target.process.pid, Path::new(inside))) {
            return Err(format!("it might not start again, as the disk of {owner} is full"));
        }
    }
    Ok(())
}

/// Each flag whose value is an absolute path, but for those that name a place to write to.
fn input_files(words: &[String]) -> impl Iterator<Item = (&str, &Path)> {
    let flags = words.iter().zip(words.iter().skip(1).map(String::as_str).chain([""]));
    flags
        .map(|(word, next)| word.split_once('=').unwrap_or((word, next)))
        .filter(|(flag, value)| flag.starts_with("--") && value.starts_with('/'))
        .filter(|(flag, _)| !flag.ends_with("dir") && !flag.starts_with("--log"))
        .flat_map(|(flag, value)| value.split([',', ':']).map(move |path| (flag, Path::new(path))))
}

/// A hostPath that kubelet will insist on, and will not create.
fn missing_volume(pod: &Value) -> Option<&str> {
    pod.pointer("/spec/volumes")?.as_array()?.iter().find_map(|volume| {
        let field = |name| volume.get("hostPath")?.get(name)?.as_str();
        let (path, kind) = (field("path")?, field("type")?);
        let required = !kind.is_empty() && !kind.ends_with("OrCreate");
        (required && !Path::new(path).exists()).then_some(path)
    })
}

fn is_full(path: &Path) -> bool {
    rustix::fs::statvfs(path).is_ok_and(|disk| {
        // A file system that has no limit gives a total of 0.
        (disk.f_blocks > 0 && disk.f_bfree.saturating_mul(disk.f_frsize) < ROOM)
            || (disk.f_files > 0 && disk.f_ffree < 1000)
    })
}

/// For `uninstall`, which must work without the apiserver, and so only loads the file.
pub(super) async fn kubeconfig_loads(pod: &StaticPod, target: &Member) -> Result<(), String> {
    let view = View::of(pod, target);
    let Some(path) = view.own_kubeconfig() else { return Ok(()) };
    match view.files(path, Duration::ZERO).load().await {
        Err(finding)
            if [ProbeResult::KubeconfigInvalid, ProbeResult::Unreadable]
                .contains(&finding.result) =>
        {
            Err(format!("it might not start again, as its kubeconfig does not load: {finding}"))
        }
        _ => Ok(()),
    }
}

/// One round of `check`, on what the target would load.
async fn check_kubeconfig(change: &Change<'_>, target: &Member) -> Result<String, String> {
    let view = View::of(change.pod, target);
    let path = change.plan.kubeconfig.clone().ok_or("it names no kubeconfig")?;
    if let Some(own) = view.own_kubeconfig().filter(|own| !view.is_same_file(own, &path)) {
        let (own, path) = (own.display(), path.display());
        return Err(format!("it loads {own}, not {path}: give --target-kubeconfig={own}"));
    }
    let settings = change.sidecar.probe.settings();
    let files = view.files(path, settings.timeout);
    let finding = match files.load().await {
        Ok(credentials) => Prober::new(settings, false).probe(&credentials).await.finding,
        Err(finding) => finding,
    };
    match finding.result {
        ProbeResult::Ok => Ok(finding.detail.to_string()),
        _ => Err(format!("its kubeconfig does not pass check: {finding}; cure: {}", finding.cure)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_that_a_component_reads_must_exist() {
        let line =
            "/bin/x --a=/a --b /b --empty= --sni=/c,/d:name --cert-dir=/e --log_file=/f --v=2";
        let words: Vec<_> = line.split(' ').map(String::from).collect();
        let absolute = input_files(&words).filter(|(_, path)| path.is_absolute());
        let found: Vec<_> = absolute.map(|(flag, it)| format!("{flag} {}", it.display())).collect();
        assert_eq!(found, ["--a /a", "--b /b", "--sni /c", "--sni /d"]);
    }

    #[test]
    fn only_volumes_that_kubelet_insists_on_must_exist() {
        let here = env!("CARGO_MANIFEST_DIR");
        let absent = format!("{here}/absent");
        for (path, kind, missing) in [
            (&*absent, "File", true),
            (&*absent, "DirectoryOrCreate", false),
            (&*absent, "", false),
            (here, "Directory", false),
        ] {
            let volume = serde_json::json!({"hostPath": {"path": path, "type": kind}});
            let pod = serde_json::json!({"spec": {"volumes": [volume]}});
            assert_eq!(missing_volume(&pod).is_some(), missing, "{kind}");
        }
    }
}
