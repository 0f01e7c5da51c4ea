//! What `inject` prints, in the hands of kubectl, the apiserver, Helm, kubeadm and kubelet.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{
    kubelet::settled,
    lab::{
        Lab, NODE, NODE_IP, SLOW, binary, command, in_lab,
        node::{self, IMAGE},
        run, shipped, succeed, tools,
    },
    support::{
        assert_has,
        process::{finish, isolated},
        wait_up_to,
    },
};

/// Values whose meaning depends on the dialect of YAML.
const AMBIGUOUS: &str = "yes No N y oN yEs tRUE ~ null nULL 0755 0o17 09 -0755 +1 1_000 1__0 _1 0x1F 0b11 \
    1e3 1.e3 .5 1_0.5 1234e567 99999999999999999999 12:30 1:2:3 2001-01-01 2001-01-01T01:02:03Z \
    inf nan 1.10 1.2.3 127.0.0.1 = 5m";

fn input(name: &str) -> String {
    format!("{}/tests/standin/inject/inputs/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Writes the output to `injected.yaml`.
#[track_caller]
fn inject(file: &str, flags: &str) {
    let mut command = isolated(binary());
    let output = succeed(command.args(["inject", file]).args(flags.split_whitespace()));
    fs::write("injected.yaml", output).unwrap();
}

/// Each object in a file, as Go reads it.
fn read_by_go(lab: &Lab, file: &str) -> Vec<Value> {
    let objects = lab.kubectl(&format!("label --local -f {file} -o json absent-"));
    serde_json::Deserializer::from_str(&objects).into_iter().map(Result::unwrap).collect()
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn the_real_tools_take_what_inject_prints() {
    in_lab(|lab| {
        for namespace in ["kube-system", "openshift-kube-scheduler"] {
            lab.try_kubectl(&format!("create namespace {namespace}"));
            lab.kubectl(&format!("-n {namespace} create serviceaccount default"));
        }
        go_reads_every_value_as_before(lab);
        the_apiserver_takes_each_shape(lab);
        the_pod_keeps_its_class_of_service(lab);
        kubeadm_makes_the_same_pod_from_the_patch(lab);
        a_patch_works_beside_the_users_own();
        it_follows_kustomize(lab);
        it_is_a_helm_post_renderer(lab);
    });
}

/// The sidecar gets a copy of each proxy variable, so those show how `inject` reads and writes.
fn go_reads_every_value_as_before(lab: &Lab) {
    let awkward = [
        "a: b",
        "a #b",
        " a",
        "a\n",
        "a\n\n b\n\n",
        "\n a",
        "a\tb",
        "\r",
        "\u{2028}",
        "{\"it's\"",
        "---",
        "<<",
        "",
        "a,b?",
        "é",
    ];
    let awkward = awkward.map(|text| json!(text).to_string().replace('\u{2028}', "\\L"));
    let ambiguous =
        AMBIGUOUS.split_whitespace().flat_map(|word| [word.into(), format!("'{word}'")]);
    let values: Vec<_> = ambiguous.chain(awkward).collect();
    let env: Vec<_> =
        values.iter().map(|value| format!("{{name: no_proxy, value: {value} }}")).collect();
    let container =
        format!("{{name: a, image: a, command: [kube-scheduler], env: [{}]}}", env.join(", "));
    for containers in [format!("[{container}]"), format!("\n  - {container}")] {
        let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec:\n  serviceAccountName: a";
        fs::write("odd.yaml", format!("{pod}\n  containers: {containers}\n")).unwrap();
        inject("odd.yaml", "-- --events-for=");
        let containers = &read_by_go(lab, "injected.yaml")[0]["spec"]["containers"];
        assert_eq!(containers[0]["env"].as_array().unwrap().len(), values.len());
        assert_eq!(containers[1]["env"], containers[0]["env"]);
    }
}

fn the_apiserver_takes_each_shape(lab: &Lab) {
    for (file, flags) in [
        ("kubeadm-1.34.yaml", "--mount-folder"),
        ("kubeadm-1.22.yaml", "--mode probe --metrics"),
        ("kubespray.yaml", "--target-kubeconfig /etc/kubernetes/scheduler.conf"),
        ("rke2.yaml", "--mode observe"),
        ("kops.yaml", "--target-kubeconfig /var/lib/kube-scheduler/kubeconfig"),
        ("openshift.json", "--target-kubeconfig /etc/kubernetes/static-pod-resources/kubeconfig"),
        ("second-scheduler.yaml", "--image registry.example/kube-authprobe:1"),
        ("image-user.yaml", "--image a:1"),
        ("hosted.yaml", "--image a:1 --container manager"),
        (
            "kube-vip.yaml",
            "--container kube-vip --target-kubeconfig /etc/kubernetes/admin.conf -- --target-process=a",
        ),
        (
            "launcher.yaml",
            "--container scheduler --mode probe --image a:1 --target-kubeconfig /credentials/a -- --target-process=a",
        ),
    ] {
        fs::copy(input(file), "original").unwrap();
        inject("original", flags);
        assert_admitted(lab);
    }
}

fn the_pod_keeps_its_class_of_service(lab: &Lab) {
    for (resources, class) in [
        (json!({}), "BestEffort"),
        (json!({"requests": {"cpu": "1"}, "limits": {"cpu": "2", "memory": "1Gi"}}), "Burstable"),
        (json!({"limits": {"cpu": "1", "memory": "1Gi"}}), "Guaranteed"),
    ] {
        let container = json!({"name": "a", "image": "a", "command": ["kube-scheduler"], "resources": resources});
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "namespace": "kube-system"},
            "spec": {"serviceAccountName": "default", "containers": [container]},
        });
        fs::write("pod.json", pod.to_string()).unwrap();
        inject("pod.json", "--image a:1");
        let created = "create --dry-run=server -f injected.yaml -o jsonpath={.status.qosClass}";
        assert_eq!(lab.kubectl(created), class);
    }
}

/// Gives the warnings, which include Pod Security's about a workload.
#[track_caller]
fn assert_admitted(lab: &Lab) -> String {
    let ended =
        lab.try_kubectl("create --dry-run=server --validate=strict -o yaml -f injected.yaml");
    assert_eq!(ended.code, Some(0), "{ended}");
    assert_has(&ended.stdout, &["name: kube-authprobe\n"]);
    ended.stderr
}

fn kubeadm_makes_the_same_pod_from_the_patch(lab: &Lab) {
    let file = "/etc/kubernetes/manifests/kube-controller-manager.yaml";
    run("kubeadm init phase control-plane controller-manager --kubernetes-version 1.34.3");
    let original = fs::read_to_string(file).unwrap();
    inject(file, "--mode probe --output patch");
    fs::create_dir("patches").unwrap();
    fs::rename("injected.yaml", "patches/kube-controller-manager-authprobe+json.json").unwrap();
    inject(file, "--mode probe");
    let direct = read_by_go(lab, "injected.yaml");
    lab.write_static_pod("controller-manager", Path::new("patches"));
    assert_has(fs::read_to_string(file).unwrap(), &["KUBE_AUTHPROBE_INJECTION"]);
    // Injecting again only moves the record to the annotation.
    assert!(!finish(isolated(binary()).args(["inject", file])).stderr.contains("undoes"));
    inject(file, "");
    assert_eq!(read_by_go(lab, "injected.yaml"), direct);
    inject(file, "--remove");
    assert_eq!(fs::read_to_string("injected.yaml").unwrap(), original);
}

fn a_patch_works_beside_the_users_own() {
    let file = "/etc/kubernetes/manifests/kube-scheduler.yaml";
    let own = "both/kube-scheduler+strategic.yaml";
    let ours = "both/kube-scheduler-authprobe+json.yaml";
    let kubeadm = || {
        let phase = "kubeadm init phase control-plane scheduler --kubernetes-version 1.34.3";
        finish(&mut command(&format!("{phase} --patches both")))
    };
    let written = || {
        assert_eq!(kubeadm().code, Some(0));
        fs::read_to_string(file).unwrap()
    };
    let annotate = || fs::write(own, "metadata: {annotations: {owner: us}, labels: {team: a}}");
    fs::create_dir("both").unwrap();
    annotate().unwrap();
    let without_sidecar = written();
    inject(file, "--output patch");
    fs::rename("injected.yaml", ours).unwrap();
    assert_has(written(), &["owner: us", "team: a", "kube-authprobe/mode: signal"]);
    inject(file, "--remove");
    assert_eq!(fs::read_to_string("injected.yaml").unwrap(), without_sidecar);
    fs::remove_file(own).unwrap();
    assert_has(written(), &["name: kube-authprobe\n"]);

    // This puts another container first, whose image and probe the patch must not take.
    fs::write(own, "spec: {containers: [{name: logs, image: logs}]}").unwrap();
    assert_has(kubeadm(), &["exit Some(1)", "/spec/containers/0/name"]);

    fs::remove_file(own).unwrap();
    fs::copy(input("../released/0.2.0/patch.json"), ours).unwrap();
    written();
    inject(file, "");
    assert_has(fs::read_to_string("injected.yaml").unwrap(), &["kube-authprobe/mode: signal"]);
}

fn it_follows_kustomize(lab: &Lab) {
    fs::create_dir("base").unwrap();
    fs::copy(input("second-scheduler.yaml"), "base/all.yaml").unwrap();
    fs::write(
        "base/kustomization.yaml",
        "resources: [all.yaml]\nnamePrefix: a-\nnamespace: strict\n",
    )
    .unwrap();
    fs::write("built.yaml", lab.kubectl("kustomize base")).unwrap();
    inject("built.yaml", "--image a:1");
    lab.kubectl("create namespace strict");
    lab.kubectl("label namespace strict pod-security.kubernetes.io/warn=restricted");
    let warnings = assert_admitted(lab);
    // The unrelated Deployment is not confined, which shows that admission was asked.
    assert_has(&warnings, &["container \"web\""]);
    assert!(!warnings.contains("kube-authprobe"), "{warnings}");
}

fn it_is_a_helm_post_renderer(lab: &Lab) {
    fs::create_dir_all("chart/templates").unwrap();
    fs::write("chart/Chart.yaml", "apiVersion: v2\nname: second\nversion: 1.0.0\n").unwrap();
    fs::copy(input("second-scheduler.yaml"), "chart/templates/all.yaml").unwrap();
    fs::create_dir("bin").unwrap();
    std::os::unix::fs::symlink(binary(), "bin/kube-authprobe").unwrap();
    let helm = |arguments: &str| {
        let mut helm = command(&format!("{}/helm/bin/helm {arguments}", tools().display()));
        succeed(helm.env("HOME", &lab.dir).env("PATH", lab.dir.join("bin")))
    };
    helm(&format!("plugin install {}", shipped("helm").display()));
    helm(
        "install second chart --kubeconfig admin.conf -n kube-system --post-renderer kube-authprobe --post-renderer-args=--image=a:1",
    );
    let images = |name| {
        let path = "{.spec.template.spec.containers[*].image}";
        lab.kubectl(&format!("-n kube-system get deployment {name} -o jsonpath={path}"))
    };
    assert_eq!(images("second"), "registry.k8s.io/kube-scheduler:v1.34.3 a:1");
    assert_eq!(images("web"), "registry.example/web:1");
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn kubelet_runs_an_injected_static_pod_and_an_injected_deployment() {
    in_lab(|lab| {
        lab.start_controller_manager();
        lab.start_containerd(&["kube-scheduler"]);
        node::import_sidecar_image();
        fs::create_dir("/opt/kube-authprobe").unwrap();
        fs::copy(binary(), "/opt/kube-authprobe/kube-authprobe").unwrap();
        let file = "/etc/kubernetes/manifests/kube-scheduler.yaml";
        run("kubeadm init phase control-plane scheduler --kubernetes-version 1.34.3");
        inject(file, "--metrics");
        fs::copy("injected.yaml", file).unwrap();
        lab.start_kubelet();
        lab.kubectl("-n kube-system create serviceaccount second");
        lab.kubectl("create clusterrolebinding second --clusterrole=cluster-admin --serviceaccount=kube-system:second");
        deploy_a_scheduler(lab, "second", 10260, "-- --listen=127.0.0.1:10281");
        deploy_a_scheduler(lab, "third", 10261, "--mode probe -- --listen=127.0.0.1:10282");

        settled(10279).wait_within(SLOW, "/status", 200, &[r#""answer": "ok""#]);
        let status = settled(10279).status();
        let mirror = wait_up_to(SLOW, || {
            let ended =
                lab.try_kubectl(&format!("-n kube-system get pod kube-scheduler-{NODE} -o json"));
            if ended.code == Some(0) { Ok(ended.json()) } else { Err(ended.stderr) }
        });
        // `kubectl describe` finds a static pod's Events by this UID, not by the mirror pod's own.
        let uid =
            mirror["metadata"]["annotations"]["kubernetes.io/config.mirror"].as_str().unwrap();
        assert_eq!(status["events_for"], format!("kube-system/kube-scheduler-{NODE}/{uid}"));
        assert_has(run(&format!("curl -s http://{NODE_IP}:10280/metrics")), &["authprobe_"]);

        // It is ready only if it may signal the scheduler, which runs as another user.
        let second = settled(10281).status();
        assert_eq!(second["held"]["user"], "system:serviceaccount:kube-system:second");
        assert_eq!(second["restart_by"], "signal");

        // This scheduler answers only on the pod's address.
        settled(10282).wait_status("/target/health/ok", true);
    });
}

/// On the host's network, as the node has no other, and behind variables that kubelet fills in.
fn deploy_a_scheduler(lab: &Lab, name: &str, port: u16, flags: &str) {
    let labels = json!({"app": name});
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": "kube-system"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {
            "serviceAccountName": "second", "hostNetwork": true, "nodeName": NODE,
            "containers": [{
                "name": name, "image": format!("registry.k8s.io/kube-scheduler:v{}", lab.version),
                "command": ["kube-scheduler", "--leader-elect=false", "--bind-address=$(NODE_IP)"],
                "args": [format!("--secure-port={port}")],
                "livenessProbe": {"httpGet": {"port": port, "path": "/healthz", "scheme": "HTTPS"}, "initialDelaySeconds": 120},
                "env": [
                    {"name": "NODE_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
                    {"name": "KUBERNETES_SERVICE_HOST", "value": "$(NODE_IP)"},
                    {"name": "KUBERNETES_SERVICE_PORT", "value": "6443"},
                ],
            }],
        }}},
    });
    fs::write("deployment.json", deployment.to_string()).unwrap();
    inject("deployment.json", &format!("--image {IMAGE} {flags}"));
    // This stands for a user that the image sets, which `inject` could not see.
    let mut injected = read_by_go(lab, "injected.yaml").remove(0);
    injected["spec"]["template"]["spec"]["containers"][0]["securityContext"] =
        json!({"runAsUser": 1000});
    lab.create([injected]);
}
