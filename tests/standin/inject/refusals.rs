//! What `inject` cannot work out, or must not do. It then prints no manifest.

use serde_json::json;

use super::{assert_refused, flag, injected, list, pod, pod_with, run, workload};

#[test]
fn a_container_that_cannot_be_worked_out_names_the_flag_that_settles_it() {
    let probe = |http_get| json!({"livenessProbe": {"httpGet": http_get}});
    let script = |script: &str| json!({"command": ["sh", "-c", script]});
    for (container, flags, parts) in [
        (json!({"command": ["nginx"]}), "", &["--container", "it has main"][..]),
        (json!({}), "--container other", &["--container other names no container"]),
        (json!({"command": null}), "--container main", &["-- --target-process"]),
        (
            json!({"args": ["--config=/c"]}),
            "",
            &["--config /c", "none of the container's mounts", "--target-kubeconfig"],
        ),
        (
            json!({"args": ["--config=/k/config"]}),
            "",
            &["/nowhere/config on this machine: no such file"],
        ),
        (
            json!({"args": ["--kubeconfig=/in/image"]}),
            "",
            &["/in/image is in none of the container's mounts"],
        ),
        (json!({"args": ["--kubeconfig=config"]}), "", &["relative", "--target-kubeconfig"]),
        (
            json!({"args": ["--kubeconfig=/k/$(NAME)"]}),
            "",
            &["holds a variable", "--target-kubeconfig"],
        ),
        (json!({"args": ["--kubeconfig=", "--master=http://a"]}), "", &["no credentials to guard"]),
        (json!({"args": ["--master=$(URL)"]}), "", &["$(URL)", "not in the container's env"]),
        (
            json!({"command": ["kube-scheduler"]}),
            "",
            &["a static pod has none", "--target-kubeconfig"],
        ),
        (script("own & wait"), "--container main", &["its script", "--target-kubeconfig"]),
        (
            script("own & wait"),
            "--container main --target-kubeconfig /k/config",
            &["-- --target-process"],
        ),
        (script("exec kube-scheduler $FLAGS"), "", &["a variable", "--target-kubeconfig"]),
        (script("kube-scheduler --kubeconfig=/k/config --master=$URL"), "", &["-- --server"]),
        (
            json!({"livenessProbe": {"exec": {"command": ["a"]}}}),
            "--mode probe",
            &["not an httpGet", "--mode signal"],
        ),
        (
            probe(json!({"port": 1, "httpHeaders": [{"name": "a"}]})),
            "--mode probe",
            &["httpHeaders", "--mode signal"],
        ),
        (probe(json!({"port": "unnamed"})), "--mode probe", &["port", "-- --target-health"]),
        (
            probe(json!({"port": 1, "path": "/a b"})),
            "--mode probe",
            &["would not start", "--target-health"],
        ),
        (
            json!({"ports": [{"containerPort": 10279}]}),
            "",
            &["port 10279 is in use", "-- --listen"],
        ),
        (json!({}), "-- --metrics-listen=:10259", &["port 10259 is in use", "-- --metrics-listen"]),
        (json!({}), "-- --listen=127.0.0.1:6443", &["port 6443 is in use"]),
        (json!({"readinessProbe": {"httpGet": {"port": 10279}}}), "", &["port 10279 is in use"]),
        (json!({}), "-- --listen=:0", &["a fixed address and port"]),
        (
            json!({"securityContext": {"runAsNonRoot": true}}),
            "--mode signal --image a",
            &["runAsUser"],
        ),
        (json!({"args": ["--v", 2]}), "", &["spec.containers[0].args[1]: expected a string"]),
    ] {
        let ended = run(pod_with(json!({}), container).to_string(), flags);
        assert_refused(&ended, 1, &[&["standard input: "], parts].concat());
    }
}

#[test]
fn a_pod_in_which_the_sidecar_could_do_harm_is_refused() {
    let both = json!([{"name": "a", "command": ["kube-scheduler"]}, {"name": "b", "command": ["kube-controller-manager"]}]);
    let renamed = json!([{"name": "k", "hostPath": {"path": "/nowhere/other"}}]);
    for (spec, flags, parts) in [
        (json!({"hostPID": true}), "--mode signal", &["hostPID", "--mode probe"][..]),
        (json!({"restartPolicy": "OnFailure"}), "", &["restartPolicy", "--mode observe"]),
        (
            json!({"hostNetwork": false}),
            "-- --listen=127.0.0.1:9",
            &["kubelet cannot reach", "--listen=:9"],
        ),
        (json!({"hostNetwork": "true"}), "", &["spec.hostNetwork: expected true or false"]),
        (json!({"containers": both}), "", &["several containers to guard (a, b)", "--container"]),
        (
            json!({"automountServiceAccountToken": false}),
            "--target-kubeconfig in-cluster",
            &["no service account"],
        ),
        (json!({"volumes": renamed}), "--mount-folder", &["under the same name"]),
        (
            json!({"volumes": [{"name": "kube-authprobe-bin"}]}),
            "",
            &["volume named kube-authprobe-bin"],
        ),
    ] {
        let ended = run(pod_with(spec, json!({})).to_string(), flags);
        assert_refused(&ended, 1, &[&["Pod s: "], parts].concat());
    }
}

#[test]
fn an_input_that_does_not_fit_is_refused_whole() {
    let manager = pod_with(
        json!({}),
        json!({"command": ["kube-controller-manager", "--kubeconfig=/k/config"]}),
    );
    let mut mirror = pod();
    mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "1"});
    let mut custom = workload("StatefulSet", &pod());
    custom["apiVersion"] = "other.example/v1".into();
    for (manifest, flags, part) in [
        (list(&[pod(), workload("Deployment", &pod())]), "", "needs an image: give --image"),
        (
            list(&[pod(), manager.clone()]),
            "-- --metrics-listen=:9",
            "would both use the host's port 9",
        ),
        (list(&[pod(), manager]), "--output patch", "--output patch works on only one"),
        (mirror, "", "mirror of a static pod"),
        (custom, "--image a", r#"it has kind "StatefulSet" in "other.example/v1""#),
    ] {
        assert_refused(&run(manifest.to_string(), flags), 1, &[part]);
    }
}

#[test]
fn a_sidecar_from_the_first_releases_patches_is_recognised() {
    let sidecar = json!({"name": "kube-authprobe", "image": "localhost/kube-authprobe:0.1.0"});
    let protected = pod_with(json!({"initContainers": [sidecar]}), json!({}));
    let mut observed = pod();
    observed["spec"]["containers"].as_array_mut().unwrap().push(sidecar);
    for pod in [protected, observed] {
        for flags in ["", "--remove"] {
            let parts = ["0.1.0", "kubeadm init phase control-plane scheduler"];
            assert_refused(&run(pod.to_string(), flags), 1, &parts);
        }
    }
}

#[test]
fn flags_with_which_the_sidecar_would_not_start_are_wrong_usage() {
    for (flags, part) in [
        ("-- --intervall=5s", "--intervall"),
        ("-- --interval 5", "--interval"),
        ("-- --interval", "a value is required"),
        ("-- check", "must begin with --NAME"),
        ("-- --help", "--help"),
        ("-- --dry-run", "--mode"),
        ("-- --target-health=https://user:hunter2@a", "--target-health"),
        ("--remove --output patch", "--remove"),
    ] {
        let ended = run(pod().to_string(), flags);
        assert_refused(&ended, 2, &[part]);
        assert!(!ended.stderr.contains("hunter2"));
    }
    assert_refused(
        &run(pod().to_string(), "--mode signal -- --target-process=none"),
        1,
        &["a process to signal"],
    );
}

#[test]
fn a_subcommand_or_a_launcher_is_not_taken_for_the_program() {
    for (command, args) in [
        (&[][..], &["serve"][..]),
        (&[], &["/etc/settings"]),
        (&["/sbin/tini"], &["/app"]),
        (&["/start.sh"], &[]),
        (&["/usr/bin/taskset"], &["1", "/app", "--v=2"]),
        (&["/init"], &["--", "/app"]),
        (&["/run"], &[r#"{"program":"/bin/kube-scheduler"}"#]),
    ] {
        let pod = pod_with(json!({}), json!({"command": command, "args": args}));
        let ended = run(pod.to_string(), "--container main --target-kubeconfig /k/config");
        assert_refused(&ended, 1, &["-- --target-process"]);
    }
    let own = ["/app", "serve", "--kubeconfig=/k/config", "--lease=kube-scheduler"];
    let pod = injected(&pod_with(json!({}), json!({"command": own})), "--container main");
    assert_eq!(flag(&pod, "--target-process"), Some("app"));
}

#[test]
fn a_kubeconfig_that_is_mentioned_but_not_understood_is_asked_for() {
    let deployment = |mut container: serde_json::Value| {
        container["command"] = json!(["/app"]);
        workload("Deployment", &pod_with(json!({}), container)).to_string()
    };
    let flags = "--container main --image a";
    assert_eq!(run(deployment(json!({})), flags).code, Some(0));
    for container in [
        json!({"args": ["-kubeconfig=/k/config"]}),
        json!({"args": ["--kube-config", "/k/config"]}),
        json!({"args": ["--credentials=/root/.kube/config"]}),
        json!({"env": [{"name": "KUBECONFIG", "value": "/k/config"}]}),
    ] {
        assert_refused(&run(deployment(container), flags), 1, &["mention", "--target-kubeconfig"]);
    }
}

#[test]
fn one_message_names_all_that_is_missing() {
    let container = json!({
        "command": null, "args": ["--kubeconfig=relative"], "ports": [{"containerPort": 10279}],
        "livenessProbe": {"httpGet": {"port": "unnamed"}},
    });
    let deployment = workload("Deployment", &pod_with(json!({"hostNetwork": false}), container));
    let flags =
        ["--target-process", "--image", "--listen", "--target-kubeconfig", "--target-health"];
    assert_refused(&run(deployment.to_string(), "--container main --mode probe"), 1, &flags);
}

#[test]
fn a_pod_with_two_clients_keeps_its_guard_and_gets_no_ambiguous_signal() {
    let mut twins = pod();
    let mut second = twins["spec"]["containers"][0].clone();
    second["name"] = "second".into();
    twins["spec"]["containers"].as_array_mut().unwrap().push(second);
    assert_refused(
        &run(twins.to_string(), "--container main"),
        1,
        &["same program", "--mode probe"],
    );
    let guarded = injected(&twins, "--container main --mode probe").to_string();
    assert_refused(&run(guarded, "--container second"), 1, &["for container main", "--remove"]);
}
