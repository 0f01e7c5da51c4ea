//! Deletes that the apiserver holds up, refuses or throttles, and pods that must not be deleted.

use serde_json::{Value, json};

use super::{
    ACCOUNT, AS_JOB, PODS, add_running_pod, as_the_cronjob, endpoints, pod_names, service,
    shut_down, slice,
};
use crate::{
    lab::{ADMIN_TOKEN, Lab, SERVER, SLOW, binary, command, in_lab},
    support::{
        assert_has,
        process::{Running, isolated},
        wait_up_to,
    },
};

/// Refuses to delete the pod of this name, with the status that `reason` stands for.
fn protect(lab: &Lab, pod: &str, reason: &str) {
    let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": pod}, "spec": spec});
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"]});
    let test = json!({"expression": format!("request.name != '{pod}'"), "reason": reason, "message": "kept for study"});
    lab.create([
        object(
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [test]}),
        ),
        object(
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": pod, "validationActions": ["Deny"]}),
        ),
    ]);
    wait_up_to(SLOW, || {
        let tried = lab.try_kubectl(&format!("-n kube-system delete pod {pod} --dry-run=server"));
        tried.stderr.contains("kept for study").then_some(()).ok_or(tried.to_string())
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn each_pod_that_stays_has_its_reason_and_the_others_are_still_deleted() {
    in_lab(|lab| {
        // Pods are deleted in the order of their names, so the last one comes after each refusal.
        let cases = [
            ("denied-403", "pod-finished", "admission control refused: "),
            ("denied-422", "pod-finished", "admission control refused: "),
            ("finalized", "pod-finished", "a finalizer holds it (lab.test/keep)"),
            ("moved", "pod-missing", "there is no pod to delete"),
            ("no-ip", "pod-finished", "neither a UID nor an IP"),
            ("stranded", "node-not-ready", "may still run"),
            ("z-plain", "pod-finished", ""),
        ];
        as_the_cronjob(lab);
        lab.add_node("silent", "Unknown");
        let mut entries = Vec::new();
        for (number, (name, ..)) in cases.iter().enumerate() {
            let ip = format!("10.0.0.{}", number + 1);
            add_running_pod(
                lab,
                name,
                "kube-dns",
                "silent",
                if *name == "moved" { "10.9.9.9" } else { &ip },
            );
            if *name != "stranded" {
                shut_down(lab, name);
            }
            // No reference has a UID.
            entries.push(json!({"addresses": [ip], "targetRef": {"kind": "Pod", "name": name}}));
        }
        lab.create([service("kube-dns"), slice(&entries)]);
        lab.patch_status(&format!("{PODS}/no-ip"), json!({"podIP": null, "podIPs": null}));
        lab.kubectl(r#"-n kube-system patch pod finalized -p {"metadata":{"finalizers":["lab.test/keep"]}}"#);
        protect(lab, "denied-403", "Forbidden");
        protect(lab, "denied-422", "Invalid");

        let ended = endpoints(&format!("{AS_JOB} --delete-dead --output=json"));
        let report = ended.json();
        assert_eq!((ended.code, &report["result"]), (Some(1), &json!("dead")), "{ended}");
        for (number, (name, reason, why)) in cases.into_iter().enumerate() {
            let dead = &report["dead"][number];
            let facts = json!([dead["pod"], dead["reason"], dead["deleted"]]);
            assert_eq!(facts, json!([name, reason, why.is_empty()]));
            assert_has(dead["not_deleted"].as_str().unwrap_or_default(), &[why]);
        }
        assert_eq!(pod_names(lab), "denied-403 denied-422 finalized moved no-ip stranded");

        lab.kubectl(r#"-n kube-system patch role kube-authprobe-endpoints --type=json -p [{"op":"remove","path":"/rules/2/verbs/1"}]"#);
        let refused = wait_up_to(SLOW, || {
            let ended = endpoints(&format!("{AS_JOB} --delete-dead"));
            if ended.code == Some(6) { Ok(ended) } else { Err(ended.to_string()) }
        });
        assert_has(
            &refused,
            &["not deleted: 'delete pods' answered 403", "grant the right with RBAC"],
        );
    });
}

/// Even a priority level with no share serves one request at a time. This request takes that seat,
/// and keeps it because its body never ends.
fn occupy_the_only_seat() -> Running {
    let reviews = format!("{SERVER}/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
    let mut curl =
        command(&format!("curl -sk --http1.1 --oauth2-bearer {ADMIN_TOKEN} --json {{ {reviews}"));
    let seat = Running::start(curl.args([
        "-v",
        "-H",
        "Content-Length: 2",
        "-H",
        &format!("Impersonate-User: {ACCOUNT}"),
    ]));
    seat.wait_for_log("> POST");
    seat
}

/// How many requests the apiserver has answered with 429 under the flow schema `narrow`.
fn throttled(lab: &Lab) -> u32 {
    let metrics = lab.kubectl("get --raw /metrics");
    let series = "apiserver_flowcontrol_rejected_requests_total{flow_schema=\"narrow\"";
    let counts = metrics.lines().filter(|line| line.starts_with(series));
    counts.map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap()).sum()
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_throttled_run_waits_and_goes_on() {
    in_lab(|lab| {
        as_the_cronjob(lab);
        let object = |kind, spec: Value| json!({"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": kind, "metadata": {"name": "narrow"}, "spec": spec});
        let limits = json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
        let job = json!({"kind": "ServiceAccount", "serviceAccount": {"namespace": "kube-system", "name": "kube-authprobe-endpoints"}});
        let all = json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true});
        lab.create([
            service("kube-dns"),
            object("PriorityLevelConfiguration", json!({"type": "Limited", "limited": limits})),
            object(
                "FlowSchema",
                json!({"priorityLevelConfiguration": {"name": "narrow"},
                "matchingPrecedence": 100, "rules": [{"subjects": [job], "resourceRules": [all]}]}),
            ),
        ]);
        let (gave_up, _seat) = wait_up_to(SLOW, || {
            let seat = occupy_the_only_seat();
            let ended = endpoints(AS_JOB);
            if ended.code == Some(3) { Ok((ended, seat)) } else { Err(ended.to_string()) }
        });
        assert_has(gave_up, &["'get services' answered 429"]);

        let before = throttled(lab);
        let mut run = Running::start(isolated(binary()).arg("endpoints").args(AS_JOB.split(' ')));
        wait_up_to(SLOW, || (throttled(lab) > before).then_some(()).ok_or("no 429 yet".into()));
        lab.kubectl("delete flowschema narrow");
        // It got through, to a Service that has no pods.
        assert_eq!(run.exit_code(), Some(8), "{}", run.log());
    });
}
