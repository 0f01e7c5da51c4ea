//! Flags, variables, routes, logs and exit codes.

use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::{
    PROGRAM, Scene,
    support::{
        assert_has,
        pki::{SCHEDULER, Template},
        process::{Port, Running, Signal, finish, isolated, logged_address},
    },
};

#[test]
fn wrong_usage_exits_2_and_names_the_flag() {
    let scene = Scene::new();
    for wrong in [
        "--interval=99ms",
        "--interval=5",
        "--timeout=0s",
        "--timeout=9999y",
        "--failure-threshold=0",
        "--restart-on=broken,sometimes",
        "--require=pods",
        "--listen=10279",
        "--dns=name",
        "--dns=127.0.0.1:53/a..b",
        "--target-health=127.0.0.1:1",
        "--target-process=/bin/x",
        "--log-level=loud",
        "--wait=1s",
    ] {
        assert_has(scene.run(&[wrong]), &["exit Some(2)", wrong.split('=').next().unwrap()]);
    }
    assert_has(scene.run(&["endpoints", "kube-dns"]), &["exit Some(2)", "NAMESPACE/SERVICE"]);
    for command in [&[][..], &["check"], &["endpoints", "a/b"]] {
        assert_has(
            finish(isolated(PROGRAM).args(command)),
            &["exit Some(2)", "no kubeconfig found"],
        );
    }
}

#[test]
fn a_taken_port_exits_1_and_a_signal_0() {
    let scene = Scene::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert_has(scene.run(&["--listen", &address]), &["exit Some(1)", &address, "in use"]);
    for signal in [Signal::TERM, Signal::INT] {
        let mut sidecar = scene.sidecar(&[]);
        sidecar.process.signal(signal);
        assert_eq!(sidecar.process.exit_code(), Some(0));
    }
}

#[test]
fn a_bare_port_listens_in_every_family() {
    let scene = Scene::new();
    let sidecar = Running::start(&mut scene.program(&["--listen=:0"]));
    sidecar.wait_for_log("started");
    let port = logged_address(&sidecar.log(), "listen").port();
    assert_eq!(Port::local(port).get("/healthz").0, 200);
    assert_eq!(TcpStream::connect(("::1", port)).is_ok(), TcpListener::bind("[::1]:0").is_ok());
}

#[test]
fn variables_stand_in_for_flags() {
    let scene = Scene::new();
    scene.api.state().allowed = false;
    let mut check = scene.program(&["check"]);
    check
        .env("AUTHPROBE_OUTPUT", "json")
        .env("AUTHPROBE_CONTEXT", "")
        .env("AUTHPROBE_REQUIRE", "get pods,list nodes");
    assert_has(&finish(&mut check).json()["detail"], &["may not 'get pods'"]);
    for (value, expected) in [("true", true), ("1", true), ("false", false)] {
        let sidecar = crate::Sidecar::start(scene.program(&[]).env("AUTHPROBE_DRY_RUN", value));
        assert_eq!(sidecar.status()["dry_run"], expected);
    }
    let empty = ["DRY_RUN", "DNS", "INTERVAL", "REQUIRE", "TARGET_HEALTH", "WAIT"]
        .map(|name| (format!("AUTHPROBE_{name}"), ""));
    // By default the sidecar would track any real scheduler that runs on this machine.
    crate::Sidecar::start(scene.program(&["--target-process=none"]).envs(empty.clone()))
        .wait_ready();
    assert_eq!(finish(scene.program(&["check"]).envs(empty)).code, Some(0));
}

#[test]
fn readyz_can_be_verbose_exclude_and_ask_one_check() {
    let scene = Scene::new();
    let (sidecar, _target) = scene.pod(&[]);
    assert_eq!(sidecar.get("/readyz"), (200, "ok".into()));
    let all = "[+]credentials ok\n[+]kubeconfig ok\n[+]apiserver ok\n[+]target ok\n[+]dns ok\nreadyz check passed\n";
    assert_eq!(sidecar.get("/readyz?verbose").1, all);
    scene.api.state().allowed = false;
    scene.put("config", "");
    scene.api.state().starting = true;
    sidecar.wait("/readyz", 503, &["[-]kubeconfig", "[-]apiserver"]);
    for (path, code) in [
        ("/readyz?exclude=apiserver", 503),
        ("/readyz?exclude=apiserver&exclude=kubeconfig", 200),
        ("/readyz/credentials", 200),
        ("/readyz/apiserver", 503),
        ("/readyz/other", 404),
    ] {
        assert_eq!(sidecar.get(path).0, code, "{path}");
    }
}

#[test]
fn the_log_records_changes_and_not_rounds() {
    let scene = Scene::new();
    scene.set(&scene.api.config_for(Template::client(SCHEDULER).expired()));
    let sidecar = scene.sidecar(&["--log-format=json", "--target-process=none"]);
    sidecar.asks_for_restart(&[]);
    sidecar.stays(503);
    scene.set(&scene.api.config());
    sidecar.process.wait_for_log("no restart is asked for");
    let lines: Vec<Value> =
        sidecar.process.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let levels: Value = lines.iter().map(|line| line["level"].clone()).collect();
    assert_eq!(levels, json!(["INFO", "WARN", "ERROR", "INFO", "INFO"]));
    assert_eq!(lines[0]["source"], "config");
    assert_eq!(
        (&lines[1]["subject"], &lines[1]["issuer"]),
        (&json!("CN=system:kube-scheduler"), &json!("CN=kubernetes"))
    );
    assert_has(&lines[1], &["expiry", "kubeadm certs renew scheduler.conf"]);
    assert_has(&lines[2]["reason"], &["broken: credentials-rejected"]);
}

#[test]
fn metrics_show_the_held_certificates_expiry_apart_from_the_files() {
    let scene = Scene::new();
    let ending = |seconds| {
        let end = time::OffsetDateTime::from_unix_timestamp(seconds).unwrap();
        scene.api.config_for(Template::client(SCHEDULER).with(|it| it.not_after = end))
    };
    scene.set(&ending(4_000_000_000));
    let (sidecar, _target) = scene.pod(&[]);
    scene.set(&ending(5_000_000_000));
    sidecar.wait("/metrics", 200, &[
        "authprobe_certificate_expiry_timestamp_seconds{credentials=\"held\",certificate=\"client\"} 4000000000",
        "authprobe_certificate_expiry_timestamp_seconds{credentials=\"disk\",certificate=\"client\"} 5000000000",
        "certificate=\"ca\"",
        "certificate=\"serving\"",
        "authprobe_result{credentials=\"held\",class=\"ok\",result=\"ok\"} 1",
        "authprobe_result{credentials=\"disk\",class=\"broken\",result=\"anonymous\"} 0",
        "authprobe_disk_differs 1",
        "authprobe_target_tracked 1",
    ]);
}
