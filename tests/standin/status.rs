//! `status`, with Nodes and Pods that a stand-in lists.

use std::time::SystemTime;

use serde_json::{Value, json};

use crate::{
    Scene,
    support::{assert_has, pki::DAY, secs},
};

/// This many seconds from now, in RFC 3339.
fn time(offset: i64) -> String {
    let distance = secs(offset.unsigned_abs());
    let time = if offset < 0 { SystemTime::now() - distance } else { SystemTime::now() + distance };
    humantime::format_rfc3339_seconds(time).to_string()
}

fn node(name: &str, status: &str, message: &str, age: i64, left: i64) -> Value {
    json!({
        "metadata": {"name": name, "annotations": {"kube-authprobe/expires": time(left)}},
        "status": {"conditions": [
            {"type": "Ready", "status": "True", "lastHeartbeatTime": time(0)},
            {"type": "CredentialProblem", "status": status, "message": message,
                "lastHeartbeatTime": time(-age)},
        ]},
    })
}

fn well(name: &str) -> Value {
    node(name, "False", "all is well", 600, 200 * DAY + 600)
}

fn pod(name: &str, spec: Value, state: Value) -> Value {
    json!({
        "metadata": {"namespace": "shop", "name": name}, "spec": spec,
        "status": {"containerStatuses": [{"state": state}]},
    })
}

fn running_for(seconds: i64) -> Value {
    json!({"running": {"startedAt": time(-seconds)}})
}

fn with_token() -> Value {
    let sources = json!([{"configMap": {}}, {"serviceAccountToken": {"path": "token"}}]);
    json!({"nodeName": "w1", "volumes": [{"emptyDir": {}}, {"projected": {"sources": sources}}]})
}

/// Each list has one item on each page.
#[derive(Default)]
struct Cluster {
    nodes: Vec<Value>,
    pods: Vec<Value>,
    /// The annotations of `cluster-info`.
    annotations: Value,
    /// Requests for this resource get this status, unless they are anonymous and that is allowed.
    refused: Option<(&'static str, u16)>,
    allows_anonymous: bool,
}

impl Cluster {
    fn of(nodes: Vec<Value>) -> Self {
        Self { nodes, ..Self::default() }
    }

    /// Its CA was extended a day ago, and it has one pod from before then.
    fn extended(old_expiry_in: i64) -> Self {
        let annotations = json!({
            "kube-authprobe/ca-extended-at": time(-DAY),
            "kube-authprobe/ca-old-expiry": time(old_expiry_in),
        });
        let pods = vec![pod("old", with_token(), running_for(2 * DAY))];
        Self { annotations, pods, ..Self::of(vec![well("w1")]) }
    }

    fn serve(self) -> Scene {
        let scene = Scene::new();
        scene.set(&scene.api.config().only(json!({"token": "good-token"})));
        scene.api.state().hook = Some(Box::new(move |request| {
            let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
            let resource = path.rsplit('/').next()?;
            let is_let_in = self.allows_anonymous && !request.headers.contains_key("authorization");
            let items = match (resource, self.refused) {
                (_, Some((refused, status))) if refused == resource && !is_let_in => {
                    return Some((status, json!({"message": "planted"}).to_string()));
                }
                ("cluster-info", _) => {
                    let map = json!({"metadata": {"annotations": self.annotations}});
                    return Some((200, map.to_string()));
                }
                ("nodes", _) => &self.nodes,
                ("pods", _) => &self.pods,
                _ => return None,
            };
            let index: usize = query.rsplit("continue=").next()?.parse().unwrap_or(0);
            let next = if index + 1 < items.len() { (index + 1).to_string() } else { "".into() };
            let page = json!({"metadata": {"continue": next}, "items": items.get(index..=index)});
            Some((200, page.to_string()))
        }));
        scene
    }
}

/// Its report has every field.
pub(crate) fn with_an_old_pod() -> Scene {
    Cluster::extended(DAY).serve()
}

#[test]
fn it_prints_a_row_for_each_node_of_every_page_and_only_reads() {
    let due = node("cp1", "True", "admin.conf expires soon: run renew", 600, 9 * DAY + 600);
    let expiry =
        due["metadata"]["annotations"]["kube-authprobe/expires"].as_str().unwrap().to_owned();
    let scene = Cluster::of(vec![well("w1"), due, json!({"metadata": {"name": "new"}})]).serve();
    let expected = format!(
        "\
NODE  STATE           EXPIRES  REPORTED        DETAIL
cp1   problem         9d       10 minutes ago  admin.conf expires soon: run renew
new   never-reported  -        -               run `kube-authprobe scan --report` on it, or install the timer
w1    ok              200d     10 minutes ago

Nodes that are well: 1 of 3. The soonest expiry is {expiry}, on cp1.
"
    );
    let ended = scene.run(&["status"]);
    assert_eq!((ended.code, ended.stdout, &*ended.stderr), (Some(1), expected, ""));
    let state = scene.api.state();
    assert!(state.requests.iter().all(|sent| sent.method == "GET" && !sent.path.contains("/pods")));
}

#[test]
fn the_worst_node_decides_the_exit_code() {
    let mut undated = well("x");
    undated["status"]["conditions"][1]["lastHeartbeatTime"] = Value::Null;
    let mut garbled = well("x");
    garbled["metadata"]["annotations"]["kube-authprobe/expires"] = "soon".into();
    for (node, state, result, code) in [
        (well("x"), "ok", "ok", 0),
        (node("x", "True", "", 0, DAY), "problem", "problem", 1),
        (node("x", "False", "", 2 * DAY, -1), "expired", "problem", 1),
        (node("x", "Unknown", "", 0, DAY), "unknown", "unknown", 3),
        (node("x", "False", "", 2 * DAY, DAY), "silent", "unknown", 3),
        (json!({"metadata": {"name": "x"}, "status": {}}), "never-reported", "unknown", 3),
        (undated, "unknown", "unknown", 3),
        (garbled, "unknown", "unknown", 3),
    ] {
        let ended = Cluster::of(vec![well("a"), node]).serve().run(&["status", "--output=json"]);
        let report = ended.json();
        assert_eq!([&report["nodes"][1]["state"], &report["result"]], [state, result], "{ended}");
        assert_eq!(ended.code, Some(code), "{ended}");
    }
}

#[test]
fn a_cluster_that_cannot_be_read_or_has_no_nodes_is_not_well() {
    for (refused, words) in [
        (None, "has no nodes"),
        (Some(("nodes", 403)), "'list nodes' answered 403"),
        (Some(("nodes", 404)), "with 404"),
        (Some(("nodes", 500)), "'list nodes' answered 500"),
    ] {
        let ended = Cluster { refused, ..Cluster::default() }.serve().run(&["status"]);
        assert_has(&ended, &["exit Some(3)\nerror: ", words]);
    }
    let scene = Scene::new();
    scene.put("config", "[");
    assert_has(scene.run(&["status"]), &["exit Some(3)", "kubeconfig-invalid"]);
}

#[test]
fn text_from_a_node_or_a_pod_stays_text() {
    let forged = "\x1b[2J\nw9  ok\r\u{202e}";
    let mut cluster = Cluster::extended(DAY);
    cluster.nodes = vec![node(forged, "True", &format!("{forged}{}", "é".repeat(9000)), 0, DAY)];
    cluster.pods = vec![pod(forged, with_token(), running_for(2 * DAY))];
    let printed = cluster.serve().run(&["status"]).stdout;
    assert!(
        !printed.contains(['\x1b', '\r', '\u{202e}']) && !printed.contains("\nw9"),
        "{printed}"
    );
    assert_has(&printed, &[r"\u{1b}[2J\nw9  ok\r\u{202e}é", "é...\n"]);
    assert!(printed.len() < 4000, "{printed}");
}

#[test]
fn a_pod_is_old_if_it_has_a_token_and_a_container_from_before_the_extension() {
    let mount = json!({"mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"});
    let mut with_old_sidecar = pod("sidecar", with_token(), running_for(60));
    with_old_sidecar["status"]["initContainerStatuses"] = json!([{"state": running_for(2 * DAY)}]);
    let mut cluster = Cluster::extended(DAY);
    cluster.pods.extend([
        with_old_sidecar,
        pod("legacy", json!({"containers": [{"volumeMounts": [mount]}]}), running_for(2 * DAY)),
        pod("restarted", with_token(), running_for(60)),
        pod("waiting", with_token(), json!({"waiting": {}})),
        pod(
            "no-token",
            json!({"volumes": [{"projected": {"sources": null}}]}),
            running_for(2 * DAY),
        ),
    ]);
    let report = cluster.serve().run(&["status", "--output=json"]).json();
    let names: Vec<_> =
        report["old_pods"].as_array().unwrap().iter().map(|pod| &pod["name"]).collect();
    assert_eq!(names, ["legacy", "old", "sidecar"]);
}

#[test]
fn old_pods_count_from_30_days_before_the_old_expiry() {
    for (left, refused, words) in [
        (31 * DAY, None, ["exit Some(0)", "shop       old  w1"]),
        (29 * DAY, None, ["exit Some(1)", "before then."]),
        (-DAY, None, ["exit Some(1)", "now."]),
        (31 * DAY, Some(("pods", 403)), ["exit Some(0)", "warning: cannot tell which pods"]),
        (29 * DAY, Some(("pods", 403)), ["exit Some(3)", "error: cannot tell which pods"]),
    ] {
        assert_has(Cluster { refused, ..Cluster::extended(left) }.serve().run(&["status"]), &words);
    }
    let restarted = Cluster { pods: Vec::new(), ..Cluster::extended(-DAY) };
    assert_eq!(restarted.serve().run(&["status"]).code, Some(0));
}

#[test]
fn a_user_who_may_not_get_cluster_info_asks_for_it_as_a_joining_node_does() {
    for (status, allows_anonymous, words) in [
        (403, true, ["exit Some(1)", "shop       old"]),
        (403, false, ["exit Some(0)", "warning: cannot tell whether the CA was extended"]),
        (500, true, ["exit Some(3)", "error: cannot tell whether the CA was extended"]),
        (404, false, ["exit Some(0)", "1 of 1"]),
    ] {
        let refused = Some(("cluster-info", status));
        let cluster = Cluster { refused, allows_anonymous, ..Cluster::extended(DAY) };
        assert_has(cluster.serve().run(&["status"]), &words);
    }
    let mut garbled = Cluster::extended(DAY);
    garbled.annotations["kube-authprobe/ca-old-expiry"] = "soon".into();
    assert_has(garbled.serve().run(&["status"]), &["exit Some(3)", "not both RFC 3339"]);
}
