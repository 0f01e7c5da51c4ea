//! Each cure is carried out as it was printed, with the real kubeadm, and must cure.

use std::fs;

use serde_json::{Value, json};

use crate::{
    lab::{Lab, NODE_IP, SLOW, binary, command, in_lab, run, succeed},
    support::{
        assert_has,
        pki::{Pair, SCHEDULER, Template},
        process::{Signal, finish, isolated},
        wait_up_to,
    },
};

const SCHEDULER_CONF: &str = "/etc/kubernetes/scheduler.conf";

fn check(path: &str, flags: &[&str]) -> Value {
    let own = ["check", "--output=json", "--timeout=20s", "--kubeconfig", path];
    finish(isolated(binary()).args(own).args(flags)).json()
}

/// The apiserver takes a moment to load a new certificate.
#[track_caller]
fn comes_to(path: &str, result: &str) -> Value {
    wait_up_to(SLOW, || {
        let report = check(path, &[]);
        if report["result"] == result { Ok(report) } else { Err(format!("{report:#}")) }
    })
}

/// The command in a cure's "(with kubeadm...: COMMAND), then restart".
fn command_in(report: &Value) -> std::process::Command {
    let cure = report["cure"].as_str().unwrap();
    let (_, rest) = cure.split_once("(with kubeadm").unwrap_or_else(|| panic!("{cure}"));
    let line = rest.split_once(": ").unwrap().1.split_once("), then restart").unwrap().0;
    let mut shell = command("sh -c");
    shell.arg(line);
    shell
}

fn pki(name: &str) -> String {
    format!("/etc/kubernetes/pki/{name}")
}

/// The lab's apiserver reads copies of kubeadm's files, so this stands for its restart.
fn reload_apiserver(lab: &Lab) {
    let read = |name| fs::read_to_string(pki(name)).unwrap();
    lab.serve_with(&Pair { cert: read("apiserver.crt"), key: read("apiserver.key") });
    lab.trust_clients_of(&read("ca.crt"));
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn kubeadms_commands_cure_what_they_are_given_for() {
    in_lab(|lab| {
        one_kubeconfig(lab);
        everything_at_once(lab);
    });
}

fn one_kubeconfig(lab: &Lab) {
    let namesake = Pair::new_ca("kubernetes");
    let stranger = Template::client(SCHEDULER).signed_by(&namesake);
    for (config, result, words) in [
        (lab.config_for(Template::client(SCHEDULER).expired()), "credentials-rejected", "expired"),
        (lab.config().client(&stranger), "credentials-rejected", "another key"),
        (lab.config().ca(&namesake.cert), "server-untrusted", "another key"),
    ] {
        config.write(SCHEDULER_CONF);
        let report = comes_to(SCHEDULER_CONF, result);
        assert_has(&report["detail"], &[words]);
        succeed(&mut command_in(&report));
        assert_eq!(check(SCHEDULER_CONF, &[])["user"], SCHEDULER, "{}", report["cure"]);
    }
}

fn everything_at_once(lab: &Lab) {
    let expired = || lab.config_for(Template::client(SCHEDULER).expired());
    expired().write(SCHEDULER_CONF);
    let serving = Template::server(&[NODE_IP]).expired().signed_by(&lab.ca);
    fs::write(pki("apiserver.crt"), serving.cert).unwrap();
    fs::write(pki("apiserver.key"), serving.key).unwrap();
    reload_apiserver(lab);
    let report = comes_to(SCHEDULER_CONF, "server-certificate-expired");
    assert_has(&report["detail"], &["the server's certificate expired", "the client certificate"]);
    succeed(&mut command_in(&report));
    reload_apiserver(lab);
    comes_to(SCHEDULER_CONF, "ok");

    let lapsed =
        run(&format!("openssl x509 -in {} -signkey {} -days -1", pki("ca.crt"), pki("ca.key")));
    fs::write(pki("ca.crt"), &lapsed).unwrap();
    expired().ca(&lapsed).write(SCHEDULER_CONF);
    reload_apiserver(lab);
    let report = comes_to(SCHEDULER_CONF, "server-untrusted");
    assert_has(&report["detail"], &["but it expired at", "the client certificate"]);
    assert_has(&report["cure"], &["kube-authprobe renew --extend-ca"]);
    // The lab's apiserver reads copies of the files, which must follow while renew waits for it.
    std::thread::scope(|scope| {
        let renew = scope.spawn(|| finish(isolated(binary()).args(["renew", "--extend-ca"])));
        wait_up_to(SLOW, || {
            let is_written = fs::read_to_string(pki("ca.crt")).unwrap() != lapsed;
            is_written.then_some(()).ok_or("the CA is not extended".into())
        });
        comes_to(SCHEDULER_CONF, "credentials-rejected");
        reload_apiserver(lab);
        renew.join().unwrap();
    });
    let cured = comes_to(SCHEDULER_CONF, "ok");
    assert!(cured["certificates"]["ca"]["days_left"].as_i64() > Some(3600), "{cured:#}");
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_client_without_a_certificate_is_blamed_only_on_evidence() {
    in_lab(|lab| {
        lab.add_node("worker", "True");
        anonymous_scheduler(lab);
        pod_token(lab);
    });
}

fn anonymous_scheduler(lab: &mut Lab) {
    let result = |right: &str| check("scheduler.conf", &["--require", right])["result"].clone();
    lab.config().only(json!({})).write("scheduler.conf");
    assert_eq!(result("create pods/binding"), "anonymous");
    for role in [SCHEDULER, "system:volume-scheduler"] {
        lab.kubectl(&format!(
            "create clusterrolebinding open-{role} --clusterrole={role} --user=system:anonymous"
        ));
    }
    lab.kubectl("taint node worker node.kubernetes.io/not-ready-");
    lab.start_scheduler();
    lab.assert_schedules();
    assert_eq!(result("create pods/binding"), "ok");
    assert_eq!(result("delete nodes"), "anonymous");
    lab.stop("kube-scheduler");
}

fn pod_token(lab: &mut Lab) {
    let pod = lab.get("pods")["items"][0]["metadata"]["name"].as_str().unwrap().to_owned();
    let write_token = || {
        let token = lab.kubectl(&format!(
            "create token default --duration=2h --bound-object-kind=Pod --bound-object-name={pod}"
        ));
        lab.config().only(json!({"token": token.trim()})).write("token.conf");
    };
    write_token();
    let ended = finish(isolated(binary()).args(["check", "--kubeconfig=token.conf"]));
    assert_has(ended, &["result: ok", "token:  expires at "]);

    lab.kubectl("delete serviceaccount default");
    lab.kubectl("create serviceaccount default");
    assert_has(&comes_to("token.conf", "credentials-rejected")["cure"], &["delete the pod"]);

    // With etcd frozen, the apiserver's 401 may be its own trouble.
    lab.running["etcd"].signal(Signal::STOP);
    lab.config().only(json!({"token": "wrong"})).write("wrong.conf");
    assert_has(&comes_to("wrong.conf", "not-ready")["detail"], &["the token got 401", "etcd"]);
    lab.running["etcd"].signal(Signal::CONT);

    write_token();
    comes_to("token.conf", "ok");
}
