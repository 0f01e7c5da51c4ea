//! What keeps a restart from being useless, and what the sidecar says about one.

use std::sync::{
    Arc,
    atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst},
};

use serde_json::{Value, json};

use crate::{
    Scene,
    answers::TargetPort,
    support::{
        assert_has,
        config::jwt,
        http::Listener,
        pki::{DAY, SCHEDULER, Template},
        process::Running,
        proxy::relay,
        standin::StandIn,
        wait_until,
    },
};

const EVENTS_FOR: &str = "--events-for=kube-system/scheduler-a/0123";

fn expired() -> Template {
    Template::client(SCHEDULER).expired()
}

/// Makes the stand-in answer each Event with the status in the returned cell.
fn take_events(scene: &Scene, status: u16) -> Arc<AtomicU16> {
    let status = Arc::new(AtomicU16::new(status));
    let given = status.clone();
    scene.api.state().hook = Some(Box::new(move |request| {
        request.path.ends_with("/kube-system/events").then(|| (given.load(SeqCst), "{}".into()))
    }));
    status
}

fn events(scene: &Scene, count: usize) -> Vec<Value> {
    wait_until("the Events have come", || scene.api.count("/events") >= count);
    let state = scene.api.state();
    let posts = state.requests.iter().filter(|request| request.path.ends_with("/events"));
    posts.map(|request| serde_json::from_slice(&request.body).unwrap()).collect()
}

#[test]
fn the_cooldown_holds_back_a_useless_restart_but_not_the_cure_and_each_gets_its_event() {
    let scene = Scene::new();
    take_events(&scene, 201);
    scene.set(&scene.api.config_for(expired()));
    let (sidecar, target) = scene.pod(&[EVENTS_FOR]);
    sidecar.asks_for_restart(&["broken: "]);
    assert_eq!(sidecar.status()["cooldown_until"], json!(null));

    drop(target);
    let _target = scene.start_target(&sidecar);
    sidecar.only_explains(&["expired"]);
    let status = sidecar.status();
    assert_eq!((&status["restart"], status["cooldown_until"].is_string()), (&json!(false), true));
    assert_has(&status["summary"], &["not restarting (cooling down until "]);
    let metrics = [
        "authprobe_mode{mode=\"probe\"} 1",
        "authprobe_cooldown 1",
        "restarts_requested_total{reason=\"broken\"} 1",
    ];
    assert_has(sidecar.get("/metrics").1, &metrics);
    assert_eq!(scene.api.count("/events"), 0, "no credentials have worked yet");

    scene.set(&scene.api.config());
    sidecar.asks_for_restart(&["curable: "]);
    sidecar.stays(503);
    let events = events(&scene, 3);
    let reasons: Vec<_> = events.iter().map(|event| &event["reason"]).collect();
    assert_eq!(reasons, ["RestartRequested", "RestartWithheld", "RestartRequested"]);
    assert_has(
        &events[0],
        &["Warning", "scheduler-a", "broken: ", "cure: ", "kubeadm certs renew"],
    );
    assert_has(&events[2]["message"], &["curable: "]);
}

#[test]
fn a_renewal_is_routine_in_the_log_and_in_its_event_which_is_sent_again_until_it_arrives() {
    let (scene, health) = (Scene::new(), TargetPort::new((200, "ok")));
    let status = take_events(&scene, 503);
    let first = Running::named(&scene.target_name());
    let flags = ["--restart-on=broken,renewed", EVENTS_FOR, &health.flag("target-health")];
    let sidecar = scene.sidecar(&flags);
    sidecar.wait_ready();
    scene.set(&scene.api.config());
    sidecar.asks_for_restart(&["renewed: "]);
    drop(first);
    let _second = scene.start_target(&sidecar);

    let tries = events(&scene, 2);
    assert_eq!((&tries[0], &tries[0]["type"]), (&tries[1], &json!("Normal")));
    status.store(201, SeqCst);
    sidecar.stays(200);
    let sent = scene.api.count("/events");
    sidecar.stays(200);
    assert_eq!(scene.api.count("/events"), sent);
    let log = sidecar.process.log();
    assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");
}

#[test]
fn a_dry_run_posts_what_it_withholds_and_a_refusal_is_logged_once() {
    let scene = Scene::new();
    take_events(&scene, 403);
    let (sidecar, mut target) = scene.pod(&["--dry-run", "--restart-on=renewed", EVENTS_FOR]);
    for count in 1..=2 {
        scene.set(&scene.api.config());
        assert_has(&events(&scene, count)[count - 1], &["RestartWithheld", "dry run"]);
        sidecar.stays(200);
        assert_eq!(scene.api.count("/events"), count);
        target.child.kill().unwrap();
        target = scene.start_target(&sidecar);
    }
    assert_eq!(sidecar.process.log().matches("refuses an Event").count(), 1);
}

#[test]
fn only_a_403_to_an_event_is_blamed_on_rights() {
    for (status, cure) in [(403, "let this identity create"), (404, "is not in the cluster")] {
        let scene = Scene::new();
        take_events(&scene, status);
        let (sidecar, _target) = scene.pod(&["--restart-on=renewed", EVENTS_FOR]);
        scene.set(&scene.api.config());
        sidecar.process.wait_for_log(cure);
    }
}

#[test]
fn in_signal_mode_a_new_target_is_not_ended_for_a_health_url_that_it_has_not_passed_yet() {
    let (scene, health) = (Scene::new(), TargetPort::new((200, "ok")));
    // A dry run sends no signal, and still shows the verdict.
    let flags = ["--restart-by=signal", "--dry-run", &health.flag("target-health")];
    let (sidecar, first) = scene.pod(&flags);
    sidecar.wait_status("/target/health/ok", true);
    health.reply((404, ""));
    sidecar.asks_for_restart(&["target: ", "answered 404"]);
    drop(first);
    let _second = scene.start_target(&sidecar);
    sidecar.wait("/status", 200, &["answered 404"]);
    sidecar.stays(200);
}

#[test]
fn a_health_url_that_has_never_passed_restarts_only_on_a_5xx_that_no_4xx_came_before() {
    let (scene, health) = (Scene::new(), TargetPort::new((500, "")));
    let url = health.flag("target-health");
    scene.sidecar(&[&url]).asks_for_restart(&["target: ", "answered 500"]);

    health.reply((403, ""));
    let (sidecar, _target) = scene.pod(&[&url]);
    sidecar.process.wait_for_log("has never passed");
    health.reply((500, ""));
    sidecar.only_explains(&["[-]target failed", "answered 500"]);
    health.reply((200, ""));
    sidecar.wait_ready();
    health.reply((403, ""));
    sidecar.asks_for_restart(&["target: ", "answered 403"]);
}

#[test]
fn held_on_a_bad_back_end_and_disk_on_a_good_one_is_not_curable() {
    let (scene, other) = (Scene::new(), StandIn::start());
    // Whichever of the two connects first in a round, one of these orders gives held the bad one.
    for phase in [0, 1] {
        let (good, bad) = (scene.api.listener.address, other.listener.address);
        let turns = Arc::new(AtomicUsize::new(0));
        let counter = turns.clone();
        let balancer = Listener::new(move |stream| {
            // It starts to take turns once the counter has been set to 1.
            let turn = counter.fetch_update(SeqCst, SeqCst, |turn| (turn > 0).then_some(turn + 1));
            relay(stream, if turn.is_ok_and(|turn| turn % 2 == phase) { bad } else { good })
        });
        let (sidecar, _target) = scene.pod(&[&format!("--server=https://{}", balancer.address)]);
        scene.set(&scene.api.config());
        sidecar.wait_status("/disk/differs", true);
        turns.store(1, SeqCst);
        (0..2).for_each(|_| sidecar.stays(200));
    }
}

#[test]
fn what_the_files_show_fails_readyz_while_the_apiserver_is_down_but_restarts_nothing() {
    let scene = Scene::new();
    scene.set(&scene.api.config_for(expired()).server("https://127.0.0.1:1"));
    let (sidecar, _target) = scene.pod(&[]);
    sidecar.only_explains(&["[-]credentials failed", "expired at", "[-]apiserver failed"]);
}

#[test]
fn a_tokens_expiry_is_exported_and_restarts_nothing() {
    let scene = Scene::new();
    let token = jwt(json!({"exp": 1_000_000_000}));
    scene.api.state().token = token.clone();
    scene.set(&scene.api.config().only(json!({"token": token})));
    let (sidecar, _target) = scene.pod(&[]);
    let series = "authprobe_token_expiry_timestamp_seconds{credentials=\"held\"} 1000000000";
    sidecar.wait("/metrics", 200, &[series]);
    assert_eq!(sidecar.status()["disk"]["token_expiry"], "2001-09-09T01:46:40Z");
    sidecar.stays(200);
}

#[test]
fn in_a_dry_run_each_incident_of_one_target_gets_its_event() {
    let scene = Scene::new();
    take_events(&scene, 201);
    let first = scene.read("config");
    let (sidecar, _target) = scene.pod(&["--dry-run", "--restart-on=renewed", EVENTS_FOR]);
    for count in 1..=2 {
        scene.set(&scene.api.config());
        assert_has(&events(&scene, count)[count - 1], &["RestartWithheld", "dry run"]);
        scene.put("config", &first);
        sidecar.wait_status("/restart", false);
    }
}

#[test]
fn held_gets_one_warning_in_its_last_30_days_and_its_last_quarter() {
    for (start, end, count) in [(-300, 29, 1), (-300, 31, 0), (-60, 29, 0)] {
        let scene = Scene::new();
        take_events(&scene, 201);
        scene.set(&scene.api.config_for(Template::client(SCHEDULER).dates(start * DAY, end * DAY)));
        let (sidecar, _target) = scene.pod(&[EVENTS_FOR]);
        for event in events(&scene, count) {
            assert_has(
                &event,
                &["CredentialsExpiring", "Warning", "expires in 2", "is not renewed"],
            );
        }
        sidecar.stays(200);
        assert_eq!(scene.api.count("/events"), count);
    }
}
