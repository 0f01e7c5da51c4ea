//! A control-plane node with all four static pods.

use std::fs;

use serde_json::json;

use super::{differential::*, *};
use crate::{
    lab::{
        NODE_IP, node, run,
        whole::{ROTATED, in_whole_node, kubelet_certificate, rotate},
    },
    support::{
        assert_has,
        config::replace,
        pki::{DAY, Pair, SCHEDULER, Template},
        secs, throughout,
    },
};

const CA: &str = "/etc/kubernetes/pki/ca.crt";

/// Its certificates were made a year ago, and nobody has renewed kubelet's self-signed one.
fn make_a_year_old(lab: &mut Lab) {
    redate_all(366, 730);
    let pair = kubelet_certificate().dates(-240 * DAY, 125 * DAY).signed_by(&lab.ca);
    rotate("kubelet-client-2020-01-01-00-00-01", &pair);
    let throwaway = Template::ca("cp1-ca@1").dates(-366 * DAY, -DAY).self_signed();
    let serving = Template::server(&["cp1"]).dates(-366 * DAY, -DAY).with(|it| {
        it.distinguished_name.push(rcgen::DnType::CommonName, "cp1@1");
    });
    let serving = serving.signed_by(&throwaway).followed_by(&throwaway);
    fs::write("/var/lib/kubelet/pki/kubelet.crt", serving.cert).unwrap();
    fs::write("/var/lib/kubelet/pki/kubelet.key", serving.key).unwrap();
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_healthy_year_old_node_is_well_and_no_fault_passes_for_that() {
    in_whole_node(make_a_year_old, |lab| {
        assert_works(lab);
        for file in [SCHEDULER_CONF, KUBELET_CONF, CA] {
            run(&format!("chmod 600 {file}"));
        }
        let report = wait_until_well();
        assert_eq!(compare_with_kubeadm(&report), 0);
        assert_has(&report["certificates"], &["loopback", ":10250", "self-signed; it expired"]);
        assert_passes_promtool(&scan(&["--output=prometheus"]).stdout);
        a_second_file_for_a_pod();
        a_network_plugins_token(lab);
        // kubelet's certificate ends within this time, but is rotated before.
        assert_has(scan(&["--expires-within=200d"]), &["exit Some(0)"]);
        a_guard_that_is_ok_down_and_lost(lab);
    });
}

fn a_second_file_for_a_pod() {
    // kubelet does not read this folder, as removing the file would stop the pod.
    run("cp -r /etc/kubernetes/manifests copy");
    fs::copy("copy/etcd.yaml", "copy/etcd.yaml.bak").unwrap();
    assert_has(scan(&["--manifests=copy"]), &["exit Some(1)", "kubelet ignores copy/etcd.yaml,"]);
}

fn a_network_plugins_token(lab: &Lab) {
    lab.kubectl("create serviceaccount plugin");
    let token = lab.kubectl("create token plugin");
    fs::create_dir_all("/etc/cni/net.d/multus.d").unwrap();
    let path = "/etc/cni/net.d/multus.d/multus.kubeconfig";
    lab.config().only(json!({"token": "lapsed"})).write(path);
    assert_has(scan(&[]), &["exit Some(1)", path, "plugin's"]);
    fs::rename(path, format!("{path}.bak")).unwrap();
    // The plugin writes the next token before this one's hour is over.
    lab.config().only(json!({"token": token.trim()})).write(path);
    assert_has(scan(&["--expires-within=30d"]), &["exit Some(0)", "multus.kubeconfig"]);
    fs::remove_file(path).unwrap();
}

fn a_guard_that_is_ok_down_and_lost(lab: &mut Lab) {
    let guard_is = |code, row: &str, guard: &str| {
        let rows = [ALL_OK[0], row, ALL_OK[2]];
        wait_for(code, &rows, |report| client(report, "kube-scheduler")["guard"] == guard)
    };
    let manifest = "/etc/kubernetes/manifests/kube-scheduler.yaml";
    let plain = fs::read(manifest).unwrap();
    succeed(isolated(binary()).args(["install", "kube-scheduler", "--", "--interval=1s"]));
    // After this restart the sidecar has seen the scheduler start.
    let restarts = node::restarts("kube-scheduler").unwrap();
    node::crash("kube-scheduler");
    node::wait_for_restarts("kube-scheduler", restarts + 1, SLOW);
    let before = guard_is(0, ALL_OK[1], "ok");

    // Only the sidecar can tell that a new comment changes nothing, and what is held after a renewal.
    throughout(secs(3), || drop(guard_is(0, ALL_OK[1], "ok")));
    let held = fs::read_to_string(SCHEDULER_CONF).unwrap();
    fs::write(SCHEDULER_CONF, format!("{held}# a comment\n")).unwrap();
    assert_rows(0, &ALL_OK);
    lab.config_for(Template::client(SCHEDULER).dates(-DAY, 900 * DAY)).write(SCHEDULER_CONF);
    let report = assert_rows(1, &[ALL_OK[0], "kube-scheduler stale restart", ALL_OK[2]]);
    let expiry = |report| &client(report, "kube-scheduler")["expires"];
    assert_eq!(expiry(&report), expiry(&before));

    // Both it and `renew` would restart a broken scheduler as soon as its file works.
    lab.config_for(Template::client(SCHEDULER).expired()).write(SCHEDULER_CONF);
    node::crash("kube-scheduler");
    wait_for(1, &[ALL_OK[0], "kube-scheduler broken fix-file", ALL_OK[2]], |report| {
        client(report, "kube-scheduler")["answer"] == "credentials-rejected"
    });
    let text = scan(&[]).stdout;
    assert_eq!(commands(&text), ["kube-authprobe renew"], "{text}");
    take_steps(lab, &text);
    guard_is(0, ALL_OK[1], "ok");

    fs::rename("/opt/kube-authprobe", "/opt/elsewhere").unwrap();
    fs::remove_file("/opt/elsewhere/kube-authprobe").unwrap();
    node::crash("kube-authprobe");
    guard_is(1, ALL_OK[1], "down");
    let series = "authprobe_scan_guard{name=\"kube-scheduler\",guard=\"down\"} 1";
    assert_has(scan(&["--output=prometheus"]), &[series]);
    let old = node::pid_of("kube-scheduler");
    fs::write(manifest, plain).unwrap();
    wait_up_to(SLOW, || {
        (node::pid_of("kube-scheduler") != old).then_some(()).ok_or("it stays".into())
    });
    guard_is(1, ALL_OK[1], "lost");
    assert_eq!(commands(&scan(&[]).stdout), ["kube-authprobe install"]);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn what_expires_on_disk_or_in_memory_is_named_and_the_steps_cure_it() {
    in_whole_node(
        |_| {},
        |lab| {
            assert_works(lab);
            on_disk(lab, "pki/apiserver-etcd-client.crt");
            in_memory(lab, "pki/etcd/ca.crt");
        },
    );
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn kubelets_faults_and_a_ca_rotation_are_named_and_the_steps_cure_them() {
    in_whole_node(
        |_| {},
        |lab| {
            assert_works(lab);
            kubelet_on_disk(lab);
            kubelets_other_faults(lab);
            a_ca_rotation(lab);
        },
    );
}

fn kubelets_other_faults(lab: &mut Lab) {
    let with = |kubelet| [ALL_OK[0], ALL_OK[1], kubelet];
    // It runs on the rotated pair, whatever its kubeconfig embeds.
    lab.config_for(kubelet_certificate()).write(KUBELET_CONF);
    let foreign = kubelet_certificate().signed_by(&Pair::new_ca("kubernetes"));
    rotate("kubelet-client-2020-02-01-00-00-00", &foreign);
    lab.restart_kubelet();
    lab.running["kubelet"].wait_for_log("Unauthorized");
    assert_rows(1, &with("kubelet broken fix-file"));
    assert_found_and_cured(lab, "kubelet.conf");
    assert_has(fs::read_to_string(KUBELET_CONF).unwrap(), &[ROTATED]);

    // Nobody approves its requests here.
    let old = kubelet_certificate().dates(-347 * DAY, 18 * DAY).signed_by(&lab.ca);
    rotate("kubelet-client-2020-02-02-00-00-00", &old);
    assert_rows(3, &with("kubelet unknown none"));
    let text = scan(&["--expires-within=30d"]).stdout;
    assert_has(&text, &["rotation is", "get csr"]);
    take_steps(lab, &text);
    assert_works(lab);
}

/// The new CA comes second in the file, and the apiserver already serves with it.
fn a_ca_rotation(lab: &mut Lab) {
    let new = Pair::new_ca("next");
    let serving = Template::server(&[NODE_IP, "127.0.0.1"]).signed_by(&new);
    replace(CA, format!("{}{}", lab.ca.cert, new.cert));
    replace("/etc/kubernetes/pki/apiserver.key", serving.key);
    replace("/etc/kubernetes/pki/apiserver.crt", serving.cert);
    let is_untrusted =
        |report: &Value| client(report, "admin.conf")["result"] == "server-untrusted";
    wait_up_to(SLOW, || {
        is_untrusted(&scan(&["--output=json"]).json()).then_some(()).ok_or("trusted".into())
    });

    // The controller-manager runs on, but could not start with two certificates to sign with.
    let text = scan(&[]).stdout;
    let sentences = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(
        sentences,
        &["kube-controller-manager keeps its old credentials, because it would not start"],
    );
    let manager = node::pid_of("kube-controller-manager").unwrap();
    assert!(
        !text.contains(&format!("kill {manager}\n")) && !text.contains("certs renew"),
        "{text}"
    );
    take_steps(lab, &text);
    // The restarts follow once a scan has tested the edited kubeconfigs.
    take_steps(lab, &scan(&[]).stdout);
    fs::write("/etc/kubernetes/pki/signing.crt", &lab.ca.cert).unwrap();
    let manifest = "/etc/kubernetes/manifests/kube-controller-manager.yaml";
    let flag = "--cluster-signing-cert-file=/etc/kubernetes/pki/";
    let text = fs::read_to_string(manifest).unwrap();
    fs::write(manifest, text.replace(&format!("{flag}ca.crt"), &format!("{flag}signing.crt")))
        .unwrap();
    assert_works(lab);
}

mod long {
    use super::*;

    /// Each waits for a good reason.
    fn create_waiting_pods(lab: &Lab) {
        let pod = |name: String, mut spec: Value| {
            spec["containers"] = json!([{"name": "main", "image": node::PAUSE}]);
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
        };
        let reasons = [
            json!({"nodeSelector": {"no": "such"}}),
            json!({"schedulerName": "another"}),
            json!({"schedulingGates": [{"name": "later"}]}),
            json!({"volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "none"}}]}),
            json!({"resourceClaims": [{"name": "a", "resourceClaimName": "none"}]}),
        ];
        lab.create(
            (0..40).map(|it| pod(format!("waiting-{it}"), reasons[it % reasons.len()].clone())),
        );
    }

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn only_a_pod_that_the_scheduler_has_never_tried_makes_it_unknown() {
        in_whole_node(make_a_year_old, |lab| {
            assert_works(lab);
            create_waiting_pods(lab);
            let since = std::time::Instant::now();
            while since.elapsed() < secs(130) {
                lab.assert_schedules();
                let ended = scan(&["--expires-within=200d"]);
                assert!(ended.code == Some(0) && ended.stdout.lines().count() <= 9, "{ended}");
                std::thread::sleep(secs(10));
            }
            // The scheduler does not look at this pod again for 5 minutes.
            let forget = r#"[{"op":"remove","path":"/status/conditions"}]"#;
            lab.kubectl(&format!(
                "patch pod waiting-0 --subresource=status --type=json -p {forget}"
            ));
            let report = assert_rows(3, &[ALL_OK[0], "kube-scheduler unknown none", ALL_OK[2]]);
            assert_has(&client(&report, "kube-scheduler")["detail"], &["default/waiting-0"]);
            assert_eq!(commands(&scan(&[]).stdout), [""; 0]);
        });
    }
}
