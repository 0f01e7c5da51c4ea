//! What `endpoints` sends, and races that a real cluster does not give on demand.

use serde_json::{Value, json};

use crate::{Scene, support::assert_has};

/// One failed pod with two addresses, on the second page of each list. A delete gets this status.
fn scene(delete: u16) -> Scene {
    let scene = Scene::new();
    scene.api.state().hook = Some(Box::new(move |request| {
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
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
                json!({"metadata": {"name": "dns-a", "uid": "one", "resourceVersion": "7"}, "status": {"phase": "Succeeded"}})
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
    let scene = scene(200);
    let expected = "\
ADDRESS   POD    NODE  REASON        AGE      DETAIL
10.0.0.1  dns-a  -     pod-finished  unknown  its phase is Succeeded
10.0.0.2  dns-a  -     pod-finished  unknown  its phase is Succeeded
fd00::1   dns-a  -     pod-finished  unknown  its phase is Succeeded
system/dns: 4 ready in EndpointSlices, 3 dead
";
    let ended = scene.run(&["endpoints", "system/dns"]);
    assert_eq!((ended.code, &*ended.stdout), (Some(1), expected));
    assert_eq!(deletes(&scene), []);
}

#[test]
fn a_pod_is_deleted_once_by_its_uid_and_never_in_another_namespace() {
    for (status, words) in [
        (200, ["exit Some(1)", "3 dead, 2 of them deleted"]),
        // A namesake has taken its place.
        (409, ["exit Some(1)", "3 dead\n"]),
        (403, ["exit Some(6)", "'delete pods' answered 403"]),
    ] {
        let scene = scene(status);
        assert_has(scene.run(&["endpoints", "system/dns", "--delete-dead"]), &words);
        assert_eq!(
            deletes(&scene),
            [(
                "/api/v1/namespaces/system/pods/dns-a".into(),
                json!({"uid": "one", "resourceVersion": "7"})
            )]
        );
    }
}

#[test]
fn a_starting_apiserver_is_unavailable_and_no_refused_right() {
    let scene = Scene::new();
    scene.api.state().starting = true;
    let ended = scene.run(&["endpoints", "system/dns", "--output=json"]);
    assert_eq!((ended.code, &ended.json()["result"]), (Some(3), &json!("not-ready")));
}
