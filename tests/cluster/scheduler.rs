//! The sidecar beside a real scheduler and a real apiserver, all as plain processes.

use std::fs;

use serde_json::json;

use crate::{
    lab::{Lab, NODE_IP, SCHEDULER_HEALTH, SLOW, in_lab, status_of},
    support::{
        assert_has,
        config::Config,
        pki::{Pair, SCHEDULER, Template},
        process::{Sidecar, Signal},
        secs, throughout, wait_up_to,
    },
};

const FILE: &str = "scheduler.conf";

/// In a native sidecar's order: it is there first, and sees the scheduler start.
pub(crate) fn pod(lab: &mut Lab, config: &Config, flags: &[&str]) -> Sidecar {
    lab.running.remove("kube-scheduler");
    config.write(FILE);
    let sidecar = lab.sidecar(flags);
    restart(lab, &sidecar);
    sidecar
}

fn restart(lab: &mut Lab, sidecar: &Sidecar) {
    sidecar.wait_status("/target/pid", lab.start_scheduler());
}

pub(crate) fn working_pod(lab: &mut Lab, flags: &[&str]) -> Sidecar {
    lab.add_node("worker", "True");
    let sidecar = pod(lab, &lab.config(), flags);
    sidecar.wait_ready();
    lab.assert_schedules();
    sidecar
}

pub(crate) fn broken_from_the_start(lab: &mut Lab) {
    let other = Pair::new_ca("other-ca");
    let scheduler = || Template::client(SCHEDULER);
    lab.add_node("worker", "True");
    for (config, words) in [
        (lab.config().ca(&other.cert), ["server-untrusted", "holds \"CN=other-ca\""]),
        (
            lab.config().server("https://127.0.0.2:6443"),
            ["server-name-mismatch", "not for 127.0.0.2"],
        ),
        (
            lab.config_for(scheduler().expired()),
            ["expired at", "kubeadm certs renew scheduler.conf"],
        ),
        (lab.config_for(scheduler().future()), ["credentials-rejected", "not yet valid"]),
        (
            lab.config().client(&scheduler().signed_by(&other)),
            ["credentials-rejected", "issuer \"CN=other-ca\""],
        ),
        (lab.config().only(json!({})), ["anonymous", "gives no credentials"]),
    ] {
        let sidecar = pod(lab, &config, &[]);
        sidecar.asks_for_restart(&words);
        assert_has(sidecar.get("/healthz").1, &["broken: "]);
        // The fault itself: the scheduler calls itself healthy, and does no work.
        assert!(!lab.binds_a_pod("default-scheduler", secs(2)));
        assert_eq!(status_of(SCHEDULER_HEALTH), 200);
    }
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn credentials_that_are_broken_from_the_start_fail_healthz() {
    in_lab(broken_from_the_start);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_replaced_client_ca_fails_healthz_until_it_is_put_back() {
    in_lab(|lab| {
        let sidecar = working_pod(lab, &[]);
        lab.trust_clients_of(&Pair::new_ca("other-ca").cert);
        sidecar.asks_for_restart(&["broken: credentials-rejected", "--client-ca-file"]);
        lab.trust_clients_of(&lab.ca.cert);
        sidecar.wait_ready();
        sidecar.stays(200);
    });
}

pub(crate) fn stale_credentials(lab: &mut Lab) {
    lab.add_node("worker", "True");
    for (config, result) in [
        (lab.config_for(Template::client(SCHEDULER).expired()), "credentials-rejected"),
        (lab.config().ca(&Pair::new_ca("other-ca").cert), "server-untrusted"),
        (lab.config().server(&format!("https://{NODE_IP}:6444")), "unreachable"),
    ] {
        let sidecar = pod(lab, &config, &["--restart-on=curable"]);
        sidecar.only_explains(&[result]);
        lab.config().write(FILE);
        sidecar.asks_for_restart(&["curable: ", result]);
        assert!(!lab.binds_a_pod("default-scheduler", secs(2)));
        restart(lab, &sidecar);
        sidecar.stays(200);
        sidecar.wait_ready();
        lab.assert_schedules();
    }
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_corrected_file_gets_one_restart_that_cures() {
    in_lab(stale_credentials);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_frozen_scheduler_fails_healthz() {
    in_lab(|lab| {
        let sidecar =
            working_pod(lab, &["--target-health", SCHEDULER_HEALTH, "--failure-threshold=2"]);
        lab.running["kube-scheduler"].signal(Signal::STOP);
        sidecar.asks_for_restart(&["target: ", "no answer within 15s"]);
        lab.running["kube-scheduler"].signal(Signal::CONT);
        sidecar.wait_ready();
        sidecar.stays(200);
    });
}

pub(crate) fn outages(lab: &mut Lab) {
    let flags = ["--require=create pods/binding", "--failure-threshold=1", "--timeout=3s"];
    let sidecar = working_pod(lab, &flags);
    let healthy = || assert_eq!(sidecar.get("/healthz"), (200, "ok".into()));

    lab.running["etcd"].signal(Signal::STOP);
    sidecar.only_explains(&["[-]apiserver failed", "[+]credentials ok"]);
    lab.running["etcd"].signal(Signal::CONT);
    sidecar.wait_ready();

    lab.stop("kube-apiserver");
    sidecar.only_explains(&["[-]apiserver failed: unreachable", "refused"]);

    // Every round of a start, with its 403s and 500s, is in the log, even between two looks here.
    lab.launch_apiserver(&[]);
    wait_up_to(SLOW, || {
        healthy();
        let (code, body) = sidecar.get("/readyz");
        (code == 200).then_some(()).ok_or(body)
    });
    let log = sidecar.process.log();
    assert_has(&log, &["not-ready"]);
    assert!(
        !log.contains("asking for a restart") && !log.contains("result=\"forbidden\""),
        "{log}"
    );
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn an_apiserver_that_is_down_starting_or_without_etcd_restarts_nothing() {
    in_lab(outages);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_spoilt_file_under_a_working_scheduler_restarts_nothing() {
    in_lab(|lab| {
        let flags = ["--restart-on=broken,renewed"];
        let early = working_pod(lab, &flags);
        let good = fs::read_to_string(FILE).unwrap();
        // A change within a second of the scheduler's start is taken for part of that start.
        throughout(secs(2), || assert_eq!(early.get("/readyz").0, 200));
        for (content, why) in [
            (Some(good[..good.len() / 3].into()), "scheduler.conf"),
            (Some(good[..good.find("users:").unwrap()].into()), "anonymous"),
            (Some(String::new()), "is empty"),
            (None, "no such file"),
            (Some(lab.config().ca(&Pair::new_ca("other-ca").cert).yaml()), "server-untrusted"),
        ] {
            content
                .map_or_else(|| fs::remove_file(FILE), |content| fs::write(FILE, content))
                .unwrap();
            early.only_explains(&["[+]credentials ok", "[-]kubeconfig failed", why]);
            let late = lab.sidecar(&flags);
            late.only_explains(&["[-]kubeconfig failed", why]);
            assert_eq!(late.status()["held"]["unseen"], true);
        }
        lab.assert_schedules();
    });
}

pub(crate) fn missing_right(lab: &mut Lab) {
    lab.config().write(FILE);
    let sidecar = lab.sidecar(&["--require=create pods/binding", "--require=delete nodes"]);
    sidecar.only_explains(&["forbidden", "may not 'delete nodes'"]);
    lab.kubectl("create clusterrole deleter --verb=delete --resource=nodes");
    lab.kubectl(
        "create clusterrolebinding deleter --clusterrole=deleter --user=system:kube-scheduler",
    );
    sidecar.wait_ready();
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_missing_right_restarts_nothing() {
    in_lab(missing_right);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_swapped_serving_ca_is_only_a_risk_while_the_old_connection_lives() {
    in_lab(|lab| {
        let sidecar = working_pod(lab, &[]);
        lab.serve_with(&Template::server(&[NODE_IP]).signed_by(&Pair::new_ca("other-ca")));
        sidecar.only_explains(&["at risk", "server-untrusted"]);
        assert_eq!(sidecar.status()["held"]["at_risk"], true);
        lab.assert_schedules();

        lab.start_apiserver(&[]);
        sidecar.asks_for_restart(&["broken: server-untrusted", "issued by \"CN=other-ca\""]);
        assert!(!lab.binds_a_pod("default-scheduler", secs(3)));
    });
}
