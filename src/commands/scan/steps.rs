//! Each step of the plan as a sentence, with the commands that carry it out.
//!
//! A command holds only fixed words, numbers, a node's name, scan's own arguments and the folder in
//! a static pod's manifest, never a process's own text.

use std::{env, path::Path};

use super::flags::Flags;
use crate::{
    apiserver::renewal::{self, KUBELET_CONF},
    base::text,
    node::{
        plan::Step,
        programs::{Restart, Supervisor},
        progress::quoted,
        static_pods,
    },
};

/// A kubeconfig that a control-plane node has issued for a worker's kubelet.
const ISSUED: &str = "kubelet.conf.new";
const DAY: u64 = 86_400;

/// `pki` is kubeadm's folder of certificates.
pub(super) fn describe(step: &Step, pki: &Path, flags: &Flags) -> Vec<(String, Vec<String>)> {
    let (text, commands) = match step {
        Step::Renew => {
            let limit = flags.expires_within.map(|it| match it.as_secs() {
                seconds if seconds % DAY == 0 => format!("--expires-within={}d", seconds / DAY),
                seconds => format!("--expires-within={seconds}s"),
            });
            let text = "If this node's clock is right, renew what is due, and restart what holds \
                        old credentials.";
            (text.into(), vec![own_command("renew", limit, flags)])
        }
        Step::RenewAuthority(name) => (
            format!(
                "Renew {name}.crt. It keeps its key, so all that it signed stays valid. Copy it to \
                 the other nodes that have it."
            ),
            vec![renewal::renew_authority(pki, name)],
        ),
        Step::RenewCertificates { names, are_all } => {
            let names = if *are_all { &["all".into()] } else { &names[..] };
            let commands = names.iter().map(|name| renewal::renew(pki, name));
            ("If this node's clock is right, renew its certificates.".into(), commands.collect())
        }
        Step::EmbedAuthority(files) => (
            format!("Put the whole of ca.crt into {}.", files.join(", ")),
            vec![renewal::embed_authority(pki, files)],
        ),
        Step::RenewKubelet { user, has_key: true } => (
            "Give kubelet a new certificate, which kubeadm's renewal leaves out.".into(),
            vec![format!(
                "{} | {}",
                renewal::issue_for_kubelet(pki, user),
                renewal::store_for_kubelet()
            )],
        ),
        Step::RenewKubelet { user, has_key: false } => {
            let issue =
                format!("(umask 077 && {} > {ISSUED})", renewal::issue_for_kubelet(pki, user));
            let store = format!("{} < {ISSUED} && rm {ISSUED}", renewal::store_for_kubelet());
            return vec![
                (
                    "On a node that has the CA's key, issue a new certificate for this kubelet."
                        .into(),
                    vec![issue],
                ),
                (
                    format!("Move {ISSUED} from there to this node, and give it to kubelet."),
                    vec![store],
                ),
            ];
        }
        Step::UseRotatedPair => (
            "Point kubelet.conf at the certificate that kubelet rotates.".into(),
            vec![renewal::use_rotated_pair()],
        ),
        Step::ListSigningRequests => (
            "kubelet has not got its next certificate. See whether its requests are approved, and \
             whether the controller-manager signs them."
                .into(),
            vec![format!("kubectl --kubeconfig {KUBELET_CONF} get csr")],
        ),
        Step::Restart(restart) => describe_restart(restart),
        Step::AwaitSidecar(name) => {
            (format!("Wait for the sidecar to restart {name}, for up to 5 minutes."), Vec::new())
        }
        Step::Install => {
            ("Put the sidecar back.".into(), vec![own_command("install", None, flags)])
        }
        Step::Manual(text) => (text.clone(), Vec::new()),
    };
    vec![(text, commands)]
}

/// It calls this program as the operator did, as it may not be on the PATH.
fn own_command(name: &str, flag: Option<String>, flags: &Flags) -> String {
    let program = env::args_os().next().unwrap_or_default().to_string_lossy().into();
    let words = [program, name.into()].into_iter().chain(flag);
    let words = words.chain(static_pods::flag_for(&flags.manifests.folder));
    words.map(|word| quoted(&text::one_line(&word))).collect::<Vec<_>>().join(" ")
}

fn describe_restart(
    Restart { name, pid, by, changed_files, .. }: &Restart,
) -> (String, Vec<String>) {
    let (mut text, command) = match (by, pid) {
        (Supervisor::Service(service), _) => {
            (format!("Restart {service}."), Some(format!("systemctl restart {service}")))
        }
        (Supervisor::Kubelet, Some(pid)) => (
            format!(
                "End {name}, if it still runs. kubelet starts it again, with the files on disk."
            ),
            Some(format!("kill {pid}")),
        ),
        (_, Some(pid)) => (format!("Restart {name} (pid {pid})."), None),
        (_, None) => (format!("Wait for kubelet to start {name}, for up to 5 minutes."), None),
    };
    if !changed_files.is_empty() {
        let files = text::list(changed_files.iter().cloned(), 5);
        text += &format!(" First check what has changed since it started: {files}.");
    }
    (text, command.into_iter().collect())
}
