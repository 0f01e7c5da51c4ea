//! What `endpoints` sends, and races that a real cluster does not give on demand.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Instant,
};

use serde_json::{Value, json};

use crate::{
    Scene,
    support::{
        assert_has,
        process::Running,
        secs,
        standin::{Fault, Stage},
        wait_until,
    },
};

/// One failed pod with two addresses, on the second page of each list. A delete gets this status,
/// and the pod then has the phase `later`.
fn scene(delete: u16, later: &'static str) -> Scene {
    let scene = Scene::new();
    let asked = AtomicBool::new(false);
    scene.api.state().hook = Some(Box::new(move |request| {
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let phase =
            if asked.fetch_or(request.method == "DELETE", Relaxed) { later } else { "Succeeded" };
        let target = |namespace| json!({"kind": "Pod", "namespace": namespace, "name": "dns-a", "uid": "one"});
        let item = match path.rsplit('/').next()? {
            "dns" => return Some((200, json!({"spec": {"selector": {"app": "dns"}}}).to_string())),
            "dns-a" => return Some((delete, json!({"message": "planted"}).to_string())),
            "endpointslices" => json!({"endpoints": [
                {"addresses": ["10.0.0.1", "fd00::1"], "targetRef": target("system")},
                {"addresses": ["10.0.0.2"], "targetRef": target("foreign")},
                {"addresses": ["192.0.2.1"]},
            ]}),
            "pods" => {
                json!({"metadata": {"name": "dns-a", "uid": "one", "resourceVersion": "7"}, "status": {"phase": phase}})
            }
            "nodes" => json!({"metadata": {"name": "worker"}}),
            _ => return None,
        };
        let page = match query.ends_with("continue=a%2Fb%3D") {
            true => json!({"items": [item]}),
            false => json!({"metadata": {"continue": "a/b="}, "items": null}),
        };
        Some((200, page.to_string()))
    }));
    scene
}

pub(crate) fn with_a_dead_pod() -> Scene {
    scene(200, "Succeeded")
}

fn deletes(scene: &Scene) -> Vec<(String, Value)> {
    let state = scene.api.state();
    let deletes = state
        .requests
        .iter()
        .filter(|request| request.method != "GET" && !request.path.contains("review"));
    deletes
        .map(|it| {
            (
                it.path.clone(),
                serde_json::from_slice::<Value>(&it.body).unwrap()["preconditions"].take(),
            )
        })
        .collect()
}

#[test]
fn it_changes_nothing_by_default() {
    let scene = scene(200, "Succeeded");
    let expected = "\
ADDRESS   POD    NODE  REASON        AGE      DETAIL
10.0.0.1  dns-a  -     pod-finished  unknown  its phase is Succeeded
10.0.0.2  dns-a  -     pod-finished  unknown  its phase is Succeeded
fd00::1   dns-a  -     pod-finished  unknown  its phase is Succeeded
system/dns: 4 ready in EndpointSlices, 1 not judged for lack of a pod, 3 dead
";
    let ended = scene.run(&["endpoints", "system/dns"]);
    assert_eq!((ended.code, &*ended.stdout), (Some(1), expected));
    assert_eq!(deletes(&scene), []);
}

#[test]
fn a_pod_is_deleted_by_its_uid_only_while_it_is_finished_and_never_in_another_namespace() {
    for (status, later, tries, words) in [
        (200, "Succeeded", 1, ["exit Some(1)", "3 dead, 2 of them deleted"]),
        (404, "Succeeded", 1, ["exit Some(1)", "3 dead, 2 of them deleted"]),
        (409, "Succeeded", 2, ["exit Some(1)", "not deleted: the pod changed"]),
        // A mirror pod can run again.
        (409, "Running", 1, ["exit Some(1)", "not deleted: the pod changed"]),
        (403, "Succeeded", 1, ["exit Some(1)", "not deleted: admission control refused: planted"]),
        (500, "Succeeded", 1, ["exit Some(3)", "not deleted: 'delete pods' answered 500"]),
        (429, "Succeeded", 4, ["exit Some(3)", "not deleted: the apiserver was unavailable"]),
    ] {
        let scene = scene(status, later);
        let ended = scene.run(&["endpoints", "system/dns", "--delete-dead"]);
        assert_has(&ended, &words);
        assert_has(&ended, &["not deleted: the pod is in another namespace"]);
        let path = "/api/v1/namespaces/system/pods/dns-a".to_owned();
        let delete = (path, json!({"uid": "one", "resourceVersion": "7"}));
        assert_eq!(deletes(&scene), vec![delete; tries]);
    }
}

#[test]
fn a_starting_apiserver_is_unavailable_and_no_refused_right() {
    let scene = Scene::new();
    scene.api.state().starting = true;
    let ended = scene.run(&["endpoints", "system/dns", "--output=json"]);
    assert_eq!((ended.code, &ended.json()["result"]), (Some(3), &json!("not-ready")));
}

#[test]
fn a_run_goes_on_after_a_closed_connection_and_after_the_pause_that_a_429_asks_for() {
    // The stand-in's Retry-After is 2, which is longer than the default pause.
    for (fault, least_pause) in [(Fault::Reset, secs(1)), (Fault::Status(429), secs(2))] {
        let scene = with_a_dead_pod();
        scene.api.state().fault = Some((Stage::Request("/pods/dns-a"), fault));
        let started = Instant::now();
        let mut run =
            Running::start(&mut scene.program(&["endpoints", "system/dns", "--delete-dead"]));
        wait_until("the delete has failed", || scene.api.count("/pods/dns-a") > 0);
        scene.api.state().fault = None;
        assert_eq!(run.exit_code(), Some(1), "{}", run.log());
        assert!(scene.api.count("/pods/dns-a") > 1 && started.elapsed() >= least_pause);
    }
}

#[test]
fn a_request_that_timed_out_is_not_sent_again() {
    let scene = with_a_dead_pod();
    scene.api.state().fault = Some((Stage::Request("/services/dns"), Fault::Stall));
    let ended = scene.run(&["endpoints", "system/dns", "--timeout=3s"]);
    assert_has(ended, &["exit Some(3)", "within 3s"]);
    assert_eq!(scene.api.count("/services/dns"), 1);
}

#[test]
fn a_terminating_address_counts_only_in_a_family_with_no_ready_one_and_never_if_headless() {
    for (cluster_ip, summary) in [
        ("10.96.0.10", "1 ready and 1 terminating in EndpointSlices"),
        ("None", "1 ready in EndpointSlices"),
    ] {
        let scene = Scene::new();
        scene.api.state().hook = Some(Box::new(move |request| {
            let answer = match request.path.contains("/endpointslices") {
                false => json!({"spec": {"clusterIP": cluster_ip}}),
                true => json!({"items": [{"endpoints": [
                    {"addresses": ["10.0.0.1"]},
                    {"addresses": ["10.0.0.2", "fd00::2"], "conditions": {"ready": false, "terminating": true}},
                    {"addresses": ["fd00::3"], "conditions": {"ready": false, "serving": false, "terminating": true}},
                ]}]}),
            };
            Some((200, answer.to_string()))
        }));
        assert_has(scene.run(&["endpoints", "system/dns"]), &[summary]);
    }
}

#[test]
fn a_service_is_ok_only_if_an_address_was_judged_to_be_alive() {
    let pod = |name| json!({"addresses": [name], "targetRef": {"kind": "Pod", "name": name, "uid": name}});
    let (bare, unready) = (
        json!({"addresses": ["bare"]}),
        json!({"addresses": ["a"], "conditions": {"ready": false}}),
    );
    for (addresses, code, result, words) in [
        (json!([]), 8, "no-address", "0 ready in Endpoints\n"),
        (json!([unready]), 8, "no-address", "has no ready address"),
        (json!([pod("failed")]), 8, "no-address", "1 dead, 1 of them deleted"),
        (json!([bare]), 4, "unsupported", "1 not judged for lack of a pod\n"),
        (json!([bare, pod("running")]), 0, "ok", "1 not judged for lack of a pod, 0 dead\n"),
    ] {
        let scene = Scene::new();
        scene.api.state().hook = Some(Box::new(move |request| {
            let pod = |name: &str| {
                let status = json!({"phase": name[..1].to_uppercase() + &name[1..]});
                json!({"metadata": {"name": name, "uid": name}, "status": status})
            };
            let items = match request.path.split('?').next()?.rsplit('/').next()? {
                "endpointslices" if addresses != json!([]) => json!([{"endpoints": addresses}]),
                "pods" => json!([pod("failed"), pod("running")]),
                _ => json!([]),
            };
            Some((200, json!({"items": items}).to_string()))
        }));
        let run = |format| scene.run(&["endpoints", "system/dns", "--delete-dead", format]);
        assert_has(run("--output=text"), &[&format!("exit Some({code})"), words]);
        assert_eq!(run("--output=json").json()["result"], result);
    }
}
