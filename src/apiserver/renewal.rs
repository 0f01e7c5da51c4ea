//! Where kubeadm keeps credentials, and the commands with which an operator renews them by hand.

use std::path::Path;

use crate::base::text;

/// Renews every certificate of a control-plane node but the CAs' and kubelet's.
pub(crate) const RENEW_ALL: &str = "kubeadm certs renew all";

/// kubeadm's folder of kubeconfigs.
pub(crate) const KUBERNETES: &str = "/etc/kubernetes";
/// kubeadm's folder of certificates, unless its settings name another.
pub(crate) const PKI: &str = "/etc/kubernetes/pki";
pub(crate) const KUBELET_CONF: &str = "/etc/kubernetes/kubelet.conf";
/// Where kubelet keeps the key pair that it rotates.
pub(crate) const KUBELET_PKI: &str = "/var/lib/kubelet/pki";

/// The kubeconfigs that `kubeadm certs renew` knows, with the common names of their clients.
pub(crate) const KUBECONFIGS: [(&str, &str); 4] = [
    ("scheduler.conf", "system:kube-scheduler"),
    ("controller-manager.conf", "system:kube-controller-manager"),
    ("admin.conf", "kubernetes-admin"),
    ("super-admin.conf", "kubernetes-super-admin"),
];

/// The kubeadm command that renews this client's kubeconfig, if kubeadm knows the client.
pub(crate) fn kubeadm_command_for(common_name: &str) -> Option<String> {
    let (file, _) = KUBECONFIGS.iter().find(|(_, name)| *name == common_name)?;
    Some(renew(Path::new(PKI), file))
}

/// The node that a kubelet's common name stands for. `None` unless that is a DNS name.
pub(crate) fn node_name_in(common_name: &str) -> Option<&str> {
    let node = common_name.strip_prefix("system:node:").filter(|node| !node.is_empty())?;
    node.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c)).then_some(node)
}

fn quoted(folder: &Path) -> String {
    let folder = text::one_line(&folder.to_string_lossy());
    shlex::try_quote(&folder).unwrap_or_default().into()
}

/// `name` is kubeadm's for one certificate, or `all`.
pub(crate) fn renew(pki: &Path, name: &str) -> String {
    match pki == Path::new(PKI) {
        true => format!("kubeadm certs renew {name}"),
        false => format!("kubeadm certs renew {name} --cert-dir {}", quoted(pki)),
    }
}

/// In a pattern of sed's: what follows a key in a kubeconfig, in YAML or in JSON. The group has all
/// but the value.
const VALUE: &str = r#"(\"?: *\"?)[A-Za-z0-9+/=]+"#;

/// Writes the whole of `ca.crt` into a kubeconfig that embeds its CA.
pub(crate) fn embed_authority(pki: &Path, kubeconfig: &Path) -> String {
    format!(
        "(ca=$(base64 -w0 {}/ca.crt) && sed -i -E --follow-symlinks \
         \"s#(certificate-authority-data){VALUE}#\\1\\2$ca#\" {})",
        quoted(pki),
        quoted(kubeconfig)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_dns_name_counts_as_a_node() {
        assert_eq!(node_name_in("system:node:a-1.b"), Some("a-1.b"));
        for name in ["system:node:", "system:node:a,O=system:masters", "a"] {
            assert_eq!(node_name_in(name), None);
        }
    }
}
