//! The commands that renew credentials where kubeadm made them. Each is one line for a root shell
//! on a node that has the CA's key, and changes nothing that is in use if it fails.

use std::path::Path;

/// Renews every certificate of a control-plane node but the CAs' and kubelet's.
pub(crate) const RENEW_ALL: &str = "kubeadm certs renew all";

/// kubeadm cannot renew a CA. Signed again with its own key, it vouches for all that it did before.
pub(crate) const RENEW_CA: &str = "(cd /etc/kubernetes/pki \
    && openssl x509 -in ca.crt -signkey ca.key -days 3650 -out ca.crt.new && mv ca.crt.new ca.crt)";

/// The kubeconfigs that `kubeadm certs renew` knows, with the common names of their clients.
const KUBECONFIGS: [(&str, &str); 4] = [
    ("scheduler.conf", "system:kube-scheduler"),
    ("controller-manager.conf", "system:kube-controller-manager"),
    ("admin.conf", "kubernetes-admin"),
    ("super-admin.conf", "kubernetes-super-admin"),
];

/// How to renew the client certificate of one of kubeadm's kubeconfigs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Renewal {
    /// kubeadm renews this file in place, and writes the node's current CA into it too.
    Kubeadm(&'static str),
    /// kubeadm leaves `kubelet.conf` alone. This holds the certificate's common name.
    Kubelet(String),
}

impl Renewal {
    /// `None` unless this is one of kubeadm's files, on the host, with the client that belongs there.
    pub(crate) fn of_file(path: &Path, common_name: &str) -> Option<Self> {
        let renewal = Self::of_client(common_name)?;
        let file = match renewal {
            Self::Kubeadm(file) => file,
            Self::Kubelet(_) => "kubelet.conf",
        };
        (path == Path::new("/etc/kubernetes").join(file)).then_some(renewal)
    }

    /// What renews this client's certificate, if it was kubeadm that set the node up.
    pub(crate) fn of_client(common_name: &str) -> Option<Self> {
        if let Some(node) = common_name.strip_prefix("system:node:") {
            // Only a DNS name gets into the command, so nothing in it needs quoting.
            let plain = node.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
            return (plain && !node.is_empty()).then(|| Self::Kubelet(common_name.into()));
        }
        let known = KUBECONFIGS.iter().find(|(_, name)| *name == common_name);
        known.map(|(file, _)| Self::Kubeadm(file))
    }

    /// The client must be restarted after it.
    pub(crate) fn command(&self) -> String {
        match self {
            Self::Kubeadm(file) => format!("kubeadm certs renew {file}"),
            // The new pair goes where kubelet keeps the one that it rotates, so rotation carries
            // on. `sed` points the kubeconfig there, if it still embeds a pair.
            Self::Kubelet(name) => format!(
                "(umask 077 && cd /var/lib/kubelet/pki && new=$(mktemp kubelet-client-XXXXXX.pem) \
                 && kubeadm kubeconfig user --org system:nodes --client-name {name} \
                 | awk '/client-.*-data:/ {{print $2}}' | base64 -d > $new \
                 && test -s $new && ln -sf $PWD/$new kubelet-client-current.pem \
                 && sed -i -E \"s#(client-.*)-data:.*#\\1: $PWD/kubelet-client-current.pem#\" \
                 /etc/kubernetes/kubelet.conf)"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_kubeadms_files_with_their_own_clients_have_a_command() {
        let of = |path, name| Renewal::of_file(Path::new(path), name);
        let scheduler = "/etc/kubernetes/scheduler.conf";
        let kubelet = "/etc/kubernetes/kubelet.conf";
        assert_eq!(
            of(scheduler, "system:kube-scheduler"),
            Some(Renewal::Kubeadm("scheduler.conf"))
        );
        assert_eq!(
            of(kubelet, "system:node:a-1"),
            Some(Renewal::Kubelet("system:node:a-1".into()))
        );
        assert_eq!(of("/srv/scheduler.conf", "system:kube-scheduler"), None);
        assert_eq!(of(scheduler, "kubernetes-admin"), None);
        assert_eq!(of(kubelet, "system:node:a; reboot"), None);
    }
}
