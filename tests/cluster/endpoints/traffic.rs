//! Which addresses count, with the real EndpointSlice controller and the real kube-proxy as judges.

use serde_json::{Value, json};

use super::{AS_JOB, add_running_pod, as_the_cronjob, endpoints, service};
use crate::{
    lab::{Lab, SLOW, in_lab, run},
    support::wait_up_to,
};

const TERMINATING: &str = "10.0.0.1";
const READY: &str = "10.0.0.2";

/// Waits until kube-proxy on the node `silent` has rules for just `proxied`, and `endpoints` reports
/// these numbers of ready and terminating addresses, and this exit code.
#[track_caller]
fn expect(proxied: &[&str], [ready, terminating, code]: [u8; 3]) {
    wait_up_to(SLOW, || {
        let rules = run("nft list ruleset");
        let mut found = vec![TERMINATING, READY];
        found.retain(|ip| rules.contains(&format!("dnat to {ip}:53")));
        let ended = endpoints(&format!("{AS_JOB} --output=json"));
        let report = ended.json();
        let seen = json!([found, report["ready"], report["terminating"], ended.code]);
        (seen == json!([proxied, ready, terminating, code])).then_some(()).ok_or(seen.to_string())
    });
}

fn set(lab: &Lab, spec: Value) {
    lab.kubectl(&format!("-n kube-system patch service kube-dns -p {}", json!({"spec": spec})));
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_terminating_pod_counts_when_kube_proxy_uses_it() {
    in_lab(|lab| {
        lab.start_controller_manager();
        lab.add_node("worker", "True");
        lab.add_node("silent", "Unknown");
        // With these zeros, kube-proxy leaves the machine's connection tracking as it is.
        lab.start(
            "kube-proxy",
            "--kubeconfig=admin.conf --hostname-override=silent --bind-address=192.0.2.10 --proxy-mode=nftables \
             --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 \
             --conntrack-tcp-timeout-close-wait=0 --oom-score-adj=0",
        );
        as_the_cronjob(lab);
        lab.create([service("kube-dns")]);
        add_running_pod(lab, "leaving", "kube-dns", "silent", TERMINATING);
        expect(&[TERMINATING], [1, 0, 1]);

        // This Service wants its pods listed, whether or not they are ready.
        set(lab, json!({"publishNotReadyAddresses": true}));
        expect(&[TERMINATING], [1, 0, 0]);
        set(lab, json!({"publishNotReadyAddresses": false}));

        // No kubelet ends the pod, so it stays terminating and serving.
        lab.kubectl("-n kube-system delete pod leaving --wait=false");
        expect(&[TERMINATING], [0, 1, 1]);
        add_running_pod(lab, "staying", "kube-dns", "worker", READY);
        expect(&[READY], [1, 0, 0]);
        set(lab, json!({"internalTrafficPolicy": "Local"}));
        expect(&[TERMINATING], [1, 1, 1]);
    });
}
