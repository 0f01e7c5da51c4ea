//! What `inject` works out, beyond the cases in the golden files.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{flag, injected, list, pod, pod_with, run, sidecar, workload};
use crate::support::assert_has;

fn names(items: &Value) -> Vec<&str> {
    items.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

#[test]
fn only_a_pod_in_mode_probe_is_restarted_without_a_cure_at_hand() {
    assert_eq!(flag(&injected(&pod(), ""), "--restart-by"), Some("signal"));
    for (mode, expected) in [("probe", "broken"), ("signal", "curable"), ("observe", "curable")] {
        let flags = format!("--mode {mode} --image a");
        assert_eq!(flag(&injected(&pod(), &flags), "--restart-on"), Some(expected));
        let replicas = injected(&workload("Deployment", &pod()), &flags);
        assert_eq!(flag(&replicas["spec"]["template"], "--restart-on"), Some("curable"));
    }
}

#[test]
fn the_probe_becomes_target_health() {
    for (bind, http_get, expected) in [
        ("0.0.0.0", json!({"port": 10259.0}), "http://127.0.0.1:10259/"),
        ("::", json!({"port": "10259"}), "http://127.0.0.1:10259/"),
        (
            "2001:db8::1",
            json!({"port": 10259, "path": "a", "scheme": "HTTPS"}),
            "https://[2001:db8::1]:10259/a",
        ),
        // The manifest does not show where these two ports are bound, so only kubelet's way is safe.
        ("127.0.0.1", json!({"port": 10251}), "http://[$(POD_IP)]:10251/"),
        ("$(IP)", json!({"port": 10259}), "http://[$(POD_IP)]:10259/"),
        (
            "$(IP)",
            json!({"port": 1, "host": "::1", "path": "/a?b=$(C)"}),
            "http://[::1]:1/a?b=$$(C)",
        ),
    ] {
        let container =
            json!({"args": ["--bind-address", bind], "livenessProbe": {"httpGet": http_get}});
        let pod = injected(&pod_with(json!({}), container), "--mode probe");
        assert_eq!(flag(&pod, "--target-health"), Some(expected));
        assert_eq!(names(&sidecar(&pod)["env"]).contains(&"POD_IP"), expected.contains("POD_IP"));
    }
}

#[test]
fn a_container_without_a_probe_gets_one_only_in_mode_probe() {
    let bare = pod_with(json!({}), json!({"livenessProbe": null}));
    let probed = injected(&bare, "--mode probe");
    assert_eq!(probed["spec"]["containers"][0]["livenessProbe"]["httpGet"]["port"], 10279);
    assert_eq!(flag(&probed, "--target-health"), None);
    let signalled = injected(&bare, "--mode signal");
    assert_eq!(signalled["spec"]["containers"][0], bare["spec"]["containers"][0]);
}

#[test]
fn the_operators_flags_replace_those_worked_out_and_listen_moves_the_probe() {
    let flags =
        "--mode probe -- --listen 192.0.2.1:9 --cooldown=1h --events-for= --metrics-listen=:8";
    let pod = injected(&pod(), flags);
    let asked = json!({"host": "192.0.2.1", "port": 9, "path": "/healthz", "scheme": "HTTP"});
    assert_eq!(pod["spec"]["containers"][0]["livenessProbe"]["httpGet"], asked);
    assert_eq!(flag(&pod, "--cooldown"), Some("1h"));
    assert!(!pod.to_string().contains("POD_UID"));
    assert_eq!(sidecar(&pod)["ports"], json!([{"name": "authprobe", "containerPort": 8}]));

    let later = injected(&pod, "-- --metrics-listen=");
    assert_eq!(flag(&later, "--cooldown"), Some("1h"));
    assert_eq!(sidecar(&later)["ports"], Value::Null);
}

#[test]
fn master_becomes_server_with_the_variables_that_it_needs() {
    let env = json!([
        {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
        {"name": "PASSWORD", "value": "secret"},
        {"name": "URL", "value": "https://$(IP):6443"},
        {"name": "PROXY", "value": "proxy.example"},
        {"name": "https_proxy", "value": "$(PROXY):3128"},
    ]);
    let pod = injected(&pod_with(json!({}), json!({"args": ["--master=$(URL)"], "env": env})), "");
    assert_eq!(flag(&pod, "--server"), Some("https://$(IP):6443"));
    let expected = ["POD_NAMESPACE", "POD_NAME", "POD_UID", "IP", "PROXY", "https_proxy"];
    assert_eq!(names(&sidecar(&pod)["env"]), expected);
}

#[test]
fn a_config_and_a_kubeconfig_are_read_from_objects_in_the_same_input() {
    let object = |kind, name, namespace, field: &str, data| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, field: data});
    let config = |path| json!({"key": format!("clientConnection: {{kubeconfig: {path}}}")});
    let kubeconfig = "{current-context: c, contexts: [{name: c, context: {user: u}}], users: [{name: u, user: {tokenFile: /t/token}}]}";
    let volumes = json!([
        {"name": "c", "configMap": {"name": "c", "items": [{"key": "key", "path": "in/c.yaml"}]}},
        {"name": "k", "projected": {"sources": [{"secret": {"name": "k"}}]}},
        {"name": "t", "emptyDir": {}},
    ]);
    let mounts = json!([
        {"name": "c", "mountPath": "/c.yaml", "subPath": "in/c.yaml"},
        {"name": "k", "mountPath": "/k/"},
        {"name": "t", "mountPath": "/t", "mountPropagation": "Bidirectional"},
    ]);
    let mut pod = pod_with(
        json!({"volumes": volumes}),
        json!({"args": ["--config=/c.yaml"], "volumeMounts": mounts}),
    );
    pod["metadata"]["namespace"] = "ours".into();
    let items = [
        pod,
        object("ConfigMap", "c", "theirs", "data", config("/wrong")),
        object("ConfigMap", "c", "ours", "data", config("/k/right")),
        object("Secret", "k", "ours", "stringData", json!({"right": kubeconfig})),
    ];
    let pod = &injected(&list(&items), "--image a:1")["items"][0];
    assert_eq!(flag(pod, "--kubeconfig"), Some("/k/right"));
    assert_eq!(names(&sidecar(pod)["volumeMounts"]), ["k", "t"]);
    assert_eq!(sidecar(pod)["volumeMounts"][1]["mountPropagation"], "HostToContainer");
}

#[test]
fn flags_settle_what_the_manifest_does_not_show() {
    let entrypoint = pod_with(json!({}), json!({"command": null, "args": ["--config=/unknown"]}));
    let pod = injected(
        &entrypoint,
        "--container main --target-kubeconfig /k/config -- --target-process=own",
    );
    assert_eq!(flag(&pod, "--kubeconfig"), Some("/k/config"));
    assert_eq!(flag(&pod, "--target-process"), Some("own"));
    assert_eq!(flag(&pod, "--require"), None);
    assert_eq!(flag(&injected(&pod, "--target-kubeconfig in-cluster"), "--kubeconfig"), None);
}

#[test]
fn the_sidecar_runs_as_the_targets_user() {
    let user = |spec, container, flags| {
        let pod = injected(&pod_with(spec, container), flags);
        sidecar(&pod)["securityContext"]["runAsUser"].clone()
    };
    let own = json!({"securityContext": {"runAsUser": 7, "privileged": true}});
    assert_eq!(user(json!({}), own.clone(), "--image a:1"), 7);
    assert_eq!(user(json!({}), json!({}), "--image a:1"), 0);
    for (flags, expected) in [
        ("--image a:1", json!(["KILL"])),
        ("--image a:1 --mode probe", json!(null)),
        ("", json!(null)),
    ] {
        let pod = injected(&pod(), flags);
        assert_eq!(sidecar(&pod)["securityContext"]["capabilities"]["add"], expected, "{flags}");
    }
    // The pod's user, and the user of the target's image, need no field.
    assert_eq!(
        user(json!({"securityContext": {"runAsUser": 7}}), json!({}), "--image a:1"),
        Value::Null
    );
    assert_eq!(user(json!({}), json!({}), ""), Value::Null);
    assert!(!sidecar(&injected(&pod_with(json!({}), own), "")).to_string().contains("privileged"));
}

#[test]
fn with_host_pid_the_process_namespace_is_not_shared_as_well() {
    let pod = injected(&pod_with(json!({"hostPID": true}), json!({})), "--mode probe");
    assert_eq!(pod["spec"]["shareProcessNamespace"], Value::Null);
}

#[test]
fn the_controller_managers_right_follows_its_lease() {
    for (argument, expected) in [
        (
            "--leader-elect-resource-name=b",
            Some("update leases.coordination.k8s.io namespace=kube-system name=b"),
        ),
        ("--leader-elect=false", None),
    ] {
        let command = json!({"command": ["kube-controller-manager", argument]});
        let pod = pod_with(json!({"serviceAccountName": "a"}), command);
        assert_eq!(flag(&injected(&pod, ""), "--require"), expected);
    }
}

#[test]
fn doubts_are_warnings() {
    let mounts =
        json!([{"name": "k", "mountPath": "/k/config"}, {"name": "other", "mountPath": "/o"}]);
    let container = json!({"volumeMounts": mounts, "envFrom": [{"secretRef": {"name": "s"}}]});
    let ended =
        run(workload("DaemonSet", &pod_with(json!({}), container)).to_string(), "--image a:1");
    assert_eq!(ended.code, Some(0));
    assert_has(ended.stderr, &["cannot read the kubeconfig", "envFrom", "must be free"]);
}

#[test]
fn the_systems_roots_are_mounted_only_for_a_kubeconfig_without_a_ca() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("config");
    let volumes = json!([
        {"name": "k", "hostPath": {"path": file}}, {"name": "roots", "hostPath": {"path": "/nowhere"}},
    ]);
    let mounts = json!([
        {"name": "k", "mountPath": "/k/config"}, {"name": "roots", "mountPath": "/etc/ssl/certs"},
    ]);
    let pod = pod_with(json!({"volumes": volumes}), json!({"volumeMounts": mounts}));
    for (ca, expected) in [("aGk=", false), ("", true)] {
        let config = json!({
            "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"certificate-authority-data": ca}}],
        });
        std::fs::write(&file, config.to_string()).unwrap();
        let mounted = sidecar(&injected(&pod, ""))["volumeMounts"].to_string();
        assert_eq!(mounted.contains("/etc/ssl/certs"), expected, "{mounted}");
    }
}

#[test]
fn the_binary_is_never_mounted_inside_another_mount_and_bin_dir_replaces_an_image() {
    let in_opt = json!({
        "command": ["kube-scheduler", "--kubeconfig=/opt/config"],
        "volumeMounts": [{"name": "k", "mountPath": "/opt"}],
    });
    let with_image = injected(&pod_with(json!({}), in_opt), "--image a");
    let without = injected(&with_image, "--bin-dir /srv/bin");
    assert_eq!(sidecar(&without)["command"], json!(["/kube-authprobe/kube-authprobe"]));
}

#[test]
fn a_patch_that_fits_only_one_node_says_so() {
    let mut pod = pod_with(json!({}), json!({"args": ["--bind-address=192.0.2.7"]}));
    pod["spec"]["containers"].as_array_mut().unwrap().insert(0, json!({"name": "logs"}));
    let warnings = run(pod.to_string(), "--mode probe --output patch").stderr;
    assert_has(warnings, &["asks 192.0.2.7", "the same containers before main"]);
}

#[test]
fn a_patch_neither_needs_nor_touches_annotations() {
    let mut annotated = pod();
    annotated["metadata"]["annotations"] = json!({"a": "b"});
    let patch = injected(&annotated, "--output patch");
    assert_eq!(patch, injected(&pod(), "--output patch"));
    assert!(!patch.to_string().contains("/annotations"), "{patch}");
}

#[test]
fn the_mode_is_a_label_and_only_an_armed_sidecar_of_a_component_has_a_readiness_probe() {
    let other = pod_with(json!({}), json!({"command": ["other", "--kubeconfig=/k/config"]}));
    for (pod, mode, is_probed) in [
        (pod(), "signal", true),
        (pod(), "probe", true),
        (pod(), "observe", false),
        (other, "signal", false),
    ] {
        let pod = injected(&pod, &format!("--mode {mode} --container main"));
        assert_eq!(pod["metadata"]["labels"], json!({"kube-authprobe/mode": mode}));
        let path = sidecar(&pod)["readinessProbe"]["httpGet"]["path"].as_str();
        assert_eq!(path, is_probed.then_some("/readyz/credentials"), "{mode}");
    }
}

#[test]
fn the_sidecar_has_the_kinds_of_resources_that_the_target_has() {
    let both = json!({"cpu": "100m", "memory": "64Mi"});
    for (target, expected) in [
        (json!({}), json!(null)),
        (json!({"requests": {"cpu": 1}}), json!({"requests": {"cpu": "5m", "memory": "16Mi"}})),
        (
            json!({"limits": {"memory": "1Gi"}}),
            json!({"requests": {"cpu": "5m", "memory": "64Mi"}, "limits": {"memory": "64Mi"}}),
        ),
        (json!({"limits": {"cpu": 1, "memory": "1Gi"}}), json!({"requests": both, "limits": both})),
    ] {
        let pod = injected(&pod_with(json!({}), json!({"resources": target})), "");
        assert_eq!(sidecar(&pod)["resources"], expected);
    }
}

#[test]
fn the_sidecar_shares_the_resources_that_the_pod_has_as_a_whole() {
    let budget = json!({"cpu": 1, "memory": "256Mi"});
    let container = json!({"resources": {"requests": budget, "limits": budget}});
    for (of_pod, has_own) in [
        (json!({"requests": budget}), false),
        (json!({"limits": budget}), false),
        (json!({"limits": {}}), true),
    ] {
        let pod = injected(&pod_with(json!({"resources": of_pod}), container.clone()), "");
        assert_eq!(sidecar(&pod).get("resources").is_some(), has_own, "{of_pod}");
        assert_eq!(pod["spec"]["resources"], of_pod);
    }
}

#[test]
fn a_short_subcommand_of_hyperkube_is_not_taken_for_the_program() {
    for (command, program) in [
        (json!(["/hyperkube", "proxy", "--kubeconfig=/k/config"]), "hyperkube"),
        (json!(["/hyperkube", "scheduler", "--kubeconfig=/k/config"]), "hyperkube"),
        (json!(["sh", "-c", "exec /hyperkube proxy --kubeconfig=/k/config"]), "hyperkube"),
        (json!(["/hyperkube", "kube-proxy", "--kubeconfig=/k/config"]), "kube-proxy"),
    ] {
        let pod = injected(&pod_with(json!({}), json!({"command": command})), "--container main");
        assert_eq!(flag(&pod, "--target-process"), Some(program), "{command}");
        assert_eq!(flag(&pod, "--kubeconfig"), Some("/k/config"));
    }
}

#[test]
fn on_the_hosts_network_only_a_components_own_static_pod_gets_its_ports() {
    let running = |name: &str, command: &[&str]| {
        let command = [command, &["--kubeconfig=/k/config"]].concat();
        let mut pod = pod_with(json!({}), json!({"command": command}));
        pod["metadata"]["name"] = name.into();
        pod
    };
    let ports = |manifest: &Value| -> [u16; 2] {
        let manifest = injected(manifest, "--container main --image a --metrics");
        let pod = manifest.pointer("/spec/template").unwrap_or(&manifest);
        let port = |name| flag(pod, name).unwrap().rsplit(':').next().unwrap().parse().unwrap();
        [port("--listen"), port("--metrics-listen")]
    };
    let moved = ["kube-scheduler", "--secure-port=1"];
    assert_eq!(ports(&running("kube-scheduler", &moved)), [10279, 10280]);
    assert_eq!(ports(&running("a", &["kube-controller-manager"])), [10277, 10278]);
    let others = [
        running("second", &moved),
        running("kube-proxy", &["kube-proxy"]),
        workload("DaemonSet", &running("kube-scheduler", &["kube-scheduler"])),
    ];
    let taken: BTreeSet<_> = others.iter().flat_map(ports).collect();
    assert!(
        taken.len() == 6 && taken.iter().all(|port| (10400..10600).contains(port)),
        "{taken:?}"
    );
}

#[test]
fn events_go_only_to_a_cluster_that_has_the_pod_and_an_automounted_token_is_no_doubt() {
    let token = json!({"tokenFile": "/var/run/secrets/kubernetes.io/serviceaccount/token"});
    for (user, automount, has_events, warns) in [
        (json!({"token": "a"}), true, false, false),
        (token.clone(), true, true, false),
        (token, false, true, true),
    ] {
        let config = json!({
            "current-context": "c", "contexts": [{"name": "c", "context": {"user": "u"}}],
            "users": [{"name": "u", "user": user}],
        });
        let secret = json!({"kind": "Secret", "metadata": {"name": "k"}, "stringData": {"config": config.to_string()}});
        let spec = json!({
            "hostNetwork": false, "automountServiceAccountToken": automount,
            "volumes": [{"name": "k", "secret": {"secretName": "k"}}],
        });
        let pod = pod_with(spec, json!({"volumeMounts": [{"name": "k", "mountPath": "/k"}]}));
        let ended = run(list(&[workload("Deployment", &pod), secret]).to_string(), "--image a");
        assert_eq!(ended.code, Some(0), "{ended}");
        assert_eq!(ended.stdout.contains("--events-for"), has_events, "{ended}");
        assert_eq!(ended.stderr.contains("warning"), warns, "{ended}");
    }
}
