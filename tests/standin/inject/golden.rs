//! The whole output for each distribution's shape of manifest.

use std::fs;

use super::{input, output, run};

const EMBEDDED: &str =
    "{current-context: c, contexts: [{name: c, context: {cluster: a, user: u}}]}";

/// The nodes' files that the inputs mount.
const HOST: [(&str, &str); 8] = [
    ("etc/kubernetes/scheduler.conf", EMBEDDED),
    ("etc/kubernetes/controller-manager.conf", EMBEDDED),
    (
        "etc/kubernetes/kubescheduler-config.yaml",
        "clientConnection: {kubeconfig: /etc/kubernetes/scheduler.conf}",
    ),
    (
        "var/lib/kube-scheduler/config.yaml",
        "clientConnection: {kubeconfig: /var/lib/kube-scheduler/kubeconfig}",
    ),
    ("var/lib/kube-scheduler/kubeconfig", EMBEDDED),
    (
        "var/lib/rancher/rke2/server/cred/scheduler.kubeconfig",
        "current-context: c
contexts: [{name: c, context: {cluster: a, user: u}}]
clusters: [{name: a, cluster: {certificate-authority: ../tls/server-ca.crt}}]
users:
- {name: unused, user: {tokenFile: ../db/etcd/name}}
- name: u
  user:
    client-certificate: /var/lib/rancher/rke2/server/tls/client-scheduler.crt
    client-key: /var/lib/rancher/rke2/server/tls/client-scheduler.key",
    ),
    (
        "etc/kubernetes/static-pod-resources/pod-7/configmaps/config/config.yaml",
        r#"{"clientConnection": {"kubeconfig": "/etc/kubernetes/static-pod-resources/kubeconfig"}}"#,
    ),
    (
        "etc/kubernetes/static-pod-resources/pod-7/kubeconfig",
        "current-context: c
contexts: [{name: c, context: {user: u}}]
users: [{name: u, user: {client-key: /etc/kubernetes/static-pod-certs/client/tls.key}}]",
    ),
];

#[test]
fn each_shape_gives_its_golden_file() {
    let host = tempfile::tempdir().unwrap();
    for (path, content) in HOST {
        let path = host.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let root = host.path().to_str().unwrap();
    for (name, file, flags) in [
        ("kubeadm-1.34", "kubeadm-1.34.yaml", ""),
        ("kubeadm-1.34-patch", "kubeadm-1.34.yaml", "--output patch"),
        ("kubeadm-1.22", "kubeadm-1.22.yaml", "--mode probe --metrics"),
        ("kubespray", "kubespray.yaml", "--mode probe --mount-folder"),
        ("rke2", "rke2.yaml", ""),
        ("kops", "kops.yaml", "--mode observe --bin-dir /srv/bin/"),
        ("openshift", "openshift.json", "--mode probe --image registry.example/kube-authprobe:1"),
        ("second-scheduler", "second-scheduler.yaml", "--image registry.example/kube-authprobe:1"),
        ("image-user", "image-user.yaml", "--image registry.example/kube-authprobe:1"),
        ("hosted-refused", "hosted.yaml", "--image registry.example/kube-authprobe:1"),
        ("hosted", "hosted.yaml", "--image registry.example/kube-authprobe:1 --container manager"),
        ("kube-vip-refused", "kube-vip.yaml", "--container kube-vip"),
        (
            "kube-vip",
            "kube-vip.yaml",
            "--container kube-vip --target-kubeconfig /etc/kubernetes/admin.conf \
             -- --target-process=kube-vip",
        ),
        ("launcher-refused", "launcher.yaml", "--container scheduler"),
        (
            "launcher",
            "launcher.yaml",
            "--container scheduler --mode probe --image registry.example/kube-authprobe:1 \
             --target-kubeconfig /credentials/config -- --target-process=kube-scheduler",
        ),
    ] {
        // Each hostPath is moved into the folder above.
        let mut manifest = input(file);
        for key in ["path: ", "\"path\": \""] {
            for top in ["/etc/", "/var/"] {
                manifest = manifest.replace(&format!("{key}{top}"), &format!("{key}{root}{top}"));
            }
        }
        let ended = run(&manifest, flags);
        if ended.code == Some(0) && !name.ends_with("-patch") {
            assert_eq!(output(&ended.stdout, "--remove"), manifest, "{name}");
        }
        // A new UID is a hash of the pod, and so of that folder's name.
        let filters = vec![(r"(?m)^  uid: .*", "  uid: [new]")];
        insta::with_settings!({omit_expression => true, prepend_module_to_snapshot => false, filters => filters}, {
            insta::assert_snapshot!(name, ended.to_string().replace(root, ""));
        });
    }
}
