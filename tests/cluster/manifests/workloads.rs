//! The kustomize component, the CronJobs and the kube-dns manifests. The node has no pod network, so
//! admission sees each as it is shipped, and kubelet runs a copy on the host's network.

use std::{fs, time::SystemTime};

use serde_json::{Value, json};

use crate::{
    dns::{NAME, start_dnsmasq},
    endpoints,
    kubelet::settled,
    lab::{
        Lab, NODE, NODE_IP, SLOW, in_lab,
        node::{self, PAUSE, wait_for_restarts},
        run, shipped,
    },
    support::{assert_has, process::Signal, secs, throughout, wait_up_to},
};

fn start_node(lab: &mut Lab, components: &[&str]) {
    lab.start_controller_manager();
    lab.start_containerd(components);
    node::import_sidecar_image();
    lab.start_kubelet();
}

fn deployment(name: &str, spec: Value) -> Value {
    let labels = json!({"k8s-app": name});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": "kube-system"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}}})
}

/// No proxy serves the `kubernetes` Service's address either, so the node's stands in.
fn move_to_the_host(spec: &mut Value) {
    spec["hostNetwork"] = true.into();
    spec["nodeName"] = NODE.into();
    let address = [("KUBERNETES_SERVICE_HOST", NODE_IP), ("KUBERNETES_SERVICE_PORT", "6443")];
    for list in ["initContainers", "containers"] {
        for container in spec[list].as_array_mut().into_iter().flatten() {
            let given = container["env"].as_array().cloned().unwrap_or_default();
            let more = address.map(|(name, value)| json!({"name": name, "value": value}));
            container["env"] = given.into_iter().chain(more).collect();
        }
    }
}

fn is_restricted(lab: &Lab, spec: &Value) -> bool {
    lab.try_kubectl("create namespace strict");
    lab.try_kubectl("-n strict create serviceaccount default");
    lab.kubectl("label namespace strict pod-security.kubernetes.io/enforce=restricted");
    let mut pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec});
    pod["spec"]["serviceAccountName"] = "default".into();
    fs::write("trial.json", pod.to_string()).unwrap();
    let ended = lab.try_kubectl("-n strict create --dry-run=server -f trial.json");
    assert!(ended.code == Some(0) || ended.stderr.contains("violates PodSecurity"), "{ended}");
    ended.code == Some(0)
}

/// Runs one Job of a CronJob in `kube-system`, and waits until that Job has the condition `outcome`.
fn run_job(lab: &Lab, cronjob: &str, name: &str, outcome: &str) {
    let create = format!("create job {name} --from=cronjob/{cronjob} --dry-run=client -o json");
    let mut job = lab.try_kubectl(&format!("-n kube-system {create}")).json();
    assert!(is_restricted(lab, &job["spec"]["template"]["spec"]));
    move_to_the_host(&mut job["spec"]["template"]["spec"]);
    lab.create([job]);
    lab.kubectl(&format!(
        "-n kube-system wait --for=condition={outcome} --timeout=180s job/{name}"
    ));
}

/// These objects after kustomize, which sorts them by name.
fn built_with_the_component<const N: usize>(lab: &Lab, objects: [&Value; N]) -> [Value; N] {
    fs::create_dir("overlay").unwrap();
    fs::write("overlay/base.yaml", objects.map(Value::to_string).join("\n---\n")).unwrap();
    run(&format!("cp -r {} overlay", shipped("component").display()));
    fs::write("overlay/kustomization.yaml", "resources: [base.yaml]\ncomponents: [component]\n")
        .unwrap();
    let built = lab.kubectl("kustomize overlay");
    let built = built.split("\n---\n").map(|document| serde_saphyr::from_str(document).unwrap());
    built.collect::<Vec<_>>().try_into().unwrap()
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn the_component_is_restricted_and_guards_a_second_scheduler() {
    in_lab(|lab| {
        start_node(lab, &["kube-scheduler"]);
        let confined = json!({
            "runAsNonRoot": true, "runAsUser": 1000, "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
        });
        let mut base = deployment(
            "second",
            json!({"serviceAccountName": "second", "containers": [{
                "name": "second", "image": format!("registry.k8s.io/kube-scheduler:v{}", lab.version),
                "command": ["kube-scheduler", "--leader-elect=false"], "securityContext": confined,
            }]}),
        );
        base["metadata"]["labels"] = json!({"kube-authprobe/inject": "true"});
        let unrelated = deployment("web", json!({"containers": [{"name": "web", "image": PAUSE}]}));
        let [mut built, web] = built_with_the_component(lab, [&base, &unrelated]);
        assert_eq!(web, unrelated);

        let spec = &mut built["spec"]["template"]["spec"];
        assert!(is_restricted(lab, spec));
        move_to_the_host(spec);
        assert!(!is_restricted(lab, spec), "admission is not being asked");

        lab.kubectl("-n kube-system create serviceaccount second");
        for role in ["system:kube-scheduler", "system:volume-scheduler"] {
            lab.kubectl(&format!("create clusterrolebinding second-{role} --clusterrole={role} --serviceaccount=kube-system:second"));
        }
        lab.kubectl("-n kube-system create rolebinding second --role=extension-apiserver-authentication-reader --serviceaccount=kube-system:second");
        lab.create([built]);
        let sidecar = settled(10279);
        assert_eq!(sidecar.status()["held"]["user"], "system:serviceaccount:kube-system:second");
        lab.assert_schedules();

        // A projected volume's times do not make a sidecar late.
        node::crash("kube-authprobe");
        wait_for_restarts("kube-authprobe", 1, SLOW);
        assert_eq!(settled(10279).status()["held"]["unseen"], false);

        let pod = &lab.get("-n kube-system pods -l k8s-app=second")["items"][0]["metadata"];
        let [name, uid] = ["name", "uid"].map(|field| pod[field].as_str().unwrap());
        assert_eq!(sidecar.status()["events_for"], format!("kube-system/{name}/{uid}"));

        // A new container would get the same dead token, so the sidecar only reports it.
        lab.kubectl("-n kube-system delete serviceaccount second");
        sidecar.wait_within(SLOW, "/readyz", 503, &["credentials-rejected"]);
        throughout(secs(20), || assert_eq!(sidecar.get("/healthz").0, 200));
        assert_eq!(node::restarts("second"), Some(0));
        assert_has(node::log("kube-authprobe"), &["source=\"in-cluster\""]);
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_hung_dnsmasq_takes_its_pod_out_of_the_service() {
    in_lab(|lab| {
        start_node(lab, &[]);
        start_dnsmasq(lab, "127.0.0.1", &format!("--address=/{NAME}/10.96.0.1"));
        let mut base =
            deployment("kube-dns", json!({"containers": [{"name": "dnsmasq", "image": PAUSE}]}));
        base["spec"]["replicas"] = 0.into();
        lab.create([base, endpoints::service("kube-dns")]);
        let patch = shipped("kube-dns/sidecar-patch.yaml");
        lab.kubectl(&format!(
            "-n kube-system patch deployment kube-dns --patch-file {}",
            patch.display()
        ));
        let mut template = lab.get("-n kube-system deployment kube-dns")["spec"]["template"].take();
        assert!(!template.to_string().contains("livenessProbe"));
        move_to_the_host(&mut template["spec"]);
        template["metadata"] =
            json!({"name": "copy", "namespace": "kube-system", "labels": {"k8s-app": "kube-dns"}});
        wait_up_to(SLOW, || {
            let account = lab.try_kubectl("-n kube-system get serviceaccount default");
            (account.code == Some(0)).then_some(()).ok_or(account.stderr)
        });
        lab.create([json!({"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"], "spec": template["spec"]})]);

        endpoints::wait_until_listed(lab, NODE_IP);
        lab.running["dnsmasq"].signal(Signal::STOP);
        endpoints::wait_until_listed(lab, "");
        lab.running["dnsmasq"].signal(Signal::CONT);
        endpoints::wait_until_listed(lab, NODE_IP);
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn the_cronjob_deletes_a_dead_pod_with_its_own_account_and_no_dns() {
    in_lab(|lab| {
        lab.kubectl(&format!("apply -f {}", shipped("kube-dns/cronjob.yaml").display()));
        lab.kubectl("-n kube-system patch cronjob kube-authprobe-endpoints -p {\"spec\":{\"suspend\":true}}");
        // With no selector, no controller removes the address: the bug of older releases.
        let mut service = endpoints::service("kube-dns");
        service["spec"]["selector"].take();
        lab.create([service]);
        lab.add_node("worker", "True");
        for name in ["alive", "dead"] {
            endpoints::add_running_pod(lab, name, "kube-dns", "worker", "10.0.0.1");
        }
        endpoints::write_addresses(lab, "EndpointSlices", &endpoints::existing_pods(lab));
        endpoints::shut_down(lab, "dead");

        start_node(lab, &[]);
        run_job(lab, "kube-authprobe-endpoints", "now", "complete");
        assert_has(
            node::log("endpoints"),
            &["2 ready in EndpointSlices, 1 dead, 1 of them deleted"],
        );
        assert_eq!(
            lab.kubectl("-n kube-system get pods -l k8s-app=kube-dns -o name"),
            "pod/alive\n"
        );
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn the_status_cronjob_fails_until_the_node_has_reported() {
    in_lab(|lab| {
        lab.kubectl(&format!("apply -f {}", shipped("status/cronjob.yaml").display()));
        lab.kubectl(
            "-n kube-system patch cronjob kube-authprobe-status -p {\"spec\":{\"suspend\":true}}",
        );
        start_node(lab, &[]);
        run_job(lab, "kube-authprobe-status", "before", "failed");
        assert_has(node::log("status"), &["cp1   never-reported"]);

        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let report =
            json!({"type": "CredentialProblem", "status": "False", "lastHeartbeatTime": now});
        let patch = json!({"status": {"conditions": [report]}});
        lab.kubectl(&format!("patch node {NODE} --subresource=status -p {patch}"));
        run_job(lab, "kube-authprobe-status", "after", "complete");
        assert_has(node::log("status"), &["Nodes that are well: 1 of 1."]);
    });
}
