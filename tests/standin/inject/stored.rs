//! The annotation, which later releases must read, and removal after somebody's edits.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{ANNOTATION, assert_refused, flag, injected, input, output, pod, run, sidecar};
use crate::support::assert_has;

/// A pod as version 1 of the format left it. Never change this sample: clusters hold its like.
fn version_1() -> Value {
    let record = r#"{"options":{"binDir":"/srv/bin","binarySha256":"00ff","container":"main","mode":"probe","mountFolder":true,"port":10300,"sidecarFlags":["--interval=7s"],"targetKubeconfig":"/k/config"},"replaced":{"annotations":{},"httpGet":{"path":"/livez","port":10259,"scheme":"HTTPS"},"shareProcessNamespace":false},"version":1}"#;
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "s", "annotations": {"kube-authprobe/injection": record}}, "spec": {
        "hostNetwork": true, "shareProcessNamespace": true,
        "containers": [{
            "name": "main", "image": "k:1", "command": ["kube-scheduler", "--kubeconfig=/k/config"],
            "livenessProbe": {"httpGet": {"host": "127.0.0.1", "port": 10300, "path": "/healthz", "scheme": "HTTP"}},
            "volumeMounts": [{"name": "k", "mountPath": "/k/config"}],
        }, {
            "name": "kube-authprobe", "image": "k:1", "args": ["--interval=7s", "--listen=127.0.0.1:10300"],
            "volumeMounts": [
                {"name": "kube-authprobe-kubeconfig", "mountPath": "/k"},
                {"name": "kube-authprobe-bin", "mountPath": "/opt/kube-authprobe"},
            ],
        }],
        "volumes": [
            {"name": "k", "hostPath": {"path": "/nowhere/config"}},
            {"name": "kube-authprobe-kubeconfig", "hostPath": {"path": "/nowhere"}},
            {"name": "kube-authprobe-bin", "hostPath": {"path": "/srv/bin"}},
        ],
    }})
}

fn record(pod: &Value) -> Value {
    serde_json::from_str(pod["metadata"]["annotations"][ANNOTATION].as_str().unwrap()).unwrap()
}

#[test]
fn version_1_is_removed_and_its_options_are_kept() {
    let mut original = pod();
    original["metadata"]["annotations"] = json!({});
    original["spec"]["shareProcessNamespace"] = false.into();
    assert_eq!(injected(&version_1(), "--remove"), original);

    let again = injected(&version_1(), "");
    for field in ["options", "replaced", "version"] {
        assert_eq!(record(&again)[field], record(&version_1())[field]);
    }
    assert_eq!(flag(&again, "--listen"), Some("127.0.0.1:10300"));
    assert_eq!(flag(&again, "--interval"), Some("7s"));
    assert_eq!(again["spec"]["volumes"][2]["hostPath"]["path"], "/srv/bin");

    let patch = injected(&version_1(), "--output patch").to_string();
    assert!(patch.contains("127.0.0.1:10300") && !patch.contains("00ff"), "{patch}");
}

#[test]
fn removal_gives_back_the_labels_that_the_input_had() {
    let labels =
        "  labels:\n    kube-authprobe/mode: 'mine' # why\n    kube-authprobe/version: v7\n";
    let original = input("kops.yaml").replace(
        "metadata: {name: kube-scheduler, namespace: kube-system}\n",
        &format!("metadata:\n  name: s\n{labels}"),
    );
    let once = output(&original, "--target-kubeconfig in-cluster");
    assert_has(&once, &["kube-authprobe/mode: signal", "kube-authprobe/version: v7"]);
    assert_eq!(output(&once, "--remove"), original);
    assert_eq!(output(output(&once, "--mode observe"), "--remove"), original);
}

#[test]
fn removal_gives_back_a_version_label_that_install_replaced() {
    let mut original = pod();
    original["metadata"]["labels"] = json!({"kube-authprobe/version": "mine"});
    // `install` sets this option, and `inject` keeps it from the record.
    let mut pod = injected(&original, "");
    let mut stored = record(&pod);
    stored["options"]["version"] = "1.2.3".into();
    stored["replaced"]["kube-authprobe~1version"] = "mine".into();
    pod["metadata"]["annotations"][ANNOTATION] = stored.to_string().into();
    let again = injected(&pod, "");
    assert_eq!(again["metadata"]["labels"]["kube-authprobe/version"], "1.2.3");
    assert_eq!(injected(&again, "--remove"), original);
}

#[test]
fn version_1_of_a_workload_that_had_no_probe_is_removed() {
    let record =
        r#"{"options":{"image":"a:1","mode":"probe","port":10279},"replaced":{},"version":1}"#;
    let main = json!({"name": "main", "command": ["kube-scheduler"]});
    let mut probed = main.clone();
    probed["livenessProbe"] = json!({"httpGet": {"port": 10279, "path": "/healthz"}});
    let deployment = |template| json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"template": template}});
    let stored = deployment(json!({
        "metadata": {"annotations": {"kube-authprobe/injection": record}},
        "spec": {"shareProcessNamespace": true, "containers": [probed, {"name": "kube-authprobe", "image": "a:1"}]},
    }));
    assert_eq!(injected(&stored, "--remove"), deployment(json!({"spec": {"containers": [main]}})));
    assert_eq!(injected(&stored, "")["spec"]["template"]["spec"]["containers"][1]["image"], "a:1");
}

/// Release 0.2.0 made these files from `original.yaml`, and kubeadm made `patched.yaml` with that
/// release's `patch.json`. Never change them.
#[test]
fn what_0_2_0_injected_is_upgraded_with_its_options_and_removed_whole() {
    let released = |name: &str| input(&format!("../released/0.2.0/{name}.yaml"));
    let original = released("original");
    for (name, flags) in [
        ("probe", "--mode probe"),
        ("signal", "--mode signal --bin-dir /srv/bin -- --interval=7s --metrics-listen=:10280"),
        (
            "observe",
            "--mode observe --image registry.example/kube-authprobe:1 --mount-folder \
             -- --listen=127.0.0.1:10300 --restart-on=renewed",
        ),
        ("patched", "--mode signal"),
    ] {
        assert_eq!(output(released(name), "--remove"), original, "{name}");
        let upgraded = output(released(name), "");
        assert_eq!(upgraded, output(&original, flags), "{name}");
        assert_eq!(output(upgraded, "--remove"), original, "{name}");
    }
}

#[test]
fn a_newer_or_damaged_annotation_is_refused() {
    for (record, why) in [
        (r#"{"version":2,"other":true}"#, "has version 2, and this release reads up to version 1"),
        (r#"{"version":1}"#, "has a wrong or missing field"),
        (r#"{"options":{},"replaced":{}}"#, "has no version"),
        ("{", "is not JSON"),
    ] {
        let mut pod = version_1();
        pod["metadata"]["annotations"][ANNOTATION] = record.into();
        for flags in ["", "--remove"] {
            assert_refused(&run(pod.to_string(), flags), 1, &["Pod s", ANNOTATION, why]);
        }
    }
}

#[test]
fn removal_keeps_edits_made_since() {
    let edits: [fn(&mut Value); 6] = [
        |pod| pod["metadata"]["annotations"]["owner"] = "us".into(),
        |pod| pod["spec"]["containers"][0]["image"] = "k:2".into(),
        |pod| pod["spec"]["containers"][0]["name"] = "renamed".into(),
        |pod| pod["spec"]["containers"][0]["livenessProbe"]["periodSeconds"] = 3.into(),
        |pod| pod["spec"]["containers"][0]["livenessProbe"] = json!({"tcpSocket": {"port": 1}}),
        |pod| {
            pod["spec"]["containers"].as_array_mut().unwrap().insert(0, json!({"name": "logs"}));
            pod["spec"]["volumes"].as_array_mut().unwrap().push(json!({"name": "logs"}));
        },
    ];
    for edit in edits {
        let (mut with_sidecar, mut expected) = (injected(&pod(), "--mode probe"), pod());
        edit(&mut with_sidecar);
        edit(&mut expected);
        assert_eq!(injected(&with_sidecar, "--remove"), expected);
    }
}

#[test]
fn removal_never_leaves_a_probe_that_asks_the_sidecar() {
    let mut moved = injected(&pod(), "--mode probe");
    moved["spec"]["containers"][0]["livenessProbe"]["httpGet"]["port"] = 9.into();
    for args in [json!(["--listen=127.0.0.1:9"]), json!(["--listen :9"]), json!(["--listen", ":9"])]
    {
        moved["spec"]["containers"][1]["args"] = args;
        assert_eq!(injected(&moved, "--remove"), pod());
    }

    let mut deleted = injected(&pod(), "--mode probe");
    deleted["spec"]["containers"].as_array_mut().unwrap().pop();
    assert_eq!(injected(&deleted, "--remove"), pod());

    for (mode, probe) in [("probe", "startupProbe"), ("signal", "livenessProbe")] {
        let mut by_hand = injected(&pod(), &format!("--mode {mode}"));
        by_hand["spec"]["containers"][0][probe] = json!({"httpGet": {"port": 10279}});
        assert_refused(&run(by_hand.to_string(), "--remove"), 1, &[probe, "by hand"]);
    }
}

#[test]
fn a_fixed_uid_changes_whenever_the_pod_does_and_comes_back() {
    let mut fixed = pod();
    fixed["metadata"]["uid"] = "abc".into();
    let first = injected(&fixed, "");
    assert_eq!(injected(&first, ""), first);
    let second = injected(&first, "-- --interval=7s");
    let uids = [&fixed, &first, &second].map(|pod| pod["metadata"]["uid"].as_str().unwrap());
    assert_eq!(BTreeSet::from(uids).len(), 3);
    assert_eq!(injected(&second, "--remove"), fixed);

    // Release 0.2.0 did not change it, so there is none to go back to.
    let mut old = version_1();
    old["metadata"]["uid"] = "abc".into();
    assert_eq!(injected(&old, "--remove")["metadata"]["uid"].as_str().unwrap().len(), 32);
}

#[test]
fn a_sidecar_that_was_disarmed_by_hand_stays_disarmed() {
    for (field, value) in [
        ("args", json!(["--dry-run"])),
        ("args", json!(["--dry-run=true"])),
        ("env", json!([{"name": "AUTHPROBE_DRY_RUN", "value": "1"}])),
    ] {
        for mut pod in [version_1(), injected(&pod(), "")] {
            pod["spec"]["containers"][1][field] = value.clone();
            let again = injected(&pod, "");
            assert_has(&sidecar(&again)["args"], &["--dry-run"]);
            assert_eq!(again["metadata"]["labels"]["kube-authprobe/mode"], "observe");
        }
    }
    let mut armed = version_1();
    for flag in ["--dry-run=false", "--dry-run false", "--dry-run=off", "--dry-run="] {
        armed["spec"]["containers"][1]["args"] = json!([flag]);
        assert_eq!(injected(&armed, "")["metadata"]["labels"]["kube-authprobe/mode"], "probe");
    }
}

#[test]
fn a_switch_can_be_turned_off_again_and_an_empty_flag_erases_nothing() {
    let on = injected(&pod(), "--metrics --mount-folder");
    let off = injected(&on, "--metrics=false --mount-folder=false");
    assert_ne!(on["spec"], injected(&pod(), "")["spec"]);
    assert_eq!(off["spec"], injected(&pod(), "")["spec"]);
    for flag in ["--kubeconfig=", "--restart-on=", "--restart-on=,"] {
        assert_refused(&run(pod().to_string(), &format!("-- {flag}")), 2, &["has no value"]);
    }
}

#[test]
fn an_edit_of_the_sidecar_is_reported_unless_it_is_kept() {
    let warning = |pod: &Value, flags| {
        let ended = run(pod.to_string(), flags);
        assert_eq!(ended.code, Some(0), "{ended}");
        ended.stderr.lines().find(|line| line.contains("undoes")).map(String::from)
    };
    let mut pod = injected(&pod(), "");
    // Kubernetes was upgraded, which is no edit of the sidecar.
    pod["spec"]["containers"][1]["image"] = "k:2".into();
    assert_eq!(warning(&pod, "--mode probe"), None);

    pod["spec"]["containers"][1]["args"].as_array_mut().unwrap().push("--interval=7s".into());
    assert_has(warning(&pod, "").unwrap(), &["- args: --interval=7s", "after --"]);
    assert_eq!(warning(&pod, "--mode probe -- --interval=7s"), None);

    let container = &mut pod["spec"]["containers"][1];
    container["env"].as_array_mut().unwrap().push(json!({"name": "PROXY", "value": "hunter2"}));
    container.as_object_mut().unwrap().remove("readinessProbe");
    let logins = ["--server https://a:hunter2@b", "--server", "https://a:hunter2@b"];
    container["args"].as_array_mut().unwrap().extend(logins.map(Value::from));
    let warned = warning(&pod, "-- --interval=7s").unwrap();
    assert_has(&warned, &["- env: PROXY", "+ readinessProbe"]);
    assert!(!warned.contains("hunter2") && !warned.contains("--interval"), "{warned}");
}
