//! Each shipped manifest, and the image, under the real kubelet.

mod kubeadm;
mod openshift;
mod workloads;

use std::fs;

use serde_json::json;

use crate::{
    dns::start_dnsmasq,
    lab::{CURRENT, NODE_IP, in_empty_lab, node},
    support::assert_has,
};

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn the_image_finds_localhost_in_either_family_and_a_dns_name() {
    in_empty_lab(CURRENT, |lab| {
        lab.start_containerd(&[]);
        node::import_sidecar_image();
        lab.start_kubelet();
        start_dnsmasq(
            lab,
            NODE_IP,
            &format!("--local=/lab.test/ --host-record=api.lab.test,{NODE_IP}"),
        );
        for (name, bind, url, server) in [
            ("ipv4", "127.0.0.1", "https://127.0.0.1:6443", "localhost"),
            ("ipv6", "::1", "https://[::1]:6443", "localhost"),
            ("dns", NODE_IP, crate::lab::SERVER, "api.lab.test"),
        ] {
            lab.launch_apiserver(&[&format!("--bind-address={bind}")]);
            lab.wait_for_apiserver(url);
            let file = format!("/etc/kubernetes/{name}.conf");
            lab.config().server(&format!("https://{server}:6443")).write(&file);
            let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {
                "hostNetwork": true, "restartPolicy": "Never",
                "dnsPolicy": "None", "dnsConfig": {"nameservers": [NODE_IP]},
                // kubelet refuses this unless the image names a user other than root.
                "securityContext": {"runAsNonRoot": true},
                "containers": [{"name": name, "image": node::IMAGE, "args": ["check", "--kubeconfig=/config"],
                    "volumeMounts": [{"name": "config", "mountPath": "/config"}]}],
                "volumes": [{"name": "config", "hostPath": {"path": file}}],
            }});
            fs::write(format!("/etc/kubernetes/manifests/{name}.json"), pod.to_string()).unwrap();
            assert_has(node::wait_for_log(name, "result: "), &["result: ok"]);
        }
    });
}
