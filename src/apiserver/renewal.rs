//! The commands that renew credentials where kubeadm made them. Each is one line for a root shell
//! on a node that has the CA's key, and changes nothing that is in use if it fails.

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
        (path == Path::new("/etc/kubernetes").join(renewal.file())).then_some(renewal)
    }

    /// The kubeconfig's name in `/etc/kubernetes`.
    pub(crate) fn file(&self) -> &'static str {
        match self {
            Self::Kubeadm(file) => file,
            Self::Kubelet(_) => "kubelet.conf",
        }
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
        let pki = Path::new(PKI);
        match self {
            Self::Kubeadm(file) => renew(pki, file),
            Self::Kubelet(user) => {
                let (issue, store) = (issue_for_kubelet(pki, user), store_for_kubelet());
                format!("{issue} | {store} && {}", use_rotated_pair())
            }
        }
    }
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

/// kubeadm cannot renew a CA. Signed again with its own key, it vouches for all that it did before.
/// Any other certificates in its file stay. With another key, openssl would make a different CA.
pub(crate) fn renew_authority(pki: &Path, name: &str) -> String {
    format!(
        "(cd {} && test \"$(openssl x509 -in {name}.crt -noout -pubkey)\" = \"$(openssl pkey -in {name}.key -pubout)\" \
         && openssl x509 -in {name}.crt -signkey {name}.key -days 3650 -out {name}.crt.new \
         && sed '1,/END CERTIFICATE/d' {name}.crt >> {name}.crt.new && mv {name}.crt.new {name}.crt)",
        quoted(pki)
    )
}

/// In a pattern of sed's: what follows a key in a kubeconfig, in YAML or in JSON. The group has all
/// but the value.
const VALUE: &str = r#"(\"?: *\"?)[A-Za-z0-9+/=]+"#;

/// `files` are kubeconfigs in `/etc/kubernetes`.
pub(crate) fn embed_authority(pki: &Path, files: &[&str]) -> String {
    format!(
        "(cd /etc/kubernetes && ca=$(base64 -w0 {}/ca.crt) && sed -i -E --follow-symlinks \
         \"s#(certificate-authority-data){VALUE}#\\1\\2$ca#\" {})",
        quoted(pki),
        files.join(" ")
    )
}

/// Prints a new kubeconfig for kubelet. Up to 1.25 kubeadm insists on settings for that, and later
/// it would ask the internet for a version without them.
pub(crate) fn issue_for_kubelet(pki: &Path, user: &str) -> String {
    let settings = match pki == Path::new(PKI) {
        true => String::new(),
        false => format!(" | awk -v pki={} '/^certificatesDir:/ {{$2 = pki}} 1'", quoted(pki)),
    };
    format!(
        "kubeadm config print init-defaults{settings} \
         | kubeadm kubeconfig user --config /dev/stdin --org system:nodes --client-name {user}"
    )
}

/// Reads that kubeconfig, and puts its pair where kubelet keeps the one that it rotates.
pub(crate) fn store_for_kubelet() -> String {
    format!(
        "(umask 077 && mkdir -p {KUBELET_PKI} && cd {KUBELET_PKI} && new=$(mktemp kubelet-client-new-XXXXXX.pem) \
         && awk '/client-.*-data:/ {{print $2}}' | base64 -d > $new \
         && test -s $new && ln -sf $PWD/$new kubelet-client-current.pem)"
    )
}

/// It changes nothing if kubelet's kubeconfig embeds no pair.
pub(crate) fn use_rotated_pair() -> String {
    format!(
        "(pair={KUBELET_PKI}/kubelet-client-current.pem && test -s $pair && sed -i -E --follow-symlinks \
         \"s#(client-certificate|client-key)-data{VALUE}#\\1\\2$pair#g\" {KUBELET_CONF})"
    )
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
