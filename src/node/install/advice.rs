//! What `install` prints in place of a change, and after one.

use std::path::Path;

use similar::TextDiff;

use super::{
    binary::{self, Binary},
    change::Change,
};
use crate::{
    node::{
        progress::{quoted, say},
        static_pods::SIDECAR,
    },
    process::command_line::Component,
};

const KUBEADM_MANIFESTS: &str = "/etc/kubernetes/manifests";

/// For `--dry-run`.
pub(super) fn print_difference(change: &Change, binary: &Binary) {
    let Change { pod, text, plan, .. } = change;
    if let Some(path) = plan.bin_dir.as_deref().map(binary::path_in)
        && !binary.is_at(&path)
    {
        say(format_args!("{}: would copy this binary to {}", pod.name, path.display()));
    }
    if !change.alters_manifest() {
        return say(format_args!("{}: nothing to change in {}", pod.name, pod.path.display()));
    }
    let (old, name) = (String::from_utf8_lossy(&pod.bytes), pod.path.to_string_lossy());
    let difference = TextDiff::from_lines(&*old, text);
    difference.unified_diff().header(&name, &name).to_string().lines().for_each(say);
}

/// Whoever wrote the manifests will write them again, and the options are lost with them. So the
/// commands repeat every option.
pub(super) fn print_how_to_keep(changes: &[Change], folder: &Path) {
    say("");
    if changes.iter().all(is_from_kubeadm) {
        say("kubeadm upgrade writes these manifests anew, without the sidecar. After it, run:");
    } else {
        say("warning: these manifests are not kubeadm's. Their owner will write them anew without");
        say("the sidecar, perhaps at its next start. Each time, run:");
    }
    for change in changes {
        let words: Vec<_> = command(change, folder).iter().map(|word| quoted(word)).collect();
        say(format_args!("  {}", words.join(" ")));
    }
    if changes.iter().all(is_from_kubeadm) {
        say("Or give kubeadm the patch from: kube-authprobe inject MANIFEST --output patch");
    }
}

/// Other tools copy kubeadm's labels, but not its paths.
fn is_from_kubeadm(Change { pod, plan, .. }: &Change) -> bool {
    pod.component.map(Component::name).is_some_and(|name| {
        let kubeconfig = format!("/etc/kubernetes/{}.conf", name.trim_start_matches("kube-"));
        pod.path.file_name().is_some_and(|file| *file == *format!("{name}.yaml"))
            && plan.command_line.flag("authentication-kubeconfig") == Some(&kubeconfig)
    })
}

fn command(Change { pod, plan, .. }: &Change, folder: &Path) -> Vec<String> {
    let program = plan.bin_dir.as_deref().map_or(SIDECAR.into(), binary::path_in);
    let mut words = vec![program.display().to_string(), "install".into()];
    words.extend(pod.component.map(|component| component.name().into()));
    let options = &plan.options;
    let folder = (folder != Path::new(KUBEADM_MANIFESTS)).then(|| folder.display().to_string());
    let flags = [
        ("mode", &Some(plan.mode.name().into())),
        ("container", &options.container),
        ("target-kubeconfig", &options.target_kubeconfig),
        ("image", &options.image),
        ("bin-dir", &options.bin_dir),
        ("manifests", &folder),
    ];
    words.extend(flags.iter().filter_map(|(flag, it)| Some(format!("--{flag}={}", it.as_ref()?))));
    words.extend((options.mount_folder == Some(true)).then(|| "--mount-folder".into()));
    if !options.sidecar_flags.is_empty() {
        words.push("--".into());
        words.extend(options.sidecar_flags.iter().cloned());
    }
    words
}
