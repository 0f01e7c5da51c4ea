//! What a round asks, and what the answers lead to.

mod kept;
mod servers;

use std::{
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering},
    },
};

use serde_json::json;

use crate::{
    Scene,
    support::{
        assert_has,
        http::{Listener, Request, response},
        pki::{SCHEDULER, Template},
        standin::{Fault, Stage, State},
        wait_until,
    },
};

#[test]
fn every_round_shakes_hands_and_every_twelfth_is_thorough() {
    let scene = Scene::new();
    let sidecar = scene.sidecar(&["--require=create pods/binding", "--timeout=30s"]);
    wait_until("26 rounds have asked", || scene.api.count("/readyz") >= 26);
    drop(sidecar);
    let state = scene.api.state();
    let paths = state.requests.iter().map(|it| it.path.rsplit('/').next().unwrap());
    // On a slow machine, the kept connection's turn comes too.
    let paths: Vec<_> = paths.filter(|path| *path != "version").collect();
    let cycle =
        [&["readyz", "selfsubjectreviews", "selfsubjectaccessreviews"][..], &["readyz"; 11]]
            .concat();
    assert_eq!(paths[..31], [&cycle[..], &cycle, &cycle[..3]].concat());
    assert!(state.full_handshakes >= 26);
}

#[test]
fn routes_cause_no_probe_but_a_change_does_at_once_without_counting() {
    let scene = Scene::new();
    scene.set(&scene.api.config().only(json!({"token": "first"})));
    let sidecar = scene.sidecar(&["--interval=1h", "--failure-threshold=2"]);
    for path in ["/healthz", "/readyz", "/livez", "/status", "/metrics"] {
        sidecar.get(path);
    }
    // The refused token's request and one without it, on each of four connections.
    assert_eq!(scene.api.count("/readyz"), 8);
    scene.set(&scene.api.config().only(json!({"token": "second"})));
    sidecar.wait_status("/rounds", 2);
    assert_eq!(sidecar.get("/healthz").0, 200);
}

#[test]
fn each_kind_of_answer_has_its_result() {
    let at = |path, status| {
        move |state: &mut State| state.fault = Some((Stage::Request(path), Fault::Status(status)))
    };
    type Arrange<'a> = &'a dyn Fn(&mut State);
    let cases: [(Arrange<'_>, _); 13] = [
        (&|state| state.tls12 = true, "ok"),
        (&|state| state.old = true, "ok"),
        (&at("/readyz", 403), "ok"),
        (&at("/selfsubjectreviews", 404), "ok"),
        (&|state| state.allowed = false, "forbidden"),
        (&|state| state.starting = true, "not-ready"),
        (&|state| (at("/readyz", 403)(state), state.allowed = false).0, "not-ready"),
        (&at("/readyz", 500), "not-ready"),
        (&at("/selfsubjectreviews", 429), "not-ready"),
        (&at("/selfsubjectaccessreviews", 401), "credentials-rejected"),
        (&at("/selfsubjectaccessreviews", 403), "unsupported"),
        (&at("/selfsubjectaccessreviews", 201), "unsupported"),
        (&at("/readyz", 302), "unsupported"),
    ];
    for (number, (arrange, expected)) in cases.into_iter().enumerate() {
        let scene = Scene::new();
        arrange(&mut scene.api.state());
        let report = scene.run(&["check", "--output=json", "--require=get pods"]).json();
        assert_eq!(report["result"], expected, "case {number}: {report:#}");
    }
}

#[test]
fn a_pod_stays_ready_over_what_the_sidecar_cannot_judge() {
    let scene = Scene::new();
    scene.api.state().fault = Some((Stage::Request("/readyz"), Fault::Status(302)));
    let sidecar = scene.sidecar(&[]);
    sidecar.only_explains(&["unsupported"]);
    assert_eq!(sidecar.get("/readyz/credentials").0, 200);
}

#[test]
fn no_credentials_are_anonymous_only_once_the_apiserver_has_started() {
    let scene = Scene::new();
    scene.set(&scene.api.config().only(json!({})));
    assert_eq!(scene.check()["result"], "anonymous");
    scene.api.state().starting = true;
    assert_eq!(scene.check()["result"], "not-ready");
}

#[test]
fn an_alert_about_our_certificate_is_a_rejection() {
    let scene = Scene::new();
    scene.api.state().strict_handshake = true;
    for tls12 in [false, true] {
        scene.api.state().tls12 = tls12;
        scene.set(&scene.api.config_for(Template::client(SCHEDULER).expired()));
        assert_has(scene.check(), &["credentials-rejected", "alert", "expired at"]);
    }
}

#[test]
fn impersonation_and_a_prefix_reach_every_request() {
    let scene = Scene::new();
    let user = json!({"as": "jo", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.test/k%": ["v"]}});
    scene.set(&scene.api.config().user(user).server(&format!("{}/k8s/c1/", scene.api.url())));
    assert_eq!(scene.check()["result"], "ok");
    let requests = scene.api.state().requests.clone();
    assert_eq!(requests.len(), 2);
    for request in requests {
        assert!(request.path.starts_with("/k8s/c1/") && !request.path.contains("//"));
        let sent = ["user", "uid", "group", "extra-x.test%2fk%25"]
            .map(|name| &request.headers[&format!("impersonate-{name}")]);
        assert_eq!(sent, ["jo", "7", "a,b", "v"]);
    }
}

#[test]
fn plain_http_sends_no_credentials_and_gives_a_proxy_the_whole_url() {
    let scene = Scene::new();
    let proxy = Listener::new(|mut stream| {
        loop {
            let request = Request::read(&mut stream)?;
            let right = request.path.starts_with("http://api.test:8080/")
                && !request.headers.contains_key("authorization");
            stream.write_all(&response(
                if right { 200 } else { 500 },
                "",
                r#"{"versions": []}"#,
            ))?;
        }
    });
    let cluster =
        json!({"server": "api.test:8080", "proxy-url": format!("http://{}", proxy.address)});
    scene.set(&scene.api.config().cluster(cluster).user(json!({"token": "good-token"})));
    assert_eq!(scene.check()["result"], "ok");
}

#[test]
fn a_refused_stand_in_token_is_no_evidence_while_its_file_cannot_be_read() {
    let scene = Scene::new();
    scene.set(&scene.api.config().only(json!({"token": "stale", "tokenFile": "unmounted"})));
    scene.sidecar(&[]).only_explains(&["[-]credentials failed: unreadable", "unmounted"]);
}

#[test]
fn an_outage_restarts_only_where_that_is_asked_for() {
    let scene = Scene::new();
    scene.api.state().starting = true;
    scene.sidecar(&["--restart-on=unavailable"]).asks_for_restart(&["unavailable: not-ready"]);
}

#[test]
fn a_dry_run_lets_only_the_targets_own_health_fail() {
    let scene = Scene::new();
    let status = Arc::new(AtomicU16::new(399));
    let answer = status.clone();
    let health = Listener::new(move |mut stream| {
        let known = Request::read(&mut stream)?.path == "/livez?verbose";
        stream.write_all(&response(if known { answer.load(Ordering::SeqCst) } else { 404 }, "", ""))
    });
    scene.set(&scene.api.config().only(json!({"token": "wrong"})));
    let sidecar = scene.sidecar(&[
        "--dry-run",
        "--target-process=none",
        &format!("--target-health=http://{}/livez?verbose", health.address),
    ]);
    sidecar.wait_status("/restart", true);
    sidecar.stays(200);
    assert_has(
        sidecar.get("/metrics").1,
        &["authprobe_restart 1", "authprobe_restart_reason{reason=\"broken\"} 1"],
    );
    status.store(400, Ordering::SeqCst);
    sidecar.asks_for_restart(&["target: ", "answered 400"]);
}

#[test]
fn a_right_that_held_and_disk_both_lose_is_not_curable() {
    let scene = Scene::new();
    let (sidecar, _target) = scene.pod(&["--require=create pods/binding"]);
    // So that the two sets' twelfth rounds lie six apart.
    sidecar.stays(200);
    scene.set(&scene.api.config());
    sidecar.wait_status("/disk/differs", true);
    wait_until("disk has been reviewed", || scene.api.count("accessreviews") >= 3);
    scene.api.state().allowed = false;
    sidecar.only_explains(&["[-]credentials failed: forbidden", "[-]kubeconfig failed: forbidden"]);
    assert!(!sidecar.process.log().contains("asking for a restart"));
}
