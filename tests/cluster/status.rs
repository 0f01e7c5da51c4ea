//! `status` against the real apiserver, with the RBAC permissions that its CronJob ships with.

use std::time::SystemTime;

use serde_json::{Value, json};

use crate::{
    lab::{ADMIN_TOKEN, Lab, SLOW, binary, in_lab, node::PAUSE, run, shipped},
    support::{
        assert_has,
        process::{Ended, finish, isolated},
        wait_up_to,
    },
};

fn status(kubeconfig: &str) -> Ended {
    finish(isolated(binary()).args(["status", "--timeout=30s", "--kubeconfig", kubeconfig]))
}

/// RBAC takes a moment to apply a new binding.
#[track_caller]
fn wait_for_status(kubeconfig: &str, words: &[&str]) {
    wait_up_to(SLOW, || {
        let said = status(kubeconfig).to_string();
        words.iter().all(|word| said.contains(word)).then_some(()).ok_or(said)
    });
}

fn add_pod_from_2020(lab: &Lab, name: &str, has_token: bool) {
    lab.create([json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {
        "nodeName": "w1", "automountServiceAccountToken": has_token,
        "containers": [{"name": "main", "image": PAUSE}],
    }})]);
    let state: Value = json!({"running": {"startedAt": "2020-01-01T00:00:00Z"}});
    let running =
        json!({"phase": "Running", "containerStatuses": [{"name": "main", "state": state}]});
    lab.patch_status(&format!("namespaces/default/pods/{name}"), running);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn the_cronjob_sees_reports_and_old_pods_and_a_lesser_user_learns_what_it_lacks() {
    in_lab(|lab| {
        lab.kubectl(&format!("apply -f {}", shipped("status/cronjob.yaml").display()));
        let account = "system:serviceaccount:kube-system:kube-authprobe-status";
        for (user, file) in [(account, "job.conf"), ("viewer", "viewer.conf")] {
            lab.config().only(json!({"token": ADMIN_TOKEN, "as": user})).write(file);
        }
        lab.kubectl("create clusterrole viewer --verb=list --resource=nodes");
        lab.kubectl("create clusterrolebinding viewer --clusterrole=viewer --user=viewer");
        run("kubeadm init phase bootstrap-token --config kubeadm.yaml --kubeconfig admin.conf");
        lab.add_node("w1", "True");
        wait_for_status("job.conf", &["exit Some(3)", "w1    never-reported"]);

        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let report =
            json!({"type": "CredentialProblem", "status": "False", "lastHeartbeatTime": now});
        lab.patch_status("nodes/w1", json!({"conditions": [report]}));
        wait_for_status("viewer.conf", &["exit Some(0)", "w1    ok"]);

        lab.kubectl("create serviceaccount default");
        add_pod_from_2020(lab, "with-token", true);
        add_pod_from_2020(lab, "without", false);
        lab.kubectl(&format!(
            "-n kube-public annotate configmap cluster-info \
             kube-authprobe/ca-extended-at={now} kube-authprobe/ca-old-expiry={now}"
        ));
        let ended = status("job.conf");
        assert_has(&ended, &["exit Some(1)", "default    with-token  w1"]);
        assert!(!ended.stdout.contains("without") && ended.stderr.is_empty(), "{ended}");
        assert_has(status("viewer.conf"), &["exit Some(3)", "'list pods' answered 403"]);
    });
}
