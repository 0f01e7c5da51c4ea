//! `endpoints` against the real apiserver and controller-manager.

mod refusals;
mod traffic;

use std::fs;

use serde_json::{Value, json};

use crate::{
    lab::{CURRENT, Lab, SLOW, binary, in_empty_lab, in_lab, node::PAUSE, shipped},
    support::{
        assert_has,
        process::{Ended, finish, isolated},
        secs, throughout, wait_up_to,
    },
};

const ACCOUNT: &str = "system:serviceaccount:kube-system:kube-authprobe-endpoints";
const PODS: &str = "namespaces/kube-system/pods";

fn metadata(name: &str, app: &str) -> Value {
    json!({"name": name, "namespace": "kube-system", "labels": {"k8s-app": app}})
}

pub(crate) fn service(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata(name, name),
        "spec": {"selector": {"k8s-app": name}, "ports": [{"port": 53, "protocol": "UDP"}]}})
}

fn pod(name: &str, app: &str, node: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata(name, app), "spec": {
        "nodeName": node, "automountServiceAccountToken": false,
        "containers": [{"name": "dns", "image": PAUSE}],
    }})
}

pub(crate) fn add_running_pod(lab: &Lab, name: &str, app: &str, node: &str, ip: &str) {
    lab.try_kubectl("-n kube-system create serviceaccount default");
    lab.create([pod(name, app, node)]);
    let ready =
        json!({"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let status =
        json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "conditions": [ready]});
    lab.patch_status(&format!("{PODS}/{name}"), status);
}

/// As a kubelet with the bug left it at a shutdown: `Ready` stays true.
pub(crate) fn shut_down(lab: &Lab, name: &str) {
    lab.patch_status(&format!("{PODS}/{name}"), json!({"phase": "Failed", "reason": "Terminated"}));
}

/// A kubeconfig with no more than the CronJob's rights.
fn as_the_cronjob(lab: &Lab) {
    // Too old a cluster takes all but the CronJob itself.
    let applied =
        lab.try_kubectl(&format!("apply -f {}", shipped("kube-dns/cronjob.yaml").display()));
    assert!(applied.code == Some(0) || lab.version == "1.17.5", "{applied}");
    lab.config().only(json!({"token": crate::lab::ADMIN_TOKEN, "as": ACCOUNT})).write("job.conf");
    wait_up_to(SLOW, || {
        let asked = lab.try_kubectl(&format!("auth can-i list nodes --as {ACCOUNT}"));
        (asked.code == Some(0)).then_some(()).ok_or(asked.to_string())
    });
}

fn endpoints(arguments: &str) -> Ended {
    finish(isolated(binary()).args(["endpoints", "--timeout=30s"]).args(arguments.split(' ')))
}

const AS_JOB: &str = "kube-system/kube-dns --kubeconfig=job.conf";

fn listed(lab: &Lab) -> String {
    lab.try_kubectl(
        "-n kube-system get endpoints kube-dns -o jsonpath={.subsets[*].addresses[*].ip}",
    )
    .stdout
}

pub(crate) fn wait_until_listed(lab: &Lab, ips: &str) {
    wait_up_to(SLOW, || (listed(lab) == ips).then_some(()).ok_or(listed(lab)));
}

/// Without those that the CronJob makes on the minute.
fn pod_names(lab: &Lab) -> String {
    lab.kubectl("-n kube-system get pods -l !job-name -o jsonpath={.items[*].metadata.name}")
}

fn a_node_shuts_down(lab: &mut Lab) {
    lab.start_controller_manager();
    lab.add_node("worker", "True");
    lab.create([service("kube-dns"), service("other")]);
    for (name, app, ip) in [
        ("dns-a", "kube-dns", "10.0.0.1"),
        ("dns-b", "kube-dns", "10.0.0.2"),
        ("dns-c", "kube-dns", "10.0.0.3"),
        ("other", "other", "10.0.0.4"),
    ] {
        add_running_pod(lab, name, app, "worker", ip);
    }
    wait_until_listed(lab, "10.0.0.1 10.0.0.2 10.0.0.3");
    as_the_cronjob(lab);
    shut_down(lab, "dns-b");
    shut_down(lab, "other");
    // What a ReplicaSet would add. No release looks at a Service again for a change of phase alone.
    add_running_pod(lab, "dns-d", "kube-dns", "worker", "10.0.0.5");
}

fn wait_until_all_alive() {
    wait_up_to(SLOW, || {
        let ended = endpoints(AS_JOB);
        (ended.code == Some(0) && ended.stdout.contains("3 ready in EndpointSlices, 0 dead"))
            .then_some(())
            .ok_or(ended.to_string())
    });
}

pub(crate) fn dead_pod_stays(lab: &mut Lab) {
    a_node_shuts_down(lab);
    wait_until_listed(lab, "10.0.0.1 10.0.0.2 10.0.0.3 10.0.0.5");
    throughout(secs(10), || assert_has(listed(lab), &["10.0.0.2"]));
    assert_has(
        endpoints(AS_JOB),
        &["exit Some(1)", "10.0.0.2", "dns-b", "pod-finished", "Failed (Terminated)", "1 dead"],
    );
    assert_eq!(pod_names(lab), "dns-a dns-b dns-c dns-d other");
    assert_has(
        endpoints(&format!("{AS_JOB} --delete-dead")),
        &["exit Some(0)", "1 of them deleted"],
    );
    wait_until_listed(lab, "10.0.0.1 10.0.0.3 10.0.0.5");
    wait_until_all_alive();
    assert_eq!(pod_names(lab), "dns-a dns-c dns-d other");
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_dead_pod_leaves_by_itself_on_a_fixed_release() {
    in_lab(|lab| {
        a_node_shuts_down(lab);
        wait_until_listed(lab, "10.0.0.1 10.0.0.3 10.0.0.5");
        wait_until_all_alive();
        assert_eq!(endpoints(&format!("{AS_JOB} --delete-dead")).code, Some(0));
        assert_eq!(pod_names(lab), "dns-a dns-b dns-c dns-d other");
    });
}

/// With no controller, the addresses are written here, and stay as they are.
pub(crate) fn write_addresses(lab: &Lab, source: &str, pods: &[(String, Value)]) {
    let entry = |(number, (name, uid)): (usize, &(String, Value))| {
        let ip = format!("10.0.{}.{}", number / 200, number % 200 + 1);
        let target = json!({"kind": "Pod", "namespace": "kube-system", "name": name, "uid": uid});
        match source {
            "Endpoints" => json!({"ip": ip, "targetRef": target}),
            _ => {
                json!({"addresses": [ip], "targetRef": target, "conditions": {"ready": name != "unready"}})
            }
        }
    };
    let entries: Vec<_> = pods.iter().enumerate().map(entry).collect();
    if source == "Endpoints" {
        let subsets = json!([{"addresses": entries, "ports": [{"port": 53}]}]);
        return lab.create([json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata("kube-dns", ""), "subsets": subsets})]);
    }
    lab.create(entries.chunks(100).map(slice));
}

fn slice(entries: &[Value]) -> Value {
    json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4", "endpoints": entries,
        "metadata": {"generateName": "dns-", "namespace": "kube-system", "labels": {"kubernetes.io/service-name": "kube-dns"}}})
}

pub(crate) fn existing_pods(lab: &Lab) -> Vec<(String, Value)> {
    let pods = lab.get("pods -n kube-system");
    let identity = |pod: &Value| {
        (pod["metadata"]["name"].as_str().unwrap().into(), pod["metadata"]["uid"].clone())
    };
    pods["items"].as_array().unwrap().iter().map(identity).collect()
}

pub(crate) fn every_reason(lab: &mut Lab, source: &str) {
    as_the_cronjob(lab);
    assert_has(endpoints(AS_JOB), &["exit Some(5)", "no Service kube-system/kube-dns"]);
    lab.create([service("kube-dns")]);
    lab.add_node("worker", "True");
    lab.add_node("silent", "Unknown");
    for (name, app, node) in [
        ("alive", "kube-dns", "worker"),
        ("failed", "kube-dns", "worker"),
        ("namesake", "kube-dns", "worker"),
        ("orphan", "kube-dns", "gone"),
        ("relabelled", "other", "worker"),
        ("stranded", "kube-dns", "silent"),
    ] {
        add_running_pod(lab, name, app, node, "10.9.9.9");
    }
    let mut pods = existing_pods(lab);
    pods[2].1 = json!("an-earlier-pod");
    pods.push(("vanished".into(), json!("no-such-pod")));
    pods.extend((source != "Endpoints").then(|| ("unready".into(), json!("no-such-pod"))));
    write_addresses(lab, source, &pods);
    shut_down(lab, "failed");
    shut_down(lab, "namesake");

    let ended = endpoints(&format!("{AS_JOB} --output=json --delete-dead"));
    let report = ended.json();
    assert_eq!(
        (ended.code, &report["source"], &report["ready"]),
        (Some(1), &json!(source), &json!(7)),
        "{ended}"
    );
    // Not the time since it became ready. 1.17 records no other.
    let failed = &report["dead"][0];
    let recent = failed["age_seconds"].as_u64().map(|age| age < 3600);
    assert_eq!(recent, (lab.version != "1.17.5").then_some(true), "{failed}");
    let facts = |dead: &Value| json!([dead["pod"], dead["reason"], dead["since"], dead["deleted"]]);
    let expected = json!([
        ["failed", "pod-finished", failed["since"], true],
        ["namesake", "pod-missing", null, false],
        ["orphan", "node-gone", null, false],
        ["stranded", "node-not-ready", "2020-01-01T00:00:00Z", false],
        ["vanished", "pod-missing", null, false],
    ]);
    assert_eq!(report["dead"].as_array().unwrap().iter().map(facts).collect::<Value>(), expected);
    assert_eq!(pod_names(lab), "alive namesake orphan relabelled stranded");

    assert_has(
        endpoints("kube-system/other --kubeconfig=job.conf"),
        &["exit Some(6)", "'get services'"],
    );
    lab.config().only(json!({"token": "wrong"})).write("wrong.conf");
    assert_has(endpoints("a/b --kubeconfig=wrong.conf"), &["exit Some(7)", "credentials-rejected"]);
    assert_has(endpoints("a/b --kubeconfig=absent.conf"), &["exit Some(4)", "absent.conf"]);
    lab.stop("kube-apiserver");
    assert_has(endpoints(AS_JOB), &["exit Some(3)", "unreachable"]);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn each_kind_of_dead_pod_is_named_and_only_a_finished_one_is_deleted() {
    in_lab(|lab| every_reason(lab, "EndpointSlices"));
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_thousand_addresses_take_a_few_requests() {
    in_empty_lab(CURRENT, |lab| {
        let rule =
            json!({"level": "Metadata", "users": ["reader"], "omitStages": ["RequestReceived"]});
        fs::write(
            "audit.json",
            json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}).to_string(),
        )
        .unwrap();
        lab.start_apiserver(&["--audit-policy-file=audit.json", "--audit-log-path=audit.log"]);
        lab.kubectl("-n kube-system create serviceaccount default");
        lab.kubectl("create clusterrolebinding reader --clusterrole=cluster-admin --user=reader");
        lab.add_node("worker", "True");
        lab.create(
            (0..1000)
                .map(|number| pod(&format!("dns-{number:03}"), "kube-dns", "worker"))
                .chain([service("kube-dns")]),
        );
        write_addresses(lab, "EndpointSlices", &existing_pods(lab));
        shut_down(lab, "dns-999");

        lab.config_for(crate::support::pki::Template::client("reader")).write("reader.conf");
        let ended = endpoints("kube-system/kube-dns --kubeconfig=reader.conf");
        assert_has(ended, &["exit Some(1)", "dns-999", "1000 ready in EndpointSlices, 1 dead"]);
        // The Service, the slices, two pages of pods, and the nodes, which come last.
        let log = wait_up_to(SLOW, || {
            let log = fs::read_to_string("audit.log").unwrap();
            if log.contains("/api/v1/nodes") { Ok(log) } else { Err(log) }
        });
        assert_eq!(log.lines().count(), 5, "{log}");
    });
}
